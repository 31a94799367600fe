"""Shows Snakemake, and a Snakefile's code, the files that are on a cluster and not here.

Those are left results, and what is in the workflow's `cluster_folders`. Functions of `os` are replaced, since
a Snakefile may call them itself. The controller, which may share the process, still gets the real answers.
"""

import inspect
import os
import stat
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial, wraps
from itertools import chain, islice
from pathlib import Path
from typing import Any

from snakemake.logging import logger
from snakemake_interface_common.exceptions import WorkflowError

from job_controller.config.cluster_folders import ClusterFolder
from job_controller.config.file import Config
from job_controller.engines.snakemake import TIMESTAMP, internals
from job_controller.engines.snakemake.cluster_files import ClusterFiles, Stamp
from job_controller.engines.snakemake.steps import workspace_of
from job_controller.errors import ControllerError
from job_controller.workspace.left_results.fetcher import RemoteResultFetcher, lost_among
from job_controller.workspace.left_results.placeholders import (
    is_marked,
    placeholder_at,
    placeholders_in,
    placeholders_under,
)
from job_controller.workspace.mentions import paths_named
from job_controller.workspace.paths import show_some

_MOST_LINKS = 40
_NEED_REAL_ANSWERS = (__name__, ClusterFiles.__module__, f"{__package__}.data")


@contextmanager
def as_workflow_errors() -> Iterator[None]:
    """Snakemake shows those without a traceback."""
    try:
        yield
    except ControllerError as error:
        raise WorkflowError(str(error)) from None


