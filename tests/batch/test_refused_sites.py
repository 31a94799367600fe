"""Sites that a step and `doctor` must refuse, with the cure."""

import os
import subprocess

import pytest
from set_up.user import User


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as a second account")
def test_a_folder_that_another_account_has_made(slurm, lab, workspace, tmp_path):
    (workspace / "input").write_text("private")
    bench, user = slurm(), User(tmp_path)
    bench.run("true")
    [private] = bench.remote_root.glob("account-*")
    # As after a purge, under a controller that goes on.
    private.rename(bench.remote_root / "purged")
    bench.remote_root.chmod(0o1777)
    other = {"user": lab.uid + 1, "group": lab.gid + 1, "extra_groups": []}
    subprocess.run(["mkdir", "-m", "777", private.name], cwd=bench.remote_root, check=True, **other)
    user.configure(slurm=bench.settings)
    words = f"{private} belongs to another account"
    assert words in bench.run("true", "failed")
    assert words in slurm(remote_root=str(bench.remote_root)).run("true", "failed")
    assert words in user.doctor(code=1)["remote_root"]
    assert not list(private.iterdir())


def test_a_login_node_with_no_python(slurm, lab, tmp_path):
    with lab.hidden("python3"):
        bench, user = slurm(setup="SYSTEM_PYTHONS=()"), User(tmp_path)
        user.configure(slurm=bench.settings)
        for words in (bench.run("true", "failed"), user.doctor(code=1)["Python"]):
            assert "has no Python 3.6 or later" in words and "`setup`" in words
