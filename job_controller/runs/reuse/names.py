"""What names tell: a file's kind, and the files that a text mentions, which may add to the observed ones."""

import fnmatch
import os
import re
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from job_controller.workspace.mentions import WILDCARD, candidates, words_in

_VARIABLE = re.compile(r"\$\w+|\$?\{[^{}]*\}|%\d*[sd]?|(?<=[^\W_][-_.])$")
"""Or the place of one: `calib_` may be the start of a name."""
_COMMENT = re.compile(r"^[ \t]*(?:#(?!include)|//).*", re.MULTILINE)
_STRING = re.compile(r""""[^"\n]*"|'[^'\n]*'""")
_REDIRECTED = re.compile(r""">\|?\s*((?:"[^"]*"|'[^']*'|[^\s;&|<>])+)|\btee\s+([^;&|<>\n]+)""")
_CD = re.compile(r"\bcd +([\w./-]+)(?=[\s;&|)]|$)")
_LITTER = re.compile(
    r"(?:^|/)(?:__pycache__|\.ipynb_checkpoints|\.DS_Store|\.nfs[0-9a-f]{16,}"
    r"|\.[^/]+\.(?:sw[a-px]|kate-swp)|[^/]+~|\.#[^/]+|#[^/]+#)(?:/|$)"
)
_PROGRAMS = (".py", ".C", ".c", ".cc", ".cpp", ".cxx", ".h", ".R", ".jl")
_SCRIPTS = (".sh", ".bash", ".pl", ".mk", ".ipynb", "Makefile", "makefile")
_SETTINGS = (".yaml", ".yml", ".json", ".toml", ".cfg", ".conf", ".ini")


class Mentions:
    """The paths and globs in some texts, whether they exist or not."""

    def __init__(self, texts: Iterable[str], workspace: str, folders: Iterable[str] = ()) -> None:
        text, folders = "\n".join(texts), {"", *folders}
        targets = words_in("\n".join(_CD.findall(text)), workspace)
        folders.update([path for target in targets for path in candidates(target, folders)])
        words = words_in(_CD.sub(" ", text), workspace)
        self.paths = {path for word in words for path in candidates(word, folders)}
        patterns = (_VARIABLE.sub("*", word) for word in words if not WILDCARD.search(word))
        self.spelled = {path for pattern in patterns for path in candidates(pattern, folders)}
        """Globs for the files that they could create. A glob that is written out only finds files."""

    @cached_property
    def _globs(self) -> re.Pattern[str] | None:
        globs = set(filter(WILDCARD.search, self.paths | self.spelled))
        globs.update([glob.replace("**/", "") for glob in globs])
        return re.compile("|".join(map(fnmatch.translate, globs))) if globs else None

    def among(self, paths: Collection[str]) -> set[str]:
        named = {path for path in self.paths if path in paths}
        return named.union(filter(self._globs.match, paths)) if self._globs else named

    def cover(self, path: str) -> bool:
        """It or a folder that holds it."""
        return bool(self.among((path, *folders_above(path))))


def redirected_to(text: str, workspace: str, folders: Iterable[str]) -> set[str]:
    """The paths that shell text writes with `>`, `>>` or `tee`."""
    targets = "\n".join(map("".join, _REDIRECTED.findall(text)))
    return {path for word in words_in(targets, workspace) for path in candidates(word, folders)}


def is_litter(path: str) -> bool:
    """What editors, Python and file systems leave beside people's files."""
    may_be = "~" in path or "#" in path or "__" in path or "/." in path or path.startswith(".")
    return may_be and bool(_LITTER.search(path))


def is_program(path: str, content: str) -> bool:
    return content.startswith("x") or path.endswith((*_PROGRAMS, *_SCRIPTS))


def may_name_files(path: str, content: str) -> bool:
    return is_program(path, content) or path.endswith(_SETTINGS)


def naming_part(path: str, text: str) -> str:
    """A variable called `data`, or the word `code` in a comment, names no folder."""
    text = _COMMENT.sub("", text)
    if path.endswith(_PROGRAMS):
        return "\n".join(each for each in _STRING.findall(text) if re.search(r"[^\W\d]", each))
    return re.sub(r"(?<!\S)[./]+(?!\S)", "", text)


def folders_above(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def folders_holding(paths: Iterable[str]) -> set[str]:
    """Those above any of the paths."""
    parents = {path.rpartition("/")[0] for path in paths} - {""}
    return parents.union(*map(folders_above, parents))


def source_of(path: str) -> str:
    """Python opens a module's bytecode, and only looks at the size and time of its source."""
    folder, found, name = path.rpartition("__pycache__/")
    return os.path.join(folder, name.partition(".")[0] + ".py") if found else path
