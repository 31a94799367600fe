"""What Slurm says of a job is read rightly, and what cannot be read is never taken for its end."""

import itertools
import re

import pytest
from lab import releases
from slurm.site_scripts import FEW_OPTIONS

from job_controller_batch.scheduler import Answer, Outlook, Phase
from job_controller_batch.steps import signals
from job_controller_slurm import backend
from job_controller_slurm.backend import Slurm

pytestmark = pytest.mark.each_slurm


def await_looks(bench, calls, number):
    before = len(calls.read_text())
    bench.until(lambda: len(calls.read_text()) >= before + number, "looks at the queue")


def fill_the_node(lab):
    return lab.run("sbatch --parsable -p long -c 16 -o /dev/null --wrap 'sleep 600'").stdout.strip()


@pytest.mark.each_slurm(quick=True)
def test_a_step_outlasts_sync_timeout_with_no_plainer_question_needed(slurm, lab):
    bench = slurm(sync_timeout=0.5, poll_interval=0.2)
    calls = bench.counter()
    with lab.shim("squeue", f'[[ $* == *--Format* ]] || exit 1; echo >> {calls}; exec "$REAL" "$@"'):
        jobs = [bench.submit_gated(), bench.submit_gated()]
        await_looks(bench, calls, 8)
        assert [(bench.job(job).state, bench.job(job).reason) for job in jobs] == [("running", "")] * 2
        for job in jobs:
            bench.open_gate(job)
            bench.wait(job)


@pytest.mark.parametrize(
    "answer",
    ['"$REAL" "$@" | tr "|" ";"', '"$REAL" --me'],
    ids=["other separators", "the default format, which cuts the name short"],
)
def test_a_line_that_cannot_be_read_is_quoted_and_ends_nothing(slurm, lab, answer):
    bench = slurm(sync_timeout=0.5, poll_interval=0.2)
    job, calls = bench.submit_gated(), bench.counter()
    with lab.shim("squeue", f"echo >> {calls}; {answer}"):
        bench.until(lambda: "cannot be read" in bench.job(job).reason)
        await_looks(bench, calls, 18)
        assert re.search(f"'{bench.slurm_id(job)}[; ].*step", bench.job(job).reason)
    bench.until(lambda: not bench.job(job).reason)
    bench.open_gate(job)
    bench.wait(job)


def test_a_job_that_hides_from_the_queue_waits_on_the_accounts_and_is_cancelled_when_we_fail_it(slurm, lab):
    bench = slurm(sync_timeout=0.5, poll_interval=0.2)
    job, calls = bench.submit_gated("echo partial"), bench.counter()
    name = bench.job(job).details["batch_name"]
    alive = f"echo >> {calls}; echo '{bench.slurm_id(job)}|RUNNING|0:0|01:00:00|{name}'"
    with lab.shim("sacct", alive) as accounts, lab.shim("squeue", "true"):
        await_looks(bench, calls, 6)
        assert "by the accounts it is RUNNING" in bench.job(job).reason
        accounts.unlink()
        assert "Slurm has forgotten it" in bench.wait(job, "failed")
    assert [run["state"] for run in bench.slurm_runs()] == ["CANCELLED"]


