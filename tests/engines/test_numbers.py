"""Parameters that look like numbers: programs get what the plain tool reads, and commands the spelling."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from engines.cwl.documents import tool
from runs.projects import serial, stage, step, yadage

from job_controller.runs.reana_yaml import load_analysis

SPELLINGS = ["2.50", "1e3", "1.0e+3", "010", "0x10", "1_000", "+5", ".5", "1:30", "1.2.3"]
VALUES = f"{{b: 2.50, all: [{', '.join(SPELLINGS)}, '2.50', true, null], deep: {{x: [{{y: 0.10}}]}}}}"


def write(project, workflow, parameters=VALUES):
    """In the workflow, "<2.50>" stands for that text with no quotes."""
    text = re.sub('"<([^"]*)>"', r"\1", json.dumps(workflow))
    project.reana_yaml.write_text(f"workflow: {text}\ninputs:\n  parameters: {parameters}\n")


def commands(project, *overrides, warn=pytest.fail):
    analysis = load_analysis(project.reana_yaml, overrides, warn)
    steps = analysis.workflow.preview(analysis.parameters, project.workspace)[0]
    return [each.pretty_command for each in steps]


def plain(project, program, *arguments):
    command = [Path(sys.executable).with_name(program), *arguments]
    done = subprocess.run(command, cwd=project.folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_serial_command_keeps_the_spelling(project):
    write(project, serial("echo $b $n $new $flag"), "{b: 2.50, n: 1}")
    assert commands(project, "n=010", "new=1e3", "flag=true") == ["echo 2.50 010 1e3 true"]


BY_JQ = {
    "publisher_type": "fromparjq-pub",
    "script": "{seen: ([.b * 2, .own * 2, .all, .deep.x[0].y] | tojson)}",
}
FROM_INIT = {name: {"step": "init", "output": name} for name in ("b", "all", "deep")}


def numbers_in_yadage():
    bodies = {
        "jq": step("true", BY_JQ),
        "pass": step("echo {all} > {dir}/all", {"publisher_type": "frompar-pub", "outputmap": {"b": "b"}}),
        "last": step("echo '{seen}' > {dir}/seen; echo {b} {own} {b:.3f} > {dir}/b"),
    }
    for body in bodies.values():
        body["environment"] = {"environment_type": "localproc-env"}
    later = {"seen": {"step": "jq", "output": "seen"}, "b": {"step": "pass", "output": "b"}}
    return yadage(
        stage("jq", bodies["jq"], own="<0.10>", **FROM_INIT),
        stage("pass", bodies["pass"], **FROM_INIT),
        stage("last", bodies["last"], ("jq", "pass"), own="<0.10>", **later),
    )


def test_yadage_gives_jq_numbers_and_commands_the_spelling_also_when_resumed(project):
    write(project, numbers_in_yadage())
    project.run()
    read = [2.5, "1e3", 1000, 8, 16, 1000, 5, 0.5, 90, "1.2.3", "2.50", True, None]
    assert json.loads(project.result("last/seen")) == [5, 0.2, read, 0.1]
    assert project.result("pass/all").split() == [*SPELLINGS, "2.50", "True", "None"]
    assert project.result("last/b") == "2.50 0.10 2.500\n"
    project.run("--resume")
    assert len(project.jobs()) == 3
    project.run("--resume", "-p", "b=1e1")
    assert json.loads(project.result("last/seen"))[0] == 20
    assert project.result("last/b") == "1e1 0.10 10.000\n"


def test_the_spelling_reaches_the_steps_of_a_scattered_subworkflow(project):
    inner = yadage(stage("echo", "echo {b} {c}", b=FROM_INIT["b"], c="<010>"))["specification"]
    outer = stage("each", "", scatter="b", b=["<2.50>", "<0x10>"])
    outer["scheduler"]["workflow"] = inner
    del outer["scheduler"]["step"], outer["scheduler"]["parameters"]["dir"]
    write(project, yadage(outer))
    assert commands(project) == ["echo 2.50 010", "echo 0x10 010"]


@pytest.mark.slow
def test_jq_gets_what_it_does_in_plain_yadage(project):
    write(project, numbers_in_yadage())
    project.run()
    project.add("flow.yml", re.sub('"<([^"]*)>"', r"\1", json.dumps(numbers_in_yadage()["specification"])))
    project.add("values.yml", VALUES)
    plain(project, "yadage-run", "plain", "flow.yml", "values.yml", "-b", "foregroundasync", "--no-visualize")
    assert json.loads((project.folder / "plain/last/seen").read_bytes()) == json.loads(
        project.result("last/seen")
    )


SNAKEFILE = """
import json
rule show:
    output: "out"
    params: seen=json.dumps([config["b"] * 2, config.get("new"), config], sort_keys=True)
    shell: "echo SEEN {params.seen} SEEN {config[b]} SEEN"
