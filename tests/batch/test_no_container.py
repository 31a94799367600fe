"""Steps with no image and a `setup` of their own, on a backend that has containers."""

import pytest
from batch.bench import MODES

SHOW = 'echo "$WORD $PWD $(type -P sbatch >/dev/null && echo node)" >{}; cat input >/dev/null'


def test_a_step_with_no_image_has_a_private_view_at_the_usual_path(slurm, workspace):
    bench = slurm()
    (workspace / "input").write_text("old")
    setup = "greet() { WORD=$1; }\ngreet hello"
    first = bench.submit_gated("echo new >input", SHOW.format("first"), image="", setup=setup)
    bench.run(f"grep -qx old input; echo $? >seen; {SHOW.format('second')}", setup="WORD=boxed")
    bench.open_gate(first)
    bench.wait(first)
    assert (workspace / "first").read_text() == f"hello {workspace} node\n"
    assert (workspace / "second").read_text() == f"boxed {workspace} \n"
    assert [(workspace / name).read_text() for name in ("seen", "input")] == ["0\n", "new\n"]
    assert bench.job(first).progress.isolation == "copy"


def test_with_no_namespaces_it_gets_a_copy_at_another_path(slurm, lab, workspace):
    with lab.refusing():
        log = slurm().run('echo "$WORD" >out', image="", setup="WORD=hello")
    assert "not permitted" in log and "at another path" in log
    assert (workspace / "out").read_text() == "hello\n"


@pytest.mark.slow
@pytest.mark.parametrize("mode", [mode for mode in MODES if MODES[mode][1]])
def test_each_mode_beside_steps_in_containers(slurm, workspace, mode):
    settings, workdir = MODES[mode][0], "own"
    bench = slurm(**settings)
    (workspace / "input").touch()
    specs = [
        bench.spec(SHOW.format(f"{workdir}/{n}"), workdir=workdir, image=image, setup=f"WORD={n}")
        for n, image in enumerate(["", "docker.io/library/bash:5", ""])
    ]
    jobs = bench.controller.submit_all(specs)
    for n, (job, place) in enumerate(zip(jobs, ["node", "", "node"], strict=True)):
        bench.wait(job.id)
        assert (workspace / workdir / str(n)).read_text() == f"{n} {workspace} {place}\n"
        assert bench.job(job.id).progress.isolation == settings["isolation"]
    assert bench.job(jobs[0].id).details["packed"] == ("packing" in settings)


@pytest.mark.slow
def test_tasks_that_the_step_starts_itself_write_in_its_view(slurm, workspace):
    log = slurm().run("srun touch from-task", image="")
    assert "may start tasks" in log and (workspace / "from-task").exists()
