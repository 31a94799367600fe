"""What can happen to a job in HTCondor."""

import base64
import random

import pytest
from batch.bench import IMAGE

from job_controller_htcondor import backend as htcondor

both_disks = pytest.mark.parametrize("mode", ["shared", "carried"])
LOST = 'echo "ERROR: Connection timed out" >&2; exit 1'


def test_a_lost_answer_runs_the_step_once_on_a_shared_disk(condor, lab, workspace):
    pool = condor("shared")
    with lab.shim("condor_submit", f'"$REAL" "$@" >/dev/null; {LOST}'):
        pool.run("echo once >> runs")
    assert (workspace / "runs").read_text() == "once\n"
    assert len(pool.history("ClusterId")) == 1


def test_a_job_that_was_held_while_its_answer_was_lost_is_released(condor, lab, workspace):
    pool = condor()
    held_for_good = "until [[ $(condor_q -af NumHolds) == 3 ]]; do sleep 0.2; done"
    with lab.shim("condor_submit", f'"$REAL" "$@" >/dev/null; {held_for_good}; {LOST}'):
        pool.run("echo once >> runs")
    assert (workspace / "runs").read_text() == "once\n"
    assert pool.history("NumHolds") == [["3"]]


@both_disks
def test_a_job_that_turns_up_after_it_was_given_up_never_runs_its_step(condor, lab, mode):
    pool = condor(mode, container="none")
    first, runs = pool.counter(), lab.node_tmp / f"runs-{pool.remote_root.name}"
    hiding = f"""[[ ! -s {first} ]] || exec "$REAL" "$@"
        "$REAL" "$@" -append hold=true -append 'MY.JobControllerToken=undefined' > {first}; {LOST}"""
    with lab.shim("condor_submit", hiding):
        pool.run(f"echo once >> /tmp/{runs.name}")
    late = first.read_text().split()[0]
    lab.run(["condor_release", late])
    pool.until(lambda: lab.run(f"condor_q {late} -af 'NumHolds > 1'").stdout in ("", "true\n"), "its end")
    assert runs.read_text() == "once\n"


@pytest.mark.parametrize("mode", ["shared", "carried", "pool"])
def test_an_eviction_starts_clean(condor, lab, workspace, mode):
    pool = condor(mode)
    job = pool.submit_gated("echo begun >> runs; echo up", "echo ended >> runs")
    lab.run(["condor_vacate_job", pool.condor_id(job)])
    pool.until(lambda: "try 2 starts afresh" in pool.log(job), "the second start")
    pool.until(lambda: pool.job(job).state.is_final or pool.open_gate(job), "its end")
    assert pool.wait(job).count("up\n") == 1
    assert (workspace / "runs").read_text() == "begun\nended\n"


def test_a_job_that_starts_again_after_its_results_were_carried_gives_those_of_one_try(
    condor, lab, workspace
):
    """An eviction at the very end does that. Here the second try's results arrive before we unpack any."""
    pool = condor(poll_interval=600, sync_timeout=5)
    twice = """exec "$REAL" "$@" -append 'on_exit_remove = NumShadowStarts > 1' """
    late = """while [[ $* == *-x[pO]f*results.tar* && $(condor_q -af ClusterId) ]]; do sleep 0.2; done
        exec "$REAL" "$@" """
    # A look at the queue between the two starts would have the job removed, as it is not needed any more.
    with lab.shim("condor_submit", twice), lab.shim("tar", late), lab.shim("condor_rm", "true"):
        assert pool.run("echo once >> runs; echo said").count("said\n") == 1
    assert (workspace / "runs").read_text() == "once\n"
    assert pool.history("NumShadowStarts") == [["2"]]


@both_disks
def test_a_held_job_fails_with_the_reason_and_leaves_the_queue(condor, lab, mode):
    policy = {"SYSTEM_PERIODIC_HOLD": "JobStatus == 1", "SYSTEM_PERIODIC_HOLD_REASON": '"No quota left"'}
    pool = condor(mode, requirements="false")
    with lab.htcondor_settings(policy):
        assert "put the job on hold, so it was cancelled: No quota left." in pool.run("true", "failed")
    assert pool.history("JobStatus") == [["3"]]


def test_a_job_that_a_person_holds_waits_for_its_release(condor, lab):
    pool = condor(requirements="MY.Go =?= true")
    job = pool.submit("true")
    lab.run(["condor_hold", pool.condor_id(job)])
    pool.until(lambda: "Held (via condor_hold" in pool.job(job).reason)
    lab.run(f"condor_qedit -constraint true Go true && condor_release {pool.condor_id(job)}")
    pool.wait(job)


@both_disks
def test_a_time_limit_ends_the_step_and_keeps_what_it_wrote(condor, workspace, mode):
    log = condor(mode).run("echo half > partial; echo up; sleep 600", "failed", htcondor_max_runtime="8")
    assert log.startswith("up\n") and "time limit of 0:00:08" in log and "Raise htcondor_max_runtime" in log
    assert (workspace / "partial").read_text() == "half\n"


def test_a_job_that_is_held_for_memory_is_retried_with_more(condor, lab, workspace):
    pool = condor(
        memory="100M", retries={"after": ["memory"]}, requirements='RequestMemory > 100 && LabNode == "far"'
    )
    policy = {"SYSTEM_PERIODIC_HOLD": "RequestMemory <= 100", "SYSTEM_PERIODIC_HOLD_REASON": '"Over memory"'}
    with lab.htcondor_settings(policy):
        assert "Next memory: 200 MiB" in pool.run("echo once >> runs")
    assert (workspace / "runs").read_text() == "once\n"


