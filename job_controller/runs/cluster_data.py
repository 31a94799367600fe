"""Asks the backends what is in the folders of the cluster that steps ask for."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import cache

from job_controller.backend import Backend
from job_controller.config.cluster_folders import ClusterFolder, asked_folders
from job_controller.core.jobs import JobSpec
from job_controller.engines.interface import Workflow
from job_controller.engines.limits import MOST_STEPS
from job_controller.errors import ControllerError, TransientError
from job_controller.runs.reuse.values import DataMarks, digest_of
from job_controller.workspace.mentions import words_in

MOST_WATCHED = 100_000
_NOTHING = digest_of({})


class ClusterData:
    """It remembers the answers, so that a scatter asks once and not for each item."""

    def __init__(self, backend: Callable[[str], Backend]) -> None:
        """`backend` takes a step's `compute_backend`, which may be empty."""
        self._backend = backend
        self._digests: dict[tuple[str, str], str | None] = {}
        self._wholes: dict[tuple[str, str], str | None] = {}
        self._unreachable: set[str] = set()

    def give_to(self, workflow: Workflow) -> None:
        if workflow.cluster_glob:
            workflow.cluster_glob = cache(self.glob)  # every pass through it has to unfold it alike

    def glob(self, backend: str, pattern: str) -> list[str]:
        found = self._backend(backend).list_files(pattern, deep=False, limit=MOST_STEPS)
        self._note(backend, found)
        return sorted(found)

    def marks(self, spec: JobSpec, texts: Iterable[str]) -> dict[str, DataMarks]:
        """By folder. `texts` are all in which the step can name a file."""
        if not (folders := asked_folders(spec.options)):
            return {}
        text = "\n".join(texts).replace(spec.workspace, " ").replace("REANA_WORKSPACE", "")
        return {folder.path: self._marks(spec, folder, text) for folder in folders}

    def forget(self) -> None:
        self.forget_named()
        self._wholes.clear()

    def forget_named(self) -> None:
        """Keeps what costs most and decides least: the digests of folders in which a step names files."""
        self._digests.clear()
        self._unreachable.clear()

    def _marks(self, spec: JobSpec, folder: ClusterFolder, text: str) -> DataMarks:
        if folder.is_writable:
            return DataMarks(None, None)
        ends = (word for word in words_in(text, folder.path) if word[0] == "/")
        words = {os.path.normpath(folder.path + end) for end in ends}
        if (spec.backend, folder.path) not in self._wholes:
            self._wholes[spec.backend, folder.path] = self._digest(spec, folder.path)
        named = {path: self._digest(spec, path) for path in words if folder.holds(path)}
        named = {path: digest for path, digest in named.items() if digest != _NOTHING}
        if not named:
            return DataMarks(whole := self._digest(spec, folder.path), whole)
        whole = self._wholes[spec.backend, folder.path]
        return DataMarks(digest_of(named) if all(named.values()) else None, whole)

    def _digest(self, spec: JobSpec, pattern: str) -> str | None:
        """Of all files at or under what the pattern finds. None if they cannot be listed."""
        key = (spec.backend, pattern)
        if key not in self._digests and spec.backend not in self._unreachable:
            try:
                found = self._backend(spec.backend).list_files(pattern, deep=True, limit=MOST_WATCHED)
            except TransientError:
                self._unreachable.add(spec.backend)
            except ControllerError:
                self._digests[key] = None
            else:
                workspace = f"{spec.workspace}/"
                files = {path: stamp for path, stamp in found.items() if not path.startswith(workspace)}
                self._note(spec.backend, files)
                self._digests[key] = digest_of(files)
        return self._digests.get(key)

    def _note(self, backend: str, found: Mapping[str, str]) -> None:
        for path, stamp in found.items():
            if stamp:
                self._digests.setdefault((backend, path), digest_of({path: stamp}))
