"""Has Parsl carry out plan.json on the cluster, and writes the time that it took to `seconds`."""

import json
import sys
import time
from pathlib import Path

import parsl
from parsl.executors import HighThroughputExecutor
from parsl.executors.high_throughput.executor import DEFAULT_LAUNCH_CMD
from parsl.providers import SlurmProvider

PACKAGE = "parsl.executors.high_throughput"
POOL_OPTIONS = DEFAULT_LAUNCH_CMD.partition(" ")[2]


@parsl.bash_app
def step(command):
    return command


def pilots(blocks, workers):
    return HighThroughputExecutor(
        # With no address it would listen on all, and ask a public service for the machine's own.
        address="127.0.0.1",
        max_workers_per_node=workers,
        # The lab's node claims more CPUs than it has, and Parsl counts the real ones.
        cores_per_worker=0.01,
        interchange_launch_cmd=[sys.executable, "-m", f"{PACKAGE}.interchange"],
        launch_cmd=f"{sys.executable} -m {PACKAGE}.process_worker_pool {POOL_OPTIONS}",
        provider=SlurmProvider(
            cores_per_node=workers, init_blocks=blocks, max_blocks=blocks, exclusive=False
        ),
    )


if __name__ == "__main__":
    plan = json.loads(Path("plan.json").read_text())
    began = time.monotonic()
    config = parsl.Config(
        executors=[pilots(plan["allocations"], plan["steps_at_once"])],
        strategy_period=0.5,
        initialize_logging=False,
        usage_tracking=0,
    )
    with parsl.load(config):
        for future in [step(f"cd {Path.cwd()} && {command}") for command in plan["commands"]]:
            future.result()
        Path("seconds").write_text(str(time.monotonic() - began))
