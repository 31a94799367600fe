"""Yadage's features, end to end on the local backend."""

import json
from unittest import mock

import glob2
import jq
import jsonpath_rw
from packtivity import datamodel
from runs.projects import EXAMPLES, stage, step, yadage

from job_controller.engines.yadage import tuning
from job_controller.runs.reana_yaml import load_analysis


def test_every_publisher_feeds_a_later_step(project):
    publishers = {
        "constant": {"publish": {"value": "fixed"}},
        "frompar": {"outputmap": {"value": "word"}},
        "fromparjq": {"script": '{value: (.word + "!")}'},
        "fromyaml": {"yamlfile": "out.yaml"},
        "fromglob": {"globexpression": "*.dat", "outputkey": "value"},
        "interpolated": {"publish": {"value": "{workdir}/b.*"}, "glob": True},
    }
    write = "cd {dir}; touch b.dat a.dat c.dat; echo 'value: 010' > out.yaml"
    stages = [
        stage(name, step(write, {"publisher_type": f"{name}-pub", **keys}), word="hi")
        for name, keys in publishers.items()
    ]
    echo = "echo " + " ".join(f"{{{name}}}" for name in publishers) + " > {dir}/all"
    selections = {name: {"step": name, "output": "value"} for name in publishers}
    project.write(yadage(*stages, stage("last", echo, publishers, **selections)))
    project.run()
    assert project.result("last/all").replace(f"{project.workspace}/", "").split() == [
        *("fixed", "hi", "hi!", "010"),
        *("fromglob/a.dat", "fromglob/b.dat", "fromglob/c.dat", "interpolated/b.dat"),
    ]


def test_scripts_environments_cases_and_jq_stages(project):
    script = step("", env={"GREETING": "a 'b'"}, workdir="{workdir}", envscript="$REANA_WORKSPACE/env.sh")
    text = "cat > out <<E\n$GREETING $SOURCED é\nE\n"
    script["process"] = {"process_type": "interpolated-script-cmd", "script": text}
    cases = stage("chosen", "", n=2)
    cases["scheduler"].pop("step")
    cases["scheduler"]["cases"] = [
        {"if": f".n == {n}", "step": step(f"echo {n} > {{dir}}/out")} for n in (1, 2)
    ]
    grid = stage("grid", "echo {a}{b} > {dir}/out", scatter="a", a=[1, 2], b=["x", "y"])
    grid["scheduler"]["scatter"] = {"method": "cartesian", "parameters": ["a", "b"]}
    by_jq = {
        "scheduler_type": "jq-stage",
        "bindings": {"dirs": {"$wflowref": [".grid[]", ".dir"]}},
        "stepscript": '[{dirs: [.dirs[][]], dir: "{workdir}"}]',
        "step": step("for d in {dirs}; do cat $d/out; done > {dir}/out"),
    }
    only_publishes = {**step(""), "process": None, "environment": None}
    stages = [stage("script", script), cases, grid, stage("nothing", only_publishes)]
    stages.append({"name": "joined", "dependencies": ["grid", "nothing"], "scheduler": by_jq})
    project.add("env.sh", "export SOURCED=yes")
    project.write(yadage(*stages), inputs={"files": ["env.sh"]})
    project.run()
    assert project.result("script/out") == "a 'b' yes é\n"
    assert project.result("chosen/out") == "2\n"
    assert project.result("joined_0/out").split() == ["1x", "1y", "2x", "2y"]


def test_toplevel_initdir_and_initfiles(project):
    copy = stage(
        "copy", {"$ref": "steps/copy.yaml"}, **{k: {"step": "init", "output": k} for k in ("file", "n")}
    )
    project.add("flow/main/workflow.yaml", json.dumps({"stages": [copy]}))
    body = step("(cat {file}; echo {n}) > {dir}/out")
    project.add("flow/steps/copy.yaml", json.dumps(body | {"environment": {"$ref": "environment.yaml"}}))
    project.add("flow/steps/environment.yaml", json.dumps(body["environment"]))
    project.add("data/in.txt", "content\n")
    project.add("values.yaml", "file: in.txt\nn: 1\n")
    options = {"toplevel": "flow", "initdir": "data", "initfiles": ["values.yaml"]}
    inputs = {"directories": ["data"], "options": options, "parameters": {"n": 2}}
    project.write({"type": "yadage", "file": "main/workflow.yaml"}, inputs=inputs)
    project.run()
    assert project.result("copy/out") == "content\n2\n"