class RemoteFiles:
    """There is one in a process, from before the Snakefile is read."""

    current: "RemoteFiles"

    def __init__(self, backends: Callable[[], tuple[Config, str]], shared: Mapping[str, Any]) -> None:
        """`shared` holds the step options for the whole workflow."""
        self._backends, self._shared = backends, shared
        self._all_folders: list[tuple[str, ClusterFolder]] | None = None
        """None while the Snakefile is read."""
        self._missed: set[str] = set()
        """What it has looked for meanwhile, in no folder that was known."""

    @cached_property
    def files(self) -> ClusterFiles:
        return ClusterFiles(*self._backends())

    def install(self) -> None:
        RemoteFiles.current = self
        wrappers: dict[str, Callable[..., Any]] = {
            "stat": self._stat,
            "lstat": self._stat,
            "scandir": self._scandir,
            "listdir": self._listdir,
        }
        for name, wrapper in wrappers.items():
            real = getattr(os, name)
            setattr(os, name, replacement := wraps(real)(_Replacement(wrapper, real)))
            for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
                able.update([replacement] if real in able else [])
        sys.addaudithook(self._before_reading)
        internals.watch_files(self._before_graph, self._before_local_job, _remote_checksum)

    @as_workflow_errors()
    def bring(self, paths: Iterable[str]) -> None:
        """The left results at or under these."""
        workspace = workspace_of(internals.current_workflow())
        if wanted := placeholders_under(workspace, map(os.path.abspath, paths)):
            logger.info(f"Fetching from the cluster, to be read here: {show_some(wanted)}")
            RemoteResultFetcher(workspace=workspace, backends=self.files.backend).bring(wanted)

    def _before_graph(self, workflow: Any) -> None:
        self._all_folders = self._folders()
        if self._all_folders and workflow.execution_settings:
            # A process of its own would read the Snakefile again, and not find the cluster's files.
            workflow.execution_settings.use_threads = True
        for path in sorted(self._missed):
            if not os.path.exists(path) and self._find(path):
                raise WorkflowError(
                    f"The Snakefile looks for {path} before any rule has named its cluster folder. Name that "
                    "for all rules: with --default-resources, or under workflow.resources in a reana.yaml."
                )
        self.files.open_notes()
        if (
            not is_marked(workspace := workspace_of(workflow))
            or not workflow.execution_settings
            or workflow.dryrun
        ):
            return
        try:
            lost = lost_among(placeholders_in(workspace), self.files.backend)
        except ControllerError as error:
            logger.warning(f"It is not known whether the results on the cluster are still there. {error}")
            return
        for path in sorted(map(os.fsdecode, lost)):
            logger.warning(f"{path} was left on the cluster, and is gone from there. It counts as missing.")
            os.unlink(workspace / path)
        self.bring(filter(placeholder_at, map(str, workflow.dag.targetfiles)))

    def _before_local_job(self, job: Any) -> None:
        if job.is_shadow and self._all_folders:
            raise WorkflowError(
                f"The local rule {job.rule.name} cannot have shadow: in a workflow with cluster_folders. "
                "Take it out of localrules."
            )
        for path in job.input:
            self._refuse_if_only_on_cluster(str(path))
        self.bring(map(str, job.input))

    def _before_reading(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(path := arguments[0], str | os.PathLike) and _is_for_snakemake():
            if _left_result(path):
                self.bring([os.fsdecode(path)])
            else:
                self._refuse_if_only_on_cluster(os.fsdecode(path))
        elif event in ("subprocess.Popen", "os.system") and _is_for_snakemake():
            workflow = internals.current_workflow()
            if workflow and is_marked(workspace := workspace_of(workflow)):
                words = [arguments[0]] if event == "os.system" else arguments[1]
                named = paths_named(map(os.fsdecode, words), str(workspace), os.path.relpath(".", workspace))
                self.bring(str(workspace / os.fsdecode(path)) for path in named)

    def _refuse_if_only_on_cluster(self, path: str) -> None:
        if not os.path.exists(path) and (found := self._find(path)):
            raise WorkflowError(
                f"{path} lies only on {found[0]}, so neither the Snakefile's code nor a local rule can "
                "read it. Have a rule copy what is needed into the workflow's folder."
            )

    def _folders(self) -> list[tuple[str, ClusterFolder]]:
        """Those that the Snakefile has named so far, each with its backend."""
        asked = [("", text) for text in self._shared.get("cluster_folders", ())]
        found = []
        for backend, text in [*asked, *internals.folders_of_rules(internals.current_workflow())]:
            # A mistake in either is reported for the rule's jobs.
            with suppress(ValueError, ControllerError):
                if (site := self.files.site(backend)).stages:
                    found.append((site.name, ClusterFolder.parse(text)))
        return found

    def _site_of(self, path: str) -> tuple[str, str] | None:
        """The backend in whose folder the path lies, and its name there."""
        if not (workflow := internals.current_workflow()):
            return None
        folders = self._folders() if self._all_folders is None else self._all_folders
        for name in (os.path.abspath(path), os.path.realpath(path)) if folders else ():
            for site, folder in folders:
                if folder.holds(name) and not Path(name).is_relative_to(workspace_of(workflow)):
                    return site, name
        if self._all_folders is None:
            self._missed.add(os.path.abspath(path))
        return None

    @as_workflow_errors()
    def _find(self, path: str) -> tuple[str, str, str] | None:
        """With what a listing says of it."""
        if (place := self._site_of(path)) and (found := self.files.find(*place)) is not None:
            return *place, found
        return None

    def _stat(self, real: Callable[..., Any], path: Any, **options: Any) -> os.stat_result:
        try:
            return real(path, **options)  # type: ignore[no-any-return]
        except (FileNotFoundError, PermissionError):
            if options.get("dir_fd") or not _is_for_snakemake():
                raise
            name = os.fsdecode(path)
            if (link := _left_result(name)) and (left := placeholder_at(link)):
                return _status(stat.S_IFREG | left.mode, Stamp(left.size, os.lstat(link).st_mtime_ns))
            # Snakemake takes a folder's time from this file.
            folder = name.removesuffix(f"/{TIMESTAMP}")
            if not (found := self._find(folder)) or (folder != name and (found[2] or os.path.exists(folder))):
                raise
        if folder != name:
            with as_workflow_errors():
                return _status(stat.S_IFREG | 0o444, self.files.folder_stamp(*found[:2]))
        if found[2]:
            return _status(stat.S_IFREG | 0o444, self.files.file_stamp(*found))
        return _status(stat.S_IFDIR | 0o555, Stamp(0, 0))

    @as_workflow_errors()
    def _on_cluster(self, folder: Any) -> dict[str, bool] | None:
        """Whether each name in it is a folder."""
        found = self._find(os.fsdecode(folder)) if isinstance(folder, str | os.PathLike) else None
        if not found or found[2]:
            return None
        return {os.path.basename(path): not stamp for path, stamp in self.files.listing(*found[:2]).items()}

    def _listdir(self, real: Callable[..., Any], path: Any = ".") -> Any:
        if not _is_for_snakemake() or (names := self._on_cluster(path)) is None:
            return real(path)
        return sorted({*names, *(real(path) if os.path.isdir(path) else ())})

    def _scandir(self, real: Callable[..., Any], path: Any = ".") -> Any:
        if not _is_for_snakemake() or (names := self._on_cluster(path)) is None:
            return real(path)
        entries: dict[str, Any] = {
            name: _Entry(name, os.path.join(path, name), names[name]) for name in names
        }
        entries |= {entry.name: entry for entry in (real(path) if os.path.isdir(path) else ())}
        return _Entries(entries.values())


class _Replacement(partial[Any]):
    """Like a built-in function, it does not become a method of a class, and is pickled by its name."""

    def __reduce__(self) -> Any:
        return getattr, (os, self.args[0].__name__)


def _is_for_snakemake() -> bool:
    """For the call that the caller stands in for."""
    for frame, _ in islice(traceback.walk_stack(inspect.currentframe()), 2, None):
        module = str(frame.f_globals.get("__name__"))
        if frame.f_code is _Entry.stat.__code__ or module.startswith("snakemake"):
            return True
        if module.startswith("job_controller"):
            return module.startswith(f"{__package__}.") and module not in _NEED_REAL_ANSWERS
    return False


def _left_result(path: Any) -> str:
    """The placeholder that the path is, or leads to."""
    with suppress(OSError, ValueError):
        for _ in range(_MOST_LINKS):
            if placeholder_at(path):
                return os.fsdecode(path)
            path = os.path.join(os.path.dirname(path), os.readlink(path))
    return ""


def _remote_checksum(path: str) -> str | None:
    """None for a file that is here. Empty if it is not known."""
    if os.path.exists(path):
        return None
    left = placeholder_at(_left_result(path))
    return f"sha256:{left.sha256}" if left else ""


def _status(mode: int, stamp: Stamp) -> os.stat_result:
    times = {f"st_{kind}time": stamp.mtime_ns / 1e9 for kind in "amc"}
    exact = {f"{name}_ns": stamp.mtime_ns for name in times}
    seconds = [stamp.mtime_ns // 10**9] * 3
    return os.stat_result((mode, 0, 0, 1, os.getuid(), os.getgid(), stamp.size, *seconds), times | exact)


@dataclass
class _Entry:
    """As an `os.DirEntry`."""

    name: str
    path: str
    _is_folder: bool

    def __fspath__(self) -> str:
        return self.path

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._is_folder

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return not self._is_folder

    def is_symlink(self) -> bool:
        return False

    is_junction = is_symlink

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path)


class _Entries(chain[Any]):
    """As what `os.scandir` returns."""

    def __enter__(self) -> "_Entries":
        return self

    def close(self, *exception: object) -> None:
        pass

    __exit__ = close
