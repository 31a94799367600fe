"""The shell text of one job: it puts files in place, runs the tool, and judges its exit code.

It is plain sh, since many images of CWL tools have no bash.
"""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import Any

from cwltool.errors import WorkflowException

from job_controller.core.jobs import ENTRYPOINT_VARIABLE
from job_controller.engines.cwl.documents import ToolJob
from job_controller.engines.cwl.files import InputMapper, Placement, RunPaths, placements

EXIT_CODE_FILE = "exit-code"
"""Beside the output folder. It is there if the tool succeeded with a code other than 0."""
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_IN_A_PATH = r"[\w.+@%-]"
# Apptainer keeps an ENTRYPOINT in a script. That is left out if it adds nothing, since the older ones
# evaluate their arguments.
_ENTRYPOINT = f"""\
_cwl_run=/.singularity.d/runscript
if [ -n "${{{ENTRYPOINT_VARIABLE}-}}" ]; then eval "${ENTRYPOINT_VARIABLE}"; unset {ENTRYPOINT_VARIABLE}
elif [ -x $_cwl_run ]; then
  {{ read -r _cwl_a; read -r _cwl_a; read -r _cwl_b; }} < $_cwl_run || :
  case ${{1+given:}}$_cwl_a$_cwl_b in
  "given:OCI_ENTRYPOINT=''"* | *"There is no runscript"*) ;;
  *) export SINGULARITY_NO_EVAL=1; set -- $_cwl_run "$@" ;;
  esac
elif [ ! -d /.singularity.d ]; then echo '[job-controller] If the image has an ENTRYPOINT, it is not run.' >&2
fi"""
# Python writes its cache where it can, and does without where it cannot.
_RELINK = """\
_cwl_relink() {
  [ -e "$2" ] || return 0
  if diff -rq "$1" "$2" 2>/dev/null | grep -v __pycache__ >&2; then
    echo "[job-controller] The tool changed $2, which is read-only. Stage it with writable: true." >&2
    exit $((_cwl_code ? _cwl_code : 1))
  fi
  rm -rf "$2" && ln -s -- "$3" "$2" || exit
}"""
_EMPTY = "The command line is empty. Give the tool a baseCommand or arguments."


