"""One backend's run of the workflow, and what it left, in a form that can be compared with another's."""

import hashlib
import os
import stat
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from job_controller.engines.interface import SelfResumingWorkflow, WorkflowStep
from job_controller.errors import ControllerError
from job_controller.runs.driver import Outcome
from job_controller.runs.endings import describe_failure
from job_controller.runs.run_monitor import Interrupts
from job_controller.runs.runs import Run
from job_controller.workspace import paths
from job_controller_agent.files.walking import walk

PLACEHOLDER = b"$WORKSPACE"
_CHUNK = 1024 * 1024


class Fingerprint(NamedTuple):
    kind: str
    executable: bool = False
    content: bytes = b""
    """A digest of a file's bytes or a link's target."""
    portable: bytes = b""
    """The same, with no regard to what the workspace's own path is."""


Fingerprints = dict[bytes, Fingerprint]
Changes = dict[bytes, Fingerprint | None]


class Scanner:
    """Reads a file again only when it has changed since the last scan."""

    def __init__(self, workspace: Path, ignore: Sequence[str]) -> None:
        self._root = os.fsencode(workspace)
        self._ignore = [
            f"/{os.fsdecode(paths.BOOKKEEPING)}",
            *(glob.removeprefix(".") if glob.startswith("./") else glob for glob in ignore),
        ]
        self._known: dict[tuple[int, ...], Fingerprint] = {}

    def scan(self) -> Fingerprints:
        tree: Fingerprints = {}

        def counts(path: bytes) -> bool:
            return not paths.matches(path, self._ignore)

        try:
            for path, status in walk(self._root, enter=counts):
                if counts(path):
                    tree[path] = self._entry(os.path.join(self._root, path), status)
        except OSError as error:
            raise ControllerError(
                f"Cannot read {os.fsdecode(error.filename or self._root)}: {error.strerror}. "
                "Have the step make it readable, or leave it out with --ignore."
            ) from error
        return tree

    def _entry(self, path: bytes, status: os.stat_result) -> Fingerprint:
        if stat.S_ISDIR(status.st_mode):
            return Fingerprint("folder")
        if stat.S_ISLNK(status.st_mode):
            return Fingerprint("link", False, *digests([os.readlink(path)], self._root))
        if not stat.S_ISREG(status.st_mode):
            return Fingerprint("special file")
        stamp = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if stamp not in self._known:
            executable = bool(status.st_mode & stat.S_IXUSR)
            with open(path, "rb") as file:
                chunks = iter(partial(file.read, _CHUNK), b"")
                self._known[stamp] = Fingerprint("file", executable, *digests(chunks, self._root))
        return self._known[stamp]


def digests(chunks: Iterable[bytes], workspace: bytes) -> tuple[bytes, bytes]:
    """Of the bytes, and of the pieces that lie between mentions of the workspace."""
    whole, pieces, piece = hashlib.sha256(), hashlib.sha256(), hashlib.sha256()
    held = b""
    for chunk in chunks:
        whole.update(chunk)
        *ended, rest = (held + chunk).split(workspace)
        for part in ended:
            piece.update(part)
            pieces.update(piece.digest())
            piece = hashlib.sha256()
        # The next chunk may complete a mention that begins in these last bytes.
        piece.update(rest[: -len(workspace)])
        held = rest[-len(workspace) :]
    piece.update(held)
    pieces.update(piece.digest())
    return whole.digest(), pieces.digest()


@dataclass(frozen=True)
class BackendRun:
    name: str
    workspace: Path
    outcome: Outcome
    failure: str
    tree: Fingerprints
    results: dict[str, Changes]
    """By step's key: what its folder holds, or for a step that has none, what changed while it ran."""


def run_trial(name: str, run: Run, ignore: Sequence[str], interrupts: Interrupts) -> BackendRun:
    workflow = run.analysis.workflow
    own = [f"/{workflow.own_folder}"] if isinstance(workflow, SelfResumingWorkflow) else []
    scanner = Scanner(run.workspace.path, [*own, *ignore])
    results: dict[str, Changes] = {}
    seen: Fingerprints = {}

    def note_changes(step: WorkflowStep) -> None:
        # Such steps run one at a time.
        nonlocal seen
        if step.workdir is None and not step.writes:
            before, seen = seen, scanner.scan()
            results[step.key] = {path: seen.get(path) for path, _ in before.items() ^ seen.items()}

    outcome = run.execute(interrupts, note_changes)
    tree = {} if interrupts.exit_code else scanner.scan()
    owners = {os.fsencode(step.workdir): key for key, (step, _) in outcome.steps.items() if step.workdir}
    for key, (step, _) in outcome.steps.items():
        owners |= {os.fsencode(os.path.relpath(path, run.workspace.path)): key for path in step.writes}
    for path, entry in tree.items():
        if owner := next((owners[each] for each in (path, *paths.ancestors(path)) if each in owners), None):
            results.setdefault(owner, {})[path] = entry
    failure = "" if outcome.succeeded else describe_failure(run, outcome)
    return BackendRun(name, run.workspace.path, outcome, failure, tree, results)
