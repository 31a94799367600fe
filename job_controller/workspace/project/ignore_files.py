"""What git ignores, and what `.reanaignore` lists. Each object reads the disk once."""

import os
import re
import subprocess
from functools import cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from job_controller.config.yaml_reader import read_text
from job_controller.errors import ControllerError
from job_controller.workspace.paths import GIT_FOLDER, ancestors, folders_above, parent

# A git hook that starts us sets these, for a repository that may not be the folder's.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")

_Specs = list[tuple[bytes, GitIgnoreSpec]]
"""Each with the absolute path of its folder. The last one that has a say decides."""


class PatternFiles:
    """The ignore files of one name in a folder, under it, and above it within its repository."""

    def __init__(self, folder: bytes, name: bytes, excludes: tuple[bytes, ...] = ()) -> None:
        """`excludes` are further files, which count from the top of a repository."""
        self._folder, self._name = folder, name
        self._specs = cache(self._find_specs)
        self._outer: _Specs = []
        if top := _repository_of(folder):
            above = reversed([each for each in ancestors(folder) if len(each) >= len(top)])
            files = [*((top, os.path.join(top, file)) for file in excludes), *map(self._file_in, above)]
            specs = [spec for base, file in files for spec in _read(base, file)]
            # Whoever works in a folder that is ignored as a whole wants its files.
            self._outer = [] if _decision(specs, folder + b"/") else specs

    def lists(self, path: bytes, is_folder: bool) -> bool | None:
        """False for a `!` line, and None if no line fits."""
        specs = self._specs(parent(path))
        return _decision(specs, self._folder + b"/" + path + b"/" * is_folder) if specs else None

    def has_lines_for(self, folder: bytes) -> bool:
        return bool(self._specs(folder))

    def has_exceptions(self, folder: bytes) -> bool:
        """As in REANA, a `!` line can bring a file back from a folder that is left out."""
        return any(each.include is False for _, spec in self._specs(parent(folder)) for each in spec.patterns)

    def _file_in(self, place: bytes) -> tuple[bytes, bytes]:
        return place, place + b"/" + self._name

    def _find_specs(self, folder: bytes) -> _Specs:
        own = _read(*self._file_in((self._folder + b"/" + folder).rstrip(b"/")))
        return (self._specs(parent(folder)) if folder else self._outer) + own


class GitIgnored:
    """Asks git, also in each nested repository. Where git cannot answer, its files are read in its place."""

    def __init__(self, folder: bytes) -> None:
        self._folder = folder
        self._answer = cache(self._find_answer)
        self._holding: set[bytes] = set()
        config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        excludes = (os.fsencode(config) + b"/git/ignore", b".git/info/exclude")
        self._files = cache(lambda: PatternFiles(folder, b".gitignore", excludes))

    def ignores(self, path: bytes, is_folder: bool) -> bool:
        ignored = self._answer(parent(path))
        if ignored is None:
            return bool(self._files().lists(path, is_folder))
        return path in ignored or not ignored.isdisjoint(ancestors(path))

    def may_ignore_in(self, folder: bytes) -> bool:
        """For a folder that is not ignored itself."""
        ignored = self._answer(folder)
        return self._files().has_lines_for(folder) if ignored is None else folder in self._holding

    def _find_answer(self, folder: bytes) -> set[bytes] | None:
        place = (self._folder + b"/" + folder).rstrip(b"/")
        if not os.path.exists(place + b"/" + GIT_FOLDER):
            if folder:
                return None if os.path.islink(place) else self._answer(parent(folder))
            above, name = os.path.split(place)
            is_plain = _repository_of(place) and _git(above, "check-ignore", "-q", b"./" + name)[0] == 1
            if not is_plain:
                return None
        code, listed = _git(place, "ls-files", "-z", "-oi", "--exclude-standard", "--directory")
        prefix = folder + b"/" if folder else b""
        paths = {prefix + each.rstrip(b"/") for each in listed.split(b"\0") if each not in (b"", b"./")}
        self._holding.update(map(parent, paths))
        # A folder that is listed together with its files is not ignored itself.
        return None if code else paths - folders_above(paths)


def _repository_of(folder: bytes) -> bytes | None:
    places = (folder, *ancestors(folder))
    return next((place for place in places if os.path.exists(place + b"/" + GIT_FOLDER)), None)


def _git(folder: bytes, *arguments: str | bytes) -> tuple[int, bytes]:
    try:
        done = subprocess.run(
            # A step may have written the repository's config, and core.fsmonitor names a program.
            ["git", "-c", "core.fsmonitor=", "-C", folder, *arguments],
            env={name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except OSError:
        return 127, b""
    return done.returncode, done.stdout


def _read(base: bytes, file: bytes) -> _Specs:
    if not os.path.isfile(file):
        return []
    path = Path(os.fsdecode(file))
    try:
        return [(base, GitIgnoreSpec.from_lines(read_text(path).splitlines()))]
    except (ValueError, re.error) as error:
        raise ControllerError(f"{path}: {error}. Correct that line, or remove it.") from error


def _decision(specs: _Specs, path: bytes) -> bool | None:
    for base, spec in reversed(specs):
        if (said := spec.check_file(os.fsdecode(path[len(base) + 1 :])).include) is not None:
            return said
    return None
