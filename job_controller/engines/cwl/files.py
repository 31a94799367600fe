"""Where a CWL file is in the workspace, and where a tool finds it."""

import glob
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableSequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple, cast
from urllib.parse import quote

from cwltool.context import RuntimeContext
from cwltool.errors import WorkflowException
from cwltool.mutation import MutationManager
from cwltool.pathmapper import PathMapper
from cwltool.stdfsaccess import StdFsAccess, abspath
from cwltool.utils import visit_class
from schema_salad.ref_resolver import file_uri, uri_file_path

from job_controller.engines.interface import Bring
from job_controller.engines.paths import input_path
from job_controller.workspace.left_results.placeholders import Placeholder, leads_to_placeholder

STEPS_FOLDER = "cwl-steps"

Item = Mapping[str, Any]
"""A File or a Directory."""


def visit_items(value: Any, visit: Callable[[Any], Any]) -> None:
    visit_class(value, ("File", "Directory"), visit)


def is_literal(item: Item) -> bool:
    return str(item["location"]).startswith("_:")


def path_of(location: str) -> str:
    if location.startswith("file://"):
        return os.path.normpath(uri_file_path(location))
    if not location.startswith("/"):
        raise WorkflowException(f"{location} is not on this machine. Download it, and name the copy.")
    return os.path.normpath(location)


def name_of(item: Item) -> str:
    """cwltool names a nameless literal at random, which no two runs would agree on."""
    if is_literal(item) and item["basename"] == item["location"][2:]:
        return hashlib.sha256(item.get("contents", "").encode()).hexdigest()[:32]
    name = str(item["basename"])
    if os.path.isabs(name) or ".." in name.split("/"):
        raise WorkflowException(f"The basename {name!r} leads out of its folder.")
    return name


def _cannot_bring(paths: Iterable[str]) -> None:
    raise WorkflowException(f"{', '.join(paths)} was left on a cluster. Use `job-controller get` first.")


@dataclass
class RunPaths:
    """cwltool knows an input by its original, so a dry run works with no workspace. Steps get the copy."""

    folder: Path
    workspace: Path
    has_copies: bool = False
    bring: Bring = _cannot_bring

    def for_steps(self, path: str) -> str:
        if Path(path).is_relative_to(self.workspace):
            return path
        return str(self.workspace / input_path(Path(path), self.folder))

    def readable(self, path: str) -> str:
        return self.for_steps(path) if self.has_copies else path

    def job_folder(self, label: str) -> str:
        return f"{self.workspace}/{STEPS_FOLDER}/{label}"


class FileAccess(StdFsAccess):
    """A result that was left on a cluster counts as a file, and is fetched only if it is opened."""

    def __init__(self, paths: RunPaths, basedir: str) -> None:
        super().__init__(basedir)
        self._paths = paths

    def _resolved(self, p: str) -> str:
        path, workspace = abspath(p, self.basedir), self._paths.workspace
        if not path.startswith("/"):
            return path
        if path.startswith(self._paths.job_folder("")):
            real = os.path.realpath(path)
            if not (Path(real).is_relative_to(workspace) or Placeholder.parse(real)):
                # Here it would name one of this machine's files, and not the one that the tool saw.
                raise WorkflowException(f"{path} is a link to {real}, outside the workspace. Copy that file.")
            return path
        return self._paths.readable(path)

    def local_path(self, location: str) -> str:
        return self._resolved(path_of(location))

    def glob(self, pattern: str) -> list[str]:
        """The job's own folder is no pattern, whatever its path holds."""
        base = self.basedir
        if pattern == base or pattern.startswith(f"{base}/"):
            pattern = glob.escape(base) + pattern.removeprefix(base)
        return [file_uri(self._resolved(path)) for path in glob.glob(pattern)]

    def listdir(self, fn: str) -> list[str]:
        return sorted(abspath(quote(name), fn) for name in os.listdir(self._resolved(fn)))

    def open(self, fn: str, mode: str) -> IO[Any]:
        if leads_to_placeholder(path := self._resolved(fn)):
            self._paths.bring([path])
        return open(path, mode, encoding=None if "b" in mode else "utf-8")

    def exists(self, fn: str) -> bool:
        return os.path.exists(path := self._resolved(fn)) or leads_to_placeholder(path)

    def isfile(self, fn: str) -> bool:
        return os.path.isfile(path := self._resolved(fn)) or leads_to_placeholder(path)

    def isdir(self, fn: str) -> bool:
        return os.path.isdir(self._resolved(fn))

    def size(self, fn: str) -> int:
        left = Placeholder.parse(os.path.realpath(path := self._resolved(fn)))
        return left.size if left else os.path.getsize(path)


