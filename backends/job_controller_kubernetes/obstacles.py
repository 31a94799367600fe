"""Why a step cannot start, what cures that, and how long it is worth waiting. No I/O."""

from dataclasses import dataclass
from enum import Enum, auto

from job_controller_kubernetes.api import Object
from job_controller_kubernetes.mounts import WORKSPACE_VOLUME


class Patience(Enum):
    NONE = auto()
    START = auto()  # start_timeout
    SCHEDULE = auto()  # schedule_timeout
    ROOM = auto()  # schedule_timeout, from when none of the controller's own pods was taking up room


@dataclass(frozen=True, slots=True)
class Obstacle:
    cause: str
    cure: str
    patience: Patience

    def __str__(self) -> str:
        return f"{self.cause.strip(' .')}. {self.cure}"


_IMAGE_CURE = "Check the image's name and tag. A private registry needs image_pull_secrets."
_CLAIM_CURE = "Create the claim, or correct its name in workspace_volumes or cvmfs_claim."
_WORKSPACE_CURE = (
    "Put the workspace on storage that the nodes share, and name that in workspace_volumes "
    "(a claim, or the path on the nodes)."
)


def of_container(waiting: Object) -> Obstacle | None:
    reason = waiting.get("reason", "ContainerCreating")
    if reason in ("ContainerCreating", "PodInitializing"):
        return None
    words = f"({reason}): {waiting.get('message', '')}"
    if reason in ("InvalidImageName", "ErrImageNeverPull"):
        return Obstacle(f"The image cannot be used {words}", "Correct its name.", Patience.NONE)
    if "Image" in reason or reason == "RegistryUnavailable":
        return Obstacle(f"The image cannot be pulled {words}", _IMAGE_CURE, Patience.START)
    cure = "Check the backend's settings and the step's options against that."
    return Obstacle(f"The container cannot be created {words}", cure, Patience.START)


def of_scheduling(condition: Object) -> Obstacle | None:
    """`condition` is the pod's PodScheduled, if that is false."""
    if condition.get("reason") != "Unschedulable":
        return None
    words = condition.get("message", "")
    cause = f"No node can take the pod (Unschedulable): {words}"
    if "persistentvolumeclaim" in words.lower():
        return Obstacle(cause, _CLAIM_CURE, Patience.START if "not found" in words else Patience.SCHEDULE)
    if "Insufficient" in words or "Too many pods" in words:
        return Obstacle(cause, "If no node is large enough, ask for less CPU or memory.", Patience.ROOM)
    return Obstacle(cause, "Check node_selector and the state of the nodes.", Patience.SCHEDULE)


def of_warning(event: Object) -> Obstacle | None:
    """These show in no status, only in events about the Job or the pod."""
    reason, words = event.get("reason"), event.get("message", "")
    if reason == "FailedCreate":
        cause = f"Kubernetes refuses to create the pod (FailedCreate): {words}"
        if "exceeded quota" in words:
            return Obstacle(cause, "Ask for less, or have the quota raised.", Patience.ROOM)
        return Obstacle(cause, "Change the backend's settings to suit the namespace's rules.", Patience.START)
    if reason in ("FailedMount", "FailedAttachVolume"):
        if f'"{WORKSPACE_VOLUME}"' in words:
            return Obstacle(
                f"The pod cannot mount the workspace ({reason}): {words}", _WORKSPACE_CURE, Patience.START
            )
        cure = "Check that the claims, ConfigMaps and node folders in the backend's settings exist."
        return Obstacle(f"The pod cannot mount a volume ({reason}): {words}", cure, Patience.START)
    if reason == "FailedCreatePodSandBox":
        cure = "Tell the cluster's administrator."
        return Obstacle(f"The node cannot set the pod up ({reason}): {words}", cure, Patience.START)
    return None
