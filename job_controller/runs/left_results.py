"""A run's part in leaving results on a cluster: what it asks for, what it brings, and what it finds lost."""

import glob
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from job_controller.core.controller import Controller
from job_controller.core.jobs import JobSpec
from job_controller.engines.interface import WorkflowStep
from job_controller.errors import ControllerError
from job_controller.runs.progress import Progress
from job_controller.runs.reuse.history import History
from job_controller.watching.wording import total_of
from job_controller.workspace.left_results.fetcher import RemoteResultFetcher, lost_among
from job_controller.workspace.left_results.placeholders import is_marked, placeholders_in, placeholders_under
from job_controller.workspace.left_results.store import (
    EVERYTHING,
    LEAVE,
    NEVER_LEAVE,
    RemoteResultStore,
    from_the_top,
)
from job_controller.workspace.paths import matches, show_some
from job_controller.workspace.scan import scan


@dataclass(frozen=True)
class LeftResults:
    controller: Controller
    workspace: Path
    progress: Progress
    patterns: Sequence[str] = ()
    """From --leave."""
    outputs: Sequence[str] = ()

    def ask_for(self, step: WorkflowStep, spec: JobSpec) -> JobSpec:
        backend = self.controller.backend(spec.backend)
        leave = [*self.patterns, *(from_the_top(path)[-1] for path in step.temporary)]
        if not (isinstance(backend, RemoteResultStore) and (leave or backend.leave_patterns)):
            return spec
        needed = [pattern for path in step.read_by_engine for pattern in from_the_top(path)]
        if EVERYTHING in needed:
            self.progress.warn(
                "This type of workflow reads its steps' results, so none stays on the cluster."
            )
        needed += (pattern for path in self.outputs for pattern in from_the_top(path))
        return replace(spec, options={**spec.options, LEAVE: leave, NEVER_LEAVE: needed})

    def remove_deleted(self) -> None:
        """Once no further stage-in will do so."""
        jobs = self.controller.jobs() if is_marked(self.workspace) else ()
        for backend in map(self.controller.configured_backend, {job.spec.backend for job in jobs}):
            try:
                if isinstance(backend, RemoteResultStore):
                    backend.remove_deleted(str(self.workspace))
            except ControllerError as error:
                self.progress.warn(f"Temporary files stay on the cluster until the next step. {error}")

    def set_lost_aside(self, history: History, set_aside: Callable[[str], None]) -> None:
        """Without their placeholders they count as deleted, so their steps run again."""
        if not is_marked(self.workspace):
            return
        may_come_back = {effect.aside for effect in history.effects.values() if effect.aside}
        present = placeholders_in(self.workspace)
        try:
            wanted = present | placeholders_under(self.workspace, may_come_back)
            lost = lost_among(wanted, self.controller.configured_backend)
        except ControllerError as error:
            self.progress.warn(f"It is not known whether the results on the cluster are still there. {error}")
            return
        for path in lost:
            set_aside(os.fsdecode(path))
        if gone := lost.keys() & present.keys():
            self.progress.warn(
                f"These results were left on the cluster, and are gone from there: {show_some(gone)}"
            )

    def bring_outputs(self) -> None:
        """One may be a link to a left result, or have been declared since its step ran."""
        found = (match for output in self.outputs for match in glob.glob(output, root_dir=self.workspace))
        self.bring([*self.outputs, *found])

    def bring(self, paths: Iterable[str]) -> None:
        if is_marked(self.workspace) and (wanted := placeholders_under(self.workspace, paths)):
            self.progress.say(f"Fetching outputs that were left on the cluster: {show_some(wanted)}")
            backends = self.controller.configured_backend
            RemoteResultFetcher(workspace=self.workspace, backends=backends).bring(wanted)

    def announce(self) -> None:
        paths = scan(str(self.workspace))[0] if self.patterns else {}
        for pattern in self.patterns:
            if not any(matches(path, [pattern]) for path in paths):
                self.progress.warn(f"--leave {pattern} fits no path in the workspace.")
        if left := placeholders_in(self.workspace):
            self.progress.say(
                f"Left on the cluster: {total_of(left)}. "
                "`job-controller status` lists them, and `job-controller get` brings them."
            )
