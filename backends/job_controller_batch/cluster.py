"""One cluster as the rest of this package sees it: a shell, rsync, and our folder there."""

import posixpath
import re
import threading
from dataclasses import replace
from typing import NamedTuple

from job_controller.backend import ControllerError, Secrets
from job_controller_batch import layout
from job_controller_batch.agent_file import agent_file
from job_controller_batch.layout import Layout
from job_controller_batch.link.link import Link
from job_controller_batch.link.local import LocalLink
from job_controller_batch.link.login_scripts import SessionNeeds
from job_controller_batch.link.mytoken import without_tokens
from job_controller_batch.link.rsync import Rsync, require_rsync
from job_controller_batch.link.shell import Shell
from job_controller_batch.link.ssh import SshLink
from job_controller_batch.login_node.jobs import write_files
from job_controller_batch.login_node.site import describe_site, prepare_root
from job_controller_batch.login_node.submissions import run_scheduler
from job_controller_batch.scheduler_client import SchedulerClient
from job_controller_batch.settings import NOT_IN_ROOT, BatchSettings

_VARIABLE = re.compile(r"\$(?:\{([A-Za-z_]\w*)\}|([A-Za-z_]\w*))", re.ASCII)


class _Site(NamedTuple):
    layout: Layout
    rsync: str


def layout_error(root: str, host: str) -> ControllerError:
    return ControllerError(
        f"{root} on {host} is not laid out as this job-controller knows it. "
        "Upgrade job-controller, or choose another remote_root."
    )


class Cluster:
    """Connects at first use."""

    def __init__(self, settings: BatchSettings, controller_id: str) -> None:
        self.settings = settings
        self.scheduler = settings.scheduler
        self.link: Link = LocalLink() if settings.transport == "local" else SshLink(settings)
        self.agent = agent_file()
        self.programs = ("rsync", *self.scheduler.programs)
        needs = SessionNeeds(
            programs=self.programs,
            remote_root=settings.remote_root,
            container=settings.container,
            scheduler_script=self.scheduler.login_script,
        )
        self.shell = Shell(self.link, settings, needs)
        self.client = SchedulerClient(self.shell, settings)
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
        return (self._site or self.locate()).layout.root

    @property
    def was_reached(self) -> bool:
        return self._site is not None

    def upload_mytoken(self) -> list[str]:
        """Lets the pool give jobs their own tokens. A failure is only a note: an earlier upload may serve."""
        settings, mytoken = self.settings, self.link.mytoken
        if not (mytoken and settings.mytoken and (program := settings.mytoken.upload_command)):
            return []
        text = mytoken.text()
        answer = run_scheduler(self.shell, [program], settings.command_timeout, f"{text}\n".encode())
        said = without_tokens(f"{answer.errors} {answer.output}", text).strip()[-300:]
        return (
            [f"{program} did not take the mytoken (exit code {answer.status}): {said}"]
            if answer.status
            else []
        )

    def for_steps(self, secrets: Secrets) -> Secrets:
        """The mytoken lasts long and opens more than this pool, so it stays off the nodes."""
        if not self.link.mytoken:
            return secrets
        text = self.link.mytoken.text()
        return replace(
            secrets, env={name: each for name, each in secrets.env.items() if each.strip() != text}
        )

    def close(self) -> None:
        self.shell.close()

    def locate(self) -> _Site:
        """Changes nothing on the cluster."""
        require_rsync()
        host, wanted = self.settings.machine, self.settings.remote_root
        names = ["HOME", "USER", *(braced or bare for braced, bare in _VARIABLE.findall(wanted))]
        programs, variables = describe_site(self.shell, self.programs, names)
        if missing := [name for name, path in programs.items() if not path]:
            raise ControllerError(
                f"{', '.join(missing)} cannot be found on {host}. If the site needs `module load` first, "
                "put that line in the backend's `setup` setting."
            )
        account = re.sub(r"[^\w.@-]", "_", variables["USER"] or self.link.user())
        return _Site(Layout(self._resolve_root(variables), account, self._controller_id), programs["rsync"])

    def _known_site(self, anew: bool = False) -> _Site:
        with self._lock:
            self._site = self._explore() if anew or not self._site else self._site
            return self._site

    def _explore(self) -> _Site:
        found, rsync = self.locate()
        folders = (found.trash, found.expiring, found.workspaces, found.signals)
        version, self.hands_group_down = prepare_root(self.shell, found.root, layout.VERSION, folders)
        if version != str(layout.VERSION):
            raise layout_error(found.root, self.settings.machine)
        path = found.agent(self.agent.name)
        write_files(
            self.shell, [posixpath.dirname(path)], {f"{path}.{found.controller_id}": self.agent.content}
        )
        self.shell.call("store the agent", "mv", "-f", f"{path}.{found.controller_id}", path)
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
