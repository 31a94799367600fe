"""Runs the Dockerfile's steps in a folder made by debootstrap, for machines with no Docker engine.

python -m reana.image_root FOLDER
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
DOCKERS_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
CERTIFICATES = Path("/etc/ssl/certs/ca-certificates.crt")
_ENTER = 'mount --rbind /dev "$0/dev" && mount -t proc proc "$0/proc" && exec chroot "$0" "$@"'


def instructions():
    text = re.sub(r"^#.*\n", "", (REPOSITORY / "docker/Dockerfile").read_text(), flags=re.MULTILINE)
    return [line.split(maxsplit=1) for line in text.replace("\\\n", "").splitlines() if line]


def image_environment():
    return {"PATH": DOCKERS_PATH} | dict(rest.split("=", 1) for word, rest in instructions() if word == "ENV")


def inside(root, *command):
    """Its mounts and processes end with it."""
    return ["unshare", "--mount", "--pid", "--kill-child", "sh", "-c", _ENTER, root, *command]


def build(root):
    for word, rest in instructions():
        print(word, rest[:100], flush=True)
        if word == "FROM":
            release = re.fullmatch(r"docker.io/library/debian:(\w+)-slim", rest)[1]
            subprocess.run(["debootstrap", "--variant=minbase", release, root], check=True)
        elif word == "COPY":
            _copy(root, *rest.split())
        elif word == "RUN":
            _run(root, rest)
        elif word not in ("ENV", "EXPOSE", "CMD"):
            sys.exit(f"{word} is not known here. Teach it to {__file__}.")


def _copy(root, *paths):
    target = root / paths[-1].lstrip("/")
    (target if paths[-1].endswith("/") else target.parent).mkdir(parents=True, exist_ok=True)
    for source in (REPOSITORY / path for path in paths[:-1]):
        if source.is_dir():
            shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(source, target)


def _run(root, command):
    """With this machine's way to the package indexes."""
    shutil.copy(CERTIFICATES, root / "run/machine.crt")
    proxies = {name: value for name, value in os.environ.items() if re.search("(?i)_proxy$|^PIP_INDEX", name)}
    environment = {"PATH": DOCKERS_PATH, "PIP_CERT": "/run/machine.crt", **proxies}
    subprocess.run(inside(root, "/bin/sh", "-c", command), env=environment, check=True)


if __name__ == "__main__":
    build(Path(sys.argv[1]))
