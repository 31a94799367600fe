"""What comes from the cluster is parsed, or refused, and never crashes us."""

import base64
import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from job_controller.core.jobs import JobSpec
from job_controller.workspace.manifest import BadManifest
from job_controller.workspace.mentions import infer_workdir
from job_controller_agent.files.receipts import HEADER, IncompleteReceipt
from job_controller_batch.link.rsync import version_problem
from job_controller_batch.scheduler import Answer, BatchJob, JobAddress, Phase, Verdict
from job_controller_batch.staging.receipts import parse_receipt
from job_controller_batch.steps import signals
from job_controller_batch.steps.verdicts import cause_of_failure
from job_controller_slurm.backend import Slurm

POLICY = "sbatch: error: Job violates accounting/QOS policy (job submit limit, user's size and/or time)"
TOKEN = "0123456789ab"
names = st.binary(min_size=1, max_size=8).filter(
    lambda name: not set(name) & set(b"/\0") and name.strip(b".")
)
wild_paths = st.lists(st.sampled_from([b"..", b".", b"", b"a", b"b", b".job-controller"]), min_size=1).map(
    b"/".join
)
wild_records = st.one_of(
    st.binary(max_size=30),
    st.builds(
        lambda kind, path: b"entry %s 644 1 0 0 0 ./%s" % (kind, path),
        st.sampled_from([b"f", b"d", b"l", b"p"]),
        wild_paths,
    ),
    wild_paths.map(lambda path: b"deleted ./" + path),
    st.builds(
        b"%s=%s".__mod__, st.tuples(st.sampled_from([b"exit_code", b"began", b"ended", b"late"]), st.binary())
    ),
)


def receipt(records):
    return b"\0".join([HEADER, *records, b"end", b""])


@given(st.dictionaries(names, st.integers(0, 2**62), min_size=1), st.data())
def test_a_receipt_is_read_whole_or_not_at_all(sizes, data):
    whole = receipt(
        [b"exit_code=3", *(b"entry f 755 %d 1.5 2.5 9 ./%s" % (size, name) for name, size in sizes.items())]
    )
    parsed = parse_receipt(whole)
    assert {path: written.size for path, written in parsed.manifest.written.items()} == sizes
    assert parsed.exit_code == 3
    with pytest.raises(IncompleteReceipt):
        parse_receipt(whole[: data.draw(st.integers(0, len(whole) - 1))])


@given(st.lists(wild_records, max_size=4))
def test_no_receipt_yields_a_path_outside_the_workspace(records):
    with contextlib.suppress(IncompleteReceipt, BadManifest):
        parsed = parse_receipt(receipt(records))
        for path in (*parsed.manifest.written, *parsed.manifest.deleted):
            parts = path.split(b"/")
            assert not {b"", b".", b".."} & set(parts) and parts[0] != b".job-controller"
        cause = cause_of_failure(parsed, Slurm.progress(), Slurm())
        assert (cause == "") == (parsed.exit_code == 0 and not parsed.problem)


def test_a_receipt_that_writes_through_its_own_link_or_is_newer_is_refused():
    with pytest.raises(BadManifest, match="through a link"):
        parse_receipt(receipt([b"entry l 777 4 0 0 0 ./a", b"entry f 644 1 0 0 0 ./a/b"]))
    with pytest.raises(BadManifest, match="newer"):
        parse_receipt(b"job-controller receipt 2\0end\0")


@given(st.binary() | st.text("0123456789|;_:.\n\0 ²N/A").map(str.encode))
def test_nonsense_is_never_taken_for_one_of_our_jobs(printed):
    answer = Answer(0, printed.decode(errors="replace"), "")
    submitted = Slurm().read_submission(answer)
    assert (submitted.verdict is Verdict.ACCEPTED) == (submitted.batch_id.isdigit() and answer.status == 0)
    text, known = printed.decode(errors="replace"), {}
    signals.take_in(known, text)
    whole = Answer(0, text, "")
    assert Slurm().history("", []).read(whole) == Slurm().down_nodes("", []).read(whole) == known == {}
    for way in Slurm().queue("", "me"):
        assert all(entry.token in text for entry in way.read(whole).entries)


