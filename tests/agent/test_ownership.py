"""Folders under remote_root that other accounts made or can change, with this machine's real accounts."""

import grp
import multiprocessing
import os
import pwd
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor

import pytest

from job_controller_agent.login.cache import Place, lock
from job_controller_agent.login.calls import Refusal
from job_controller_agent.login.site import prepare_root
from job_controller_agent.login.trial import make_trial_folder
from job_controller_batch.layout import Layout

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other accounts")

# The project's group is the colleague's own.
ME, COLLEAGUE, STRANGER, GROUP = "bin", "daemon", "nobody", "daemon"


def become(name):
    account = pwd.getpwnam(name)
    os.setgroups([] if name == STRANGER else [grp.getgrnam(GROUP).gr_gid])
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
    os.umask(0o077)


def run_as(name, function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), become, (name,)) as pool:
        return pool.submit(function, *arguments).result()


@pytest.fixture
def scratch():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o1777)
        yield folder


def arrange(scratch, story):
    for name, script in story:
        run_as(name, subprocess.check_call, ["sh", "-ec", f"cd {scratch}; umask 022; {script}"])


def use(scratch, name=ME, group=""):
    layout = Layout(f"{scratch}/way/root", name, "id")
    run_as(name, prepare_root, layout.folders, 1, group, layout.agent("a.py"))
    cache = Place(f"{layout.root}/cache-v1-{group}" if group else f"{layout.private}/cache-v1", group)
    return run_as(name, lock, cache, name, {"x": ""})["x"]


OPEN = ("root", "mkdir -p way/root; chmod 1777 way/root")
OWN = (ME, "mkdir -p way/root/account-bin")
THEIRS = "belongs to another account, nobody"


@pytest.mark.parametrize(
    ("story", "words"),
    [
        ([OPEN, (STRANGER, "mkdir -m 777 way/root/account-bin")], THEIRS),
        ([OPEN, (ME, "mkdir mine"), (STRANGER, "ln -s ../../mine way/root/account-bin")], THEIRS),
        ([OPEN, (STRANGER, "mkdir it"), (ME, "ln -s ../../it way/root/account-bin")], THEIRS),
        ([OWN, (ME, "chmod 777 way/root/*")], "can write to .*account-bin "),
        ([OWN, (ME, f"chgrp {GROUP} way/root/*; chmod 770 way/root/*")], "can write to"),
        ([OWN, (ME, "mkdir -m 777 way/root/account-bin/cache-v1")], "can write to .*cache-v1"),
        ([OWN, ("root", "cd way/root/*; mkdir -p cache-v1/tags; chown bin *; chown nobody */*")], THEIRS),
        ([OWN, (ME, "chmod 777 way/root")], "can rename what is in .*root,"),
        ([OWN, (ME, f"chgrp {GROUP} way/root; chmod 2770 way/root")], "chmod \\+t"),
        ([OWN, (ME, "chmod 777 way")], "can rename what is in .*way,"),
        ([("root", "mkdir -p way/root; chmod 1777 way/root; chown nobody way/root")], THEIRS),
        ([(STRANGER, "mkdir -m 1777 way")], THEIRS),
        ([(STRANGER, "mkdir -m 1777 it"), (ME, "ln -s it way")], THEIRS),
        ([OPEN, (STRANGER, "ln -s /etc/hostname way/root/layout")], "no plain file.*nobody"),
        ([OPEN, (STRANGER, "mkfifo way/root/layout")], "no plain file"),
        ([OPEN, (STRANGER, "echo 2 > way/root/layout")], "Its owner is nobody"),
    ],
)
def test_a_step_and_doctor_refuse_it_and_write_nothing_there(scratch, story, words):
    arrange(scratch, story)
    before, layout = subprocess.check_output(["find", scratch]), Layout(f"{scratch}/way/root", ME, "id")
    with pytest.raises(Refusal, match=words):
        use(scratch)
    with pytest.raises(Refusal, match=words):
        run_as(ME, make_trial_folder, layout.folders, 1, "", f"{layout.private}/doctor")
    assert subprocess.check_output(["find", scratch]) == before


@pytest.mark.parametrize(
    "story",
    [
        [],
        [(ME, "mkdir disk; ln -s disk way")],
        [(ME, "umask 002; mkdir -p way/root")],
        [("root", f"mkdir way; chgrp {GROUP} way; chmod 2770 way")],
        [OPEN, (STRANGER, "echo 1 > way/root/layout; mkdir way/root/account-nobody")],
    ],
)
def test_usual_places_are_taken(scratch, story):
    arrange(scratch, story)
    assert use(scratch) == use(scratch) == f"{ME} 0"


def test_a_group_shares_a_cache_in_a_colleagues_folder(scratch):
    arrange(scratch, [(COLLEAGUE, "mkdir -p way/root; chmod 2770 way/root")])
    assert use(scratch, COLLEAGUE, GROUP) == use(scratch, ME, GROUP) == f"{COLLEAGUE} 0"
    arrange(scratch, [(COLLEAGUE, "chmod 777 way/root/cache*")])
    with pytest.raises(Refusal, match="can write to"):
        use(scratch, ME, GROUP)


def test_a_shared_cache_that_a_stranger_made_is_refused(scratch):
    arrange(scratch, [OPEN, (STRANGER, f"mkdir -m 777 way/root/cache-v1-{GROUP}")])
    with pytest.raises(Refusal, match=THEIRS):
        use(scratch, ME, GROUP)
