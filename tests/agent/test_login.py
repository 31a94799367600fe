"""The agent in a real session on this machine, under the oldest Python and the newest."""

import os
import subprocess
import tarfile
import time
from contextlib import closing
from pathlib import Path

import pytest
from agent.node import on_each_python
from hypothesis import given
from hypothesis import strategies as st

from job_controller.errors import ControllerError, TransientError
from job_controller_agent.login import cache, calls, cargo, data, gc, jobs, mirror, submissions, tools
from job_controller_agent.login.cache_images import MACHINE, is_whole
from job_controller_agent.login.left import Listed
from job_controller_agent.node.spec import RESULTS_MARKER
from job_controller_batch.cluster import Cluster
from job_controller_batch.link.sessions import Session
from job_controller_slurm.backend import SlurmSettings

NAME = "é 'x\n".encode() + b"\xff"


@pytest.fixture
def connect(agent_python, tmp_path):
    programs = tmp_path / "bin"
    programs.mkdir()
    for name in ("sbatch", "squeue", "scancel"):
        (programs / name).symlink_to("/bin/echo")
    setup = f"SYSTEM_PYTHONS=({agent_python}); PATH={programs}:$PATH; "

    def connect(more_setup=":"):
        given = {"remote_root": str(tmp_path / "röot"), "setup": setup + more_setup, "container": "none"}
        return closing(Cluster(SlurmSettings(type="slurm", transport="local", **given), "id"))

    return connect


@pytest.fixture
def cluster(connect):
    with connect() as cluster:
        yield cluster


def submit(cluster, token, *command):
    folder = cluster.layout.submission(token)
    cluster.call(jobs.write_files, {f"{folder}/spec": b""})
    return cluster.call(submissions.submit, folder, command, 60, cluster.agent_path)


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.binary() | st.text() | st.sets(st.binary()),
        lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.binary(), inner),
    )
)
def test_values_arrive_as_they_were_sent(value):
    line = calls.encode([value, Listed(1, 2, 3)])
    assert line.count(b"\n") == 1 and calls.decode(line) == [value, (1, 2, 3)]
    assert type(calls.decode(line)[1]) is Listed


@pytest.mark.parametrize("tag", ["trash.remove_tree", "pulls._Puller", "jobs.os", "os.system", "a.b.c"])
def test_an_answer_can_build_nothing_but_named_tuples(tag, tmp_path):
    with pytest.raises(ValueError):
        calls.decode(f'{{"{tag}": ["{tmp_path}"]}}'.encode())
    assert tmp_path.exists()


def test_the_agent_is_sent_until_it_is_stored_whole(connect, monkeypatch):
    sent, send = [], Session._send
    monkeypatch.setattr(Session, "_send", lambda self, data: (sent.append(data), send(self, data)))
    monkeypatch.setenv("USER", "me")
    for times, damage in ((1, False), (1, True), (2, False), (2, False)):
        with connect() as cluster:
            stored = Path(cluster.agent_path)
        assert (sent.count(cluster.agent.content), stored.read_bytes()) == (times, cluster.agent.content)
        if damage:
            stored.write_text("raise SystemExit")


@on_each_python
def test_the_users_python_settings_pass_through_and_do_no_harm(connect, tmp_path):
    (tmp_path / "json.py").write_text("raise SystemExit")
    names = ("PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH")
    with connect(f"cd {tmp_path}; export " + " ".join(f"{name}={tmp_path}" for name in names)) as cluster:
        assert cluster.client.run(["printenv", *names]).output.split() == [str(tmp_path)] * 3


@on_each_python
def test_a_mirror_takes_any_name_and_notices_a_stranger(cluster):
    folder, incoming = cluster.layout.workspace("w"), cluster.layout.incoming("w")
    assert cluster.call(mirror.list_mirror, folder, "one", "/wörk", has_left=False) == (0, {})
    path = b"d/" + NAME
    cluster.call(jobs.write_files, {f"{incoming}/{os.fsdecode(path)}": NAME})
    filling = mirror.Filling([b"d"], [mirror.Files(incoming, [path], True)], False)
    orders = mirror.Orders([b""], {}, [], [filling], [], {b"": 0o755, b"d": 0o750}, b"change\0")
    with pytest.raises(TransientError, match="listed anew"):
        cluster.call(mirror.change_mirror, folder, "earlier", cluster.layout.trash, orders)
    assert cluster.call(mirror.change_mirror, folder, "one", cluster.layout.trash, orders) == 7
    assert cluster.call(mirror.survey_mirror, folder, "one") == 7
    Path(folder, "mirror/d/stranger").symlink_to("x")
    assert cluster.call(mirror.survey_mirror, folder, "one") is None
    listing = {b"d": ("d", 0o750), path: ("f", 0o600), b"d/stranger": ("l", 0o777)}
    found = cluster.call(mirror.list_mirror, folder, "two", "/wörk", has_left=False)[1]
    assert {path: each[:2] for path, each in found.items()} == listing
    assert cluster.call(cache.list_entries, cache.Place(f"{folder}/cache")) == []