def test_a_job_removed_from_outside_says_so(condor, lab):
    pool = condor()
    job = pool.submit_gated()
    lab.run(["condor_rm", pool.condor_id(job)])
    assert "cancelled from outside (HTCondor: Removed (via condor_rm" in pool.wait(job, "failed")


def test_a_job_that_matches_no_machine_says_so(condor):
    waiting, failing = condor(), condor(unmatched="fail", refusal_timeout=1)
    first, second = (pool.submit("true", htcondor_request_cpus="999") for pool in (waiting, failing))
    assert "never start the job, so it was cancelled: no machine matches" in failing.wait(second, "failed")
    waiting.until(lambda: "no machine matches it" in waiting.job(first).reason)
    assert waiting.job(first).state == "pending"


def test_a_container_that_never_starts_fails_with_the_machines_words(condor, lab):
    pool = condor("pool", image_map={IMAGE: "/no/such/image"})
    job = pool.submit("true")
    pool.until(lambda: "try 2" in pool.log(job))
    lab.run(["condor_qedit", pool.condor_id(job), "NumShadowStarts", "21"])
    log = pool.wait(job, "failed")
    assert "started 20 times in vain" in log and "Error from" in log and "/no/such/image" in log


def test_a_limit_on_a_submission_makes_smaller_ones(condor, lab):
    pool = condor(container="none")
    with lab.htcondor_settings({"MAX_JOBS_PER_SUBMISSION": "2"}):
        for job in pool.submit_all([f"touch {number}" for number in range(4)]):
            pool.wait(job)
    assert len({cluster for [cluster] in pool.history("ClusterId")}) == 2


def test_steps_wait_for_a_limit_on_the_accounts_jobs(condor, lab):
    pool = condor(container="none")
    with lab.htcondor_settings({"MAX_JOBS_PER_OWNER": "1"}):
        first, second = pool.submit_gated(), pool.submit("true")
        pool.until(lambda: "takes no more jobs just now" in pool.job(second).reason)
        pool.open_gate(first)
        pool.wait(second)


def test_a_pool_that_forbids_streaming_still_runs_steps(condor, lab):
    rule = {
        "SUBMIT_REQUIREMENT_NAMES": "Quiet",
        "SUBMIT_REQUIREMENT_Quiet": "StreamOut =!= true && StreamErr =!= true",
        "SUBMIT_REQUIREMENT_Quiet_REASON": '"stream_out and stream_err are not supported"',
    }
    with lab.htcondor_settings(rule):
        assert condor().run("echo said").startswith("said\n")


def test_an_expression_that_does_not_parse_fails_with_htcondors_words(condor):
    assert "refused the job" in condor().run("true", "failed", htcondor_requirements="A B ==")


@both_disks
def test_text_stays_text_in_the_submit_file(condor, lab, mode):
    text = "$(HOME) $$(Name) $ENV(HOME) $RANDOM_CHOICE(a,b) #x\nqueue 3"
    pool = condor(
        mode,
        remote_root=str(lab.scratch / f"é $(x) ;a=b #{mode}"),
        requirements=f'size("{text}") == {len(text)} && LabNode == "{"near" if mode == "shared" else "far"}"',
        options=['+Note = "$(HOME) $ENV(HOME)"'],
    )
    pool.run("true", name=text, htcondor_requirements='size("$(Process)\\"") == 11')
    assert pool.history("Note") == [["$(HOME) $ENV(HOME)"]]


def test_htcondor_reads_each_string_as_it_was_meant(lab):
    chance, pieces = random.Random(1), ["\\", '"', "$", "$(A)", "\n", "\r", "a", " ", ")", "#", "\\012"]
    texts = ["".join(chance.choices(pieces, k=chance.randrange(7))) for _ in range(300)]
    values = (htcondor.unexpanded(f'strcat("<", {htcondor.string(text)}, ">")') for text in texts)
    lines = [f"MY.Text{number} = {value}" for number, value in enumerate(values)]
    lab.run(
        "condor_submit -terse", input="\n".join(["executable = /bin/true", "hold = true", *lines, "queue\n"])
    )
    names = " ".join(f"Text{number}" for number in range(len(texts)))
    printed = base64.b64decode(lab.run(f"condor_q -af {names} | base64").stdout).decode()
    assert printed == " ".join(f"<{text}>" for text in texts) + "\n"


def test_steps_are_packed_on_a_shared_disk(condor, workspace):
    pool = condor("shared", packing={"allocations": 1, "steps_at_once": 2})
    for job in pool.submit_all([f"echo $OMP_NUM_THREADS > {number}" for number in range(4)]):
        pool.wait(job)
    assert [(workspace / str(number)).read_text() for number in range(4)] == ["1\n"] * 4
    assert pool.history("RequestCpus") == [["2"]]


def test_an_allocation_stays_for_the_next_step(condor):
    pool = condor("shared", packing={"linger": 60, "steps_at_once": 1})
    pool.run("echo 1 > first")
    pool.run("cat first > second")
    pool.controller.close()
    assert len(pool.history("ClusterId")) == 1
