"""What a long-lived `serve` removes, and what it never does."""

import time

import pytest
from core.scripted import TIMEOUT, reaches
from lab.waiting import wait_until

from job_controller.api import pruning
from job_controller.api.metrics import Metrics
from job_controller.backend import ControllerError

DAY = 86400


def ended(controller, spec):
    job_id = controller.submit(spec).id
    wait_until(lambda: controller.job(job_id).released, "the clean-up", TIMEOUT)
    return job_id


def test_old_jobs_go_with_their_logs_and_indexes_unless_they_have_files_left(script):
    controller = script.controller()
    context, metrics = controller.backend("one").context, Metrics(controller)
    old, clashed = ended(controller, script.spec(workspace="old")), ended(controller, script.spec())
    (kept := script.workspace() / f".job-controller/{clashed}/kept").mkdir(parents=True)
    script.fail("collect", ControllerError("The disk is full."), times=1)
    unfetched = ended(controller, script.spec())
    running = reaches(controller, controller.submit(script.spec("endless")).id, "running").id
    controller.home.log_path(old).with_suffix(".try-1.log").touch()
    for name in ("old", "main"):
        with context.workspace(str(script.workspace(name))):
            pass
    counted = 'job_controller_phase_seconds_count{backend="one",phase="run"} 3.0'
    assert counted in metrics.text()

    pruning.prune(controller, time.time() + 29 * DAY)
    assert len(controller.jobs()) == 4 and len(controller.home.indexes()) == 2
    pruning.prune(controller, time.time() + 31 * DAY)
    assert [path.name for path in (controller.home.folder / "logs").iterdir()] == [f"{clashed}.log"]
    assert controller.home.indexes() == [controller.home.index_path(str(script.workspace()))]
    assert kept.exists() and counted in metrics.text()
    assert context.job(old).state.is_final
    with pytest.raises(KeyError):
        controller.job(old)

    controller.close()
    controller = script.controller(keep_jobs_days=None)
    kept.rmdir()
    pruning.prune(controller, time.time() + 1000 * DAY)
    assert [job.id for job in controller.jobs()] == [clashed, unfetched, running]


def test_pruning_goes_on_after_an_error(script, monkeypatch, caplog):
    controller = script.controller(keep_jobs_days=1)
    ended(controller, script.spec())
    prune, faults = pruning.prune, [RuntimeError("a surprise")]

    def prune_in_two_days(controller, now):
        if faults:
            raise faults.pop()
        prune(controller, now + 2 * DAY)

    monkeypatch.setattr(pruning, "prune", prune_in_two_days)
    monkeypatch.setattr(pruning, "INTERVAL", 0.01)
    pruning.keep_pruning(controller)
    wait_until(lambda: not controller.jobs(), "the pruning", TIMEOUT)
    assert "a surprise" in caplog.text
