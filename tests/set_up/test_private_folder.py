import os

import pytest

from job_controller.errors import ControllerError
from job_controller.process import private_folder


def test_only_a_closed_folder_of_ones_own_will_do(tmp_path):
    folder = private_folder(str(tmp_path), "good")
    assert folder.stat().st_mode & 0o777 == 0o700 and private_folder(str(tmp_path), "good") == folder
    (tmp_path / f"link-{os.getuid()}").symlink_to(folder)
    (tmp_path / f"file-{os.getuid()}").touch()
    private_folder(str(tmp_path), "open").chmod(0o750)
    for name in ("link", "file", "open"):
        with pytest.raises(ControllerError, match="set TMPDIR"):
            private_folder(str(tmp_path), name)
