"""The cache's locks, with the agent's functions in this process."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from batch.cache.site import until

from job_controller_agent.login.cache import Place, beat, evict, lock, publish, sweep_cache, unlock
from job_controller_batch.staging.cache.locks import Locks

BENCHMARKS = Path(__file__).parents[3] / "benchmarks"


@pytest.fixture
def call(tmp_path):
    umask = os.umask(0o077)
    yield lambda function, *arguments: function(Place(str(tmp_path)), *arguments)
    os.umask(umask)


@pytest.fixture
def cache(call):
    return SimpleNamespace(call=call)


def test_a_slow_live_holder_is_not_robbed(cache):
    slow, waiter = Locks(cache, "slow", 2), Locks(cache, "waiter", 2)
    silences = waiter.silences()

    def beats_seen():
        """The file is empty for a moment at each beat."""
        return int(silences.state("x").partition(" ")[2] or 0)

    with slow.holding(["x"], slow.silences()):
        until(lambda: waiter.take("w", ["x"], silences) or beats_seen() > 12)
        assert silences.state("x").startswith("slow_")
    assert waiter.take("w", ["x"], silences) == ["x"]


def test_a_dead_holder_is_replaced_after_its_lease_whatever_the_files_times(call, cache, tmp_path):
    call(lock, "dead", {"x": ""})
    os.utime(tmp_path / "locks/x/dead/beat", (0, 0))
    waiter = Locks(cache, "waiter", 1)
    silences, began = waiter.silences(), time.monotonic()
    until(lambda: waiter.take("w", ["x"], silences))
    assert time.monotonic() - began >= 1


def test_a_restarted_controller_does_not_wait_for_itself(call, cache):
    call(lock, "me_before", {"x": ""})
    locks = Locks(cache, "me", 3600)
    silences = locks.silences()
    assert [locks.take("me_now", ["x"], silences) for _ in range(2)] == [[], ["x"]]


def test_a_robbed_holder_can_do_no_harm(call, tmp_path):
    for holder, dead in (("robbed", ""), ("heir", "robbed 0")):
        call(lock, holder, {"x": dead})
        (tmp_path / "locks/x" / holder / "data").write_text(holder)
    publish(str(tmp_path), "heir", "x", "data")
    with pytest.raises(OSError):
        publish(str(tmp_path), "robbed", "x", "data")
    assert not call(beat, "robbed", 1, ["x"]) and not call(evict, "robbed", "x", {})
    call(unlock, "robbed", ["x"])
    assert call(lock, "second-breaker", {"x": "robbed 0"}) == {"x": "heir 0"}
    assert (tmp_path / "entries/x/data").read_text() == "heir"


def test_a_rename_that_works_and_reports_failure_changes_nothing(call, tmp_path, monkeypatch):
    """NFS answers so when it gets a request twice."""
    rename = os.rename

    def lying_rename(source, target):
        rename(source, target)
        raise FileNotFoundError

    monkeypatch.setattr(os, "rename", lying_rename)
    assert call(lock, "first", {"x": ""}) == call(lock, "second", {"x": ""}) == {"x": "first 0"}
    (tmp_path / "locks/x/first/data").write_text("whole")
    publish(str(tmp_path), "first", "x", "data")
    call(unlock, "first", ["x"])
    assert call(lock, "second", {"x": ""}) == {"x": "second 0"}
    assert (tmp_path / "entries/x/data").read_text() == "whole"


def test_a_reference_made_or_renewed_after_the_survey_stops_the_eviction(call, tmp_path):
    reference = tmp_path / "entries/x/refs/job"
    reference.parent.mkdir(parents=True)
    reference.touch()
    os.utime(reference, (2000, 2000))
    call(lock, "pruner", {"x": ""})
    assert not call(evict, "pruner", "x", {}) and not call(evict, "pruner", "x", {"job": 1000 * 10**9})
    assert call(evict, "pruner", "x", {"job": 2000 * 10**9})


def test_the_sweep_takes_only_old_leftovers(call, tmp_path):
    for holder in ("dead", "live"):
        call(lock, holder, {f"of-{holder}": ""})
        (tmp_path / "work" / holder).mkdir()
        os.utime(tmp_path / "work" / holder, (0, 0))
    os.utime(tmp_path / "locks/of-dead/dead/beat", (0, 0))
    call(sweep_cache, 3600)
    assert (os.listdir(tmp_path / "locks"), os.listdir(tmp_path / "work")) == (["of-live"], ["live"])


def benchmark(sabotage, *options):
    program = f"import locks; {sabotage}; locks.main()"
    command = [sys.executable, "-c", program, "--lanes=2", "--min-rounds=6", *options]
    return json.loads(subprocess.run(command, cwd=BENCHMARKS, capture_output=True, check=True).stdout)


@pytest.mark.slow
def test_no_two_holders_and_no_deadlock_while_holders_are_killed():
    result = benchmark("pass", "--seconds=8", "--kill-every=1")
    assert (result["two_holders"], result["deadlock"]) == (0, False)
    assert result["rounds"] >= 6 and result["refusals"] and result["kills"]


@pytest.mark.slow
def test_the_benchmark_notices_a_lock_that_admits_everybody():
    sabotage = "locks.Locks.take = lambda self, holder, names, silences: names; locks.HOLD_SECONDS = 0.2"
    assert benchmark(sabotage, "--seconds=0")["two_holders"]
