import os

import pytest
from agent.node import WORKSPACE, Node, result_in
from batch.bench import MIB, Bench, tree_of
from lab import machine
from runs.projects import serial, until_exists, wait_for
from watching.records import ended_job, record

from job_controller import ControllerError, Session
from job_controller_agent.login.calls import Refusal
from job_controller_agent.login.peeking import list_written, read_piece


def listed(result):
    return [line.split(maxsplit=4)[4] for line in result.stdout.splitlines()]


def test_on_the_local_backend(project, call):
    project.workspace.mkdir()
    (project.root / "private").write_text("not the step's")
    first = "mkdir runs; seq 2 > runs/loss; ln -s runs/loss last; ln -s ../private leak; "
    first += "seq 300000 > big; touch ready"
    then = "echo 3 >> runs/loss; echo end >> big; echo late > runs/late"
    project.write(serial(f"{first}; {until_exists('../go')}; {then}"))
    run, board = project.start_run(), project.root / "board"
    wait_for((project.workspace / "ready").exists, "the step")
    project.wait_until_running(run, "s1")

    assert listed(call("peek", "s1")) == ["big", "last", "ready", "runs/loss"]
    assert listed(call("peek", "s1", "runs/")) == ["runs/loss"]
    assert call("peek", "s1", "last").stdout == "1\n2\n"
    assert call("peek", "s1", "last", "runs/loss").stdout == "==> last <==\n1\n2\n\n==> runs/loss <==\n1\n2\n"
    for arguments, words in {
        ("leak",): "leads out of the workspace",
        ("../private",): "is no path in the workspace",
        ("absent",): "has written no file at absent",
        ("--to", project.workspace / "copy"): "Choose a folder outside it",
    }.items():
        assert words in call("peek", "s1", *arguments, status=1).stderr
    assert not (project.workspace / "copy").exists()

    follower = project.start("peek", "s1", "runs/loss", "-f")
    copier = project.start("peek", "s1", "runs", "big", "--to", board, "-f")
    assert follower.stdout.readline() == "1\n"
    wait_for((board / "runs/loss").exists, "the first copy")
    with (board / "runs/loss").open() as held_open:
        (project.root / "go").touch()
        project.finish(run)
        project.finish(copier)
        assert held_open.read() == "1\n2\n3\n"
    assert follower.stdout.read() == "2\n3\n" and follower.wait() == 0
    assert (board / "big").read_text() == project.result("big")
    assert sorted(os.listdir(board / "runs")) == ["late", "loss"]


@pytest.mark.lab
def test_a_private_copy_is_left_as_it_is(request):
    node = Node(machine.cache_folder() / "python-3.6/bin/python")
    request.addfinalizer(node.close)
    node.change("echo in > input; echo in > edited; truncate -s 17M shared")
    gate = node.root / "go"
    command = (
        f"echo more >> edited; mkdir home/new; echo x > home/new/x; ln -s {WORKSPACE}/edited link; "
        f"ln -s home.csv to-stand-in; ln -s /etc out; : > closed; chmod 0 closed; "
        f": > ready; {until_exists(gate)}"
    )
    absent = [b"f 7 0 ./home.csv", b"d 0 0 ./home", b"d 0 0 ./untouched"]
    (process,), (folder,) = node.start([command], absent=absent, shares_files=True)
    out = folder / "try-0/out"
    wait_for((out / "ready").exists, "the step")

    def peek(*paths):
        root, files, gaps = list_written(str(folder), 0, WORKSPACE.encode(), paths, False)
        return {file.path: read_piece(root, file, 0, 99) for file in files if file.size}, gaps

    os.utime(out / "shared")  # as a sibling would
    contents, (gap,) = peek(b".")
    assert contents == {b"edited": b"in\nmore\n", b"link": b"in\nmore\n"} and "home stayed at home" in gap
    assert peek(b"home/new") == ({b"home/new/x": b"x\n"}, [])
    assert peek(b"home.csv", b"untouched", b"input", b"shared", b"to-stand-in") == ({}, [])
    with pytest.raises(Refusal, match="leads out"):
        peek(b"out/passwd")
    assert (out / "closed").stat().st_mode & 0o777 == 0
    gate.touch()
    process.wait()
    assert result_in(folder).receipt.problem == ""


