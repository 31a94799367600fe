"""A reana.yaml with `type: snakemake`."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from engines.snakemake.user import IN_BASH
from runs.projects import EXAMPLES, LOCAL, files_in, until_exists, wait_for

from job_controller.engines import snakemake
from job_controller.errors import ControllerError
from job_controller.runs.reana_yaml import load_analysis

CHAIN = """
    rule last:
        input: "middle"
        output: "last"
        params: word=config["word"]
        shell: "echo $(cat {input}) {params.word} > {output}"
    rule middle:
        input: "data.txt"
        output: "middle"
        shell: "cp {input} {output}"
"""
GATED = """
    checkpoint first:
        output: "first"
        shell: "touch {{output}}"
    def parts(wildcards):
        checkpoints.first.get()
        return ["out/a", "out/b"]
    rule all:
        default_target: True
        input: parts
        output: "both"
        shell: "cat {{input}} > {{output}}"
    rule slow:
        output: "out/{{name}}"
        shell: "echo half > {{output}}; echo waiting; {wait}; echo whole >> {{output}}"
"""
SLOW = ("slow (name=a)", "slow (name=b)")


def test_the_example_gives_91_on_slurm(cluster):
    cluster.reana_yaml = EXAMPLES / "multistep-snakemake/reana.yaml"
    assert "The workflow finished: 8 steps." in cluster.run().stdout
    assert cluster.result("sum/total.txt") == "91\n"
    assert {job.spec.backend for job in cluster.jobs()} == {"slurm"}


def test_a_dry_run_shows_the_steps_and_writes_nothing(cluster, lab):
    cluster.snakefile(
        GATED.format(wait="true").replace('"first"\n', '"first"\n        threads: 3\n'),
        IN_BASH + 'open("data.txt", "w").write("spoiled")\n',
        inputs={"files": ["data.txt"]},
    )
    cluster.add("data.txt", "whole")
    before = files_in(cluster.folder.parent)
    said = cluster.run("--dry-run").stdout
    assert "first on slurm" in said and "--cpus-per-task=3" in said and "touch first" in said
    assert "once earlier ones have finished: slow, all" in said
    assert files_in(cluster.folder.parent) == before and lab.logins() == 0


@pytest.mark.parametrize(
    ("workflow", "message"),
    [
        ({"file": "Absent"}, r"reana.yaml, line \d: Cannot read .*Absent"),
        ({"file": "../Snakefile"}, "must be a relative path"),
        ({"specification": {"steps": []}}, "Snakemake needs a Snakefile"),
        ({"file": "Snakefile", "parameters": {"file": "gone.yaml"}}, "Cannot read .*gone.yaml"),
    ],
)
def test_a_bad_reana_yaml(project, workflow, message):
    project.snakefile(CHAIN)
    project.write({"type": "snakemake", **workflow})
    with pytest.raises(ControllerError, match=message):
        load_analysis(project.reana_yaml, [], print)


@pytest.mark.parametrize(("found", "fits"), [("8.30.0", False), ("9.3.1", False), ("9.100.0", True)])
def test_another_release_of_snakemake_is_named(monkeypatch, found, fits):
    monkeypatch.setattr(snakemake, "version", lambda name: found)
    assert (f"this is {found}" not in snakemake.unfit_version()) == fits


def test_a_missing_extra_names_the_cure(project):
    hide = "import importlib.metadata as m\nm.version = lambda name: m.distribution('not-' + name)"
    project.environment["PYTHONPATH"] = str(project.add("hidden/sitecustomize.py", hide).parent)
    project.snakefile(CHAIN)
    assert "pip install 'job-controller[snakemake]'" in project.run(status=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            'rule a:\n    output: "a"\n    shel: "true"',
            ['analysis/Snakefile", line', "Unexpected keyword shel"],
        ),
        (
            'rule a:\n    input: "unlisted"\n    output: "a"\n    shell: "true"',
            ["unlisted", "lists under inputs"],
        ),
        (
            '\nrule a:\n    resources: clusters="b"\n    shell: "true"',
            ["Snakefile, line 2, rule a", "not supported"],
        ),
        ('import sys; sys.exit("Give a sample sheet.")', ["Give a sample sheet."]),
    ],
)
def test_a_broken_workflow_is_refused_before_anything_is_written(project, text, words):
    project.snakefile(text)
    project.add("unlisted", "")
    said = project.run(status=1).stderr
    assert [word for word in words if word not in said] == [], said
    assert "job-controller-" not in said.replace(str(project.root), "") and not project.workspace.exists()


@pytest.mark.slow
def test_reanas_parameters_options_and_resources(project):
    project.configure(local=LOCAL, kubernetes=LOCAL)
    project.add("inputs.yaml", "\ufefffit: {low: 1, high: 2}\r\nevents: 10\r\n")
    project.add("flow/rules/more.smk", 'rule unwanted:\n    output: "unwanted"\n    shell: "false"\n')
    project.add(
        "flow/Snakefile",
        f"""{IN_BASH}
