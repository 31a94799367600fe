"""Steps that go on from try to try."""

import pytest

# It saves at each SIGTERM, and ends in its third try.
COUNTING = """mkdir -p state; n=$(cat state/n 2>/dev/null); ! [ -e leftover ] || exit 1; touch leftover
    [ "$n" != xx ] || exit 0
    trap 'echo x$n > state/n; exit' TERM; echo "up $n."; sleep 600 & wait"""


@pytest.mark.parametrize("mode", ["shared", "carried"])
def test_a_step_continues_after_an_eviction_and_ahead_of_its_time_limit(condor, lab, workspace, mode):
    pool = condor(mode)
    job = pool.submit(COUNTING, continue_from=["state"], htcondor_max_runtime="30")
    pool.until(lambda: "up ." in pool.log(job), "the first try")
    lab.run(["condor_vacate_job", pool.condor_id(job)])
    log = pool.wait(job)
    assert log.count("up .") == log.count("up x.") == 1
    assert (workspace / "state/n").read_text() == "xx\n"
