"""What steps ask for, retries, binds, and running with no container."""

import base64
import dataclasses

import pytest
from batch.bench import MIB, tree_of
from pydantic import ValidationError

from job_controller.core.jobs import JobSpec
from job_controller.errors import ControllerError, Forbidden
from job_controller_batch.needs import seconds
from job_controller_batch.resources import request_for
from job_controller_slurm.backend import SlurmSettings


def options(settings=None, name="fit_3", **step):
    settings = SlurmSettings(type="slurm", host="unused", **(settings or {}))
    spec = JobSpec(name=name, workspace="/w", image="i", command="", options=step)
    return " ".join(settings.scheduler.options(request_for(settings, spec).needs))


def test_the_step_wins_over_rules_and_rules_over_defaults():
    rules = [
        {"match": "fit_*", "cpus": 4, "memory": "1.5 GB", "options": ["--exclusive"]},
        {"match": "plot", "qos": "x"},
    ]
    settings = {"cpus": 1, "time": 10, "account": "lab", "options": ["--nice=5"], "rules": rules}
    assert options(settings, "other") == "--nice=5 --time=10 --cpus-per-task=1 --account=lab"
    assert options(settings, slurm_cpus=8, slurm_gpus="a100:2", slurm_constraint="a&b", slurm_nodes=2) == (
        "--nice=5 --exclusive --time=10 --cpus-per-task=8 --mem=1536M --gpus-per-node=a100:2 --nodes=2 "
        "--account=lab --constraint=a&b"
    )


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"memory": "1G", "options": ["--mem-per-cpu=100M"]}, "--mem-per-cpu=100M"),
        ({"memory": "1G", "options": ["--mem-per-g=1G"]}, "--mem-per-g=1G"),
        ({"memory": "1G", "options": ["--mem-bind=local"]}, "--mem-bind=local --mem=1024M"),
        ({"cpus": 2, "options": ["--cpus-per-gpu=4"]}, "--cpus-per-gpu=4"),
        ({"gpus": "1", "options": ["--gres=gpu:2"]}, "--gres=gpu:2"),
        ({"gpus": "1", "options": ["--gres=tmp:9G"]}, "--gres=tmp:9G --gpus-per-node=1"),
        (
            {"options": ["--mem=1G"], "rules": [{"match": "*", "options": ["--mem-per-cpu=9"]}]},
            "--mem-per-cpu=9",
        ),
        ({"memory": "1G", "cpus": 3, "ask_memory": "per-cpu"}, "--cpus-per-task=3 --mem-per-cpu=342M"),
        ({"memory": "1G", "options": ["--mem=2G"], "ask_memory": "per-cpu"}, "--mem=2G"),
        ({"memory": "1G", "ask_memory": "never"}, ""),
    ],
)
def test_options_that_exclude_each_other(settings, expected):
    assert options(settings) == expected


def test_kubernetes_requests_carry_over():
    assert (
        options(kubernetes_cpu_request="1500m", kubernetes_memory_limit="2Gi")
        == "--cpus-per-task=2 --mem=2048M"
    )
    assert options(kubernetes_memory_request="1G", slurm_cpus=3) == "--cpus-per-task=3 --mem=954M"


@pytest.mark.parametrize(
    "step",
    [
        {"slurm_cpus": 5},
        {"kubernetes_cpu_request": "5"},
        {"slurm_memory": "9G"},
        {"slurm_memory": "0"},
        {"slurm_time": "1:00:01"},
        {"slurm_time": "0"},
        {"slurm_time": "UNLIMITED"},
        {"slurm_gpus": "a100:1"},
        {"slurm_options": ["--mem=1T"]},
    ],
)
def test_caps(step):
    settings = {"caps": {"cpus": 4, "memory": "8G", "time": 60, "gpus": 0}}
    assert options(settings, slurm_cpus=4) == "--time=60 --cpus-per-task=4"
    with pytest.raises(Forbidden):
        options(settings, **step)


@pytest.mark.parametrize("option", ["--wrap=x", "--out=x", "--array=1-9", "-N2", "x", "--qos=a\n--mem=1"])
def test_options_that_would_break_the_wrapper_are_refused(option):
    with pytest.raises(ControllerError, match="slurm_options"):
        options(slurm_options=[option])
    with pytest.raises(ValidationError):
        options({"options": [option]})


def test_slurms_ways_to_write_a_time():
    assert [seconds(text) for text in ("5", "5:30", "1:05:30", "1-2", "1-2:03", "1-2:03:04")] == [
        300, 330, 3930, 93600, 93780, 93784,
    ]  # fmt: skip