@pytest.mark.each_slurm(quick=True)
def test_what_would_wait_for_ever_fails_once_it_is_cancelled_and_a_second_partition_is_waited_for(slurm, lab):
    with lab.slurm_settings({"EnforcePartLimits": "NO"}):
        bench = slurm(poll_interval=0.2, refusal_timeout=0.5)
        lab.run(f"scontrol create PartitionName=brief Nodes={lab.node} MaxTime=10")
        lab.run(f"scontrol create PartitionName=small Nodes={lab.node}")
        blocker, calls = fill_the_node(lab), bench.counter()
        with lab.shim("scancel", "echo 'scancel: error: Socket timed out' >&2; exit 1"):
            too_long = bench.submit("true", slurm_time="2-0")
            bench.until(lambda: "Socket timed out" in bench.job(too_long).reason)
        assert re.search("Partition(TimeLimit|Config). Its time limit is 2-", bench.wait(too_long, "failed"))
        bench.slurm_id(too_small := bench.submit("true", slurm_partition="small"))
        lab.run("scontrol update PartitionName=small MinNodes=2")
        assert re.search("Partition(NodeLimit|Config)", bench.wait(too_small, "failed"))
        assert re.search(
            "Partition(NodeLimit|Config)|not available", bench.run("true", "failed", slurm_nodes=2)
        )
        # Slurm shows the reason of the partition that it tried last, and that varies from look to look.
        worst = """"$REAL" "$@" | sed -E 's/[|]PENDING[|][^|]*/|PENDING|PartitionTimeLimit/'"""
        with lab.shim("squeue", f"echo >> {calls}; {worst}"):
            patient = bench.submit("true", slurm_partition="long,brief", slurm_time="2:00:00")
            log = bench.run("true", "failed", slurm_partition="short,brief", slurm_time="2:00:00")
            await_looks(bench, calls, 5)
        assert "PartitionTimeLimit" in log and bench.job(patient).state == "pending"
        lab.run(["scancel", blocker])
        bench.wait(patient)


def test_a_doubtful_reason_gets_time(slurm, lab):
    doubt = """"$REAL" "$@" | sed 's/JobHeldUser/InvalidAccount/'"""
    with lab.shim("sbatch", '"$REAL" --hold "$@"'), lab.shim("squeue", doubt):
        patient, hasty = slurm(poll_interval=0.2), slurm(poll_interval=0.2, refusal_timeout=1)
        job = patient.submit("true")
        patient.until(lambda: "InvalidAccount" in patient.job(job).reason)
        assert "InvalidAccount" in hasty.run("true", "failed")
    lab.run(["scontrol", "release", patient.slurm_id(job)])
    patient.wait(job)


KNOWN_TO_PASS = (
    # Limits that jobs share.
    r"(QOS|Assoc)Grp\w+|Max\w+PerAccount|AssocMax(Jobs|SubmitJob)Limit"
    r"|(QOS|Association)(Job|Resource|Time)Limit|QOSUsageThreshold|AccountingPolicy"
    # Its turn has not come.
    r"|Priority|Resources|Licenses|BeginTime|Dependency|Reservation|JobArrayTaskLimit"
    r"|SchedDefer|FedJobLock|Cleaning|Prolog|BurstBuffer\w+|MpiPortsBusy|NvidiaImex\w+"
    # Parts of the cluster are away.
    r"|Partition(Down|Inactive)|NodeDown|FrontEndDown|ReqNodeNotAvail.*"
    r"|Power(NotAvail|Reserved)|MaxPoweredUpNodes|Block(MaxError|FreeAction)"
    # Why it last ended, a person's hold, or nothing in particular.
    r"|NonZeroExitCode|RaisedSignal.*|JobLaunchFailure|SystemFailure|OutOfMemory"
    r"|TimeLimit|InactiveLimit|Constraints|JobHeld(User|Admin)|None|"
)


@pytest.mark.each_slurm(quick=True)
def test_the_tables_have_every_state_and_reason_that_slurm_lists(lab):
    # No command lists the reasons, but the library holds their names in one run.
    library = next(releases.usr_folder(lab.release).glob("lib/*/slurm*/libslurmfull.so")).read_bytes()
    reasons = (
        re.search(rb"\0PartitionNodeLimit\0+([A-Z]+[a-z][a-zA-Z]+\0+)+", library)[0].decode().split("\0")
    )
    assert len(set(reasons)) > 150
    taken_to_pass = [reason for reason in reasons if backend.outlook(reason, 1) is Outlook.PASSING]
    assert [reason for reason in taken_to_pass if not re.fullmatch(KNOWN_TO_PASS, reason)] == []
    complaint = lab.run("squeue --states=nonsense", check=False).stderr
    all_states = re.search(r"include: (\S+)", complaint)[1].upper().split(",")
    assert len(all_states) > 15
    assert [state for state in all_states if backend.phase(state) is Phase.UNKNOWN] == []


