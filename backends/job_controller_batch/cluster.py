"""One cluster as the rest of this package sees it: the agent, rsync, and our folder there."""

import inspect
import posixpath
import re
import threading
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from job_controller.backend import ControllerError, Secrets
from job_controller_agent.login.site import describe_site, inspect_root, prepare_root
from job_controller_batch import layout, shell_files
from job_controller_batch.agent_file import agent_file
from job_controller_batch.layout import Layout
from job_controller_batch.link.link import Link
from job_controller_batch.link.local import LocalLink
from job_controller_batch.link.login_scripts import SessionNeeds
from job_controller_batch.link.mytoken import without_tokens
from job_controller_batch.link.rsync import Rsync, require_rsync
from job_controller_batch.link.sessions import Sessions
from job_controller_batch.link.ssh import SshLink
from job_controller_batch.scheduler_client import SchedulerClient
from job_controller_batch.settings import NOT_IN_ROOT, BatchSettings

MODULE_CURE = "If the site needs `module load` first, put that line in the backend's `setup` setting."
_VARIABLE = re.compile(r"\$(?:\{([A-Za-z_]\w*)\}|([A-Za-z_]\w*))", re.ASCII)


class _Site(NamedTuple):
    layout: Layout
    rsync: str


class Cluster:
    """Connects at first use."""

    def __init__(self, settings: BatchSettings, controller_id: str) -> None:
        self.settings = settings
        self.scheduler = settings.scheduler
        self.link: Link = LocalLink() if settings.transport == "local" else SshLink(settings)
        self.agent = agent_file(Path(inspect.getfile(self.scheduler.node_job)))
        self.programs = ("rsync", *self.scheduler.programs)
        likely = Layout(settings.remote_root.removeprefix("~/"), "${USER}", controller_id)
        needs = SessionNeeds(
            programs=self.programs,
            remote_root=settings.remote_root,
            container=settings.container,
            variables=self.scheduler.variables,
            agent=self.agent,
            agent_path=likely.agent(self.agent.name),
        )
        self.sessions = Sessions(self.link, settings, needs)
        self.call, self.call_slowly = self.sessions.call, self.sessions.call_slowly
        self.client = SchedulerClient(self.sessions, settings)
        self.rsync = Rsync(self.link, settings, lambda anew: self._known_site(anew).rsync)
        self._controller_id = controller_id
        self._site: _Site | None = None
        self.hands_group_down = False
        """Our folders are setgid, as under a project's. Known once `layout` is."""
        self._lock = threading.Lock()

    @property
    def layout(self) -> Layout:
        return self._known_site().layout

    @property
    def root(self) -> str:
        """Unlike `layout`, it makes no folder."""
        return (self._site or self._find()).layout.root

    @property
    def agent_path(self) -> str:
        return self.layout.agent(self.agent.name)

    @property
    def was_reached(self) -> bool:
        return self._site is not None

    def output_file(self, token: str | None, task: int | None) -> str:
        return self.scheduler.output_file(self.layout.submission(token or ""), task)

    def batch_script(self, module: str = "node.job") -> bytes:
        """It runs `setup`, and then that module of the agent."""
        job = self.scheduler.node_job
        head = f"#!/usr/bin/env bash\n# For the agent {self.agent.name}\n"
        head += f"_module={module} _scheduler={job.__module__} _job_variables=({' '.join(job.VARIABLES)})\n"
        head += f"_restart_variable={self.scheduler.variables.restart_count}\n"
        return head.encode() + shell_files.joined("environment.sh", "profile.sh", "python.sh", "boot.sh")

    def upload_mytoken(self) -> list[str]:
        """Lets the pool give jobs their own tokens. A failure is only a note: an earlier upload may serve."""
        settings, mytoken = self.settings, self.link.mytoken
        if not (mytoken and settings.mytoken and (program := settings.mytoken.upload_command)):
            return []
        text = mytoken.text()
        answer = self.client.run([program], f"{text}\n".encode())
        if answer.status == 0:
            return []
        words = without_tokens(f"{answer.errors} {answer.output}", text).strip()[-300:]
        return [f"{program} did not take the mytoken (exit code {answer.status}): {words}"]

    def for_steps(self, secrets: Secrets) -> Secrets:
        """The mytoken lasts long and opens more than this pool, so it stays off the nodes."""
        if not self.link.mytoken:
            return secrets
        text = self.link.mytoken.text()
        return replace(
            secrets, env={name: each for name, each in secrets.env.items() if each.strip() != text}
        )

    def close(self) -> None:
        self.sessions.close()

    def locate(self) -> _Site:
        """Changes nothing on the cluster."""
        site = self._find()
        self.call(inspect_root, site.layout.folders, layout.VERSION, self.settings.cache.group or "")
        return site

    def require(self, paths: Mapping[str, str], *programs: str) -> None:
        """`paths` is what `describe_site` has found."""
        if missing := ", ".join(name for name in programs if not paths[name]):
            raise ControllerError(f"{missing} cannot be found on {self.settings.machine}. {MODULE_CURE}")

    def _find(self) -> _Site:
        require_rsync()
        wanted = self.settings.remote_root
        names = ["HOME", "USER", *(braced or bare for braced, bare in _VARIABLE.findall(wanted))]
        programs, variables = self.call(describe_site, self.programs, names)
        self.require(programs, *self.programs)
        account = re.sub(r"[^\w.@-]", "_", variables["USER"] or self.link.user())
        return _Site(Layout(self._resolve_root(variables), account, self._controller_id), programs["rsync"])

    def _known_site(self, anew: bool = False) -> _Site:
        with self._lock:
            self._site = self._explore() if anew or not self._site else self._site
            return self._site

    def _explore(self) -> _Site:
        found, rsync = self._find()
        agent, group = found.agent(self.agent.name), self.settings.cache.group or ""
        self.hands_group_down = self.call(prepare_root, found.folders, layout.VERSION, group, agent)
        self.sessions.needs = replace(self.sessions.needs, agent_path=agent, private=found.private)
        return _Site(found, rsync)

    def _resolve_root(self, variables: dict[str, str]) -> str:
        def value(reference: re.Match[str]) -> str:
            if not (found := variables[reference[1] or reference[2]]):
                raise ControllerError(
                    f"remote_root uses {reference[0]}, which is not set on {self.settings.machine}. "
                    "Write the path out, or set the variable in `setup`."
                )
            return found

        path = _VARIABLE.sub(value, self.settings.remote_root.removeprefix("~/"))
        root = posixpath.normpath(posixpath.join(variables["HOME"], path))
        if NOT_IN_ROOT.search(root) or path in ("", "~") or not root.strip("/"):
            raise ControllerError(
                f"remote_root cannot be {root!r}. Choose a folder of its own, plainly named."
            )
        return root
