"""What each of REANA's four engines sends and does to the workspace, replayed on the Slurm lab."""

import base64
import os
import shlex
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from lab.waiting import wait_until
from reana.meanwhile import meanwhile
from reana.pod import FINAL, PATIENCE


def assert_nothing_of_ours_is_left(pod, *names):
    wait_until(lambda: not (pod.workspace / ".job-controller").exists(), "the clean-up", PATIENCE)
    assert sorted(os.listdir(pod.workspace)) == sorted(names)


def yadage_step(pod, folder, script):
    """A script step. It is named like the last part of its folder, and has no `cd`."""
    (pod.workspace / folder / "_packtivity").mkdir(parents=True)
    encoded = base64.b64encode(script.format(workdir=pod.workspace / folder, w=pod.workspace).encode())
    return pod.submit(f"echo {encoded.decode()}|base64 -d|sh", os.path.basename(folder))


@pytest.mark.parametrize("isolation", ["auto", pytest.param("readonly", marks=pytest.mark.slow)])
def test_yadage_with_nested_scatters_and_repeated_names(on_slurm, isolation):
    """With `readonly`, a step can write only if its own folder was told from its namesakes'."""
    pod = on_slurm(isolation=isolation)
    adage = pod.workspace / "_yadage/adage"
    adage.mkdir(parents=True)
    cells = [f"rows_{row}/columns_{column}" for row in range(2) for column in range(3)]
    with meanwhile(lambda tick: (adage / "adagesnap.txt").write_text(f"tick {tick}\n" * 100)):
        pod.wait(yadage_step(pod, "seed", "echo seed > {workdir}/out"))
        makers = [
            yadage_step(pod, f"{cell}/make", f"(cat {{w}}/seed/out; echo {cell}) > {{workdir}}/out")
            for cell in cells
        ]
        checkers = []
        for cell, maker in zip(cells, makers, strict=True):
            pod.wait(maker)
            # The publisher looks as soon as the step has finished.
            assert (pod.workspace / cell / "make/out").read_text() == f"seed\n{cell}\n"
            assert pod.details(maker)["details"]["workdir"] == f"{cell}/make"
            script = f"tail -n 1 {{w}}/{cell}/make/out > {{workdir}}/out"
            checkers.append(yadage_step(pod, f"{cell}/check", script))
        for checker in checkers:
            pod.wait(checker)
        pod.wait(yadage_step(pod, "merge", "cat {w}/rows_*/columns_*/check/out > {workdir}/out"))
    assert (pod.workspace / "merge/out").read_text().split() == cells
    assert all(sorted(os.listdir(pod.workspace / cell / "make")) == ["_packtivity", "out"] for cell in cells)
    assert_nothing_of_ours_is_left(pod, "_yadage", "seed", "rows_0", "rows_1", "merge")


def test_serial_builds_on_whatever_the_last_command_left(on_slurm):
    pod = on_slurm()
    (pod.workspace / "fit").mkdir()
    (pod.workspace / "fit/run.sh").write_text("#!/bin/sh\ncat data/raw\n")
    for name, command in [
        ("fit", "mkdir -p data empty && echo 1 > data/raw && chmod +x fit/run.sh"),
        ("fit", "echo 2 >> data/raw && fit/run.sh > data/fitted"),
        ("", "mv data results && rm results/raw && ln -s results/fitted latest"),
        ("", "test ! -e data && test -d empty && cp latest copy"),
    ]:
        pod.run(f"cd {pod.workspace} && {command}", name)
    assert (pod.workspace / "copy").read_text() == "1\n2\n"
    assert os.listdir(pod.workspace / "results") == ["fitted"]
    assert_nothing_of_ours_is_left(pod, "fit", "empty", "results", "latest", "copy")


