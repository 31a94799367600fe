"""Which image, modules and conda environment a job gets, and which Python."""

import hashlib
import io
import os
import shlex
import sys
import zipfile
from collections.abc import Collection
from functools import cache
from importlib import import_module
from importlib.metadata import distribution, packages_distributions
from pathlib import Path
from typing import Any, NamedTuple

from snakemake.shell import shell
from snakemake_interface_executor_plugins.settings import DeploymentMethod

from job_controller.conda import ENGINE_PREFIX
from job_controller.config.conda import described_environment, environment_from, existing_environment
from job_controller.core.jobs import CondaEnvironment
from job_controller.engines.snakemake import OWN_FOLDER
from job_controller.engines.snakemake.internals import image_of, is_local_rule
from job_controller.errors import os_errors_as

PACKAGES = (
    *("snakemake", "cloudpickle", "humanfriendly", "packaging", "tenacity", "yaml"),
    *(f"snakemake_interface_{name}" for name in ("common", "logger_plugins", "storage_plugins")),
)
"""What scripts import of Snakemake, and what that imports. They work with no compiled part."""
_PYTHON = "{}.{}".format(*sys.version_info)
_ON_PATH = ("python3", "python", *(f"python3.{minor}" for minor in range(15, 6, -1)))


class Software(NamedTuple):
    """Jobs can share a step if theirs is equal."""

    image: str
    modules: tuple[str, ...]
    conda: Any
    """Snakemake's description of the environment, or None."""
    is_conda_in_image: bool
    backend: str

    @property
    def is_bare(self) -> bool:
        """Under plain Snakemake, a script would then have Snakemake's own Python and its packages."""
        return not (self.image or self.modules or self.conda)


def software_of(job: Any) -> Software:
    """With no `--sdm`, it has its image, or else its modules."""
    methods, image = job.dag.workflow.deployment_settings.deployment_method, image_of(job)
    uses_modules = job.env_modules and not image and (not methods or DeploymentMethod.ENV_MODULES in methods)
    conda = job.conda_env if DeploymentMethod.CONDA in methods else None
    return Software(
        image=image,
        modules=tuple(job.env_modules.names) if uses_modules else (),
        conda=conda,
        is_conda_in_image=bool(conda and image and job.is_containerized),
        backend="local" if is_local_rule(job) else str(job.resources.get("compute_backend") or ""),
    )


def setup_of(software: Software) -> list[str]:
    lines = []
    if software.conda and shell.conda_block_conflicting_envvars:
        lines.append("unset R_LIBS PYTHONPATH PERLLIB PERL5LIB")
    if software.modules:
        lines.append(f"module purge && module load {shlex.join(' '.join(software.modules).split())}")
    if software.is_conda_in_image:
        lines.append(f'source "$(conda info --base)/bin/activate" {shlex.quote(software.conda.address)}')
    return lines


@cache
def environment_of(conda: Any) -> CondaEnvironment:
    """A wrapper's files are fetched here, through Snakemake's cache of sources."""
    if conda.is_externally_managed:
        return existing_environment(conda.name or os.path.abspath(conda.dir))

    def read(name: str) -> bytes | None:
        file, sources = conda.file.get_basedir().join(name), conda.workflow.sourcecache
        if not sources.exists(file):
            return None
        with sources.open(file, "rb") as opened:
            return bytes(opened.read())

    return environment_from(conda.file.get_path_or_uri(secret_free=True), read)


def packages_for(imports: Collection[str]) -> list[str]:
    """The releases that provide these modules on this machine, as pip names them."""
    tops = {name.partition(".")[0] for name in imports} - {*sys.stdlib_module_names, *PACKAGES, "__main__"}
    return sorted({pin for top in tops for pin in _pins(top)})


@cache
def _pins(module: str) -> list[str]:
    """Not one that pip took from a folder or a URL: PyPI may have a stranger's under its name."""
    return [
        f"{each.name}=={each.version}"
        for each in map(distribution, _distributions().get(module, ()))
        if each.read_text("RECORD") or each.read_text("INSTALLER")
        if not each.read_text("direct_url.json") or (each.read_text("INSTALLER") or "").strip() == "conda"
    ]


_distributions = cache(packages_distributions)


def python_environment(packages: list[str]) -> CondaEnvironment:
    """What stands in for Snakemake's own Python on a cluster."""
    dependencies = [f"python={_PYTHON}", *([{"pip": packages}] if packages else [])]
    definition = {"channels": ["conda-forge"], "dependencies": dependencies}
    return described_environment(f"Python {_PYTHON} for Snakemake", definition)


def python_search(software: Software, *, is_block: bool) -> str:
    """Bash that sets `$rule_python` to the Python which plain Snakemake would take, or the nearest to it."""
    words = [f'"${{{ENGINE_PREFIX}-/none}}/bin/python"']
    words += [] if software.image else [shlex.quote(sys.executable)]
    if is_block:
        condition = f"== {sys.version_info[:2]}"  # its bytecode is for one version
        lack = f"A `run:` block needs Python {_PYTHON}, as Snakemake has. Give the rule an image with it"
    else:
        own = ['"${CONDA_PREFIX-/none}/bin/python"'] if software.conda else []
        words = [*own, *(["python", "python3"] if software.image or software.modules else []), *words]
        condition = ">= (3, 7)"
        lack = "The script needs Python 3.7 or later. Give the rule one by conda:, container: or envmodules:"
    lack += ", or list it under `localrules:`."
    return f"find_python {shlex.join([condition, lack])} {' '.join([*words, *_ON_PATH])} || exit"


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
    """Snakemake's own code, as a zip file that goes with the steps and that any Python can import from."""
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
