"""`run` and its companions have the `local` backend whether the config lists it or not."""

from job_controller.config import Config, parse_config
from job_controller.yaml_reader import spelled_like

LOCAL = "local"


def with_local_backend(config: Config | None) -> Config:
    """It comes last, so it is the default only where there is no other. A listed one lends its settings."""
    config = config or Config()
    if spelled_like(LOCAL, config.backends):
        return config
    listed = [settings for settings in config.backends.values() if settings.type == LOCAL]
    settings = listed[0] if listed else parse_config({"backends": {LOCAL: {"type": LOCAL}}}).backends[LOCAL]
    return config.model_copy(update={"backends": {**config.backends, LOCAL: settings}})