rule all:
    input: "unwanted"
include: "rules/more.smk"
rule show:
    output: "shown"
    resources: compute_backend="kubernetes", kubernetes_memory_limit="256Mi", kubernetes_uid=1234
    params: more=config["events"] + 1
    shell: "echo {{config[fit][low]}} {{config[fit][high]}} {{params.more}} > {{output}}"
onsuccess:
    print("Well done.")
""",
    )
    inputs = {
        "parameters": {"input": "inputs.yaml", "fit": {"high": 3}},
        "options": {"report": "report.html"},
    }
    project.write({"type": "snakemake", "file": "flow/Snakefile"}, inputs=inputs)
    assert "Well done." in project.run("-p", "events=20", "-o", "TARGET=shown").stdout
    assert project.result("shown") == "1 3 21\n" and "<html" in project.result("report.html")
    (job,) = project.jobs()
    assert job.spec.backend == "kubernetes"
    assert job.spec.options == {"kubernetes_memory_limit": "256Mi", "kubernetes_uid": 1234}


@pytest.mark.slow
def test_resume_runs_what_an_edit_touches(project):
    def resumed(*arguments):
        before = len(project.jobs())
        project.run("--resume", *arguments)
        return [job.spec.name for job in project.jobs()[before:]]

    project.snakefile(CHAIN, IN_BASH, inputs={"files": ["data.txt"], "parameters": {"word": "one"}})
    data = project.add("data.txt", "old")
    project.run()
    assert resumed() == []
    assert resumed("-p", "word=two") == ["last"]
    data.write_text("new")
    os.utime(data, (1, 1))
    before = files_in(project.workspace)
    assert "middle is not up to date: Updated input" in project.run("--resume", "--dry-run").stdout
    assert files_in(project.workspace) == before
    assert resumed() == ["middle", "last"]
    assert project.result("last") == "new two\n"
    assert resumed("--rerun", "la*") == ["last"]
    project.add("Snakefile", project.made("Snakefile").replace("bash:5", "bash:4"))
    assert resumed() == ["middle", "last"]
    assert "Did you mean 'last'?" in project.run("--resume", "--rerun", "lsat", status=1).stderr
    assert "--keep does not work" in project.run("--resume", "--keep", "last", status=1).stderr


@pytest.mark.slow
def test_failures_of_steps_and_of_local_rules(project):
    project.snakefile(
        """
        localrules: here
        rule all:
            input: "there", "here", "forgets", "retried"
        rule there:
            output: "there"
            log: "there.log"
            shell: "echo bad sample > {log}; exit 3"
        rule here:
            output: "here"
            shell: "echo local trouble; false"
        rule forgets:
            output: "forgets"
            shell: "true"
        rule retried:
            output: "retried"
            retries: 1
            resources: attempt=lambda wildcards, attempt: attempt
            shell: "[ {resources.attempt} = 2 ]; touch {output}"
        """
    )
    ran = project.run("--keep-going", status=1)
    assert "The step there failed on local" in ran.stderr and "| bad sample" in ran.stderr
    assert "local trouble" in ran.stdout and "Error in rule here" in ran.stderr
    assert "MissingOutputException in rule forgets" in ran.stderr
    assert "retried failed" not in ran.stderr and (project.workspace / "retried").exists()


@pytest.mark.slow
def test_after_a_kill_no_half_written_file_counts_and_no_job_runs_twice(project):
    gate = project.root / "gate"
    project.snakefile(GATED.format(wait=until_exists(gate)))
    process = project.start_run()
    project.wait_until_running(process, *SLOW)
    wait_for(lambda: len(list(project.workspace.glob("out/*"))) == 2, "the halves")
    project.kill(process)
    process = project.start_run("--resume")
    assert any("its job is taken up" in line for line in iter(process.stdout.readline, ""))
    gate.touch()
    project.finish(process)
    assert project.result("both") == "half\nwhole\n" * 2
    assert project.names() == ["all", "first", *SLOW]


@pytest.mark.slow
def test_ctrl_c_cancels_and_removes_half_written_files(project):
    project.snakefile(GATED.format(wait="sleep 200"))
    process = project.start_run()
    project.wait_until_running(process, *SLOW)
    wait_for(lambda: len(list(project.workspace.glob("out/*"))) == 2, "the halves")
    os.killpg(process.pid, signal.SIGINT)
    project.finish(process, 130)
    assert [state for _, state in project.states()] == ["finished", "stopped", "stopped"]
    assert not [*project.workspace.glob("out/*"), *project.workspace.glob(".snakemake/locks/*")]


@pytest.mark.slow
def test_detach_status_logs_and_report(project):
    gate = project.root / "gate"
    project.snakefile(GATED.format(wait=until_exists(gate)))
    try:
        assert "goes on in the background" in project.run("--detach").stdout
        wait_for(lambda: {(name, "running") for name in SLOW} <= set(project.states()), "the steps")
        assert SLOW[0] in project.call("status").stdout
        wait_for(lambda: "waiting" in project.call("logs", SLOW[0]).stdout, "its log")
    finally:
        gate.touch()
    assert "The workflow finished: 4 steps." in project.call("status", "--follow").stdout
    project.call("report", "--output", project.root / "report.html")
    assert SLOW[1] in (project.root / "report.html").read_text()


@pytest.mark.slow
def test_compare_leaves_snakemakes_notes_out_and_names_the_rule_that_differs(project):
    project.snakefile(
        """
        rule all:
            input: "calm", "noisy"
        rule calm:
            output: "calm"
            shell: "sleep 1; seq 3 > {output}"
        rule noisy:
            output: "noisy"
            shell: "head -c 9 /dev/urandom > {output}"
        """
    )
    arguments = ["--backends", "local,local", "--workspace", project.workspace, "--json"]
    verdict = json.loads(project.call("compare", project.reana_yaml, *arguments, status=1).stdout)
    assert [each["path"] for each in verdict["differences"]] == ["noisy"]
    assert verdict["first_differing_step"] == "noisy"


@pytest.mark.slow
def test_the_usual_layout_with_scripts_modules_and_rarer_kinds_of_rule(project):
    shutil.copytree(Path(__file__).with_name("usual_layout"), project.folder, dirs_exist_ok=True)
    project.environment["MY_WORD"] = "it's"
    project.run()
    assert {path.name: path.read_text() for path in project.workspace.glob("results/*")} == {
        "A.stat": "10 2 200\n",
        "B'x.stat": "18 2 200\n",
        "qc": "1\n",
        "index.a": "prefix it's old\n",
        "index.b": "prefix it's old\n",
        "two": "1\n1\n",
        "link": "1\n1\n",
        "size": "4\n",
        "long": "8000\n",
        "served": "up\n",
    }
    assert "All steps are up to date" in project.run("--resume", "--dry-run").stdout
    project.add("workflow/scripts/stat.py", "raise ValueError('no reads')")
    failing = project.start_run("--resume", "-o", "TARGET=results/A.stat")
    assert "| ValueError: no reads" in failing.communicate()[1] and failing.returncode == 1