def listed(output, way=0):
    return Slurm().queue("", "me")[way].read(Answer(0, output, ""))


@given(st.lists(st.text(), min_size=1, max_size=3), st.text().filter(lambda text: "|" not in text))
def test_any_step_is_found_in_the_queue_by_its_token(step_names, notice):
    name = Slurm().job_name(step_names, TOKEN)
    assert name.isascii() and not set(name) & set("%, \n|/") and name[0] != "-"
    (entry,) = listed(f"{notice}\n12|3|CANCELLED by 1001|None|15|1:00|0|short|1|{name}|\n").entries
    assert (entry.token, entry.task, entry.batch_id, entry.phase) == (TOKEN, 3, "12", Phase.ENDED)


@given(st.text(), st.text(), st.sampled_from([0, 1]))
def test_a_line_with_our_token_is_read_or_quoted(before, after, way):
    listing = listed(f"{before}.{TOKEN}{after}", way)
    assert [entry for entry in listing.entries if entry.token == TOKEN] or listing.unread_line(TOKEN)


@pytest.mark.parametrize(("printed", "status"), [("768", 768), ("3:0", 768), ("9", 9), ("0:9", 9), ("", 0)])
def test_each_releases_exit_code(printed, status):
    (entry,) = listed(f"7|N/A|FAILED|None|{printed}|1:00|0|short|1|s.{TOKEN}|").entries
    assert (entry.wait_status, entry.task) == (status, None)


def test_an_array_on_one_line_has_an_entry_for_each_task():
    listing = listed(f"7_[1-3,6%2]|PENDING|Priority|1:00|a,b|1-2|s+6.{TOKEN}|", way=1)
    assert [entry.task for entry in listing.entries] == [1, 2, 3, 6]


@pytest.mark.parametrize(
    ("status", "errors", "is_sure"),
    [
        (0, "", True),
        (1, "scancel: error: Kill job error on job id 7: Invalid job id specified", True),
        (0, "scancel: error: Kill job error on job id 7: Socket timed out", False),
        (1, "", False),
    ],
)
def test_scancels_answers(status, errors, is_sure):
    assert (
        Slurm().cancel([JobAddress("", "t", "7")], only_waiting=False).read(Answer(status, "", errors))
        is is_sure
    )


@pytest.mark.parametrize(
    ("printed", "is_shown"),
    [
        ("PrivateData     = none", True),
        ("PrivateData = usage", True),
        ("PrivateData = jobs,usage", False),
        ("", False),
    ],
)
def test_others_jobs_count_as_hidden_unless_slurm_says_otherwise(printed, is_shown):
    assert Slurm().shows_everyones_jobs().read(Answer(0, printed, "")) is is_shown


def test_accounts_with_jobs_are_unknown_unless_each_line_is_read():
    answers = [(0, "me|\n them|\nme|\n"), (0, ""), (0, "me|\n7 short them\n"), (1, "")]
    found = [Slurm().accounts_with_jobs().read(Answer(*answer, "")) for answer in answers]
    assert found == [{"me", "them"}, set(), None, None]


@pytest.mark.parametrize(
    ("printed", "words"),
    [
        ("rsync  version 2.6.9  protocol version 29", "2.6.9"),
        ("openrsync: protocol version 29\nrsync version 2.6.9 compatible", "openrsync"),
        ("rsync  version 3.1.2  protocol version 31", ""),
        ("rsync  version v3.10.0  protocol version 33", ""),
    ],
)
def test_rsyncs_versions(printed, words):
    assert words in version_problem(printed) and bool(words) == bool(version_problem(printed))


