"""`Session(".")`, `run` and Snakemake's plugin in a git repository, with default settings."""

import os
import pty
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from engines.snakemake.user import IN_BASH, SnakemakeProject
from runs.projects import IMAGE, LOCAL, serial

from job_controller import Session, StepFailed

MARKER = "private-5f1c"
PRIVATE = (".env", ".venv/pyvenv.cfg", "patients/list.csv", "notes/diary", "code/keys/id")
STAYING = "Staying at home: .env, .git/, .venv/, notes/, patients/, code/keys/"


def git(project, *arguments):
    return subprocess.check_output(["git", "-C", project.folder, *arguments], text=True)


def fill(project):
    git(project, "init", "-q")
    git(project, "config", "remote.origin.url", f"https://{MARKER}@git.test/analysis")
    for name in PRIVATE:
        project.add(name, MARKER)
    project.add(".gitignore", ".env\npatients/\ndata/\nresults/\n__pycache__/\n.snakemake/\n")
    project.add("code/.gitignore", "keys/\n")
    project.add(".reanaignore", "notes/\n")
    project.add("data/in.txt", "input\n")
    project.add("code/copy.sh", "cat results/* > final")


def assert_nothing_left_home(project):
    places = [project.remote_root, project.state_dir]
    assert subprocess.run(["grep", "-rl", MARKER, *places], capture_output=True, text=True).stdout == ""
    assert subprocess.run(["grep", "-rq", "cat results/", project.remote_root]).returncode == 0
    assert {project.made(name) for name in PRIVATE} == {MARKER}
    assert ".job-controller" not in git(project, "status", "--porcelain", "-uall")


@pytest.fixture
def repository(tmp_path, lab, workspace):
    with closing(SnakemakeProject(tmp_path)) as project:
        project.remote_root = (settings := lab.backend_config())["remote_root"]
        project.configure(cluster=settings)
        project.folder, project.reana_yaml = workspace, workspace / "reana.yaml"
        fill(project)
        yield project


def test_a_session(repository, capsys):
    repository.add("draft", "draft-77aa")
    with Session(repository.folder, config=repository.config) as session:
        session.submit("mkdir results; cp data/in.txt results/a", image=IMAGE).wait()
        assert capsys.readouterr().err == f"Sending 6 files, 105 B, to the cluster. {STAYING}\n"
        repository.add(".reanaignore", "notes/\ndraft\n")
        session.submit("sh code/copy.sh", image=IMAGE).wait()
        assert not list(Path(repository.remote_root).glob("*/workspaces/*/mirror/draft"))
        assert (repository.made("final"), repository.made("draft")) == ("input\n", "draft-77aa")
        with pytest.raises(StepFailed, match=r"stayed at home: \.venv, \.venv/pyvenv.cfg\."):
            rebuild = "rm -rf .venv; mkdir .venv; echo new > .venv/pyvenv.cfg"
            session.submit(rebuild, image=IMAGE).wait()
        with pytest.raises(StepFailed, match="moved or changed code/keys, which stayed at home"):
            session.submit("mv code src", image=IMAGE).wait()
    assert_nothing_left_home(repository)


@pytest.mark.slow
def test_snakemakes_plugin(repository):
    repository.snakefile(
        """
        rule last:
            input: "results/a"
            output: "final"
            shell: "sh code/copy.sh"
        rule first:
            input: "data/in.txt"
            output: "results/a"
            shell: "for f in {input}; do cat $f $f.index; done > {output}"
        """,
        before=IN_BASH,
    )
    repository.add("data/in.txt.index", "index\n")
    said = repository.snakemake()
    assert said.count("Sending ") == 1 and STAYING.replace(".venv", ".snakemake/, .venv") in said
    assert repository.made("final") == "input\nindex\n"
    assert_nothing_left_home(repository)


@pytest.mark.slow
def test_the_plugin_sends_inputs_behind_a_link_and_lists_side_files(repository, tmp_path):
    (tmp_path / "store").mkdir()
    for name in "ab":
        (tmp_path / "store" / name).write_text(name)
    (repository.folder / "raw").symlink_to(tmp_path / "store")
    repository.snakefile(
        """
        rule all:
            input: "a.out", "b.out"
        rule trim:
            input: "raw/{x}"
            output: "{x}.out"
            shell: "tee fastp.json < {input} > {output}"
        """,
        before=IN_BASH,
    )
    assert "2 steps each wrote fastp.json" in repository.snakemake()
    assert repository.made("a.out") + repository.made("b.out") == "ab"


@pytest.mark.parametrize("place", [".", "../{}-run"])
def test_run(repository, place):
    repository.workspace = repository.folder / place.format(repository.folder.name)
    steps = serial("mkdir results; cp data/in.txt results/a", "sh code/copy.sh")
    repository.write(steps, inputs={"directories": ["."]})
    said = repository.run().stdout
    assert said.count("Sending ") == 1 and STAYING in said
    assert repository.result("final") == "input\n"
    assert_nothing_left_home(repository)


@pytest.mark.slow
def test_an_ignored_result_that_a_resume_puts_back_is_sent_again(repository):
    repository.workspace = repository.folder
    commands = ["echo 1 > first", "mkdir results; echo 2 > results/a", "sh code/copy.sh"]
    repository.write(serial(*commands))
    repository.run()
    repository.write(serial(f"{commands[0]}; true", commands[1], f"{commands[2]}; true"))
    repository.run("--resume")
    assert repository.names().count("s2") == 1 and repository.made("final") == "2\n"


def test_status_in_a_projects_folder_shows_that_project(project, call, monkeypatch):
    project.configure(local=LOCAL)
    project.write(serial("true"))
    project.run()
    with Session(project.root / "other", config=project.config) as session:
        session.submit("true", image="", name="elsewhere", workdir="inner").wait()
    for folder, name in (
        (project.folder, "s1"),
        (project.workspace, "s1"),
        (project.root / "other/inner", "else"),
    ):
        monkeypatch.chdir(folder)
        assert [line.split()[1][:4] for line in call("status").output.splitlines()[2:]] == [name]
    assert "no `run` to follow" in call("status", "--follow", status=1).output
    monkeypatch.chdir(project.add("new/Snakefile", "").parent)
    assert "There are no jobs in" in call("status").output
    assert "elsewhere" in call("status", "--all").output


@pytest.mark.slow
def test_a_terminal_shows_a_sessions_long_transfer(repository, lab, monkeypatch):
    (repository.folder / "large").write_bytes(os.urandom(12 << 20))
    screen, terminal = pty.openpty()
    monkeypatch.setattr(lab.relay, "rate", 1 << 20)
    with open(terminal, "w") as stream, Session(repository.folder, config=repository.config) as session:
        monkeypatch.setattr(sys, "stderr", stream)
        session.submit("true", image=IMAGE).wait()
        shown = os.read(screen, 4096)
    os.close(screen)
    assert b"\r\x1b[KSending the workspace: " in shown and shown.endswith(b"\r\x1b[K")
