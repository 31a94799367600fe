"""The step option `conda` on this machine, from a channel in a folder."""

import json
import sys
import zipfile

from lab import machine
from runs.projects import serial, stage, step, until_exists, wait_for, yadage

from job_controller import Session


def listed(project):
    entries = json.loads(project.call("cache", "ls", "--backend", "local", "--json").stdout)["entries"]
    return [(entry["name"], entry["in_use"]) for entry in entries]


def test_resume_runs_a_step_again_only_if_its_environment_has_changed(project, channel):
    body = step("greet >{dir}/out", resources=[{"conda": "envs/a.yaml"}])
    project.write(yadage(stage("one", body)))
    file = project.add("envs/a.yaml", channel.environment("greet"))
    project.run()
    assert project.result("one/out") == "greet 2.0\n"
    file.write_text(f"# the same\n{file.read_text()}")
    project.run("--resume")
    assert len(project.jobs()) == 1
    project.add("envs/a.linux-64.pin.txt", channel.pins("greet-1.0"))
    project.add("envs/a.linux-aarch64.pin.txt", channel.pins("greet-1.0"))
    project.run("--resume")
    assert project.result("one/out") == "greet 1.0\n"


def test_exec_gets_pips_packages_and_tells_of_pins_that_failed(project, channel):
    # This Python stands in for conda's, and installs into the prefix.
    python = f'#!/bin/sh\nPIP_TARGET="$CONDA_PREFIX/site" exec {sys.executable} "$@"\n'
    channel.add("python", "3.11", {"bin/python": python})
    channel.add("pip", "1", {"share/pip": "-"}, ["python"])
    with zipfile.ZipFile(channel.folder / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "from the wheel")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    for_pip = ["--no-index", f"--find-links {channel.folder}", "-r requirements.txt"]
    file = project.add("a.yaml", channel.environment({"pip": for_pip}))
    project.add("requirements.txt", "tiny\n")
    for platform in ("64", "aarch64"):
        project.add(f"a.linux-{platform}.pin.txt", channel.pins("gone-1.0"))
    project.root = project.folder
    ran = project.call("exec", "--conda", file.name, "--", "sh", "-c", 'cat "$CONDA_PREFIX/site/tiny.py"')
    assert ran.stdout == "from the wheel"
    assert "pin file of the step's conda environment could not be installed" in ran.stderr


def test_a_killed_build_is_made_anew_and_one_in_use_is_not_pruned(project, channel, tmp_path):
    project.add("a.yaml", channel.environment("greet"))
    began, go, end = (tmp_path / name for name in ("began", "go", "end"))
    script = (
        f'[ -e {began} ] || {{ touch {began}; {until_exists(go)}; exit; }}; echo whole >"$CONDA_PREFIX/mark"'
    )
    project.add("a.post-deploy.sh", script)
    command = f'{until_exists(end)}; cp "$$CONDA_PREFIX/mark" .'
    project.write(serial(command, environment="", conda="a.yaml"))
    killed = project.start_run()
    wait_for(began.exists, "the post-deploy script")
    project.kill(killed)
    go.touch()
    run = project.start_run()
    project.wait_until_running(run, "s1")
    assert "nothing to remove" in project.call("cache", "prune", "--backend", "local").stdout
    assert listed(project) == [("analysis/a.yaml", True)]
    end.touch()
    project.finish(run)
    assert project.result("mark") == "whole\n"


def test_a_session_finds_an_environment_by_its_file_and_by_its_name(project, channel, monkeypatch, tmp_path):
    project.add("a.yaml", channel.environment("greet=1"))
    project.add("broken.yaml", channel.environment("greet=1"))
    project.add("broken.post-deploy.sh", "#!/bin/bash -e\n[[ -z $CONDA_PREFIX ]] || echo no licence; exit 3")
    monkeypatch.setenv("MAMBA_ROOT_PREFIX", str(tmp_path / "mamba"))
    machine.run(
        ["micromamba", "create", "-yq", "-n", "mine", "--override-channels", "-c", channel.url, "greet"]
    )
    expected = {
        "a.yaml": ("finished", "greet 1.0"),
        "mine": ("finished", "greet 2.0"),
        "theirs": ("failed", "There is no conda environment theirs on this machine"),
        "broken.yaml": ("failed", "no licence"),
    }
    with Session(project.folder, config=project.config) as session:
        for conda, (status, words) in expected.items():
            job = session.submit("greet", image="", options={"conda": conda})
            job.wait(check=False)
            assert job.status == status and words in job.log(), job.log()
    assert listed(project) == [("analysis/a.yaml", False)]
    project.call("cache", "prune", "--backend", "local")
    assert listed(project) == []