def test_a_glob_over_the_inputs_can_be_scattered(project):
    project.add("data/b.txt", "B")
    project.add("data/a.txt", "A")
    copy = stage("copy", "cp {file} {dir}/out", scatter="file", file={"step": "init", "output": "files"})
    project.write(yadage(copy), inputs={"directories": ["data"], "parameters": {"files": "data/*.txt"}})
    project.run()
    assert (project.result("copy_0/out"), project.result("copy_1/out")) == ("A", "B")


def test_a_failing_publisher_names_its_step(project):
    project.write(
        yadage(stage("a", step("true", {"publisher_type": "fromyaml-pub", "yamlfile": "none.yaml"})))
    )
    assert "The step a finished, but its publisher failed: Cannot read" in project.run(status=1).stderr


def test_a_stage_that_never_runs_is_a_warning(project):
    project.write(yadage(stage("a", "true", scatter="x", x=[]), stage("b", "true", ["a"])))
    assert "The stage b never ran" in project.run().stderr


def start(reana_yaml, workspace, *overrides):
    analysis = load_analysis(reana_yaml, overrides, print)
    return analysis.workflow.start(analysis.parameters, workspace)


def test_a_step_waits_for_outputs_that_its_dependencies_leave_out(project):
    uses_slow = stage("last", "echo {x}", ["quick"], x={"step": "slow", "output": "dir"})
    project.write(yadage(stage("slow", "true"), stage("quick", "true"), uses_slow))
    engine = start(project.reana_yaml, project.workspace)
    slow, quick = engine.ready()
    engine.finished(quick)
    assert engine.ready() == []
    engine.finished(slow)
    assert [each.command for each in engine.ready()] == [f"echo {project.workspace}/slow"]


def test_a_thousand_nested_steps_unfold_with_their_own_folders(project):
    engine = start(EXAMPLES / "nested", project.workspace, f"rows={list(range(333))}")
    waiting, done = list(engine.ready()), []
    assert len(waiting) == 666
    while waiting:
        done.append(waiting.pop())
        engine.finished(done[-1])
        waiting += engine.ready()
    assert len({each.key for each in done}) == len({each.workdir for each in done}) == 1000
    assert [each.workdir for each in done[:3]] == ["row_332/cell_1", "row_332/cell_0", "row_332/sum"]
    assert done[-1].pretty_command.count("/sum/total.txt") == 334


def test_yadage_calls_each_stand_in_and_has_its_own_functions_back_afterwards(monkeypatch, tmp_path, project):
    def functions():
        return jq.jq, jsonpath_rw.parse, datamodel.create, glob2.glob

    originals = functions()
    spied = [(module, name, mock.Mock(wraps=stand_in)) for module, name, stand_in in tuning._STAND_INS]
    monkeypatch.setattr(tuning, "_STAND_INS", spied)
    analysis = load_analysis(EXAMPLES / "multistep", [], print)
    project.write(yadage(stage("a", step("true", {"publisher_type": "fromparjq-pub", "script": "{dir}"}))))
    with_jq = start(project.reana_yaml, project.workspace)
    for _, _, spy in spied:
        spy.reset_mock()
    with_jq.finished(with_jq.ready()[0])
    engine = analysis.workflow.start(analysis.parameters, tmp_path)
    for each in engine.ready():
        engine.finished(each)
    engine.ready()
    assert [name for _, name, spy in spied if not spy.mock_calls] == []
    assert functions() == originals
