"""The programs on the cluster's PATH, and ways to wrap or hide them."""

import contextlib
import os
import shlex
import uuid
from collections.abc import Iterator
from pathlib import Path

from lab import machine
from lab.sandbox import Sandbox

APPTAINER_PROGRAMS = ("apptainer", "singularity")


def _runtime_programs(runtime: str) -> dict[str, str]:
    if runtime == "singularity":
        return {"singularity": str(machine.singularity_program())}
    return {name: str(machine.apptainer_folder() / name) for name in APPTAINER_PROGRAMS}


class Programs:
    """PATH is two folders: wrappers, then one link for each program, so that any one can be taken away."""

    def __init__(self, sandbox: Sandbox, runtime: str) -> None:
        self._sandbox = sandbox
        self._shims = sandbox.make_folder("shims")
        self._links = sandbox.make_folder("bin")
        self.path = f"{self._shims}:{self._links}"
        self._real = {
            name: f"/usr/{folder}/{name}"
            for folder in ("sbin", "bin")
            for name in os.listdir(sandbox.usr / folder)
        }
        self._real |= _runtime_programs(runtime)
        if sandbox.sg.exists():
            self._real["sg"] = str(sandbox.sg)
        for name, real in self._real.items():
            os.symlink(real, self._links / name)

    @contextlib.contextmanager
    def shim(self, name: str, script: str) -> Iterator[Path]:
        shim = self._shims / name
        real = shlex.quote(self._real.get(name, ""))
        # Renamed into place, since a poll may run the program at any moment.
        draft = self._sandbox.write(self._shims / f".{name}", f"#!/bin/bash\nREAL={real}\n{script}\n", 0o755)
        draft.rename(shim)
        try:
            yield shim
        finally:
            shim.unlink(missing_ok=True)

    def remove_shims(self) -> None:
        for shim in self._shims.iterdir():
            shim.unlink()

    @contextlib.contextmanager
    def hidden(self, *names: str) -> Iterator[Path]:
        folder = self._sandbox.make_folder(f"module-{uuid.uuid4().hex[:8]}")
        try:
            for name in names:
                (self._links / name).rename(folder / name)
            yield folder
        finally:
            for link in folder.iterdir():
                link.rename(self._links / link.name)
            folder.rmdir()