class Script:
    def __init__(self, job: ToolJob, paths: RunPaths, *, has_image: bool) -> None:
        if not (job.command_line or has_image):
            raise WorkflowException(_EMPTY)
        assert isinstance(job.pathmapper, InputMapper)
        self._job = job
        self._folder = os.path.dirname(job.outdir)
        self._workspace = str(paths.workspace)
        self._aliases: dict[str, str] = {}
        """From each path that the tool expects in its container to the one that stands for it."""
        docker: Any = job.get_requirement("DockerRequirement")[0] or {}
        self._has_image = has_image
        self.output_mount = _output_mount(docker.get("dockerOutputDirectory"), self._workspace)
        if self.output_mount:
            self._aliases[self.output_mount] = job.outdir
        self._placements = _checked([*job.pathmapper.placements, *self._initial_files(paths)])
        linked = (each.source for each in self._placements if each.kind in ("link", "copy"))
        self.reads = tuple(dict.fromkeys([*job.pathmapper.sources, *linked]))
        self.writes_inputs = job.inplace_update and any(each.kind == "copy" for each in self._placements)
        self._words = shlex.join(self._unaliased(str(word)) for word in job.command_line)

    def tool_command(self) -> str:
        return " ".join([self._words, *self._redirections()])

    def text(self) -> str:
        copies: list[Placement] = []
        lines = [*self._preparation(copies), *self._run(), *self._relinking(copies), *self._verdict()]
        return "\n".join(lines) + "\n"

    def _redirections(self) -> Iterator[str]:
        job = self._job
        for sign, path in (("<", job.stdin), (">", job.stdout), ("2>", job.stderr)):
            if sign == "2>" and path and path == job.stdout:
                yield "2>&1"
            elif path:
                yield f"{sign} {shlex.quote(self._unaliased(path))}"

    def _initial_files(self, paths: RunPaths) -> Iterator[Placement]:
        job = self._job
        item: Any
        for item in job.generatefiles["listing"]:
            folder = self._unaliased(os.path.normpath(item.get("dirname") or job.outdir))
            if not f"{folder}/".startswith(f"{job.outdir}/"):
                folder = self._stand_in(folder, item["basename"])
            yield from placements(item, folder, paths)

    def _stand_in(self, folder: str, name: str) -> str:
        """A container's root is read-only, so such a file is only of use to a tool that is told its path."""
        job, path = self._job, os.path.join(folder, name)
        texts = [*map(str, job.command_line), *job.environment.values(), job.stdin or ""]
        if not any(path in text for text in texts):
            raise WorkflowException(
                f"InitialWorkDirRequirement cannot put a file at {path}, outside the output folder. "
                "Give it a relative entryname, or pass that path in an argument or a variable."
            )
        self._aliases[path] = f"{job.stagedir}/root{path}"
        return os.path.dirname(self._aliases[path])

    def _unaliased(self, text: str) -> str:
        if not self._aliases:
            return text
        real = {**self._aliases, self._workspace: self._workspace}
        paths = "|".join(map(re.escape, sorted(real, key=len, reverse=True)))
        pattern = rf"((?<!{_IN_A_PATH})(?<![/)}}*])(?:-[A-Za-z])?)({paths})(?!{_IN_A_PATH})"
        return re.sub(pattern, lambda found: found[1] + real[found[2]], text)

    def _preparation(self, copies: list[Placement]) -> Iterator[str]:
        """Adds to `copies` what stands in for a read-only mount."""
        job = self._job
        streams = [os.path.join(job.outdir, path) for path in (job.stdout, job.stderr) if path]
        folders = [job.outdir, job.tmpdir, *map(os.path.dirname, streams)]
        for each in self._placements:
            folders.append(each.target if each.kind == "folder" else os.path.dirname(each.target))
        yield "set -e"
        # An input folder that gets more files is copied, and before them.
        filled = {str(above) for folder in set(folders) for above in (folder, *PurePath(folder).parents)}
        made = set()
        for each in self._placements:
            if each.kind in ("link", "copy") and each.target in filled:
                made.add(each.target)
                yield f"mkdir -p {shlex.quote(os.path.dirname(each.target))}"
                yield from self._put(each) if each.kind == "copy" else _copying(each, "-RLp")
        yield f"mkdir -p {shlex.join(dict.fromkeys(folders))}"
        for each in self._placements:
            if each.target in made:
                continue
            # In a container cwltool mounts it, so a tool such as tar finds no link there.
            if each.kind == "link" and self._has_image:
                copies.append(each)
                yield from _copying(each, "-RLp")
            else:
                yield from self._put(each)
        yield f"cd {shlex.quote(job.outdir)}"
        yield "set +e"

    def _put(self, placement: Placement) -> Iterator[str]:
        kind, target, source = placement
        if kind == "link" or (kind == "copy" and self._job.inplace_update):
            yield shlex.join(["ln", "-s", "--", self._link_text(placement), target])
        elif kind == "copy":
            yield from _copying(placement, "-RL")
        elif kind != "folder":
            yield f"printf %s {shlex.quote(self._unaliased(source))} > {shlex.quote(target)}"
            if kind == "text":
                yield f"chmod a-w {shlex.quote(target)}"

    def _link_text(self, placement: Placement) -> str:
        """A relative link holds wherever the step sees the workspace, but not under a second mount."""
        _, target, source = placement
        return source if self.output_mount else os.path.relpath(source, os.path.dirname(target))

    def _run(self) -> Iterator[str]:
        job, timer = self._job, ""
        if job.timelimit:
            # In an image that lacks it, the backend's limit is the only one.
            yield "_cwl_timer=$(command -v timeout)"
            timer = f'${{_cwl_timer:+"$_cwl_timer" {job.timelimit}}} '
        yield "("
        yield "set -e"
        yield f"set -- {self._words}"
        if self._has_image:
            yield _ENTRYPOINT
        if not job.command_line:
            yield f': "${{1?{_EMPTY}}}"'
        for name, value in job.environment.items():
            if not _VARIABLE_NAME.fullmatch(name):
                raise WorkflowException(f"{name!r} is no variable name. Use letters, digits and '_'.")
            yield f"export {name}={shlex.quote(self._unaliased(value))}"
        yield " ".join([f'exec {timer}"$@"', *self._redirections()])
        yield ")"
        yield "_cwl_code=$?"
        yield f"rm -rf {shlex.quote(job.tmpdir)} 2>/dev/null"

    def _relinking(self, copies: Sequence[Placement]) -> Iterator[str]:
        if copies:
            yield _RELINK
        for each in copies:
            yield shlex.join(["_cwl_relink", each.source, each.target, self._link_text(each)])

    def _verdict(self) -> Iterator[str]:
        job = self._job
        successes = [code for code in job.successCodes if code != 0]
        failures = {*job.temporaryFailCodes, *job.permanentFailCodes} - {*job.successCodes}
        yield "case $_cwl_code in"
        if successes:
            file = shlex.quote(f"{self._folder}/{EXIT_CODE_FILE}")
            yield f"{'|'.join(map(str, successes))}) echo $_cwl_code > {file}; exit ;;"
        if 0 in failures:
            yield "0) echo '[job-controller] The tool counts exit code 0 as a failure.' >&2; exit 1 ;;"
        if job.timelimit:
            yield f"124|143) echo '[job-controller] The ToolTimeLimit is {job.timelimit} s.' >&2 ;;"
        yield "esac"
        yield "exit $_cwl_code"


def _copying(placement: Placement, options: str) -> Iterator[str]:
    yield shlex.join(["cp", options, placement.source, placement.target])
    yield shlex.join(["chmod", "-R", "u+w", placement.target])


def _output_mount(asked: str | None, workspace: str) -> str:
    if not asked:
        return ""
    path = PurePath(os.path.normpath(asked))
    if not (path.is_absolute() and asked.isprintable()):
        raise WorkflowException(f"dockerOutputDirectory must be an absolute path, not {asked!r}.")
    if path.is_relative_to(workspace) or PurePath(workspace).is_relative_to(path):
        raise WorkflowException(f"dockerOutputDirectory {path} overlaps the workspace. Move one of them.")
    return str(path)


def _checked(wanted: Iterable[Placement]) -> Sequence[Placement]:
    by_target: dict[str, Placement] = {}
    for each in wanted:
        earlier = by_target.setdefault(each.target, each)
        if earlier.source != each.source:
            raise WorkflowException(f"Two different files are to be put at {each.target}. Rename one.")
        if each.kind == "copy":
            by_target[each.target] = each
    return list(by_target.values())
