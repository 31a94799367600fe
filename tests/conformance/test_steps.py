"""What a step sees and leaves, on every backend."""

import os

import pytest

from job_controller.backend import Secrets, State
from job_controller.core.logs import LOG_LIMIT

AWKWARD_VALUES = {
    "SPACES": "  a  b,c=d  ",
    "QUOTES": "'single' \"double\" \\ back\\n",
    "SHELL_TEXT": "$(echo run) `echo run` $HOME ${X} $$ * %j",
    "LINES": "first\nsecond\r\n\n",
    "UNICODE": "π → 🙂 \x01\x7f",
    "EMPTY": "",
}


def test_results_are_in_the_workspace_at_its_own_path(harness):
    workspace = harness.workspace
    job = harness.run(f"mkdir -p {workspace}/out/empty && echo result > {workspace}/out/file")
    assert (workspace / "out/file").read_text() == "result\n"
    assert (workspace / "out/empty").is_dir()
    assert job.details["exit_code"] == 0
    assert job.details["run_seconds"] >= 0
    assert job.details["backend_job_id"]


def test_each_step_sees_the_inputs_and_the_results_before_it(harness):
    (harness.workspace / "input").write_text("6")
    harness.run('cd "$REANA_WORKSPACE" && echo $(($(cat input) * 7)) > product')
    (harness.workspace / "input").write_text("8")
    harness.run('cd "$REANA_WORKSPACE" && echo $(($(cat product) + $(cat input))) > sum && rm product')
    assert (harness.workspace / "sum").read_text() == "50\n"
    assert not (harness.workspace / "product").exists()


def test_a_missing_workdir_is_made(harness):
    harness.run('echo inside > "$REANA_WORKSPACE/deep/own/file"', workdir="deep/own")
    assert (harness.workspace / "deep/own/file").read_text() == "inside\n"


def test_a_failure_has_its_exit_code_and_partial_output(harness):
    job = harness.ended(harness.submit('echo so far; echo half > "$REANA_WORKSPACE/partial"; exit 37'))
    assert (job.state, job.details["exit_code"]) == (State.FAILED, 37)
    assert "37" in job.reason
    assert harness.log(job).startswith("so far\n")
    assert job.reason in harness.log(job)
    assert (harness.workspace / "partial").read_text() == "half\n"


def test_a_signal_is_named(harness):
    # A child takes the signal, since a container's first process is immune to its own.
    job = harness.ended(harness.submit("bash -c 'kill -KILL $$'; exit $?"))
    assert (job.state, job.details["exit_code"]) == (State.FAILED, 137)
    assert "KILL" in job.reason or "signal 9" in job.reason


def test_bash_runs_the_command_with_no_input_and_umask_022(harness):
    before = os.umask(0o002)
    try:
        job = harness.run('words=(a b); echo "${words[1]}"; cat; umask; : > "$REANA_WORKSPACE/file"')
    finally:
        os.umask(before)
    assert harness.output(job) == b"b\n0022\n"
    assert (harness.workspace / "file").stat().st_mode & 0o777 == 0o644


def test_both_streams_are_in_one_log_in_order(harness):
    job = harness.run("for n in $(seq 50); do echo out $n; echo err $n >&2; done")
    assert harness.output(job).decode() == "".join(f"out {n}\nerr {n}\n" for n in range(1, 51))


def test_variables_arrive_byte_for_byte_and_the_controllers_own_do_not(harness, monkeypatch):
    monkeypatch.setenv("CONTROLLERS_OWN", "leaked")
    expected = {**AWKWARD_VALUES, "REANA_WORKFLOW_UUID": "conformance", "CONTROLLERS_OWN": "unset"}
    values = " ".join(f'"${{{name}-unset}}"' for name in expected)
    harness.run(f"printf '%s\\0' {values} > \"$REANA_WORKSPACE/seen\"", env=AWKWARD_VALUES)
    assert (harness.workspace / "seen").read_bytes().decode().split("\0")[:-1] == list(expected.values())


def test_secret_variables_reach_the_step_and_nothing_else(harness, caplog):
    caplog.set_level("DEBUG", "job_controller")
    harness.secrets = Secrets(env={"TOKEN": "hush-hush '$(x)'\n"})
    job = harness.run('printf %s "$TOKEN" > "$REANA_WORKSPACE/seen"')
    assert (harness.workspace / "seen").read_text() == "hush-hush '$(x)'\n"
    assert "hush-hush" not in harness.log(job) + caplog.text
    harness.close()
    assert _files_holding(b"hush-hush", harness.state_dir) == []


def test_secret_files_are_there_to_read_only(harness):
    if not harness.target.containers:
        pytest.skip("only a container has /etc/reana/secrets")
    harness.secrets = Secrets(files={"key.pem": b"hush-hush\0\xff"})
    harness.run(
        'cat /etc/reana/secrets/key.pem > "$REANA_WORKSPACE/seen" && '
        "! chmod u+w /etc/reana/secrets/key.pem && ! touch /etc/reana/secrets/new"
    )
    assert (harness.workspace / "seen").read_bytes() == b"hush-hush\0\xff"
    harness.close()
    assert _files_holding(b"hush-hush", harness.state_dir) == []


def test_a_batch_runs_side_by_side(harness):
    jobs = harness.controller.submit_all([harness.spec("echo up; sleep 600") for _ in range(3)])
    for job in jobs:
        harness.wait_for_log(job, "up\n")
    assert len(harness.controller.live_jobs()) == 3


def test_each_step_of_a_batch_has_its_own_result_whatever_its_name(harness):
    names = [
        "",
        "same",
        "same",
        "rule (k=v, n=2)",
        "-x 'q' \"$(touch x)\" %j",
        "a\n#SBATCH -p no",
        "../π" * 60,
    ]
    specs = [
        harness.spec(f'echo log {number}; echo {number} > "$REANA_WORKSPACE/{number}"', name=name)
        for number, name in enumerate(names)
    ]
    for number, job in enumerate(harness.controller.submit_all(specs)):
        assert harness.output(harness.finished(job)) == f"log {number}\n".encode()
        assert (harness.workspace / str(number)).read_text() == f"{number}\n"


def test_a_huge_log_is_cut_for_readers_and_kept_whole(harness):
    lines = 3 * LOG_LIMIT // 100
    job = harness.run(f"echo first; yes {'x' * 99} 2>/dev/null | head -n {lines}; echo last")
    log = harness.log(job)
    assert log.startswith("first\n")
    assert "bytes cut here" in log
    assert "\nlast\n" in log
    assert len(log) < LOG_LIMIT + 4096
    assert len(harness.output(job)) == len("first\nlast\n") + 100 * lines


def test_a_log_that_is_not_text_is_still_readable(harness):
    job = harness.run(r"printf 'a\377\376b\000c\n'")
    assert harness.log(job).startswith("a\ufffd\ufffdb\ufffdc\n")


def _files_holding(secret, folder):
    return [path for path in folder.rglob("*") if path.is_file() and secret in path.read_bytes()]