"""


def seen(text):
    return re.search("SEEN (.*) SEEN (.*) SEEN", text).groups()


def test_snakemakes_config_gets_numbers_and_surprises_are_named(project):
    project.add("Snakefile", SNAKEFILE)
    write(project, {"type": "snakemake", "file": "Snakefile"})
    warnings = []
    doubled, new, config = json.loads(seen(*commands(project, "new=010", warn=warnings.append))[0])
    assert (doubled, new, config["deep"]) == (5.0, 10, {"x": [{"y": 0.1}]})
    assert [re.search(r"line 3: Snakemake reads (\S+ as \w+)", text)[1] for text in warnings] == [
        *("1e3 as text", "010 as 8", "1:30 as 90")
    ]


@pytest.mark.slow
def test_the_config_is_that_of_plain_snakemake(project):
    project.add("Snakefile", SNAKEFILE)
    project.add("values.yml", VALUES.replace("{b:", "{count: 1, b:"))
    write(project, {"type": "snakemake", "file": "Snakefile"}, VALUES.replace("{b:", "{count: 1, b:"))
    typed = ["count=1e3", "new=0x10"]
    theirs = plain(project, "snakemake", "-np", "--configfile", "values.yml", "--config", *typed)
    assert seen(*commands(project, *typed, warn=print)) == seen(theirs)


def numbers_in_cwl(project):
    fields = {"text": "string", "number": "double"}
    kinds = {"b": "double", "n": "int", "e": "float", "word": "string", "either": ["string", "float"]}
    inputs = {name: {"type": kind} for name, kind in kinds.items()}
    document = tool('echo "$@"', None, {"hints": {}}, **inputs)
    document["inputs"] |= {"any": "Any", "pair": {"type": {"type": "record", "fields": fields}}}
    document["arguments"] = ["x$(inputs.any)", "x$(inputs.pair)"]
    project.add("main.cwl", json.dumps({"cwlVersion": "v1.2", **document}))
    values = (
        "{b: 2.50, n: 0x10, e: 1e3, word: @010@, either: 2.50, pair: {text: @20.10@, number: 0.10}, "
        "any: [2.50, 010, 1e3, 1_000, '010', {a: 1:30}]}"
    )
    write(project, {"type": "cwl", "file": "main.cwl"}, values.replace("@", ""))
    project.add("job.yml", values.replace("@", "'"))


def test_cwl_gets_numbers_unless_a_string_is_declared(project):
    numbers_in_cwl(project)
    (command,) = commands(project)
    assert '[2.5, 10, 1000.0, 1000, "010", {"a": "1:30"}]' in command
    assert '{"number": 0.1, "text": "20.10"}' in command and " 2.50 16 1000 010 2.50 " in command


@pytest.mark.slow
def test_a_tool_gets_what_it_does_in_plain_cwltool(project):
    numbers_in_cwl(project)
    project.run()
    theirs = json.loads(plain(project, "cwltool", "--no-container", "main.cwl", "job.yml"))["out"]["path"]
    (ours,) = (project.workspace / "outputs").rglob("*.stdout")
    assert ours.read_text() == Path(theirs).read_text()
