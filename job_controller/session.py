"""The Python API: submit steps and wait for them, from a script or a notebook."""

import logging
import math
import os
import re
import shlex
import sys
import threading
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from numbers import Real
from pathlib import Path
from types import UnionType
from typing import Literal, Self, cast

from job_controller.config.file import find_config, parse_config
from job_controller.config.step_options import read_options
from job_controller.config.yaml_reader import Node
from job_controller.core import admission
from job_controller.core.controller import Controller
from job_controller.core.homes import Home
from job_controller.core.jobs import JobSpec
from job_controller.core.lookup import Found
from job_controller.core.states import State
from job_controller.core.umask import current_umask
from job_controller.errors import ControllerError
from job_controller.runs.backends import with_local_backend
from job_controller.runs.checkpoints import set_aside_outdated
from job_controller.runs.cluster_data import ClusterData
from job_controller.runs.progress import TransferLine, UploadNotice, write_line
from job_controller.runs.reuse.session_steps import SessionSteps
from job_controller.runs.workspaces import Workspace
from job_controller.watching.output import Watch
from job_controller.watching.peeking import Peek

Status = Literal["queued", "running", "finished", "failed", "stopped"]
_TAIL_BYTES = 2048


class Step:
    """A submitted step. Its properties are always up to date."""

    def __init__(self, session: "Session", job_id: str) -> None:
        self._session = session
        self._controller = session._controller
        self.id = job_id
        self.name = self._controller.job(job_id).spec.name

    def __repr__(self) -> str:
        name = f"{self.name!r} " if self.name else ""
        return f"<Step {name}{self.id[:8]} {self.status}>"

    @property
    def status(self) -> Status:
        return cast(Status, self._controller.job(self.id).status)

    @property
    def reason(self) -> str:
        """Why it waits, or why it failed."""
        return self._controller.job(self.id).reason

    @property
    def exit_code(self) -> int | None:
        return self._controller.job(self.id).progress.exit_code

    def log(self) -> str:
        """Its output so far, cut to 1 MiB, and then the controller's own lines."""
        return self._controller.log_text(self.id, live=self._session._is_open)

    def written(self, *paths: str | os.PathLike[str]) -> dict[str, int]:
        """The size of each file that it has written so far, at or under paths that start at the workspace."""
        with self._peeking(paths) as (_, peek):
            files = peek.look()
            if peek.listing.gaps:
                peek.require_all()
            return {os.fsdecode(file.path): file.size for file in files}

    def peek(self, path: str | os.PathLike[str]) -> bytes:
        """What a file that it has written holds so far."""
        return b"".join(self._read(path, follow=False))

    def follow(self, path: str | os.PathLike[str]) -> Iterator[bytes]:
        """The pieces of such a file as it grows, until the step has ended."""
        return self._read(path, follow=True)

    def copy_to(
        self, folder: str | os.PathLike[str], *paths: str | os.PathLike[str], follow: bool = False
    ) -> None:
        """Copies what it has written to a folder outside the workspace. With `follow`, until it has ended."""
        with self._peeking(paths) as (watch, peek):
            target = Path(_path_text(folder, "folder")).expanduser()
            list(watch.read(partial(peek.copy_to, target), follow=follow))
            peek.require_all()

    def cancel(self) -> None:
        """Returns at once. A step that has ended is left alone."""
        self._session._require_open()
        self._controller.cancel([self.id])

    def wait(self, *, timeout: float | None = None, check: bool = True) -> None:
        """As `Session.wait`, for this step."""
        self._session.wait([self], timeout=timeout, check=check)

    def _read(self, path: str | os.PathLike[str], follow: bool) -> Iterator[bytes]:
        with self._peeking([path]) as (watch, peek):
            for _, data in watch.read(peek.new_bytes, follow=follow):
                if not data:
                    raise ControllerError(f"{os.fspath(path)!r} is a folder. `written` lists its files.")
                yield data
            peek.require_all()

    @contextmanager
    def _peeking(self, paths: Iterable[str | os.PathLike[str]]) -> Iterator[tuple[Watch, Peek]]:
        self._session._require_open()
        controller, job = self._controller, self._controller.job(self.id)
        tell = cache(logging.getLogger("job_controller").warning)
        backend = controller.backend(job.spec.backend)
        with closing(Watch(controller.config, Found(controller.home, job), tell, backend)) as watch:
            yield watch, Peek(watch, [_path_text(path, "path") for path in paths])


class StepFailed(ControllerError):
    """`steps` are those that failed or were stopped."""

    def __init__(self, message: str, steps: Iterable[Step] = ()) -> None:
        super().__init__(message)
        self.steps = list(steps)


