"""Which paths a command names, its step's folder among them. This misses names that are computed."""

import base64
import glob
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from job_controller.core.jobs import JobSpec
from job_controller.workspace.paths import GIT_FOLDER

_WORD = re.compile(r"""[^\s'"`;&|<>(),:=\\\0]+""")
_QUOTED = re.compile(r"""(?="([^"\n]{1,512})"|'([^'\n]{1,512})')""")
_ESCAPED = re.compile(r"(?<![^\s=<>])[^\s\\=<>]*(?:\\.[^\s\\;&|<>]*)+")
_WORKSPACE_VARIABLE = re.compile(r"\$+\{*REANA_WORKSPACE\}*")
WILDCARD = re.compile(r"[*?[]")
_NO_READING = re.compile(r"""\bcd +["']?/\x01/?["']?(?=[\s;&|]|$)|(?:^|(?<=[;&|])) *\. """, re.MULTILINE)
_FLAG = re.compile(r"^(?:-[A-Za-z]|@)")
_COMMENT_LINE = re.compile(r"^[ \t]*#(?!!).*", re.MULTILINE)
_CD = re.compile(r"""\bcd +("[^"\n]+"|'[^'\n]+'|[^\s;&|)]+)""")
_IN_NO_PATH = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")
_GIT = re.compile(r"(?<![\w.-])git[ \t]")
ENCODED_SCRIPT = re.compile(r"echo ([A-Za-z0-9+/=]+) ?\| ?base64 -d ?\|")
_END_OF_NAME = r"(?![^\s/'\"`;&|<>(),:\]}\\])"
_SEPARATORS = r"\s'\"`;&|<>(),:="


def words_in(text: str, workspace: str) -> set[str]:
    """All that may be a path. One that starts at the workspace starts with a slash here."""
    text = _WORKSPACE_VARIABLE.sub("/\x01", text.replace(workspace, "/\x01"))
    text = _NO_READING.sub(" ", text).replace('\x01"/', "\x01/")
    words = set(_WORD.findall(text))
    words.update(double or single for double, single in _QUOTED.findall(text))
    words.update(word.replace("\\", "") for word in (_ESCAPED.findall(text) if "\\" in text else ()))
    words.update(_WORD.findall(re.sub("[\"']", "", text)))
    words.update([form for word in words for form in (_FLAG.sub("", word), word.strip("[]{}"))])
    inside = {word.partition("/\x01")[2] or "/" for word in words if "/\x01" in word}
    return {word for word in inside if word[0] == "/"} | {word for word in words if word and word[0] != "/"}


def candidates(word: str, folders: Iterable[str]) -> Iterator[str]:
    """The paths that a word stands for, in a command that may be in any of these folders."""
    if WILDCARD.search(word) and not any(map(str.isalnum, word)):
        return  # a lone `*` is more often a product, or a variable, than a glob
    for folder in [""] if word[0] == "/" else folders:
        path = os.path.normpath(os.path.join(folder, word.lstrip("/")))
        if path.split("/")[0] != "..":
            yield "" if path == "." else path


def paths_named(texts: Iterable[str], workspace: str, workdir: str = "") -> set[bytes]:
    """Whether they exist or not, with what their globs find as a shell's would. `git` names `.git`."""
    text = _COMMENT_LINE.sub("", _IN_NO_PATH.sub(" ", "\n".join(texts)))
    folders = {workdir}
    for target in _CD.findall(text):
        folders.update(*(candidates(word, [workdir]) for word in words_in(target, workspace)))
    paths = {path for word in words_in(text, workspace) for path in candidates(word, folders)}
    for pattern in list(filter(WILDCARD.search, paths)):
        paths.update(glob.glob(pattern, root_dir=workspace, recursive=True))
    return with_targets(paths, workspace) | ({GIT_FOLDER} if _GIT.search(text) else set())


def with_targets(paths: Iterable[str], workspace: str) -> set[bytes]:
    """Those in the workspace, from there down, and where they lead if there is a link on the way."""
    top = os.path.realpath(workspace) + "/"
    wholes = {os.path.normpath(os.path.join(top, path)) for path in paths if not _IN_NO_PATH.search(path)}
    wholes.update([os.path.realpath(path) for path in wholes])
    return {os.fsencode(path.removeprefix(top)) for path in wholes if path.startswith(top)}


def infer_workdir(spec: JobSpec, is_folder: Callable[[str], bool]) -> str | None:
    """A step's own folder, which REANA's engines do not send. Relative, or None where it is not certain.

    Yadage names a job like the last part of its folder. In subworkflows several folders have that name, and
    only the paths in the command tell them apart.
    """
    name = spec.name
    if name in ("", ".", "..") or "/" in name:
        return None
    # The serial and Snakemake engines start so. Their steps write anywhere.
    if spec.command.startswith((f"cd {spec.workspace} && ", f"cd {shlex.quote(spec.workspace)} && ")):
        return None
    text = with_scripts(spec.command)
    pattern = f"{re.escape(spec.workspace)}/+((?:[^{_SEPARATORS}/]+/)*?{re.escape(name)}){_END_OF_NAME}"
    paths = {os.path.normpath(path) for path in re.findall(pattern, text)}
    named = [path for path in paths if is_folder(path)]
    if len(named) == 1:
        return str(named[0])
    return name if not named and is_folder(name) else None


def with_scripts(command: str) -> str:
    """Yadage sends a script step as `echo <base64>|base64 -d|<interpreter>`."""
    parts = [command]
    for encoded in ENCODED_SCRIPT.findall(command):
        with suppress(ValueError):
            parts.append(base64.b64decode(encoded).decode(errors="replace"))
    return "\n".join(parts)
