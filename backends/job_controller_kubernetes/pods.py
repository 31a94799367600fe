"""What a pod's status means for its step: why it cannot start, or how it ended. No I/O."""

from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto

from job_controller.backend import JobProgress
from job_controller.toolkit import describe_exit
from job_controller_kubernetes.api import Object
from job_controller_kubernetes.containers import WORKSPACE_VOLUME
from job_controller_kubernetes.manifest import JOB_LABEL, STEP_CONTAINER

DELETED = (
    "The pod was deleted before the step ended. Ask the cluster's administrator why, and submit it again."
)


class PodProgress(JobProgress):
    """What the journal keeps. `backend_job_id` is the Job's name, and is stored before the Job is made."""

    pod: str | None = None
    """Set once it has a container with a log."""
    failure: str = ""
    """Empty for a step that succeeded."""
    failed_helper: str | None = None
    ended_by_itself: bool = False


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


@dataclass(frozen=True, slots=True, kw_only=True)
class Pod:
    """The little that is worth keeping in memory."""

    job_id: str
    name: str
    uid: str
    has_node: bool
    has_begun: bool
    """A container of it has started, so its volumes are mounted."""
    step_started: bool
    obstacle: Obstacle | None
    ending: PodProgress | None
    is_leaving: bool
    is_gone: bool = False


def read_pod(pod: Object) -> Pod:
    metadata, status = pod["metadata"], pod.get("status", {})
    containers = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
    states = {container["name"]: container.get("state", {}) for container in containers}
    started = {name for name, state in states.items() if "running" in state or _termination(state)}
    obstacles = [of_container(state["waiting"]) for state in states.values() if "waiting" in state]
    obstacles += [of_scheduling(_condition(pod, "PodScheduled", "False"))]
    return Pod(
        job_id=metadata["labels"].get(JOB_LABEL, ""),
        name=metadata["name"],
        uid=metadata["uid"],
        has_node="nodeName" in pod["spec"],
        has_begun=bool(started),
        step_started=STEP_CONTAINER in started,
        obstacle=next(filter(None, obstacles), None),
        ending=_ending(pod, states) if status.get("phase") in ("Succeeded", "Failed") else None,
        is_leaving="deletionTimestamp" in metadata,
    )


def _termination(state: Object) -> Object:
    """The kubelet makes one up, with exit code 137, for a container that it has lost or never ran."""
    termination: Object = state.get("terminated", {})
    return {} if termination.get("reason") == "ContainerStatusUnknown" else termination


def _condition(pod: Object, kind: str, status: str) -> Object:
    conditions = pod.get("status", {}).get("conditions", [])
    return next((c for c in conditions if (c["type"], c["status"]) == (kind, status)), {})


def _ending(pod: Object, states: dict[str, Object]) -> PodProgress:
    step = _termination(states.get(STEP_CONTAINER, {}))
    helpers = [c["name"] for c in pod["spec"].get("initContainers", []) if "restartPolicy" not in c]
    failed = next((name for name in helpers if _termination(states.get(name, {})).get("exitCode")), None)
    return PodProgress(
        failure=_failure(pod, step, failed),
        exit_code=step.get("exitCode"),
        run_seconds=_run_seconds(step),
        failed_helper=failed,
    )


def _failure(pod: Object, step: Object, failed_helper: str | None) -> str:
    status, code = pod["status"], step.get("exitCode")
    if step.get("reason") == "OOMKilled":  # the code is 0 if only a child was killed
        limit = pod["spec"]["containers"][0].get("resources", {}).get("limits", {}).get("memory")
        over = f"its limit of {limit}" if limit else "what its node had free"
        return f"Out of memory (OOMKilled): the step needed more than {over}. Raise kubernetes_memory_limit."
    if code == 0:
        return ""  # a step that Kubernetes interrupts never exits with 0: see scripts/step.sh
    if status.get("reason") == "DeadlineExceeded":
        return (
            f"The step reached its time limit of {pod['spec'].get('activeDeadlineSeconds')} s "
            "(DeadlineExceeded). Raise kubernetes_job_timeout."
        )
    if cause := status if status.get("reason") else _condition(pod, "DisruptionTarget", "True"):
        return (
            f"Kubernetes ended the pod ({cause.get('reason')}): {cause.get('message', '').strip(' .')}. "
            "Submit the step again, with higher requests if its node ran short."
        )
    if "deletionTimestamp" in pod["metadata"] and code in (None, 137, 143):
        return DELETED
    if failed_helper:
        return f"The helper container {failed_helper} failed, so the step did not start. Check your secrets."
    if step.get("reason") in ("StartError", "ContainerCannotRun"):
        return (
            f"The container could not start: {step.get('message', '').strip()}. "
            "Check that the image has bash on its PATH."
        )
    if code is None:
        return "The pod ended without an exit code for the step. Check its node, and submit the step again."
    return describe_exit(code)


def _run_seconds(step: Object) -> float | None:
    if not (step.get("startedAt") and step.get("finishedAt")):
        return None
    start, end = datetime.fromisoformat(step["startedAt"]), datetime.fromisoformat(step["finishedAt"])
    # A container that never ran is said to have started in 1970.
    return (end - start).total_seconds() if start.timestamp() > 0 else None
