"""The kinds of site. Each function makes one from its lab, and checks that it is what its name says."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from lab import SlurmLab
from lab.nfs import NfsLab

SLURM_COMMANDS = ("sacct", "sacctmgr", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun")


@dataclass
class Site:
    lab: SlurmLab | NfsLab
    settings: dict[str, Any] = field(default_factory=dict)
    """What a user of this site has to add to the config."""
    timeout: float = 120

    def backend_config(self, **overrides: Any) -> dict[str, Any]:
        return self.lab.backend_config(**self.settings | overrides)


def slurm_version(lab: SlurmLab | NfsLab) -> tuple[int, int]:
    year, month = re.search(r"(\d+)\.(\d+)", lab.run("sinfo --version").stdout).groups()
    return int(year), int(month)


@contextlib.contextmanager
def slurm_22_05(lab: SlurmLab) -> Iterator[Site]:
    assert slurm_version(lab) == (22, 5)
    yield Site(lab)


@contextlib.contextmanager
def slurm_24_11(lab: SlurmLab) -> Iterator[Site]:
    assert slurm_version(lab) == (24, 11)
    yield Site(lab)


@contextlib.contextmanager
def newest(lab: SlurmLab) -> Iterator[Site]:
    assert slurm_version(lab) >= (26, 5)
    yield Site(lab)


@contextlib.contextmanager
def singularity(lab: SlurmLab) -> Iterator[Site]:
    """With the image as a SIF file, which SingularityCE has to unpack."""
    assert lab.run("! command -v apptainer && singularity --version").stdout.startswith("singularity-ce")
    yield Site(lab, {"image_map": {"docker.io/library/bash:5": str(lab.sif)}})


@contextlib.contextmanager
def overlay(lab: SlurmLab) -> Iterator[Site]:
    yield Site(lab, {"isolation": "overlay"})


@contextlib.contextmanager
def lmod(lab: SlurmLab) -> Iterator[Site]:
    """Only a login shell has `module`, and only modules lead to Slurm and Apptainer."""
    with lab.hidden(*SLURM_COMMANDS) as slurm, lab.hidden("apptainer", "singularity") as apptainer:
        for name, folder in {"slurm": slurm, "apptainer": apptainer}.items():
            module = lab.modulefiles / f"{name}.lua"
            module.write_text(f'prepend_path("PATH", "{folder}")\n')
            module.chmod(0o644)
        assert not lab.run("command -v module sbatch apptainer", check=False).stdout
        assert lab.run(["bash", "--login", "-c", "command -v module sbatch apptainer"]).stdout == "module\n"
        yield Site(lab, {"setup": "module load slurm apptainer"})


@contextlib.contextmanager
def nfs(lab: NfsLab) -> Iterator[Site]:
    """Its CPU is emulated, so all takes longer."""
    yield Site(lab, timeout=600)


# conda-forge's build has no setuid starter, which Apptainer's own installation makes as a copy of the plain
# one. It accepts that only at the path for which it was built.
_MAKE_SETUID = """
set -e
umask 022
[[ -e /root/plain ]] || cp -P /usr/local/bin/apptainer /root/plain
prefix=$(/root/plain buildcfg | sed -n 's/^PREFIX=//p')
if [[ ! -e /opt/setuid ]]; then
    cp -al "$(dirname "$(readlink /root/plain)")/.." /opt/setuid
    install -m 4755 /opt/setuid/libexec/apptainer/bin/starter{,-suid}
    # That path is in /home, which the clients have from NFS.
    mkdir -p "/export$prefix"
    for client in login node1 node2; do
        bash /lab/run-on.sh $client root "mount --bind /opt/setuid $prefix"
    done
fi
ln -sf "$prefix/bin/apptainer" /usr/local/bin/
echo 0 >/proc/sys/user/max_user_namespaces
"""
_UNDO_SETUID = "cp -Pf /root/plain /usr/local/bin/apptainer; echo 10000 >/proc/sys/user/max_user_namespaces"


@contextlib.contextmanager
def setuid(lab: NfsLab) -> Iterator[Site]:
    """The same guest, with a setuid Apptainer and no user namespaces."""
    try:
        lab.administer(_MAKE_SETUID)
        assert "SUID_INSTALL=1" in lab.run("! unshare --user true && apptainer buildcfg", on="node1").stdout
        yield Site(lab, timeout=600)
    finally:
        lab.administer(_UNDO_SETUID)
