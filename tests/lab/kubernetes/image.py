"""The lab's busybox and bash image, under the names that pods ask for."""

import io
import json
import tarfile
from pathlib import Path

from lab import machine
from lab.images import write_image_archive

IMAGE = "docker.io/library/bash:5"


def write_named_archive(path: Path, name: str = IMAGE, command: list[str] | None = None) -> Path:
    """An archive for `ctr images import` or `kind load image-archive`."""
    with tarfile.open(write_image_archive(path)) as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive}
    [manifest] = json.loads(files["manifest.json"])
    config = json.loads(files[manifest["Config"]])
    if command:
        config["config"]["Cmd"] = command
    files[manifest["Config"]] = json.dumps(config).encode()
    files["manifest.json"] = json.dumps([manifest | {"RepoTags": [name]}]).encode()
    with tarfile.open(path, "w") as archive:
        for file_name, content in files.items():
            entry = tarfile.TarInfo(file_name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return path


def unpack_root(folder: Path) -> Path:
    root = folder / "root"
    root.mkdir(parents=True)
    for archive, target in (
        (write_image_archive(folder / "image.tar"), folder),
        (folder / "layer.tar", root),
    ):
        machine.run(["tar", "--extract", "--same-permissions", "--file", archive, "--directory", target])
    return root
