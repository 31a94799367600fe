"""What a pod's status means for its step. No I/O."""

import signal
from dataclasses import dataclass
from datetime import datetime

from job_controller_kubernetes.api import Object
from job_controller_kubernetes.manifest import JOB_LABEL, STEP_CONTAINER
from job_controller_kubernetes.obstacles import Obstacle, of_container, of_scheduling

DELETED = (
    "The pod was deleted before the step ended. Ask the cluster's administrator why, and submit it again."
)


@dataclass(frozen=True, slots=True, kw_only=True)
class PodOutcome:
    failure: str
    """Empty for a step that succeeded."""
    exit_code: int | None = None
    run_seconds: float | None = None
    failed_helper: str | None = None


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
    ending: PodOutcome | None
    is_leaving: bool
    is_gone: bool = False


def read_pod(pod: Object) -> Pod:
    metadata, status = pod["metadata"], pod.get("status", {})
    containers = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
    states = {container["name"]: container.get("state", {}) for container in containers}
    started = {name for name, state in states.items() if _has_started(state)}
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


def _has_started(state: Object) -> bool:
    return "running" in state or bool(_termination(state))


def _termination(state: Object) -> Object:
    """The kubelet makes one up, with exit code 137, for a container that it has lost or never ran."""
    termination: Object = state.get("terminated", {})
    return {} if termination.get("reason") == "ContainerStatusUnknown" else termination


def _condition(pod: Object, kind: str, status: str) -> Object:
    conditions = pod.get("status", {}).get("conditions", [])
    return next((c for c in conditions if (c["type"], c["status"]) == (kind, status)), {})


def _ending(pod: Object, states: dict[str, Object]) -> PodOutcome:
    step = _termination(states.get(STEP_CONTAINER, {}))
    helpers = [c["name"] for c in pod["spec"].get("initContainers", []) if "restartPolicy" not in c]
    failed_helper = next(
        (name for name in helpers if _termination(states.get(name, {})).get("exitCode")), None
    )
    return PodOutcome(
        failure=_failure(pod, step, failed_helper),
        exit_code=step.get("exitCode"),
        run_seconds=_run_seconds(step),
        failed_helper=failed_helper,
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
    return _exit_in_words(code)


def _exit_in_words(code: int) -> str:
    try:
        killer = signal.Signals(code - 128)
    except ValueError:
        return f"The command ended with exit code {code}."
    return f"The command ended with exit code {code}, which stands for signal {killer.value} ({killer.name})."


def _run_seconds(step: Object) -> float | None:
    if not (step.get("startedAt") and step.get("finishedAt")):
        return None
    start, end = datetime.fromisoformat(step["startedAt"]), datetime.fromisoformat(step["finishedAt"])
    # A container that never ran is said to have started in 1970.
    return (end - start).total_seconds() if start.timestamp() > 0 else None