@pytest.mark.parametrize(
    "words",
    [
        "sbatch: error: MaxGRESPerAccount",
        "sbatch: error: Your project has no hours left. Please try again next month.",
        "sbatch: error: AssocMaxSubmitJobLimit",
    ],
)
def test_a_refusal_that_does_not_pass_fails_with_its_words(slurm, lab, words):
    policy = (
        "sbatch: error: Batch job submission failed: Job violates accounting/QOS policy (job submit limit)"
    )
    refusal = words if "try again" in words else f"{words}\n{policy}"
    with lab.shim("sbatch", f"echo '{refusal}' >&2; exit 1"):
        assert words in slurm(poll_interval=0.2, refusal_timeout=1).run("true", "failed")


def test_a_site_whose_commands_allow_few_options(slurm, lab, workspace):
    comment = r"""a b;c #"d' \e $f"""
    bench = slurm(poll_interval=0.2, sync_timeout=1, partition="long", options=[f"--comment={comment}"])
    (lab.home / ".bashrc").write_text("export SBATCH_PARTITION=short")
    calls = bench.counter()
    with (
        lab.shim("sbatch", FEW_OPTIONS["sbatch"]),
        lab.shim("squeue", f"echo >> {calls}; {FEW_OPTIONS['squeue']}"),
    ):
        doomed, *array = bench.submit_all(["sleep 500", "echo a > a", "echo b > b"])
        for job in array:
            bench.wait(job)
        await_looks(bench, calls, 8)
        assert (bench.job(doomed).state, bench.job(doomed).reason) == ("running", "")
        shown = lab.run(["squeue", "--noheader", "-o", "%P|%k"]).stdout
        bench.controller.cancel([doomed])
        bench.wait(doomed, "stopped")
        assert "unrecognized option" in bench.run("true", "failed", slurm_options=["--nonsense"])
    assert shown == f"long|{comment}\n"
    assert sorted(path.name for path in workspace.glob("?")) == ["a", "b"]


def test_memory_is_asked_in_the_way_that_the_site_takes(slurm, lab):
    calls = slurm().counter()
    no_mem = f"""[[ $* != *--mem=* ]] || {{ echo 'sbatch: error: --mem is not permitted' >&2; exit 1; }}
        echo "$*" | grep -o -e '--mem[^ ]*' >> {calls}; exec "$REAL" "$@" """
    with lab.shim("sbatch", no_mem):
        step = {"kubernetes_memory_limit": "100Mi", "slurm_cpus": 2}
        slurm(ask_memory="per-cpu").run("true", **step)
        assert "not asked for memory" in slurm(ask_memory="never").run("true", **step)
        assert "--mem-per-cpu=70M takes its place" in slurm(options=["--mem-per-cpu=70M"]).run("true", **step)
    assert calls.read_text().split() == ["--mem-per-cpu=50M", "--mem-per-cpu=70M"]


def test_slurm_says_whether_it_hides_other_accounts_jobs(lab):
    command = Slurm().shows_everyones_jobs()
    shown = [command.read(Answer(0, lab.run(command.argv).stdout, ""))]
    with lab.slurm_settings({"PrivateData": "usage,jobs"}):
        shown.append(command.read(Answer(0, lab.run(command.argv).stdout, "")))
    assert shown == [True, False]


def test_an_unexpected_error_ends_neither_watch(slurm, lab, monkeypatch, caplog):
    def failing_once(real):
        calls = itertools.count()

        def call(*arguments):
            if next(calls) == 0:
                raise KeyError(real.__name__)
            return real(*arguments)

        return call

    monkeypatch.setattr(backend, "read_squeue", failing_once(backend.read_squeue))
    monkeypatch.setattr(signals, "take_in", failing_once(signals.take_in))
    bench = slurm(poll_interval=0.2)
    job = bench.submit_gated()
    lab.run(["scontrol", "suspend", bench.slurm_id(job)])
    bench.until(lambda: "SUSPENDED" in bench.job(job).reason)
    lab.run(["scontrol", "resume", bench.slurm_id(job)])
    bench.open_gate(job)
    bench.wait(job)
    assert "KeyError: 'read_squeue'" in caplog.text and "KeyError: 'take_in'" in caplog.text
