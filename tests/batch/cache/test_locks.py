"""The real shell functions, in a bash on this machine."""

import json
import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from batch.cache.site import until

from job_controller.errors import ControllerError
from job_controller_batch import shell_files
from job_controller_batch.cluster import Cluster
from job_controller_batch.login_node.cache import CacheOperations
from job_controller_batch.staging.cache.locks import Locks
from job_controller_slurm.backend import SlurmSettings

BENCHMARKS = Path(__file__).parents[3] / "benchmarks"
SCRIPT = shell_files.joined("common.sh", "login/cache.sh") + b'set -euo pipefail; in_cache "$@"'


@pytest.fixture
def call(tmp_path):
    def call(*arguments):
        command = ["bash", "--norc", "-c", SCRIPT, "test", tmp_path, "", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL)
        if done.returncode:
            raise ControllerError(done.stderr)
        return done.stdout

    return call


@pytest.fixture
def cache(tmp_path):
    with closing(Cluster(SlurmSettings(type="slurm", transport="local"), "id")) as cluster:
        yield CacheOperations(cluster.shell, lambda: str(tmp_path), "", 60)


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
    call("cache_lock", "dead", "x", "")
    os.utime(tmp_path / "locks/x/dead/beat", (0, 0))
    waiter = Locks(cache, "waiter", 1)
    silences, began = waiter.silences(), time.monotonic()
    until(lambda: waiter.take("w", ["x"], silences))
    assert time.monotonic() - began >= 1


def test_a_restarted_controller_does_not_wait_for_itself(call, cache):
    call("cache_lock", "me_before", "x", "")
    locks = Locks(cache, "me", 3600)
    silences = locks.silences()
    assert [locks.take("me_now", ["x"], silences) for _ in range(2)] == [[], ["x"]]


def test_a_robbed_holder_can_do_no_harm(call, tmp_path):
    for holder, dead in (("robbed", ""), ("heir", "robbed 0")):
        call("cache_lock", holder, "x", dead)
        (tmp_path / "locks/x" / holder / "data").write_text(holder)
    call("cache_publish", "heir", "x", "data")
    for late in (("cache_publish", "robbed", "x", "data"), ("cache_beat", "robbed", 1, "x")):
        with pytest.raises(ControllerError):
            call(*late)
    assert call("cache_evict", "robbed", "x") == b""
    call("cache_unlock", "robbed", "x")
    assert call("cache_lock", "second-breaker", "x", "robbed 0") == b"heir 0\n"
    assert (tmp_path / "entries/x/data").read_text() == "heir"


def test_a_rename_that_works_and_reports_failure_changes_nothing(call, tmp_path, monkeypatch):
    """NFS answers so when it gets a request twice."""
    liar = tmp_path / "bin/mv"
    liar.parent.mkdir()
    liar.write_text('#!/bin/sh\n/bin/mv "$@"\nexit 1\n')
    liar.chmod(0o755)
    monkeypatch.setenv("PATH", f"{liar.parent}:{os.environ['PATH']}")
    assert call("cache_lock", "first", "x", "") == call("cache_lock", "second", "x", "") == b"first 0\n"
    (tmp_path / "locks/x/first/data").write_text("whole")
    call("cache_publish", "first", "x", "data")
    call("cache_unlock", "first", "x")
    assert call("cache_lock", "second", "x", "") == b"second 0\n"
    assert (tmp_path / "entries/x/data").read_text() == "whole"


def test_a_reference_made_or_renewed_after_the_survey_stops_the_eviction(call, tmp_path):
    reference = tmp_path / "entries/x/refs/job"
    reference.parent.mkdir(parents=True)
    reference.touch()
    os.utime(reference, (2000, 2000))
    call("cache_lock", "pruner", "x", "")
    assert call("cache_evict", "pruner", "x") == call("cache_evict", "pruner", "x", "job", 1000) == b""
    assert call("cache_evict", "pruner", "x", "job", "2000.0000000000") == b"evicted\n"


def test_the_sweep_takes_only_old_leftovers(call, tmp_path):
    for holder in ("dead", "live"):
        call("cache_lock", holder, f"of-{holder}", "")
        (tmp_path / "work" / holder).mkdir()
        os.utime(tmp_path / "work" / holder, (0, 0))
    os.utime(tmp_path / "locks/of-dead/dead/beat", (0, 0))
    call("cache_sweep", 60)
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
