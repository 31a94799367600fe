"""Conda environments on this machine. All workspaces share them, in the user's cache folder."""

import fcntl
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from job_controller.backend import BackendSettings, CondaEnvironment, ControllerError, TransientError
from job_controller.conda import build_failure, building, environment_key, no_environment
from job_controller.micromamba import cache_folder, fetched_micromamba
from job_controller.staging import remove_tree
from job_controller.upkeep import Stored, Upkeep
from job_controller_agent.files import conda
from job_controller_agent.files.disks import first_line, readable_tree
from job_controller_local.programs import run_to_end
from job_controller_local.step_folder import StepFolder

_HERE = "this machine"


class Environments:
    def __init__(self) -> None:
        self._checked: set[Path] = set()

    def get(
        self,
        wanted: CondaEnvironment,
        say: Callable[[str], None],
        give_up: Callable[[], bool],
        users: tuple[Path, ...] = (),
    ) -> conda.Activation:
        """`users` are the folders of steps. It is in use until those have ended."""
        if not wanted["files"]:
            if not (prefix := conda.existing_prefix(wanted["label"])):
                raise no_environment(wanted["label"], _HERE)
            return conda.activation(prefix)

        def tell(doing: str) -> None:
            say(building(wanted, _HERE, doing))
            if give_up():
                raise TransientError("No step waits for the environment any more.")

        entry = _root() / f"{environment_key(wanted)}-{conda.MACHINE}"
        try:
            while True:
                with _locked(entry) as is_mine:
                    if is_mine:
                        return self._made(entry, wanted, tell, users)
                tell("waiting for another process")
                time.sleep(0.1)
        except OSError as error:
            raise ControllerError(f"Cannot build in {_root()}: {error}. Check its disk.") from error

    def _made(
        self, entry: Path, wanted: CondaEnvironment, tell: Callable[[str], None], users: tuple[Path, ...]
    ) -> conda.Activation:
        (entry / "refs").mkdir(parents=True, exist_ok=True)
        if not conda.built_prefix(str(entry), thorough=entry not in self._checked):
            (entry / "label").write_bytes(os.fsencode(wanted["label"]))
            _build(entry, wanted, tell)
        self._checked.add(entry)
        (entry / "label").touch()
        _has_users(entry)
        for user in users:
            user.mkdir(mode=0o700, parents=True, exist_ok=True)
            (entry / "refs" / user.name).write_bytes(bytes(user) + b"\n")
        return conda.activation(conda.built_prefix(str(entry), thorough=False))


class LocalUpkeep(Upkeep):
    @classmethod
    def list_cache(cls, settings: BackendSettings) -> Sequence[Stored]:
        found = []
        for label in _root().glob("*/label"):
            with _locked(entry := label.parent) as is_mine, suppress(FileNotFoundError):
                noted = first_line(bytes(entry / "size"))
                stored = Stored(
                    kind="conda",
                    id=entry.name,
                    name=label.read_text(errors="replace"),
                    size=int(noted or sum(status.st_size for _, status in readable_tree(bytes(entry)))),
                    idle_seconds=round(max(0, time.time() - label.stat().st_mtime), 3),
                    in_use=not is_mine or _has_users(entry),
                )
                found.append(stored)
        return sorted(found, key=lambda each: -each.idle_seconds)

    @classmethod
    def prune_cache(cls, settings: BackendSettings, max_size: int, dry_run: bool) -> Sequence[Stored]:
        entries, gone = cls.list_cache(settings), []
        excess = sum(each.size for each in entries) - max_size
        for each in entries:
            with _locked(entry := _root() / each.id) as is_mine:
                if excess > 0 and is_mine and not _has_users(entry):
                    if not dry_run:
                        (entry / "stamp").unlink(missing_ok=True)
                        remove_tree(entry)
                    gone.append(each)
                    excess -= each.size
        return gone

    @classmethod
    def collect_garbage(cls, *_: object, **__: object) -> Sequence[Stored]:
        """Steps run in the workspace itself, so there is no mirror."""
        return ()


def _root() -> Path:
    return cache_folder() / "conda"


@contextmanager
def _locked(entry: Path) -> Iterator[bool]:
    entry.parent.mkdir(parents=True, exist_ok=True)
    with entry.with_suffix(".lock").open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_mine = True
        except BlockingIOError:
            is_mine = False
        yield is_mine


def _has_users(entry: Path) -> bool:
    """Drops the references of steps that have ended."""
    for reference in entry.glob("refs/*"):
        step = StepFolder(Path(first_line(bytes(reference))))
        if step.ended_at() or not step.path.exists():
            reference.unlink()
    return any(entry.glob("refs/*"))


def _build(entry: Path, wanted: CondaEnvironment, tell: Callable[[str], None]) -> None:
    work = entry / f"data-work-{os.urandom(4).hex()}"

    def run(doing: str, command: list[str], variables: dict[str, str]) -> bool:
        return not run_to_end(command, lambda: tell(doing), env=variables, cwd=work, stdout=log, stderr=log)

    micromamba = conda.own_micromamba() or str(fetched_micromamba(conda.MACHINE))
    conda.remove_unfinished(str(entry))
    work.mkdir()
    try:
        with tempfile.TemporaryFile() as log:
            if not conda.build(str(entry), str(work), str(work), micromamba, wanted["files"], run):
                log.seek(max(0, log.seek(0, os.SEEK_END) - 3000))
                raise build_failure(wanted, _HERE, log.read().decode(errors="replace"))
        for name in conda.PARTS:
            (work / name).rename(entry / name)
    finally:
        remove_tree(work if (entry / "stamp").exists() else entry)
