"""A real image registry on loopback, over plain HTTP."""

import contextlib
import json
import re
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import bcrypt

from lab import machine
from lab.images import write_image_archive
from lab.waiting import wait_until


class Registry:
    """`auth` is a (user, password) pair that every request must then give."""

    def __init__(self, auth: tuple[str, str] | None = None) -> None:
        self.auth = auth
        self._port = machine.free_port()
        self.address = f"127.0.0.1:{self._port}"

    def __enter__(self) -> Self:
        server = machine.program("docker-registry")
        with contextlib.ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lab-registry-")))
            self.log = self._folder / "log"
            die_with_parent = [machine.program("setpriv"), "--pdeathsig=KILL"]
            with self.log.open("ab") as log:
                process = subprocess.Popen(
                    [*die_with_parent, server, "serve", self._write_config()], stdout=log, stderr=log, env={}
                )
            stack.callback(process.wait)
            stack.callback(process.kill)
            wait_until(lambda: process.poll() is not None or machine.is_listening(self._port), "the registry")
            if process.poll() is not None:
                raise machine.LabUnavailable(f"docker-registry did not start:\n{self.log.read_text()}")
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def push(
        self, name_and_tag: str, marker: str = "", *, workdir: str = "/", env: Mapping[str, str] | None = None
    ) -> str:
        """Pushes the lab's image with `marker` in its /marker, and returns the manifest's digest."""
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            archive = write_image_archive(Path(scratch, "image.tar"), workdir=workdir, env=env, marker=marker)
            digest = Path(scratch, "digest")
            options = ["--dest-tls-verify=false", f"--digestfile={digest}"]
            if self.auth:
                options.append(f"--dest-creds={':'.join(self.auth)}")
            copy = [f"docker-archive:{archive}", f"docker://{self.address}/{name_and_tag}"]
            machine.run([machine.program("skopeo"), "--insecure-policy", "copy", *options, *copy])
            return digest.read_text().strip()

    @property
    def blob_downloads(self) -> int:
        return self._downloads("blobs")

    @property
    def manifest_downloads(self) -> int:
        return self._downloads("manifests")

    def reset_counts(self) -> None:
        self.log.write_text("")

    def _downloads(self, kind: str) -> int:
        return len(re.findall(rf'"GET /v2/\S+/{kind}/\S+ HTTP/[\d.]+" 20[06] ', self.log.read_text()))

    def _write_config(self) -> Path:
        config = {
            "version": "0.1",
            "log": {"level": "error"},
            "storage": {"filesystem": {"rootdirectory": str(self._folder / "storage")}},
            "http": {"addr": self.address},
        }
        if self.auth:
            user, password = self.auth
            htpasswd = self._folder / "htpasswd"
            htpasswd.write_text(f"{user}:{bcrypt.hashpw(password.encode(), bcrypt.gensalt(4)).decode()}\n")
            config["auth"] = {"htpasswd": {"realm": "lab", "path": str(htpasswd)}}
        path = self._folder / "config.yml"
        path.write_text(json.dumps(config))
        return path
