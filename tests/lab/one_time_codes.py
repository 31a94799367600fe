"""Makes the lab's sshd ask for a code after the key, through the lab's private /etc/pam.d."""

import contextlib
import os
from collections.abc import Iterator

from lab.slurm_lab import SlurmLab

PROMPT = "Password:"
_SETTINGS = {
    "UsePAM": "yes",
    "KbdInteractiveAuthentication": "yes",
    "AuthenticationMethods": "publickey,keyboard-interactive",
}


@contextlib.contextmanager
def one_time_codes(lab: SlurmLab, *codes: str) -> Iterator[None]:
    """Each of the codes works once."""
    folder = lab.run(["mktemp", "-d", "-p", lab.scratch]).stdout.strip()
    lab.run(["touch", *(f"{folder}/code-{code}" for code in codes)])
    verifier = f"{folder}/verify"
    with open(verifier, "w") as file:
        file.write(f"#!/bin/bash\nread -r -d '' code\n/bin/rm \"{folder}/code-$code\"\n")
    os.chmod(verifier, 0o755)
    (lab.root / "etc/pam.d/sshd").write_text(
        f"auth requisite pam_exec.so quiet expose_authtok {verifier}\n"
        + "".join(f"{stage} required pam_permit.so\n" for stage in ("auth", "account", "session"))
    )
    with lab.sshd_settings(_SETTINGS):
        yield
