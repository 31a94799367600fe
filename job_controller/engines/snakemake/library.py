"""Sends Snakemake's own code with the steps, as a zip file that any Python can import from."""

import hashlib
import io
import os
import zipfile
from functools import cache
from importlib import import_module
from pathlib import Path

from job_controller.engines.snakemake import OWN_FOLDER
from job_controller.errors import os_errors_as

PACKAGES = (
    *("snakemake", "cloudpickle", "humanfriendly", "packaging", "tenacity", "yaml"),
    *(f"snakemake_interface_{name}" for name in ("common", "logger_plugins", "storage_plugins")),
)
"""What scripts import of Snakemake, and what that imports. They work with no compiled part."""


def sent_copy(name: str, content: bytes) -> str:
    """The path of a file in the workspace with this content. It is written once, and so sent once."""
    path = Path(OWN_FOLDER, "job-controller", hashlib.sha256(content).hexdigest()[:16], name).absolute()
    with os_errors_as(f"Cannot write {path}", "Check the folder's permissions, and that the disk has room."):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(f"{name}.{os.getpid()}")
            draft.write_bytes(content)
            draft.rename(path)
    return str(path)


@cache
def library() -> str:
    sources = {"job_controller_run_block.py": Path(__file__).with_name("run_block_on_node.py")}
    for package in map(import_module, PACKAGES):
        folder = Path(package.__file__ or "").parent
        paths = {path.relative_to(folder.parent): path for path in folder.rglob("*.py")}
        sources |= {str(name): path for name, path in paths.items() if "tests" not in name.parts}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        # Python finds a package with no __init__.py only by its folder's entry.
        for folder_name in sorted({os.path.dirname(name) for name in sources} - {""}):
            archive.writestr(zipfile.ZipInfo(f"{folder_name}/"), b"")
        for name, path in sorted(sources.items()):
            archive.writestr(zipfile.ZipInfo(name), path.read_bytes(), zipfile.ZIP_DEFLATED)
    return sent_copy("snakemake.zip", buffer.getvalue())