def test_on_the_cluster_with_and_without_a_controller(project, call, lab, workspace, request):
    bench = Bench(lab, workspace, project.root / "bench", {})
    request.addfinalizer(lambda: bench.controller.close())
    project.config, board = bench.write_config(), project.root / "board"
    (workspace / "input").write_text("in\n")
    first = f"seq 2 > loss; head -c {2 * MIB} /dev/urandom > events; echo early > rule.log; echo out"
    then = "echo 3 >> loss; echo end >> events; echo late >> rule.log"
    job_id = bench.submit_gated(first, then, name="fit", log_files=["rule.log"])
    bench.until(lambda: bench.job(job_id).state == "running")
    assert f" {bench.folder(job_id)}\n" in call("status", "fit").stdout
    assert listed(call("peek", "fit")) == ["events", "loss", "rule.log"]
    before = tree_of(workspace)

    bench.controller.close()
    assert call("peek", "fit", "loss").stdout == "1\n2\n"
    bench.open()
    logs, copier = project.start("logs", "-f", "fit"), project.start("peek", "fit", "--to", board, "-f")
    assert [logs.stdout.readline() for _ in range(4)] == ["out\n", "\n", "==> rule.log <==\n", "early\n"]
    wait_for((board / "rule.log").exists, "the first copy")
    assert tree_of(workspace) == before
    bench.open_gate(job_id)
    project.finish(copier)
    assert logs.stdout.read() == "late\n"
    copies = {path.name: path.read_bytes() for path in board.iterdir()}
    assert copies == {name: (workspace / name).read_bytes() for name in ("events", "loss", "rule.log")}


def test_an_overlay_says_what_it_holds_back(tmp_path):
    (tmp_path / "try-0/out/own").mkdir(parents=True)
    (tmp_path / "try-0/scope").write_text("./own\n")
    (tmp_path / "try-0/out/own/loss").write_text("1\n")
    _, (file,), (gap,) = list_written(str(tmp_path), 0, b"/work", [b"."], True)
    assert file.path == b"own/loss" and "stays on its node" in gap


@pytest.mark.slow
def test_following_a_snakemake_rules_log(project):
    shell = f"echo early > {{log}}; {until_exists(project.root / 'go')}; echo late >> {{log}}; touch out"
    project.add("Snakefile", f'rule fit:\n    output: "out"\n    log: "logs/fit"\n    shell: "{shell}"\n')
    project.write({"type": "snakemake", "file": "Snakefile"})
    run = project.start_run()
    project.wait_until_running(run, "fit")
    logs = project.start("logs", "-f", "fit")
    assert [logs.stdout.readline() for _ in range(2)] == ["==> logs/fit <==\n", "early\n"]
    (project.root / "go").touch()
    assert logs.stdout.read() == "late\n"
    project.finish(run)


def test_htcondor_with_no_shared_disk_says_that_it_gives_nothing(project, call):
    project.configure(local={"type": "htcondor", "transport": "local", "shared_disk": False})
    record(project, ended_job(project, "fit", "running", generation=1))
    assert "only when it ends" in call("peek", "fit", "loss", status=1).stderr


def test_from_python(project):
    with Session(project.workspace, config=project.config) as session:
        step = session.submit(
            f"mkdir runs; echo 1 > runs/loss; {until_exists('../go')}; echo 2 >> runs/loss", image=""
        )
        pieces = step.follow("runs/loss")
        assert next(pieces) == step.peek("runs/loss") == b"1\n"
        assert step.written() == step.written("runs") == {"runs/loss": 2}
        for path, words in {"runs": "is a folder", "absent": "no file at absent"}.items():
            with pytest.raises(ControllerError, match=words):
                step.peek(path)
        (project.root / "go").touch()
        step.copy_to(project.root / "board", follow=True)
        assert list(pieces) == [b"2\n"] and (project.root / "board/runs/loss").read_text() == "1\n2\n"


def test_a_large_file_that_grows_is_not_read_again(project, monkeypatch):
    file, copy, lengths = project.workspace / "events", project.root / "board/events", []

    def counted(*arguments):
        lengths.append(len(piece := read_piece(*arguments)))
        return piece

    monkeypatch.setattr("job_controller.watching.peeking.read_piece", counted)
    with Session(project.workspace, config=project.config) as session:
        step = session.submit(until_exists("../go"), image="")
        wait_for(lambda: step.status == "running", "the step")
        with step._peeking([]) as (_, peek):
            first = os.urandom(2 * MIB)
            for content, is_appended in (first, False), (first + b"more", True), (os.urandom(3 * MIB), False):
                file.write_bytes(content)
                lengths.clear()
                list(peek.copy_to(copy.parent))
                assert copy.read_bytes() == content and (sum(lengths) < MIB) == is_appended
        (project.root / "go").touch()
        step.wait()