@on_each_python
def test_a_submission_runs_once_and_is_recalled(cluster):
    folder = cluster.layout.submission("a")
    assert cluster.call(submissions.recall_submission, folder, 60) == submissions.UNTRIED
    os.unlink(cluster.agent_path)
    answer = submit(cluster, "a", "sh", "-c", r"echo >> runs; printf 'é\377'; echo no >&2")
    assert answer == (0, "é\ufffd", "no") == cluster.call(submissions.recall_submission, folder, 60)
    with pytest.raises(ControllerError):
        submit(cluster, "a", "sh", "-c", "echo >> runs")
    assert Path(folder, "runs").read_text() == "\n"
    assert Path(folder, "agent.py").read_bytes() == cluster.agent.content
    assert not cluster.call(submissions.void_submission, folder, cluster.layout.trash)
    Path(folder, "answer").write_bytes("²\0".encode())
    assert cluster.call(submissions.recall_submission, folder, 60).status == 1


def test_data_is_listed_as_find_would(cluster, tmp_path):
    top = tmp_path / "data"
    (top / "d").mkdir(parents=True)
    (top / "d" / os.fsdecode(NAME)).write_text("x")
    os.utime(top / "d" / os.fsdecode(NAME), ns=(0, -1_250_000_000))
    for name, target in {"loop": "..", "broken": "nowhere", "same": "d"}.items():
        (top / ("d" if name == "loop" else "") / name).symlink_to(target)
    command = ["find", "-L", top, "!", "-type", "d", "-printf", r"%p\0%s %T@\0"]
    words = os.fsdecode(subprocess.run(command, capture_output=True).stdout).split("\0")
    expected = {path: facts[:-1] for path, facts in zip(words[::2], words[1::2], strict=False)}
    assert len(expected) == 3
    assert cluster.call(data.list_files, f"{tmp_path}/d[^x]t*", "", 60, deep=True, limit=9) == expected


def test_an_image_is_stamped_and_named_as_by_the_first_release(tmp_path):
    (tmp_path / "data").write_text("x")
    script = "echo $HOSTTYPE; stat -c '%s %.9Y %.9Z' data > stamp"
    assert subprocess.check_output(["bash", "-c", script], cwd=tmp_path, text=True) == f"{MACHINE}\n"
    assert is_whole(str(tmp_path))


def test_gc_takes_only_old_agents_that_no_submission_needs(cluster):
    submit(cluster, "queued", "true")
    agents, long_ago = Path(cluster.layout.folders.agents), (time.time() - 31 * 86400,) * 2
    for name in ("old.py", "old.py.cpython-36", "recent.py.cpython-36", "recent.py", cluster.agent.name):
        (agents / name).touch()
        os.utime(agents / name, None if name == "recent.py" else long_ago)
    cluster.call(gc.remove_old_agents, cluster.layout.folders, "another.py")
    assert set(os.listdir(agents)) == {"recent.py", "recent.py.cpython-36", cluster.agent.name}


def test_a_view_of_some_inputs_and_results_that_come_in_the_output(cluster, tmp_path):
    for path in ("mirror/a/in", "mirror/a/other", "job/try-0/receipt", "submissions/one/wrapper"):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text("x")
    cluster.call(cargo.pack_view, f"{tmp_path}/submissions/one", "view.tar", f"{tmp_path}/mirror", ["a/i*"])
    with tarfile.open(tmp_path / "submissions/one/view.tar") as view:
        assert view.getmember("./a/in").isfile()
        assert "./a/other" not in view.getnames()
        assert view.extractfile("./.job-controller").read().endswith(b" ./a/other\0")
    results = subprocess.check_output(["tar", "-cC", tmp_path / "job", "--remove-files", "try-0"])
    (tmp_path / "output").write_bytes(f"log\n{RESULTS_MARKER}\n".encode() + results)
    assert cluster.call(cargo.unpack_results, {f"{tmp_path}/job": f"{tmp_path}/output"}) == [""]
    assert [(tmp_path / path).read_text() for path in ("output", "job/try-0/receipt")] == ["log\n", "x"]


def test_the_carried_python_runs_the_agent_in_an_empty_root(cluster, tmp_path):
    first, root = tmp_path / "first", tmp_path / "empty"
    size = cluster.call(tools.pack_tools, str(first), cluster.agent_path).size
    assert cluster.call(tools.pack_tools, str(root), cluster.agent_path).size == size
    assert (root / "tools/real/python3").samefile(first / "tools/real/python3")
    (root / "agent.py").write_bytes(cluster.agent.content)
    (root / "dev").mkdir()
    (root / "dev/urandom").write_bytes(os.urandom(4096))  # every container has one
    [loader] = (path.name for path in root.glob("tools/lib/ld[-6]*.so*"))
    program = (
        "import ctypes, hashlib, sys; print(hashlib.sha256().hexdigest()[:4], ctypes.CDLL(None).abs(-1));"
        "sys.argv = ['/agent.py', 'login.pulls']; exec(open('/agent.py').read())"
    )
    start = [f"/tools/lib/{loader}", "--library-path", "/tools/lib", "/tools/real/python3", "-I", "-S", "-c"]
    done = subprocess.run(
        ["unshare", "-r", f"--root={root}", *start, program], capture_output=True, text=True
    )
    # That module and all that it imports have loaded by then.
    assert done.stdout == "e3b0 1\n" and "has no attribute 'main'" in done.stderr, done.stderr
    assert subprocess.check_output([root / "tools/bin/python3", "-I", "-S", "-c", "print(1)"]) == b"1\n"
