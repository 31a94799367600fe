"""Spares packed steps the start of the container runtime, which costs more than all the rest.

The runtime starts once for each image, as a template that only waits. Each step gets a copy of the template's
mount namespace, with its own folders mounted over the template's empty ones.
"""

import os
import re
from typing import Callable, Dict, List, NoReturn, Sequence, Tuple

from job_controller_agent.files import records
from job_controller_agent.files.disks import read_whole
from job_controller_agent.node import linux
from job_controller_agent.node.cluster_folders import cluster_folders
from job_controller_agent.node.launcher import BEGIN_MARKER, IN_CONTAINER, complaint_of, has_begun
from job_controller_agent.node.runtime import Runtime, own_mounts, site_mounts
from job_controller_agent.node.step import Problem, Step
from job_controller_agent.node.supervisor import Ending, spawn
from job_controller_agent.node.tree_copy import TreeCopy
from job_controller_agent.node.view import Mount, View

# A mount's source must be in the same namespace, so the node's folders are here. Steps find it empty.
_NODE_SIDE = f"{IN_CONTAINER}/node"
_WAIT = """
! (true >/.job-controller-probe) 2>/dev/null || { echo "its root can be written" >&2; exit 1; }
echo $$
read -r _
"""


class Template:
    def __init__(self, step: Step, view: View, folder: str, await_output: Callable[[int], None]) -> None:
        """For steps like this one, whose scratch folders lie beside `folder`. It lasts until `close`."""
        self._folder, self._await_output = folder, await_output
        self._sides = {
            os.path.dirname(folder): f"{_NODE_SIDE}/0",
            step.job.spec.workspace_folder: f"{_NODE_SIDE}/1",
        }
        runtime = Runtime(step, folder)
        os.mkdir(f"{folder}/empty")
        places = [step.spec.workspace, *(mount.target for mount in own_mounts(step))]
        mounts = [*cluster_folders(step), *(Mount(f"{folder}/empty", place, False) for place in places)]
        mounts += [*site_mounts(step)[0], *(Mount(*side) for side in self._sides.items())]

        def attempt(image: str) -> Ending:
            def start() -> NoReturn:
                # So that a setuid runtime, too, makes namespaces that steps may enter.
                view.enter_user_namespace()
                runtime.become(image, mounts, ["-c", _WAIT])

            return self._start(start)

        ending = runtime.start(attempt, view.enter_user_namespace)
        if not has_begun(ending):
            raise Problem(complaint_of(ending.errors))
        pairs = (record.partition(b"=") for record in records.split(read_whole(f"{self._process}/environ")))
        self._variables = {name: value for name, _, value in pairs}
        self._temporary, self._has_shared_memory = self._read_mounts()

    def close(self) -> None:
        os.close(self._lifeline)

    def starter(
        self, step: Step, view: View, mounts: Sequence[Mount], words: Sequence[str]
    ) -> Callable[[], NoReturn]:
        def start() -> NoReturn:
            TreeCopy(f"{self._folder}/container", f"{step.scratch}/private").update([])
            self._enter()
            if step.spec.is_offline:
                linux.enter_new_network_namespace()
            for part, target, within in self._temporary:
                own = self._reach(f"{step.scratch}/private/{part}")
                # The step's own /tmp or home would hide what the site has bound below them.
                for inner in within:
                    linux.bind(inner, own + inner[len(target) :])
                linux.bind(own, target)
            if self._has_shared_memory:
                linux.mount("tmpfs", "/dev/shm", linux.NO_SUID | linux.NO_DEVICES, "tmpfs", "mode=1777")
            view.mount_layers(self._reach)
            for mount in mounts:
                linux.bind(self._reach(mount.source), mount.target, mount.is_writable)
            os.chdir("/")
            linux.mount("tmpfs", _NODE_SIDE, linux.READ_ONLY, "tmpfs")
            linux.give_up_privileges()
            os.execve("/bin/sh", ["/bin/sh", *words], self._variables)

        return start

    def _start(self, start: Callable[[], NoReturn]) -> Ending:
        (waiting, self._lifeline), (answer, output) = os.pipe(), os.pipe()
        with open(f"{self._folder}/errors", "wb") as errors:
            spawn(start, [waiting, output, errors.fileno()])
        os.close(waiting)
        os.close(output)
        with open(answer, "rb") as lines:
            self._await_output(answer)
            # An image's own start-up scripts may print.
            number = next((line for line in lines if line.strip().isdigit()), None)
        if number:
            self._process = f"/proc/{int(number)}"
            return Ending(0, BEGIN_MARKER)
        self.close()
        return Ending(1, os.fsdecode(read_whole(f"{self._folder}/errors")))

    def _read_mounts(self) -> Tuple[List[Tuple[str, str, List[str]]], bool]:
        """For the runtime's /tmp and home: the name in container/, the place, and what is mounted in it."""
        own = "/".join(self._folder.split("/")[-2:]) + "/"
        temporary: Dict[str, Tuple[str, str, List[str]]] = {}
        empty, targets = set(), []
        for line in os.fsdecode(read_whole(f"{self._process}/mountinfo")).split("\n")[:-1]:
            number, above, _, root, target = (
                re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), word)
                for word in line.split(" ")[:5]
            )
            kind, _, part = root.partition(own)[2].partition("/")
            targets.append(target)
            if above in empty:
                raise Problem(f"{target} is bound within a step's own folder")
            if above in temporary:
                temporary[above][2].append(target)
            if kind == "container":
                temporary[number] = (part, target, [])
            elif kind == "empty":
                empty.add(number)
        if not empty:
            raise Problem("the workspace is not among its mounts")
        return list(temporary.values()), "/dev/shm" in targets

    def _enter(self) -> None:
        user, mounts, root = (
            os.open(f"{self._process}/{name}", os.O_RDONLY) for name in ("ns/user", "ns/mnt", "root")
        )
        group = os.stat(self._process).st_gid
        linux.call("setns", user, linux.NEW_USER)
        os.setresgid(group, group, group)
        linux.call("setns", mounts, linux.NEW_MOUNTS)
        os.fchdir(root)
        os.chroot(".")
        linux.enter_new_mount_namespace()

    def _reach(self, path: str) -> str:
        folder = next(folder for folder in self._sides if path.startswith(f"{folder}/"))
        return self._sides[folder] + path[len(folder) :]