class Placement(NamedTuple):
    """Something that a step puts in place before its tool starts."""

    kind: Literal["link", "copy", "text", "writable text", "folder"]
    target: str
    source: str = ""
    """A path, or the text itself."""


def placements(item: Item, folder: str, paths: RunPaths, *, copy: bool = False) -> Iterator[Placement]:
    target, copy = os.path.join(folder, name_of(item)), copy or bool(item.get("writable"))
    if not is_literal(item):
        yield Placement("copy" if copy else "link", target, source_of(item, paths))
    elif item["class"] == "File":
        yield Placement("writable text" if copy else "text", target, item["contents"])
    else:
        yield Placement("folder", target)
        for child in item.get("listing", ()):
            yield from placements(child, target, paths, copy=copy)
    for secondary in item.get("secondaryFiles") or ():
        yield from placements(secondary, folder, paths, copy=copy)


def source_of(item: Item, paths: RunPaths) -> str:
    path = path_of(item["location"])
    if not (os.path.exists(paths.readable(path)) or leads_to_placeholder(path)):
        cure = " List it under inputs in the reana.yaml." if os.path.exists(path) else ""
        raise WorkflowException(f"The input {paths.readable(path)} does not exist.{cure}")
    return _behind_links(paths.for_steps(path), paths.workspace)


def _behind_links(path: str, workspace: Path) -> str:
    """A tool that hands on a staged file leaves a link, which the next one must not find."""
    if not os.path.islink(path):
        return path
    if leads_to_placeholder(path):
        target = os.path.normpath(os.path.join(os.path.dirname(path), os.readlink(path)))
    else:
        target = os.path.realpath(path)
    return target if Path(target).is_relative_to(workspace) else path


class InputMapper(PathMapper):
    """A tool gets an input where it is. Only one that needs another name or other neighbours is linked."""

    def __init__(self, paths: RunPaths, items: Any, basedir: str, stagedir: str, separate: bool):
        self._paths = paths
        self.placements: list[Placement] = []
        self.sources: list[str] = []
        super().__init__(items, basedir, stagedir, separate)

    def setup(self, referenced_files: MutableSequence[Any], basedir: str) -> None:
        for number, item in enumerate(referenced_files):
            if item["location"] in self:
                continue
            folder = self._folder_as_it_is(item)
            if folder is None:
                folder = f"{self.stagedir}/{number}"
                self.placements += placements(item, folder, self._paths)
            self._map(item, folder)

    def reversemap(self, target: str) -> tuple[str, str] | None:
        """cwltool asks about an output twice, the second time with the first answer."""
        found = super().reversemap(target)
        found = found or next(((key, target) for key, each in self.items() if each.resolved == target), None)
        return found and (found[0], file_uri(found[1]))

    def _folder_as_it_is(self, item: Item) -> str | None:
        if is_literal(item):
            return None
        folder, name = os.path.split(source_of(item, self._paths))
        beside = (self._folder_as_it_is(each) == folder for each in item.get("secondaryFiles") or ())
        return folder if name == item["basename"] and all(beside) else None

    def _map(self, item: Item, folder: str) -> None:
        target = source = os.path.join(folder, name_of(item))
        if not is_literal(item):
            source = source_of(item, self._paths)
            self.sources.append(source)
        if item["location"] not in self:
            self.update(item["location"], source, target, item["class"], False)
        for child in item.get("listing", ()):
            self._map(child, target)
        for secondary in item.get("secondaryFiles") or ():
            self._map(secondary, folder)


class Context(RuntimeContext):
    """Names a job's folders after the job, and makes none. The step itself does that."""

    def __init__(self, paths: RunPaths, name: str) -> None:
        super().__init__()
        self.paths = paths
        self.name = name
        self.basedir = str(paths.folder)
        self.toplevel = True
        self.on_error = "continue"  # the run decides when to stop
        self.use_container = False  # so that a tool's paths are the workspace's
        self.mutation_manager = MutationManager()
        self.make_fs_access = cast(Any, partial(FileAccess, paths))

    def get_outdir(self) -> str:
        return f"{self.paths.job_folder(self.name)}/out"

    def get_tmpdir(self) -> str:
        return f"{self.paths.job_folder(self.name)}/tmp"

    def get_stagedir(self) -> str:
        return f"{self.paths.job_folder(self.name)}/in"

    def label_of(self, outdir: str) -> str:
        """cwltool's jobs keep their output folder, and not the name that they were made under."""
        return outdir.removeprefix(self.paths.job_folder("")).removesuffix("out").strip("/")
