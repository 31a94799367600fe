"""What parameters and outputs turn into: names stay names, and sizes have limits."""

import resource
import subprocess
import sys

import pytest
from runs.projects import serial, stage, step, yadage

from job_controller.engines import limits
from job_controller.errors import ControllerError
from job_controller.runs.reana_yaml import load_analysis

NAMES = ["a{b}.txt", "c[1].txt", "{workdir}.txt", "{{d}}.txt", "}.txt"]
BIG = {"step": "init", "output": "big"}


def subworkflow(name, stages, after=("init",), scatter=None, **parameters):
    outer = stage(name, "", after, scatter, **parameters)
    del outer["scheduler"]["step"], outer["scheduler"]["parameters"]["dir"]
    outer["scheduler"]["workflow"] = {"stages": stages}
    return outer


def start(project):
    analysis = load_analysis(project.reana_yaml, [], print)
    return analysis.workflow.start(analysis.parameters, project.workspace)


def commands(project):
    """Of all steps, as if each had finished without writing."""
    engine, found = start(project), {}
    while steps := engine.ready():
        for each in steps:
            found[each.label] = each.command.replace(f"{project.workspace}/", "")
            engine.finished(each)
    return found


def test_names_of_files_and_outputs_of_steps_are_no_templates(project):
    (project.workspace / "make").mkdir(parents=True)
    for name in [*NAMES, "c1.txt.log", *(f"{name}.log" for name in NAMES)]:
        (project.workspace / "make" / name).touch()
    (project.workspace / "said").mkdir()
    (project.workspace / "said/out.yaml").write_text("""text: ['{"n": 1}', '{workdir}']""")
    globbed = {"publisher_type": "fromglob-pub", "globexpression": "*.txt", "outputkey": "files"}
    its_log = {"publisher_type": "interpolated-pub", "publish": {"log": "{file}.l*"}, "glob": True}
    files, text = {"step": "make", "output": "files"}, {"step": "said", "output": "text"}
    inner = stage("inner", "{all} {text}", **{k: {"step": "init", "output": k} for k in ("all", "text")})
    stages = [
        stage("make", step("true", globbed)),
        stage("said", step("true", {"publisher_type": "fromyaml-pub", "yamlfile": "out.yaml"})),
        stage("each", step("{file}", its_log), ["make"], "file", file=files),
        stage("logs", "{logs}", ["each"], logs={"stages": "each", "output": "log", "flatten": True}),
        subworkflow("sub", [inner], ["make", "said"], all=files, text=text),
        stage("given", "{given} {late}", **{k: {"step": "init", "output": k} for k in ("given", "late")}),
    ]
    parameters = {"given": "make/*.txt", "late": "{{workdir}}/x"}
    project.write(yadage(*stages), inputs={"parameters": parameters})
    found, paths = commands(project), [f"make/{name}" for name in NAMES]
    assert [found[f"each_{n}"] for n in range(len(NAMES))] == paths
    assert found["logs"].split() == [f"{path}.log" for path in paths]
    assert found["sub/inner"] == " ".join([*paths, '{"n": 1}', "{workdir}"])
    assert found["given"].split() == [*paths, "given/x"]


def by_jq():
    scheduler = {
        "scheduler_type": "jq-stage",
        "bindings": {"big": {"$wflowref": [".init[]", ".big"]}},
        "stepscript": ". as $all | [{x: [range(5000) | $all.big]}]",
        "step": step("true"),
    }
    return {"name": "a", "dependencies": ["init"], "scheduler": scheduler}


def cartesian():
    grid = stage("a", "true", scatter="x", **{name: list(range(1000)) for name in "xyz"})
    grid["scheduler"]["scatter"] = {"method": "cartesian", "parameters": list("xyz")}
    return grid


def publishing(kind, **keys):
    only_publishes = {"process": None, "environment": None, "publisher": {"publisher_type": kind, **keys}}
    return yadage(stage("a", only_publishes, x=BIG))


ITEMS = list(range(5000))
INNER = stage("inner", "echo {x}", scatter="n", n=ITEMS[:70], x=BIG)
TOO_LARGE = {
    "serial command": (serial("$big " * 5000), "32 MiB"),
    "serial steps": (serial(*["$big"] * 5000), "256 MiB"),
    "command": (yadage(stage("a", "{x} " * 5000, x=BIG)), "32 MiB"),
    "padding": (yadage(stage("a", "{x:9999999999}", x="x")), "32 MiB"),
    "padded parameter": (yadage(stage("a", "true", x="{workdir:9999999999}")), "32 MiB"),
    "list": (yadage(stage("a", "true", **{f"x{n}": BIG for n in ITEMS})), "32 MiB"),
    "jq-stage": (yadage(by_jq()), "32 MiB"),
    "frompar": (publishing("frompar-pub", outputmap={f"x{n}": "x" for n in ITEMS}), "32 MiB"),
    "interpolated": (publishing("interpolated-pub", publish={f"x{n}": "{x}" for n in ITEMS}), "32 MiB"),
    "scatter": (yadage(stage("a", "echo {x}", scatter="n", n=ITEMS, x=BIG)), "256 MiB"),
    "nested": (yadage(subworkflow("a", [INNER], scatter="n", n=ITEMS[:70], big=BIG)), "256 MiB"),
    "cartesian": (yadage(cartesian()), "200,000 steps"),
}
USUAL = ("serial command", "command")


@pytest.mark.parametrize(
    "case", [case if case in USUAL else pytest.param(case, marks=pytest.mark.slow) for case in TOO_LARGE]
)
def test_a_workflow_that_would_fill_the_memory_is_refused_by_a_stated_limit(project, case):
    workflow, limit = TOO_LARGE[case]
    project.write(workflow, inputs={"parameters": {"big": "x" * 1_000_000}})
    command = ["run", project.reana_yaml, "--workspace", project.workspace, "--config", project.config]
    ran = subprocess.run(
        [sys.executable, "-m", "job_controller", *command],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30)),
        capture_output=True,
        text=True,
    )
    assert ran.returncode and limit in ran.stderr and "reana.yaml, line" in ran.stderr, ran.stderr[-2000:]
    assert not project.jobs()


def test_steps_are_counted_through_all_levels(project, monkeypatch):
    monkeypatch.setattr(limits, "MOST_STEPS", 20)
    inner = stage("inner", "true", scatter="n", n=ITEMS[:5])
    project.write(yadage(subworkflow("a", [inner], scatter="n", n=ITEMS[:3])))
    assert len(commands(project)) == 15
    project.write(yadage(subworkflow("a", [inner], scatter="n", n=ITEMS[:4])))
    with pytest.raises(ControllerError, match="more than 20 steps"):
        commands(project)
