"""What the driver does for an engine that runs by itself."""

import io
import threading
from dataclasses import replace

import pytest
from runs.projects import serial

from job_controller.config.file import find_config
from job_controller.engines.interface import Engine
from job_controller.runs.progress import Progress
from job_controller.runs.reana_yaml import load_analysis
from job_controller.runs.run_monitor import Interrupts
from job_controller.runs.runs import checked_run


class Retrying(Engine):
    """Gives its one step from another thread, and once more after a failure."""

    def __init__(self, step):
        self.step, self.waiting, self.heard = step, [], []

    def drive(self, wake, bring, *, keep_going):
        self.wake = wake
        self.heard.append(keep_going)
        self.give_later(self.step)

    def give_later(self, step):
        threading.Timer(0.1, lambda: (self.waiting.append(step), self.wake())).start()

    def ready(self):
        return [self.waiting.pop()] if self.waiting else []

    def is_busy(self):
        return "finished" not in self.heard

    def failed(self, step, job):
        self.heard.append(job.progress.exit_code)
        self.give_later(replace(step, command="true"))
        return True

    def finished(self, step, published=None):
        self.heard.append("finished")

    def close(self):
        self.heard.append("closed")


@pytest.mark.parametrize("keep_going", [False, True])
def test_an_engine_gives_steps_in_its_own_time_and_retries(project, keep_going):
    project.write(serial("exit 7"))
    analysis = load_analysis(project.reana_yaml, [], print)
    engine = Retrying(analysis.workflow.preview({}, project.workspace)[0][0])
    analysis.workflow.start = lambda *_: engine
    config, progress = find_config(project.config), Progress(io.StringIO())
    with checked_run(analysis, config, project.workspace, "", progress) as run:
        outcome = run.execute(Interrupts(), keep_going=keep_going)
    assert outcome.succeeded
    assert engine.heard == [keep_going, 7, "finished", "closed"]