@pytest.mark.each_slurm
def test_slurm_gets_the_request_and_the_use_is_measured(slurm, lab):
    bench = slurm(rules=[{"match": "fit", "memory": "100M", "options": ["--comment=a b;c"]}])
    hold = "x=$(head -c 30000000 /dev/zero | tr '\\0' x); echo $SLURM_CPUS_PER_TASK"
    job = bench.submit_gated(f"{hold}; sleep 6", name="fit", slurm_cpus=3)
    shown = lab.run(["squeue", "-h", "-j", bench.slurm_id(job), "-o", "%c|%m|%k"]).stdout
    bench.open_gate(job)
    assert (shown, bench.wait(job)) == ("3|100M|a b;c\n", "3\n")
    details = bench.job(job).details
    assert details["peak_memory"] > 28 * MIB and details["cpu_seconds"] > 0
    assert (details["cpus_asked"], details["memory_asked"]) == (3, 100 * MIB)


def test_a_step_with_gpus_gets_the_drivers_flag(slurm, lab):
    """The lab has no GPU, so shims note and drop sbatch's option and the runtime's flag."""
    bench = slurm(gpu_driver="rocm")
    seen = bench.counter()
    dropping = (
        'for word; do shift; [[ $word == {} ]] && echo "$word" >> '
        + f'{seen} || set -- "$@" "$word"; done; exec "$REAL" "$@"'
    )
    with lab.shim("sbatch", dropping.format("--gpus*")), lab.shim("apptainer", dropping.format("--rocm")):
        bench.run("true", slurm_gpus="2")
        bench.run("true", slurm_options=["--gpus=1"])
        bench.run("true")
    assert seen.read_text() == "--gpus-per-node=2\n--rocm\n--gpus=1\n--rocm\n"


def test_extra_binds(slurm, lab):
    data = lab.run(["mktemp", "-d", "-p", lab.scratch]).stdout.strip()
    lab.run(f"echo given > {data}/file")
    log = slurm(binds=[f"{data}:/data:ro", data]).run(
        f"cat /data/file; ! touch /data/x && touch {data}/y && ls /data"
    )
    assert log.startswith("given\n") and log.endswith("file\ny\n")


def test_with_no_container_the_paths_are_moved_and_the_log_says_so(slurm, workspace):
    (workspace / "input").write_text("x")
    bench = slurm(container="none", setup="export FROM_MODULE=yes")
    script = base64.b64encode(
        f"cat {workspace}/input > {workspace}/copy; echo $FROM_MODULE".encode()
    ).decode()
    spec = dataclasses.replace(bench.spec("", image="never/pulled"), command=f"echo {script}|base64 -d|sh")
    log = bench.wait(bench.controller.submit(spec).id)
    assert log.startswith("yes\n") and "at another path" in log
    assert tree_of(workspace)[b"copy"][1] == b"x"


@pytest.mark.each_slurm
def test_a_retry_after_a_node_failure_starts_clean_and_the_log_shows_each_try(slurm, lab, workspace):
    bench = slurm(retries={"tries": 2})
    job = bench.submit_gated("echo ran >> runs; echo said")
    lab.run(f"scontrol update NodeName={lab.node} State=DOWN Reason=test")
    bench.until(lambda: "Try 1 failed" in bench.log(job))
    lab.run(f"scontrol update NodeName={lab.node} State=RESUME", check=False)
    bench.open_gate(job)
    assert "NODE_FAIL" in bench.wait(job)
    assert (workspace / "runs").read_text() == "ran\n"
    assert bench.controller.home.log_path(job).with_suffix(".try-1.log").read_text().startswith("said\n")
    assert "Try 1" not in bench.run("exit 1", "failed")


@pytest.mark.slow_except("OUT_OF_MEMORY")
@pytest.mark.parametrize(("state", "asked"), [("OUT_OF_MEMORY", "--mem="), ("TIMEOUT", "--time=")])
@pytest.mark.each_slurm
def test_retries_ask_for_more_until_the_cap(slurm, lab, state, asked):
    bench = slurm(
        retries={"after": ["memory", "time"], "tries": 9},
        memory="10M",
        time=10,
        caps={"memory": "30M", "time": 30},
    )
    calls = bench.counter()
    with (
        lab.shim("sbatch", f'printf "%s\\n" "$@" >> {calls}; "$REAL" "$@"'),
        lab.shim("squeue", f'"$REAL" "$@" | sed -E "s/[|]FAILED[|]/|{state}|/"'),
    ):
        log = bench.run("kill -9 $$", "failed")
    amounts = [
        word.removeprefix(asked).rstrip("M") for word in calls.read_text().split() if word.startswith(asked)
    ]
    assert amounts == ["10", "20", "30"]
    assert "Try 2 failed" in log and state in log.splitlines()[-1]
