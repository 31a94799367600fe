"""The keys under a Slurm backend's `cache`."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ByteSize, ConfigDict, Field, model_validator

_STRICT = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)


class RegistryLogin(BaseModel):
    model_config = _STRICT

    username: str = Field(min_length=1)
    password_file: Path | None = Field(None, description="A file on the controller's machine.")
    password_variable: str | None = Field(None, description="A variable in the controller's environment.")

    @model_validator(mode="after")
    def _one_password(self) -> Self:
        if (self.password_file is None) == (self.password_variable is None):
            raise ValueError("give either password_file or password_variable")
        return self


class CacheSettings(BaseModel):
    model_config = _STRICT

    max_size: ByteSize = Field(ByteSize(100 << 30), description="What is not in use goes to keep this limit.")
    min_input_size: ByteSize = Field(ByteSize(8 << 20), ge=1, description="Smaller inputs are not cached.")
    tag_lifetime: float = Field(3600, ge=0, description="Seconds after which a tag is looked up again.")
    lock_lease: float = Field(
        120, ge=1, description="Seconds of silence after which a holder counts as dead."
    )
    reference_lease: float = Field(
        7 * 86400, ge=0, description="Seconds that a job which Slurm does not know keeps its image."
    )
    pull_timeout: float = Field(7200, ge=1, description="Seconds that one pull may take.")
    group: str | None = Field(
        None, pattern=r"^\w[\w.@ -]*$", description="Share the cache with the accounts of this Unix group."
    )
    registries: dict[str, RegistryLogin] = Field({}, description="Logins, by the registry's host and port.")
