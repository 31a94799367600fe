"""The start line with no root: `python3 -m reana_job_controller.nss_wrapper`."""

import os
import pwd
import tempfile
from pathlib import Path

UWSGI_INI = Path("/var/reana/uwsgi/uwsgi.ini")


def main() -> None:
    command = ["uwsgi", "--ini", str(UWSGI_INI)] if UWSGI_INI.exists() else ["flask", "run", "-h", "0.0.0.0"]
    os.execvpe(command[0], command, {**os.environ, **_account_variables()})


def _account_variables() -> dict[str, str]:
    """ssh refuses to run under a uid that has no account. libnss_wrapper makes one up."""
    try:
        pwd.getpwuid(os.getuid())
    except KeyError:
        passwd = Path(tempfile.mkdtemp(prefix="job-controller-account."), "passwd")
        account = f"reana:x:{os.getuid()}:{os.getgid()}::/nonexistent:/bin/sh\n"
        passwd.write_text(Path("/etc/passwd").read_text() + account)
        return {
            "LD_PRELOAD": "libnss_wrapper.so",
            "NSS_WRAPPER_PASSWD": str(passwd),
            "NSS_WRAPPER_GROUP": "/etc/group",
        }
    return {}


if __name__ == "__main__":
    main()
