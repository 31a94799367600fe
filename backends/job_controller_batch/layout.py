"""Every name under `remote_root`. docs/internals/formats.md describes the layout."""

from job_controller.backend import Job
from job_controller.toolkit import folder_name
from job_controller_agent.login.site import Folders

VERSION = 1


class Layout:
    def __init__(self, root: str, account: str, controller_id: str) -> None:
        """`account` is the user name on the cluster. All but the cache is private to it."""
        self.root, self.controller_id = root, controller_id
        self.private = private = f"{root}/account-{account}"
        self.workspaces = f"{private}/workspaces"
        self.controller = f"{private}/controllers/{controller_id}"
        self.trash = f"{private}/trash"
        """What is moved here is removed in the background, by any controller."""
        self.nodes = f"{private}/nodes"
        """What steps have found out about each compute node. It may be removed at any time."""
        self.signals = f"{self.controller}/signals"
        """Empty files whose names say how the jobs stand, so that one listing serves all."""
        self.folders = Folders(
            root=root,
            private=private,
            trash=self.trash,
            # Links to failed jobs' folders. A link's mtime says when the folder goes to the trash.
            expiring=f"{private}/expiring",
            workspaces=self.workspaces,
            controllers=f"{private}/controllers",
            signals=self.signals,
            agents=f"{private}/agent",
        )

    def agent(self, name: str) -> str:
        """The agent's file of that name. Its bytecode lies beside it."""
        return f"{self.folders.agents}/{name}"

    def submission(self, token: str) -> str:
        return f"{self.controller}/submissions/{token}"

    def workspace(self, key: str) -> str:
        """Holds mirror/, incoming/, jobs/ and the mirror's bookkeeping."""
        return f"{self.workspaces}/{key}"

    def mirror(self, key: str) -> str:
        return f"{self.workspace(key)}/mirror"

    def incoming(self, key: str) -> str:
        return f"{self.workspace(key)}/incoming"

    def offers(self, key: str) -> str:
        """Lists of waiting steps, for allocations that stay."""
        return f"{self.workspace(key)}/offers"

    def jobs(self, key: str) -> str:
        return f"{self.workspace(key)}/jobs"

    def job(self, key: str, job_id: str) -> str:
        return f"{self.jobs(key)}/{job_id}"

    def folder_of(self, job: Job) -> str:
        return self.job(workspace_key(job.spec.workspace, self.controller_id), job.id)

    def out(self, job: Job, try_number: int) -> str:
        """What that try wrote, at its paths within the workspace."""
        return f"{self.folder_of(job)}/try-{try_number}/out"


def try_folder(job_id: str, number: int) -> str:
    """Relative to jobs/ on the cluster, and to the bookkeeping folder in the workspace."""
    return f"{job_id}/try-{number}"


def workspace_key(workspace: str, controller_id: str) -> str:
    """Each controller has a mirror of its own, since only its index knows what is in it."""
    return f"{folder_name(workspace)}-{controller_id[:12]}"
