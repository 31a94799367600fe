"""Which files a command or a script names. Nothing is declared, so this reads their text."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Protocol

from job_controller.workspace.mentions import WILDCARD, candidates, words_in

_VARIABLE = re.compile(r"\$\w+|\$?\{[^{}]*\}|%\d*[sd]")
_COMMENT = re.compile(r"^[ \t]*(?:#(?!include)|//).*", re.MULTILINE)
_IMPORT = re.compile(r"^[ \t]*(?:from|import) (?:[^(\n]*\([^)]*\)|.*)", re.MULTILINE)
_STRING = re.compile(r""""[^"\n]*"|'[^'\n]*'""")
_REDIRECTED = re.compile(r""">\|?\s*((?:"[^"]*"|'[^']*'|[^\s;&|<>])+)|\btee\s+([^;&|<>\n]+)""")
_PROGRAMS = (".py", ".C", ".c", ".cc", ".cpp", ".cxx", ".h", ".R", ".jl")
_SCRIPTS = (".sh", ".bash", ".pl", ".mk", ".ipynb")
_SETTINGS = (".yaml", ".yml", ".json", ".toml", ".cfg", ".conf", ".ini")


class Tree(Protocol):
    """Paths are relative to the workspace, which is the empty one."""

    def __contains__(self, path: str) -> bool: ...

    def children(self, folder: str) -> Iterable[str]: ...


class KnownPaths:
    def __init__(self, paths: Iterable[str] = ()) -> None:
        self._children: defaultdict[str, set[str]] = defaultdict(set)
        self.add(paths)

    def add(self, paths: Iterable[str]) -> None:
        for path in paths:
            while path not in self:
                self._children[os.path.dirname(path)].add(path)
                path = os.path.dirname(path)

    def __contains__(self, path: str) -> bool:
        return not path or path in self._children.get(os.path.dirname(path), ())

    def children(self, folder: str) -> Iterable[str]:
        return self._children.get(folder, ())


def redirected_to(text: str, workspace: str, folders: Iterable[str]) -> set[str]:
    """The paths that shell text writes with `>`, `>>` or `tee`."""
    targets = "\n".join(map("".join, _REDIRECTED.findall(text)))
    return {path for word in words_in(targets, workspace) for path in candidates(word, folders)}


def spelled_in(words: Iterable[str], folders: Iterable[str]) -> set[str]:
    """Globs for the files that the words could create. A glob that is written out only finds files."""
    plain = (_VARIABLE.sub("*", word) for word in words if not WILDCARD.search(word))
    return {path for word in plain for path in candidates(word, folders)}


def is_program(path: str, content: str) -> bool:
    return content.startswith("x") or path.endswith((*_PROGRAMS, *_SCRIPTS))


def words_in_file(name: str, text: str, workspace: str) -> set[str]:
    """A variable called `data`, or the word `code` in a comment, names no folder."""
    suffix = os.path.splitext(name)[1]
    if suffix not in ("", *_PROGRAMS, *_SCRIPTS, *_SETTINGS) and not text.startswith("#!"):
        # It is data, unless it lists files.
        return {word for word in words_in(text, workspace) if "/" in word} if "/" in text[:4096] else set()
    text = _COMMENT.sub("", text)
    words = {word for word in words_in(text, workspace) if re.search(r"[^\W\d]", word)}
    if suffix not in _PROGRAMS:
        return words
    plain = words_in("\n".join([*_IMPORT.findall(text), *_STRING.findall(text)]), workspace)
    return {word for word in words if word in plain or "." in word or "/" in word}


def matches(tree: Tree, pattern: str) -> list[str]:
    if pattern in tree:
        return [pattern]
    if not WILDCARD.search(pattern):
        return []
    found = [""]
    for part in pattern.split("/"):
        if part == "**":
            found = [path for folder in found for path in within(tree, folder)]
        elif WILDCARD.search(part):
            inside = (path for folder in found for path in tree.children(folder))
            found = [path for path in inside if fnmatchcase(os.path.basename(path), part)]
        else:
            found = [path for folder in found if (path := os.path.join(folder, part)) in tree]
    return found


def within(tree: Tree, top: str) -> Iterator[str]:
    waiting = [top]
    while waiting:
        yield (path := waiting.pop())
        waiting += tree.children(path)


def plainly_named(tree: Tree, words: Iterable[str], folders: Iterable[str] = ("",)) -> set[str]:
    """What the words name beyond doubt. A folder stands for its files only if none of them is named."""
    named = {path for word in words for each in candidates(word, folders) for path in matches(tree, each)}
    whole = named - {""} - {above for path in named for above in folders_above(path)}
    return {path for top in whole for path in within(tree, top)}


def possibly_named(
    tree: Tree,
    words: Iterable[str],
    workdir: str,
    words_of: Callable[[str], Iterable[str]],
    by_name: Callable[[str], Iterable[str]] = lambda name: (),
    read: dict[str, set[str]] | None = None,
) -> set[str]:
    """All that the words may name, and all that the text of those files may name in turn.

    `by_name` gives the files of that name in any folder, for a command that changes its folder first.
    `read` remembers what each file names, for the next step of a scatter.
    """

    def readings(words: Iterable[str], folder: str) -> set[str]:
        return {path for word in words for path in _readings(tree, word, {"", workdir, folder}, by_name)}

    read = {} if read is None else read
    named: set[str] = set()
    waiting = list(readings(words, workdir))
    while waiting:
        if (path := waiting.pop()) not in named:
            named.add(path)
            if path not in read:
                read[path] = {*tree.children(path), *readings(words_of(path), os.path.dirname(path))}
            waiting += read[path]
    return named - {""}


def _readings(
    tree: Tree, word: str, folders: set[str], by_name: Callable[[str], Iterable[str]]
) -> Iterator[str]:
    module = word.strip(".").replace(".", "/") + ".py"
    for form in {word, _VARIABLE.sub("*", word), module}:
        for pattern in candidates(form, folders):
            yield from matches(tree, pattern)
        if word[0] != "/":
            yield from by_name(os.path.basename(form))


def folders_above(path: str) -> Iterator[str]:
    while path := os.path.dirname(path):
        yield path