class Session:
    """Holds a workspace, which is made if need be. Closing it leaves its steps running."""

    def __init__(
        self,
        workspace: str | os.PathLike[str],
        *,
        config: str | os.PathLike[str] | Mapping[str, object] | None = None,
    ) -> None:
        """`config` is a file or its content. Without it, the file is found as the commands find it."""
        if isinstance(config, Mapping):
            settings = with_local_backend(parse_config(config))
        else:
            named = "" if config is None else _path_text(config, "config", "a path or a mapping")
            path = named or os.environ.get("JOB_CONTROLLER_CONFIG")
            settings = with_local_backend(find_config(Path(path) if path else None))
        folder = Workspace(Path(_path_text(workspace, "workspace")))
        self.workspace = folder.path
        self._run_id = str(uuid.uuid4())
        with ExitStack() as held:
            held.callback(folder.release)
            folder.claim()
            home = Home.of_run(settings.state_dir, folder.path)
            controller = self._controller = held.enter_context(closing(Controller(settings, home)))
            self._cluster_data = ClusterData(lambda name: controller.backend(settings.backend_name(name)))
            self._reusable = held.enter_context(closing(SessionSteps(controller, folder, self._cluster_data)))
            controller.workspaces.on_upload = UploadNotice(lambda text: write_line(sys.stderr, text))
            controller.subscribe(TransferLine())
            controller.start()
            self._held = held.pop_all()
        self._is_open = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._is_open = False
        self._held.close()

    def submit(
        self,
        command: str,
        *,
        image: str | os.PathLike[str],
        name: str = "",
        backend: str = "",
        workdir: str | os.PathLike[str] | None = None,
        env: Mapping[str, str | os.PathLike[str]] | None = None,
        options: Mapping[str, object] | None = None,
        after: Iterable[Step] = (),
        reuse: bool = False,
    ) -> Step:
        """Returns once the step is on record. `command` is for bash, in `workdir` or else the workspace.

        An empty `image` means no container. It starts once the steps in `after` have finished. With `reuse`,
        the same step from an earlier call with `reuse` is returned, unless it failed or a file that it read
        has changed.
        """
        self._require_open()
        _require(reuse, bool, "reuse", "True or False")
        awaited = [step.id for step in self._own(after, "after")]
        for what, text in {"command": command, "name": name, "backend": backend}.items():
            _require(text, str, what, "a string")
        for what, mapping in {"env": env, "options": options}.items():
            _require(mapping, Mapping | None, what, "a mapping")
        image = _path_text(image, "image", "a name or a path")
        workdir = None if workdir is None else _path_text(workdir, "workdir")
        checked = read_options(Node.of(dict(options or {}), "options"), "a step's options", self.workspace)
        folder = shlex.quote(str(self.workspace / (workdir or "")))
        spec = JobSpec(
            name=name,
            workspace=str(self.workspace),
            image=image,
            command=f"cd {folder} || exit\n{command}",
            pretty_command=command,
            backend=backend,
            workdir=workdir,
            env=_variables(env or {}),
            options=checked,
            workflow_uuid=self._run_id,
            declared=(),
            umask=current_umask(),
        )
        submit = partial(self._controller.submit, spec, after=awaited)
        if not reuse:
            set_aside_outdated(self._controller, admission.checked(spec), partial(write_line, sys.stderr))
            return Step(self, submit().id)
        return Step(self, self._reusable.reuse_or_submit(admission.checked(spec), awaited, submit).id)

    def glob(self, pattern: str | os.PathLike[str], *, backend: str = "") -> list[str]:
        """The sorted paths on the backend's cluster that fit an absolute glob, which may hold `**`."""
        self._require_open()
        _require(backend, str, "backend", "a string")
        if not os.path.isabs(pattern := _path_text(pattern, "pattern")):
            raise ControllerError(f"{pattern!r} is not absolute. Write it like /data/2024/*.root.")
        return self._cluster_data.glob(backend, pattern)

    def steps(self) -> list[Step]:
        """All of this workspace, oldest first, those of earlier sessions too."""
        return [Step(self, job.id) for job in self._controller.jobs()]

    def wait(self, steps: Iterable[Step], *, timeout: float | None = None, check: bool = True) -> None:
        """Until all have ended and their files are in the workspace.

        Raises TimeoutError after `timeout` seconds, and with `check` StepFailed unless all finished.
        """
        self._require_open()
        steps, began = self._own(steps, "steps"), time.time()
        if not self._controller.wait([step.id for step in steps], _seconds(timeout)):
            raise TimeoutError(f"Not all steps had ended after {timeout} s. They go on; wait again.")
        self._reusable.note_ends((step.id for step in steps), began)
        self._cluster_data.forget()
        failed = [step for step in steps if step.status != State.FINISHED.status]
        if failed and check:
            log = self._controller.log_text(failed[0].id, _TAIL_BYTES)
            raise StepFailed(
                f"{len(failed)} of {len(steps)} steps did not finish. {failed[0]!r}:\n{log}", failed
            )

    def _own(self, steps: Iterable[Step], what: str) -> list[Step]:
        _require(steps, Iterable, what, "a list of steps")
        steps = list(steps)
        for step in steps:
            _require(step, Step, f"Each of {what}", "a Step")
        if any(step._session is not self for step in steps):
            raise ControllerError("A step belongs to another session. Get it anew from `steps()`.")
        return steps

    def _require_open(self) -> None:
        if not self._is_open:
            raise ControllerError("This session is closed. Open a new one, and use its `steps()`.")


def _require(value: object, kind: type | UnionType, what: str, wanted: str) -> None:
    if not isinstance(value, kind):
        raise ControllerError(f"{what} must be {wanted}, not {type(value).__name__}. Convert it.")


def _path_text(path: str | os.PathLike[str], what: str, wanted: str = "a path") -> str:
    _require(path, str | os.PathLike, what, wanted)
    text = os.fsdecode(path)
    if re.search("[\0\ud800-\udc7f\udd00-\udfff]", text):
        raise ControllerError(f"{what} holds a NUL or a character that no path can have. Remove it.")
    return text


def _variables(env: Mapping[str, str | os.PathLike[str]]) -> dict[str, str]:
    for name, value in env.items():
        _require(name, str, "A name in env", "a string")
        if not isinstance(value, str | os.PathLike):
            raise ControllerError(f"The value of {name!r} in env is not a string. Put str() around it.")
    return {name: os.fsdecode(value) for name, value in env.items()}


def _seconds(timeout: float | None) -> float | None:
    _require(timeout, Real | None, "timeout", "a number of seconds")
    if timeout is None or timeout > threading.TIMEOUT_MAX / 2:
        return None
    if math.isnan(timeout):
        raise ControllerError("timeout is not a number. Give seconds, or None for no limit.")
    return float(timeout)
