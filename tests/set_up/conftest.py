import subprocess
import tempfile
from pathlib import Path

import pytest
from set_up.user import User


@pytest.fixture
def temporary(monkeypatch):
    """The test's own TMPDIR, short enough for sockets. Logins that are left in it are ended."""
    with tempfile.TemporaryDirectory(prefix="t", dir="/tmp") as folder:
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield Path(folder)
        for socket in filter(Path.is_socket, Path(folder).glob("*/login-*")):
            subprocess.run(["ssh", "-Fnone", "-Oexit", f"-S{socket}", "unused"], capture_output=True)


@pytest.fixture
def user(tmp_path, temporary):
    (tmp_path / "user").mkdir()
    return User(tmp_path / "user")