def test_cwl_with_one_home_for_all_jobs_and_empty_folders(on_slurm):
    pod = on_slurm()
    cwl = pod.workspace / "cwl"
    home, temporary = cwl / "outdir/home1234", cwl / "tmpdir/tmp1234"

    def job(name, source, tool):
        stage, output = cwl / f"docker_stagedir/stg{uuid.uuid4()}", cwl / f"outdir/{uuid.uuid4().hex[:8]}"
        stage.mkdir(parents=True)
        output.mkdir(parents=True)
        script = (
            f'umask 2;export TMPDIR="{temporary}";export HOME="{home}";export PATH="/usr/bin:/bin";'
            f"cp -a {source} {stage}/input;mkdir -p {home} {temporary} && cd {home} && "
            f"{tool.format(input=stage / 'input')}; cp -r {home}/* {output}"
        )
        return pod.submit(f"/bin/sh -c {shlex.quote(script)} ", name), stage, output

    def finish(number, job_id, stage, output):
        """A thread for each job globs its output at once, and removes folders while the others run."""
        pod.wait(job_id)
        assert (output / "result").read_text() == f"data\n{number}\n"
        assert (output / "nothing").is_dir()
        shutil.rmtree(stage)
        shutil.rmtree(temporary, ignore_errors=True)

    (pod.workspace / "inputs.json").write_text("data\n")
    tool = "mkdir -p nothing && echo N > $TMPDIR/scratch && cat {input} $TMPDIR/scratch > result"
    names = ["tool", *(f"tool_{number}" for number in range(2, 7))]
    jobs = [
        job(name, pod.workspace / "inputs.json", tool.replace("N", str(n))) for n, name in enumerate(names)
    ]
    with ThreadPoolExecutor(len(jobs)) as pool:
        list(pool.map(lambda number: finish(number, *jobs[number]), range(len(jobs))))

    last, _, output = job("gather", jobs[3][2] / "result", "tail -n 1 {input} > gathered")
    pod.wait(last)
    (pod.workspace / "outputs").mkdir()
    (output / "gathered").rename(pod.workspace / "outputs/gathered")
    assert (pod.workspace / "outputs/gathered").read_text() == "3\n"
    assert_nothing_of_ours_is_left(pod, "cwl", "inputs.json", "outputs")


@pytest.mark.timeout(600)
@pytest.mark.slow
def test_snakemake_with_300_jobs_at_once(on_slurm, lab):
    pod = on_slurm()
    own = pod.workspace / ".snakemake"
    for name in ("locks", "log", "metadata", "incomplete"):
        (own / name).mkdir(parents=True)

    def keep_books(tick):
        with (own / "log/run.log").open("a") as log:
            log.write(f"tick {tick}\n")
        (own / f"incomplete/{tick}").write_text("{}")
        (own / f"incomplete/{tick - 3}").unlink(missing_ok=True)
        (own / f"metadata/{tick % 50}").write_text(str(tick))

    def submit(number):
        command = f"cd {pod.workspace} && mkdir -p results && echo {number} > results/{number}.txt"
        return pod.submit(command, f"square (n={number}, kind=test)")

    def poll_all():
        for number, job_id in list(waiting.items()):
            if pod.status(job_id) in FINAL:
                pod.wait(waiting.pop(number))
                assert (pod.workspace / f"results/{number}.txt").read_text() == f"{number}\n"
            else:
                break
        return not waiting

    with meanwhile(keep_books), ThreadPoolExecutor(300) as pool:
        waiting = dict(enumerate(pool.map(submit, range(300))))
        assert set(pool.map(pod.status, waiting.values())) <= {"queued", "running", "finished"}
        wait_until(poll_all, "300 jobs", 540)
        pod.run(f"cd {pod.workspace} && cat results/* | wc -l > count", "all")
    assert (pod.workspace / "count").read_text().strip() == "300"
    assert len(os.listdir(own / "incomplete")) <= 3
    wait_until(lambda: not lab.run("squeue -h").stdout, "an empty queue")
    assert len(lab.completed_jobs()) == 301
    assert_nothing_of_ours_is_left(pod, ".snakemake", "results", "count")


def test_reads_are_answered_while_a_transfer_stands_still(on_slurm, lab):
    pod = on_slurm(link_timeout=3600, command_timeout=3600)
    first = pod.submit("echo begun; sleep 1000")
    pod.wait(first, "running")
    (pod.workspace / "large").write_bytes(os.urandom(4 << 20))
    lab.relay.rate, before = 200_000, lab.relay.bytes_up
    second = pod.submit(f"cd {pod.workspace} && wc -c < large")
    wait_until(lambda: lab.relay.bytes_up > before + 200_000, "the transfer to begin", PATIENCE)
    with lab.relay.silenced():
        third = pod.submit("true")
        assert [pod.status(job) for job in (first, second, third)] == ["running", "queued", "queued"]
        for path in ("/jobs", f"/jobs/{first}/logs", f"/jobs/{second}/logs"):
            assert pod.get(path).status_code == 200
    lab.relay.clear_faults()
    assert pod.wait(second).startswith(str(4 << 20))
