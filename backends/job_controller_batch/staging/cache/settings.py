"""The keys under a batch backend's `cache`."""

import os
from pathlib import Path
from typing import Self

from pydantic import ByteSize, Field, field_validator, model_validator

from job_controller.backend import ControllerError, Section
from job_controller.toolkit import REGISTRY, os_errors_as, registry_name


class RegistryLogin(Section):
    username: str = Field(pattern=r"^[^\x00-\x1f]+$")
    password_file: Path | None = Field(None, description="A file on the controller's machine.")
    password_variable: str | None = Field(None, description="A variable in the controller's environment.")

    @model_validator(mode="after")
    def _one_password(self) -> Self:
        if (self.password_file is None) == (self.password_variable is None):
            raise ValueError("give either password_file or password_variable")
        return self

    def password(self) -> str:
        """Read at each pull, so that a token can be renewed under a running controller."""
        place = self.password_file or f"the variable {self.password_variable}"
        with os_errors_as(f"Cannot read {place}", "Mend cache.registries."):
            if self.password_file:
                text = os.fsdecode(self.password_file.read_bytes())
            else:
                text = os.environ.get(self.password_variable or "", "")
        if not text.strip() or "\0" in text:
            raise ControllerError(f"There is no password in {place}. Put it there, or mend cache.registries.")
        return text.rstrip("\r\n")


class CacheSettings(Section):
    max_size: ByteSize = Field(ByteSize(100 << 30), description="What is not in use goes to keep this limit.")
    min_input_size: ByteSize = Field(ByteSize(8 << 20), ge=1, description="Smaller inputs are not cached.")
    tag_lifetime: float = Field(3600, ge=0, description="Seconds after which a tag is looked up again.")
    lock_lease: float = Field(60, ge=1, description="Seconds of silence after which a holder counts as dead.")
    reference_lease: float = Field(
        7 * 86400, ge=1, description="Seconds that a job which is in no queue keeps its image."
    )
    pull_timeout: float = Field(7200, ge=1, description="Seconds that one pull or build may take.")
    group: str | None = Field(
        None,
        pattern=r"^\w[\w.@ -]*$",
        description="Share the cache with the accounts of this Unix group.",
    )
    registries: dict[str, RegistryLogin] = Field({}, description="Logins, by the registry's host and port.")

    @field_validator("registries")
    @classmethod
    def _registries(cls, logins: dict[str, RegistryLogin]) -> dict[str, RegistryLogin]:
        for name in logins:
            if not REGISTRY.fullmatch(name):
                raise ValueError(f"write {name!r} as host or host:port, as in an image's name")
        return {registry_name(name): login for name, login in logins.items()}

    def login(self, registry: str) -> tuple[str, str]:
        """The user name and password for exactly this registry, or empty text."""
        found = self.registries.get(registry)
        return (found.username, found.password()) if found else ("", "")
