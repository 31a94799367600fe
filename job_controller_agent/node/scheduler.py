"""What the node needs to know of a scheduler. Each has a module `node`, with a subclass called `Job`."""

import os
from abc import ABC
from typing import ClassVar, Dict, List, Mapping, Optional, Tuple, Type

HOST = os.uname().nodename


class SchedulerJob(ABC):
    VARIABLES: ClassVar[Tuple[str, ...]]
    """Their values are read before `setup` can change them, and given to the constructor."""
    FOR_CONTAINERS: ClassVar[Tuple[str, ...]] = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
    """The variables by which a step in a container knows what it was given."""

    batch_id: str
    task: Optional[int] = None
    """Its number within an array."""
    restarts = 0
    node_name = HOST

    def __init__(self, *values: str) -> None:  # noqa: B027
        """It also drops the variables by which a program would take itself for one of an array."""

    @staticmethod
    def share_of_one_step(steps_at_once: int, step_cpus: int) -> Mapping[str, Optional[str]]:
        """The variables to change or unset in an allocation that is so many times the size of a step."""
        return {}

    def variables_on_host(self, job_name: str) -> Dict[str, str]:
        """For a step with no container."""
        return {}

    def was_killed_for_memory(self) -> bool:
        """If that shows before the scheduler says so."""
        return False

    def task_starter(self, mpi: str) -> List[str]:
        """Runs the command that follows once for each task. Only a scheduler that offers `mpi` is asked."""
        raise NotImplementedError

    def node_starter(self) -> List[str]:
        """Runs the command that follows once on each node. Empty if the job has only this one."""
        return []

    def task_variables(self) -> Tuple[int, Dict[str, str]]:
        """In a task: its number, and the variables by which it knows its place."""
        raise NotImplementedError


def job_class(module: str) -> Type[SchedulerJob]:
    found: Type[SchedulerJob] = __import__(module, fromlist=["Job"]).Job
    return found
