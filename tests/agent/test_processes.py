"""A step's output, processes and secrets."""

import os
import random
import signal
import uuid
from contextlib import suppress
from itertools import chain, pairwise
from pathlib import Path
from unittest.mock import Mock

import pytest
from agent.node import on_each_python, result_in
from batch.bench import processes_with
from conformance.stragglers import REOPENING, REOPENING_LOG, stragglers
from lab.waiting import wait_until

from job_controller_agent.files.masking import Masker
from job_controller_agent.node.side_by_side import side_by_side

packed_or_not = pytest.mark.parametrize("at_once", [0, 2], ids=["alone", "packed"])


@packed_or_not
def test_a_step_keeps_its_log_and_leaves_no_process(node, at_once):
    word = uuid.uuid4().hex
    late = "exec > >(sleep 0.1; cat > late); echo 2"
    result = node.run(f"(ulimit -x 5; {stragglers(word)}); {REOPENING}; {late}; exit 3", at_once=at_once)
    assert not processes_with(word)
    assert (result.log, result.receipt.exit_code, result.written["late"]) == (REOPENING_LOG, 3, b"2\n")
    assert "left processes running" in result.receipt.notes[0]


@on_each_python
@packed_or_not
def test_a_stopped_step_gets_one_signal_and_its_files_are_listed(node, at_once):
    command = "trap 'echo term >> saved' TERM; echo up; sleep 600 & wait; sleep 1.5 & wait"
    [process], [folder] = node.start([command], at_once=at_once)
    wait_until((folder / "try-0/log").exists, "the step")
    process.send_signal(signal.SIGTERM)
    process.wait()
    result = result_in(folder)
    assert result.receipt.interrupted and result.written == {"saved": b"term\n"}
    assert list(node.root.glob(f"signals/{folder.name}.0.interrupted.*"))


# Its shell dies of the signal, and it needs longer than the agent's own pauses.
SAVING = """bash -c 'trap "echo term >> saved; ((n)) || n=1" TERM; trap "echo warned >> saved; echo up" USR1
    echo up; while ((n < 12)); do sleep 0.1 & wait; ((n && n++)); done; echo whole >> saved' | cat >&2; :"""


@pytest.mark.parametrize("agent_python", ["3.6"], indirect=True)
@pytest.mark.parametrize(
    ("container", "at_once", "to_all"),
    [(True, 0, True), (True, 0, False), (True, 2, True), (False, 2, False)],
)
def test_a_program_is_warned_and_then_saves_after_one_sigterm(node, container, at_once, to_all):
    [process], [folder] = node.start([SAVING], at_once=at_once, container=container)
    log = folder / "try-0/log"
    wait_until(log.exists, "the step")
    process.send_signal(signal.SIGUSR1)
    wait_until(lambda: log.read_text() == "up\nup\n", "the warning")
    for pid in tree_of_processes(process.pid) if to_all else [process.pid]:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    process.wait()
    result = result_in(folder)
    assert result.receipt.interrupted and result.written == {"saved": b"warned\nterm\nwhole\n"}


def tree_of_processes(top):
    found = [top]
    for pid in found:
        for path in Path(f"/proc/{pid}/task").glob("*/children"):
            with suppress(OSError):
                found += map(int, path.read_text().split())
    return found


def test_a_packed_step_is_stopped_at_its_own_limit_and_its_sibling_is_not(node):
    slow, quick = node.run_all(["sleep 600", "true"], at_once=1, time_limit=1)
    assert (slow.receipt.out_of_time, quick.receipt.out_of_time, quick.receipt.exit_code) == (1, None, 0)


def test_a_packed_step_starts_few_processes(node):
    own_numbers = ["unshare", "--map-current-user", "--pid", "--fork", "--mount-proc"]
    results = node.run_all(["echo $$"] * 4, at_once=1, container=True, before=own_numbers)
    numbers = [int(result.log) for result in results]
    assert [later - earlier for earlier, later in pairwise(numbers)] == [4] * 3


@packed_or_not
@pytest.mark.parametrize("container", [False, True], ids=["host", "container"])
def test_secrets_leave_the_disk_before_the_command_starts(node, container, at_once):
    secrets = {"KEY": f"it's {uuid.uuid4().hex}\n$(second line)", "LONG": "x" * 100000}
    command = 'echo "<$KEY>" ${#LONG}; until [ -e "${0%/*}/go" ]; do sleep 0.02; done; printf %s "$KEY" > key'
    [process], [folder] = node.start([command], at_once=at_once, container=container, secrets=secrets)
    wait_until((folder / "try-0/log").exists, "the step")
    marker = secrets["KEY"][5:30]
    assert not processes_with(marker)
    assert not [
        path for path in node.root.rglob("*") if path.is_file() and marker.encode() in path.read_bytes()
    ]
    (folder / "step/go").touch()
    process.wait()
    result = result_in(folder)
    assert (result.log, result.written) == ("<***> 100000\n", {"key": secrets["KEY"].encode()})


def test_a_try_that_finds_its_secrets_gone_does_not_run(node):
    result = node.run("echo ran", has_secrets=True)
    assert result.receipt.lacks_secrets and result.receipt.exit_code is None


def test_masking_does_not_depend_on_how_the_output_is_cut():
    chance = random.Random(0)
    for _ in range(300):
        values = [bytes(chance.choices(b"ab\n", k=chance.randint(4, 9))) for _ in range(2)]
        text = b"".join(chance.choices([*values, b"a", b"b", b"c", b"\n"], k=12))
        whole, pieces = Masker(values), Masker(values)
        masked = b"".join(pieces.feed(text[at : at + 3]) for at in range(0, len(text), 3)) + pieces.finish()
        assert masked == whole.feed(text) + whole.finish()
        assert not any(value in masked for value in values)


def test_shared_work_is_whole_or_an_error(monkeypatch):
    paths = [b"%d" % number for number in range(1234)]
    assert sorted(chain(*side_by_side(list, paths))) == sorted(paths)
    with pytest.raises(FileNotFoundError, match="/absent/7"):
        side_by_side(lambda some: b"7" in some and os.stat("/absent/7"), paths)
    with pytest.raises(OSError, match="was killed"):
        side_by_side(lambda some: b"7" in some and os.kill(os.getpid(), signal.SIGKILL), paths)
    monkeypatch.setattr(os, "fork", Mock(side_effect=BlockingIOError))
    assert sorted(chain(*side_by_side(list, paths))) == sorted(paths)