@given(
    st.permutations(["j.0.started.n1", "j.0.interrupted.5", "j.1.started.n2.site", "j.1.stale", "j.1.done.7"])
)
def test_signals_mean_the_same_in_any_order(order):
    known = {}
    for name in order:
        signals.take_in(known, name)
    assert known == {"j": signals.Signals(1, "n2.site", "done", 7, True)}


@pytest.mark.parametrize(
    ("errors", "verdict"),
    [
        (f"AssocMaxSubmitJobLimit\n{POLICY}", Verdict.LIMIT_REACHED),
        (f"QOSMaxWallDurationPerJobLimit\n{POLICY}", Verdict.REFUSED),
        (f"MaxGRESPerAccount\n{POLICY}", Verdict.REFUSED),
        (f"MaxCpuPerAccount\n{POLICY}", Verdict.REFUSED),
        (f"MaxSubmitJobsPerAccount\n{POLICY}", Verdict.LIMIT_REACHED),
        (POLICY, Verdict.LIMIT_REACHED),
        ("unrecognized option '--parsable'", Verdict.OPTIONS_REFUSED),
        ("Unable to contact slurm controller (connect failure)", Verdict.BUSY),
        ("Invalid job array specification", Verdict.ARRAY_REFUSED),
        ("please name a project with -A", Verdict.UNCLEAR),
    ],
)
def test_sbatchs_refusals_are_told_apart(errors, verdict):
    assert Slurm().read_submission(Answer(1, "", f"sbatch: error: {errors}")).verdict is verdict


def test_the_sbatch_line():
    job = BatchJob(
        step_names="abc",
        token="t",
        folder="/s",
        tasks=3,
        options=["--time=5"],
        script=b"",
        arguments=["/s", "9"],
    )
    assert " ".join(Slurm().submission(job, plain=False).command) == (
        "sbatch --time=5 --job-name=a+2.t --chdir=/s --output=/s/slurm-%a.out "
        "--error=/s/slurm-%a.out --open-mode=append --array=0-2 --parsable /s/wrapper /s 9"
    )


def script(text):
    return f"echo {base64.b64encode(text.encode()).decode()}|base64 -d|sh"


@pytest.mark.parametrize(
    ("name", "command", "workdir"),
    [
        ("s", "true", "s"),
        ("m_1", "tool /w/s/in /w/m_1/out", "m_1"),
        ("m_1", "tool /w/m_10/out", "m_1"),
        ("t", "tool /w/s/in >/w/m_1/t/out", "m_1/t"),
        ("t", script("cd '/w/m_0/t'; cat /w/m_0/tt/x"), "m_0/t"),
        ("s", "tool --out=/w/m_0/s", "m_0/s"),
        ("t", "cp /w/m_0/t/x /w/m_1/t/", None),
        ("t", "true", None),
        ("s", "cd /w && make", None),
        ("", "true", None),
        ("..", "ls /w/..", None),
    ],
)
def test_workdir_inference(name, command, workdir):
    folders = {"s", "m_0", "m_1", "m_10", "m_0/t", "m_0/tt", "m_1/t", "m_0/s"}
    spec = JobSpec(name=name, workspace="/w", image="i", command=command)
    assert infer_workdir(spec, folders.__contains__) == workdir


def test_rows_of_an_array_read_together_as_each_does_alone():
    states = ["PENDING|Priority"] * 3 + ["RUNNING|None", "PENDING|Priority"]
    rows = [f"7|{task}|{state}|0|1:00|0|short|1|s.{TOKEN}|" for task, state in enumerate(states, 8)]
    rows += [rows[-1].replace("|12|", f"|{other}|") for other in ("13-14", "x", "", "15", "1000", "N/A")]
    together = listed("\n".join(rows))
    assert [entry.task for entry in together.entries] == [*range(8, 16), None]
    assert together.entries == [entry for row in rows for entry in listed(row).entries]
    assert together.other_lines == [line for row in rows for line in listed(row).other_lines]
