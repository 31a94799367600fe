"""The workspace of a run: where it goes, who holds it, and the run's own files in it."""

import fcntl
import json
import os
import re
import secrets
import time
from pathlib import Path
from typing import NamedTuple

from job_controller.config.file import Config
from job_controller.engines.paths import OWN_FOLDER, SAFE_IN_SHELL
from job_controller.errors import ControllerError, os_errors_as

_LOCK = "run.lock"
_MARK_FORMAT = 1


class Mark(NamedTuple):
    """Which run the workspace's files belong to."""

    run_id: str
    home: str


def is_workspace(path: Path) -> bool:
    return os.path.exists(path / OWN_FOLDER / _LOCK)


def fresh_folder(config: Config, reana_yaml: Path, purpose: str) -> Path:
    """A path that does not exist yet: in the config's workspace_roots if it has any, else here."""
    roots = config.workspace_roots if "workspace_roots" in config.model_fields_set else []
    usable = (
        root
        for root in [os.path.realpath(each) for each in (*roots, Path())]
        if os.path.isdir(root) and os.access(root, os.W_OK | os.X_OK) and SAFE_IN_SHELL.fullmatch(root)
    )
    title = reana_yaml.parent.name if reana_yaml.stem == "reana" else reana_yaml.stem
    title = re.sub(r"[^A-Za-z0-9_]+", "-", title).strip("-")[:40] or "workflow"
    name = f"{title}-{purpose}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    return Path(next(usable, config.state_dir / "workspaces"), name)


class Workspace:
    def __init__(self, path: Path) -> None:
        """Writes nothing."""
        # Yadage resolves links in the paths that it gives to steps, so the backends must see the same path.
        self.path = Path(os.path.realpath(os.path.expanduser(path)))
        self._own = self.path / OWN_FOLDER
        self.unfinished_file = self._own / "run.part"
        self._lock: int | None = None
        if self.path == Path("/") or not str(self.path).isprintable():
            raise ControllerError(f"{str(self.path)!r} cannot be a workspace. Choose another folder.")
        if any(len(os.fsencode(part)) > 255 for part in self.path.parts):
            raise ControllerError(f"The workspace {self.path} has too long a name. Choose a shorter one.")
        nearest = next(folder for folder in (self.path, *self.path.parents) if os.path.lexists(folder))
        if not (os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)):
            raise ControllerError(
                f"{self.path} cannot be the workspace: {nearest} is not a folder that you can write in. "
                "Choose another with --workspace."
            )

    def claim(self) -> None:
        """Create the workspace if need be, and hold it until `release` or the end of the process."""
        if self._lock is not None:
            return
        with os_errors_as(f"Cannot lock {self._own / _LOCK}", "Choose another --workspace."):
            self._own.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(self._own / _LOCK, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise self.in_use() from None
            if not (self._own / ".gitignore").exists():
                (self._own / ".gitignore").write_text("*\n")

    def release(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def in_use(self) -> ControllerError:
        return ControllerError(
            f"Another run is already using the workspace {self.path}. "
            "Wait for it, stop it, or choose another --workspace."
        )

    def mark(self) -> Mark | None:
        path = self._own / "run.json"
        try:
            fields = json.loads(path.read_bytes())
            if fields["format"] > _MARK_FORMAT:
                raise ControllerError(f"{path} is from a newer job-controller. Upgrade this one.")
            return Mark(str(fields["run"]), str(fields["home"]))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ControllerError(f"Cannot read {path}: {error}. Remove it to start afresh.") from error

    def set_mark(self, mark: Mark) -> None:
        self.unfinished_file.unlink(missing_ok=True)  # a killed run may have left a read-only one
        with self.unfinished_file.open("w") as file:
            json.dump({"format": _MARK_FORMAT, "run": mark.run_id, "home": mark.home}, file)
            file.flush()
            os.fsync(file.fileno())
        self.unfinished_file.replace(self._own / "run.json")

    def aside_folder(self) -> Path:
        """A new place for what is in the way of a run."""
        return self._own / "set-aside" / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
