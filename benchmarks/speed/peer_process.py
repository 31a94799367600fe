"""Has dpdispatcher carry out plan.json, and writes the time that it took to `seconds`."""

import json
import time
from pathlib import Path

from dpdispatcher import Machine, Resources, Submission, Task

if __name__ == "__main__":
    plan = json.loads(Path("plan.json").read_text())
    began = time.monotonic()
    Submission(
        work_base=".",
        machine=Machine.load_from_dict(plan["machine"]),
        resources=Resources.load_from_dict(plan["resources"]),
        task_list=[Task(**task) for task in plan["tasks"]],
    ).run_submission(**plan["run"])
    Path("seconds").write_text(str(time.monotonic() - began))
