"""The lab's container image, made from this machine's busybox and bash."""

import fcntl
import hashlib
import io
import json
import platform
import re
import shutil
import tarfile
import tempfile
from collections.abc import Mapping
from pathlib import Path

from lab import machine

DEFAULT_ENV = {"PATH": "/usr/local/bin:/usr/bin:/bin", "IMAGE_VARIABLE": "from-image"}
DOCKER_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
FOLDERS = ("bin", "dev", "etc", "home", "proc", "root", "sys", "usr", "usr/bin", "var")
TEMPORARY_FOLDERS = ("tmp", "var/tmp")


def write_image_archive(
    path: Path, *, workdir: str = "/", env: Mapping[str, str] | None = None, marker: str = "", **more: object
) -> Path:
    """Writes the image as `docker save` would, with `marker` in /marker. Equal arguments give equal bytes."""
    layer = _layer(workdir, marker)
    variables = DEFAULT_ENV | dict(env or {})
    config = {
        "architecture": DOCKER_ARCHITECTURES.get(platform.machine(), platform.machine()),
        "os": "linux",
        "config": {
            "Cmd": ["/bin/bash"],
            "Env": [f"{name}={value}" for name, value in variables.items()],
            "WorkingDir": workdir,
            **more,
        },
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": ["lab/image:latest"], "Layers": ["layer.tar"]}]
    with tarfile.open(path, "w") as archive:
        _add(archive, "layer.tar", layer)
        _add(archive, "config.json", json.dumps(config).encode())
        _add(archive, "manifest.json", json.dumps(manifest).encode())
    return path


def cached_images() -> tuple[Path, Path]:
    """The image as an unpacked folder and as a SIF file, built on first use."""
    recipe = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]
    folder = machine.cache_folder() / f"image-{recipe}"
    with (folder.parent / "image.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "built").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            _build(folder)
            (folder / "built").touch()
    return folder / "rootfs", folder / "image.sif"


def image_with_entrypoint(folder: Path, *words: str) -> Path:
    folder.mkdir()
    _build(folder, Entrypoint=words)
    return folder / "rootfs"


def _build(folder: Path, **config: object) -> None:
    apptainer = machine.apptainer_folder() / "apptainer"
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        source = f"docker-archive:{write_image_archive(Path(scratch, 'image.tar'), **config)}"
        environment = {"PATH": machine.SYSTEM_PATH, "HOME": scratch, "TMPDIR": scratch}
        for target in (["--sandbox", folder / "rootfs"], [folder / "image.sif"]):
            build = [apptainer, "build", "--disable-cache", *target, source]
            machine.run(build, env=environment, umask=0o022)
    machine.run(["chmod", "-R", "go+rX", folder])


def _layer(workdir: str, marker: str) -> bytes:
    busybox, bash = machine.program("busybox"), machine.program("bash")
    programs = {"bin/busybox": busybox, "bin/bash": bash}
    programs |= {library.lstrip("/"): library for path in (busybox, bash) for library in _libraries(path)}
    applets = set(machine.run([busybox, "--list"]).stdout.split()) - {"busybox", "bash"}
    start = Path(workdir.lstrip("/"))
    folders = {*FOLDERS, *TEMPORARY_FOLDERS, str(start)}
    folders |= {str(parent) for name in (*programs, start) for parent in Path(name).parents}

    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as tar:
        for name in sorted(folders - {"."}):
            _add(tar, name, type=tarfile.DIRTYPE, mode=0o1777 if name in TEMPORARY_FOLDERS else 0o755)
        for name, source in programs.items():
            _add(tar, name, Path(source).read_bytes(), mode=0o755)
        for name in [*(f"bin/{applet}" for applet in sorted(applets)), "usr/bin/env"]:
            _add(tar, name, type=tarfile.SYMTYPE, linkname="/bin/busybox", mode=0o777)
        _add(tar, "etc/passwd", b"root:x:0:0::/root:/bin/bash\n")
        _add(tar, "etc/group", b"root:x:0:\n")
        _add(tar, "marker", marker.encode())
    return layer.getvalue()


def _libraries(program: str) -> list[str]:
    # ldd fails on a static program, which has none.
    return re.findall(r"(/\S+) \(0x", machine.run(["ldd", program], check=False).stdout)


def _add(tar: tarfile.TarFile, name: str, content: bytes = b"", **attributes: object) -> None:
    entry = tarfile.TarInfo(name)
    entry.size = len(content)
    for attribute, value in attributes.items():
        setattr(entry, attribute, value)
    tar.addfile(entry, io.BytesIO(content))
