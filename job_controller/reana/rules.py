"""What REANA's start adds to the checks of the API: who may ask, and for what."""

from collections.abc import Sequence
from dataclasses import replace

from flask import Request
from pydantic import BaseModel, TypeAdapter

from job_controller.api import AccessPolicy
from job_controller.api.access import TOKEN_VARIABLE
from job_controller.core.jobs import JobSpec
from job_controller.errors import ControllerError, Forbidden
from job_controller.reana import own_pod
from job_controller.reana.batch_sites import COMPUTE4PUNCH
from job_controller.reana.configuration import Configuration, name_in_config
from job_controller.reana.variables import Variables

# Not all of 127.0.0.0/8: a service mesh's proxy hands on other pods' requests from 127.0.0.6.
_THIS_POD = ("127.0.0.1", "::1", "::ffff:127.0.0.1")
_POOL_PREFIXES = {"htcondor", "c4p"}
_BACKEND_PREFIXES = {"kubernetes", "slurm", *_POOL_PREFIXES}


class _Vetting(BaseModel):
    enabled: bool = False
    allowlist: list[str] = []


def check_sender(request: Request, token: str | None, namespace: str) -> None:
    if request.remote_addr in _THIS_POD or request.path == "/health":
        return
    has_token = token is not None and "Authorization" in request.headers
    if request.path == "/shutdown" and not has_token and own_pod.is_ending(namespace, request.remote_addr):
        return
    if token is None:
        raise Forbidden(
            f"Only the workflow's own pod may ask this. To let others in, set {TOKEN_VARIABLE} and send it."
        )
    AccessPolicy(token=token, loopback=False).check(request)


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
        unused = self._meant_for_others(spec)
        return [f"Options for other backends have no effect here: {', '.join(unused)}."] if unused else []

    def amend(self, spec: JobSpec) -> JobSpec:
        """The backend for HTCondor reads the fields of both pools. In REANA, each reads only its own."""
        if self._own_prefix(spec.backend) not in _POOL_PREFIXES:
            return spec
        unused = [name for name in self._meant_for_others(spec) if name.split("_")[0] in _POOL_PREFIXES]
        options = {name: value for name, value in spec.options.items() if name not in unused}
        return replace(spec, options=options)

    def _meant_for_others(self, spec: JobSpec) -> list[str]:
        others = _BACKEND_PREFIXES - {self._own_prefix(spec.backend)}
        return [name for name, value in spec.options.items() if value and name.split("_")[0] in others]

    def _own_prefix(self, requested: str) -> str:
        # A step that names no backend expects Kubernetes, and must not slip to another if that is unusable.
        # Nor must a step slip from one pool to the other.
        name = requested or self._config.default_backend or "kubernetes"
        plain = name.strip().lower()
        problem = self._unusable.get(name_in_config(plain))
        if problem and name not in self._config.backends:
            raise ControllerError(problem)
        if plain == COMPUTE4PUNCH:
            return "c4p"
        return self._config.backends[self._config.backend_name(requested)].type
