"""What REANA's start adds to the checks of the API: who may ask, and for what."""

from collections.abc import Sequence

from flask import Request
from pydantic import BaseModel, TypeAdapter

from job_controller.api import AccessPolicy
from job_controller.api.access import TOKEN_VARIABLE, checked_token
from job_controller.config.file import REANA_NAMES
from job_controller.core.jobs import JobSpec
from job_controller.errors import ControllerError, Forbidden
from job_controller.reana.configuration import Configuration
from job_controller.reana.variables import Variables

# Not all of 127.0.0.0/8: a service mesh's proxy hands on other pods' requests from 127.0.0.6.
_THIS_POD = ("127.0.0.1", "::1", "::ffff:127.0.0.1")
# The kubelet sends no token, and nothing tells its address from another pod's.
_FOR_THE_KUBELET = ("/shutdown", "/health")
_BACKEND_PREFIXES = {"kubernetes", "slurm", "htcondor", "c4p"}


class _Vetting(BaseModel):
    enabled: bool = False
    allowlist: list[str] = []


def check_sender(request: Request, token: str | None) -> None:
    if request.remote_addr in _THIS_POD or request.path in _FOR_THE_KUBELET:
        return
    if token is None:
        raise Forbidden(
            f"Only the workflow's own pod may ask this. To let others in, set {TOKEN_VARIABLE} and send it."
        )
    AccessPolicy(token=token, loopback=False).check(request)


def token_for_other_pods(variables: Variables) -> str | None:
    text = variables.text(TOKEN_VARIABLE)
    return checked_token(text, f"${TOKEN_VARIABLE}") if text else None


class JobRules:
    def __init__(self, variables: Variables, configuration: Configuration) -> None:
        self._config, self._unusable = configuration.config, configuration.unusable
        self._longest = variables.number("REANA_KUBERNETES_JOBS_MAX_USER_TIMEOUT_LIMIT")
        example = '{"enabled": true, "allowlist": ["docker.io/library/bash:5"]}'
        self._vetting = variables.parsed(
            "REANA_VETTED_CONTAINER_IMAGES", TypeAdapter(_Vetting), _Vetting(), example
        )

    def review(self, spec: JobSpec) -> Sequence[str]:
        """Raises for a job that is refused, and returns warnings."""
        seconds = spec.options.get("kubernetes_job_timeout", 0)
        if self._longest and seconds > self._longest:
            raise ControllerError(
                f"kubernetes_job_timeout is {seconds} s, and the most allowed is {self._longest} s. "
                "Ask for less."
            )
        if self._vetting.enabled and spec.image not in self._vetting.allowlist:
            raise Forbidden(
                f"The image {spec.image!r} is not among the vetted ones. Use one that `reana-client info` "
                "lists, spelled as it is there, or ask the admin to add this one."
            )
        others = _BACKEND_PREFIXES - {self._backend_type(spec.backend)}
        unused = [name for name, value in spec.options.items() if value and name.split("_")[0] in others]
        return [f"Options for other backends have no effect here: {', '.join(unused)}."] if unused else []

    def _backend_type(self, requested: str) -> str:
        # A step that names no backend expects Kubernetes, and must not slip to another if that is unusable.
        name = requested or self._config.default_backend or "kubernetes"
        problem = self._unusable.get(REANA_NAMES.get(name, name))
        if problem and name not in self._config.backends:
            raise ControllerError(problem)
        return self._config.backends[self._config.backend_name(requested)].type
