"""One cluster as the rest of this package sees it: a shell, rsync, and our folder there."""

import os
import posixpath
import re
import threading
from typing import NamedTuple

from job_controller.backend import ControllerError
from job_controller_batch.scheduler import Scheduler
from job_controller_slurm import layout
from job_controller_slurm.layout import Layout
from job_controller_slurm.remote.link import Link
from job_controller_slurm.remote.rsync import Rsync, require_rsync
from job_controller_slurm.remote.shell import Shell
from job_controller_slurm.scheduler_client import SchedulerClient
from job_controller_slurm.settings import NOT_IN_ROOT, SlurmSettings

_VARIABLE = re.compile(r"\$(?:\{([A-Za-z_]\w*)\}|([A-Za-z_]\w*))", re.ASCII)
_PROGRAMS = ("rsync", "sbatch", "squeue", "scancel")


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

    def __init__(self, settings: SlurmSettings, controller_id: str) -> None:
        self.settings = settings
        self.link = Link(settings)
        self.shell = Shell(self.link, settings)
        self.scheduler: Scheduler = settings.scheduler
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
    def was_reached(self) -> bool:
        return self._site is not None

    def close(self) -> None:
        self.shell.close()

    def locate(self) -> _Site:
        """Changes nothing on the cluster."""
        require_rsync()
        host, wanted = self.settings.host, self.settings.remote_root
        names = ["HOME", "USER", *(braced or bare for braced, bare in _VARIABLE.findall(wanted))]
        answer = self.shell.call("look around", "describe_site", *names)
        values = [os.fsdecode(value) for value in answer.split(b"\0")[:-1]]
        programs = dict(zip(_PROGRAMS, values, strict=False))
        if missing := [name for name, path in programs.items() if not path]:
            raise ControllerError(
                f"{', '.join(missing)} cannot be found on {host}. If the site needs `module load` first, "
                "put that line in the backend's `setup` setting."
            )
        variables = dict(zip(names, values[len(_PROGRAMS) :], strict=True))
        account = re.sub(r"[^\w.@-]", "_", variables["USER"] or self.link.target.value("user"))
        return _Site(Layout(self._resolve_root(variables), account, self._controller_id), programs["rsync"])

    def _known_site(self, anew: bool = False) -> _Site:
        with self._lock:
            self._site = self._explore() if anew or not self._site else self._site
            return self._site

    def _explore(self) -> _Site:
        found, rsync = self.locate()
        folders = (found.trash, found.expiring, found.workspaces, found.signals)
        answer = self.shell.call("use remote_root", "prepare_root", found.root, layout.VERSION, *folders)
        version, _, setgid = answer.partition(b"\0")
        self.hands_group_down = bool(setgid)
        if version.strip() != b"%d" % layout.VERSION:
            raise layout_error(found.root, self.settings.host)
        return _Site(found, rsync)

    def _resolve_root(self, variables: dict[str, str]) -> str:
        def value(reference: re.Match[str]) -> str:
            if not (found := variables[reference[1] or reference[2]]):
                raise ControllerError(
                    f"remote_root uses {reference[0]}, which is not set on {self.settings.host}. "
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
