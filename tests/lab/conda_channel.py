"""A conda channel in a folder, with tiny packages."""

import hashlib
import io
import json
import tarfile
from pathlib import Path

from lab import machine

PREFIX = "/opt/placeholder-for-the-prefix"
"""In a package's file, the installer replaces this."""


def micromamba() -> Path:
    folder = machine.cache_folder() / "micromamba"
    if not (folder / "installed").exists():
        raise machine.LabUnavailable(f"micromamba is not installed. {machine.INSTALL_CURE}")
    return folder / "bin/micromamba"


def archive(files: dict[str, bytes], compression: str = "bz2") -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=f"w:{compression}") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


class Channel:
    """It starts with `greet` 1.0 and 2.0, whose program prints "greet VERSION"."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.url = folder, folder.as_uri()
        self._packages: dict[str, dict] = {}
        (folder / "noarch").mkdir()
        for version in ("1.0", "2.0"):
            files = {
                "bin/greet": f"#!/bin/sh\ncat {PREFIX}/share/greeting\n",
                "share/greeting": f"greet {version}\n",
                "etc/conda/activate.d/greet.sh": 'export GREET_HOME="$CONDA_PREFIX/share"\n',
                "etc/conda/env_vars.d/greet.json": '{"GREET_MOOD": "it\'s $fine"}',
            }
            self.add("greet", version, files)

    @property
    def setup(self) -> str:
        """For a backend: gives the cluster a micromamba of its own."""
        return f"export MAMBA_EXE={micromamba()} CONDA_CHANNEL_ALIAS={self.url}/none"

    def add(self, name: str, version: str, files: dict[str, str], depends=()) -> None:
        index = {"name": name, "version": version, "build": "0", "build_number": 0}
        index |= {"depends": list(depends), "noarch": "generic", "subdir": "noarch"}
        info = {
            "info/index.json": json.dumps(index),
            "info/files": "".join(f"{path}\n" for path in files),
            "info/has_prefix": "".join(f"{PREFIX} text {path}\n" for path in files if PREFIX in files[path]),
        }
        content = archive({path: text.encode() for path, text in (info | files).items() if text})
        file = f"{name}-{version}-0.tar.bz2"
        (self.folder / "noarch" / file).write_bytes(content)
        self._packages[file] = index | {"sha256": hashlib.sha256(content).hexdigest(), "size": len(content)}
        listing = {"info": {"subdir": "noarch"}, "packages": self._packages}
        (self.folder / "noarch/repodata.json").write_text(json.dumps(listing))
        for path in (self.folder, *self.folder.rglob("*")):
            path.chmod(0o755)

    def environment(self, *dependencies: object, **more: object) -> str:
        """The text of an environment file."""
        return json.dumps({"channels": [self.url, "nodefaults"], "dependencies": dependencies, **more})

    def pins(self, *packages: str) -> str:
        """The text of a pin file, for packages such as greet-1.0."""
        return "@EXPLICIT\n" + "".join(f"{self.url}/noarch/{name}-0.tar.bz2\n" for name in packages)
