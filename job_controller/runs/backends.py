"""Which backend a step goes to. `local` is there whether the config lists it or not."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from job_controller.backend import Backend
from job_controller.conda import BUILDS_AT_ONCE, environment_key, environments_of
from job_controller.config.file import Config, parse_config
from job_controller.config.yaml_reader import spelled_like
from job_controller.core import admission
from job_controller.core.backoff import Backoff
from job_controller.core.jobs import JobSpec
from job_controller.core.secrets import secret_values
from job_controller.engines.interface import Needs, secrets_for
from job_controller.errors import ControllerError, errors_at

LOCAL = "local"
_PATIENCE = Backoff(1, 15, factor=3)


def with_local_backend(config: Config | None) -> Config:
    """It comes last, so it is the default only where there is no other. A listed one lends its settings."""
    config = config or Config()
    if spelled_like(LOCAL, config.backends):
        return config
    listed = [settings for settings in config.backends.values() if settings.type == LOCAL]
    settings = listed[0] if listed else parse_config({"backends": {LOCAL: {"type": LOCAL}}}).backends[LOCAL]
    return config.model_copy(update={"backends": {**config.backends, LOCAL: settings}})


def backend_for(needs: Needs, config: Config, forced: str) -> str:
    """`forced` is from --backend."""
    try:
        return config.backend_name(forced or needs.backend)
    except ControllerError as error:
        raise ControllerError(f"{needs.place}: {error} Or run all steps on one with --backend.") from None


def check_backend(backend: Backend) -> None:
    with errors_at(f"The backend {backend.context.name!r} cannot run jobs"):
        backend.check()


def build_environments(
    needs: Iterable[Needs], backend_of: Callable[[Needs], Backend], say: Callable[[str], None]
) -> None:
    """So that one which cannot be built stops a run before its first job."""
    say, distinct = cache(say), dict[tuple[str, ...], tuple[JobSpec, Needs]]()
    for each in needs:
        spec = JobSpec(name="", workspace="", image=each.image, command="", options=each.options)
        if keys := tuple(map(environment_key, environments_of(spec).values())):
            distinct.setdefault((backend_of(each).context.name, *keys), (spec, each))

    def build(spec: JobSpec, needs: Needs) -> None:
        backend = backend_of(needs)
        with errors_at(needs.place):
            attempt = partial(backend.build_environments, spec, say)
            _PATIENCE.call(attempt, tries=5, stop=backend.context.closing)

    pool = ThreadPoolExecutor(BUILDS_AT_ONCE, "build")
    try:
        for done in as_completed([pool.submit(build, *each) for each in distinct.values()]):
            done.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # closing the controller ends the others


def check_needs(needs: Needs, backend: Backend, workspace: Path, run_id: str) -> Sequence[str]:
    """Raises ControllerError if the backend would refuse such a step, and returns its warnings."""
    trial = JobSpec(
        name="trial",
        workspace=str(workspace),
        image=needs.image,
        command="true",
        backend=backend.context.name,
        env=needs.env,
        options=needs.options,
        workflow_uuid=run_id,
    )
    with errors_at(needs.place):
        # The workspace may not exist yet, so a folder that does stands in for it.
        admission.checked(replace(trial, workspace=os.path.realpath(backend.context.folder)))
        admission.check_features(trial, backend.features)
        secret_values(trial.secrets, secrets_for([needs]))
        return backend.validate(trial)
