"""Every name that is printed for a step works wherever a step is asked for."""

import json
import re

import pytest
from click.testing import CliRunner
from runs.projects import IMAGE, until_exists
from runs.test_edits import resume, run

from job_controller.cli import main


def call(project, *arguments):
    done = CliRunner().invoke(main, [*arguments, "--config", str(project.config)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def unnamed(*steps):
    listed = [{"environment": IMAGE, "commands": commands} for commands in steps]
    return {"type": "serial", "specification": {"steps": listed}}


def test_unnamed_serial_steps(project):
    project.write(unnamed(["echo one"], ["echo two", "echo three"]))
    names = re.findall(r"^(.*): finished on", run(project), re.MULTILINE)
    assert names == ["step 1", "step 2 (1/2)", "step 2 (2/2)"]
    assert [call(project, "logs", name) for name in [*names, "step 2"]] == [
        "one\n",
        "two\n",
        "three\n",
        "three\n",
    ]
    for name in names:
        assert name in call(project, "status")
        (job,) = json.loads(call(project, "status", name, "--json"))["jobs"]
        assert "no open conflicts" in call(project, "conflicts", name)
        assert call(project, "cancel", name).startswith(f"{name} ({job['job_id'][:8]}) had finished")
    for name in (names[1], project.jobs()[1].id[:8]):
        assert len(resume(project, "--rerun", name)) == 1
        assert project.jobs()[-1].label == names[1]
    said = run(project, "-o", f"FROM={names[2]}", "-o", "TARGET=step 2")
    assert re.findall(r"^(.*): finished on", said, re.MULTILINE) == names[2:]


def test_cancel_knows_an_unnamed_steps_stage(project):
    project.write(unnamed([f"touch {project.root}/began; {until_exists(project.root / 'go')}", "true"]))
    process = project.start_run()
    assert any("step 1 (1/2): running" in line for line in process.stdout)
    assert "step 1 (1/2)" in call(project, "cancel", "--stage", "step 1")
    project.finish(process, 1)


@pytest.mark.slow
def test_a_snakemake_group(project):
    rule = 'rule {0}:\n  input: {1}\n  output: "{0}"\n  group: "g"\n  container: "docker://bash"\n'
    rule += '  shell: "echo {0} | tee {0}"\n'
    project.add("Snakefile", rule.format("b", '"a"') + rule.format("a", "[]"))
    project.write({"type": "snakemake", "file": "Snakefile"})
    (name,) = re.findall(r"^(.*): finished on", project.run().stdout, re.MULTILINE)
    assert call(project, "logs", name) == "a\nb\n"
    assert f"{name}: finished on" in project.run("--resume", "--rerun", name).stdout
