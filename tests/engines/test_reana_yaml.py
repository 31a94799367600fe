import contextlib
import json
import shutil
import sys
from pathlib import Path

import pytest
from config.mutations import spoiled
from hypothesis import given, settings
from runs.projects import EXAMPLES, serial, stage, step, yadage

from job_controller.errors import ControllerError
from job_controller.runs.reana_yaml import load_analysis


def load(path, *overrides, warn=lambda text: None):
    analysis = load_analysis(path, overrides, warn)
    analysis.workflow.check(analysis.parameters, Path("/workspace"))
    return analysis


def first_steps(analysis):
    return analysis.workflow.start(analysis.parameters, Path("/workspace")).ready()


def edited(project, example, name, old, new):
    shutil.copytree(EXAMPLES / example, project.folder, dirs_exist_ok=True)
    path = project.folder / name
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))
    return project.reana_yaml


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("reana.yaml", "type: yadage", "type: wdl", "line 6: .*'wdl' cannot be run"),
        ("reana.yaml", "file: workflow", "file: other", "line 7: Cannot read .*other.yaml"),
        (
            "reana.yaml",
            "  parameters:",
            "  files: [gone.txt]\n  parameters:",
            "line 3: .*gone.txt does not exist",
        ),
        ("reana.yaml", "  parameters:", "  files: [../x]\n  parameters:", "line 3: .*relative path"),
        (
            "reana.yaml",
            "  parameters:",
            "  options: {toplevel: 'github:a/b'}\n  parameters:",
            "line 3: .*Clone",
        ),
        ("workflow.yaml", "output: count", "output: cuont", "line 7: .*Did you mean 'count'"),
        ("workflow.yaml", "[numbers]", "[nubmers]", "line 12: .*Did you mean 'numbers'"),
        ("workflow.yaml", "[init]", "[sum]", "line 2: These stages wait for each other"),
        ("workflow.yaml", "name: sum", "name: square", "line 21: .*is taken"),
        ("workflow.yaml", "name: sum", "name: ../sum", "line 21: .*cannot be the name"),
        ("workflow.yaml", "multistep-stage", "multistep", "line 14: .*Did you mean 'multistep-stage'"),
        ("workflow.yaml", "parameters: [number]", "parameters: [n]", "line 18: .*no parameter 'n'"),
        ("workflow.yaml", "#/square", "#/sqare", "line 19: .*Did you mean 'square'"),
        ("workflow.yaml", "steps.yaml#/sum", "#/stages/2/scheduler/step", "line 28: .*back to itself"),
        ("workflow.yaml", "steps.yaml#/sum", "https://example.invalid/s", "line 28: .*not on this machine"),
        ("steps.yaml", "imagetag", "image_tag", "line 5: .*Did you mean 'imagetag'"),
        ("steps.yaml", "{count}", "${HOME}", r"line 8: The command uses \{HOME\}"),
        ("steps.yaml", "    outputkey: files\n", "", "line 9: .*'outputkey'"),
        ("steps.yaml", '"5"', "5\n    resources: [{kubernetes_uid: me}]", "line 6: kubernetes_uid cannot be"),
    ],
)
def test_mistakes_in_a_yadage_workflow_get_their_line(project, name, old, new, message):
    with pytest.raises(ControllerError, match=f"{name}, {message}"):
        load(edited(project, "multistep", name, old, new))


def test_an_undefined_serial_parameter_is_found_before_the_run(project):
    with pytest.raises(ControllerError, match=r"reana.yaml, line 20: The parameter 'tpo'.*\$\$tpo.*'top'"):
        load(edited(project, "serial", "reana.yaml", "${top}", "${tpo}"))


def test_references_count_against_the_limits(project, monkeypatch):
    monkeypatch.setattr("job_controller.config.yaml_reader.VALUE_LIMIT", 10_000)
    levels = {f"l{n}": [{"$ref": f"#/l{n + 1}"}] * 9 for n in range(20)}
    project.add("bomb.yaml", json.dumps(levels | {"l20": 1}))
    project.write(yadage(stage("a", "true", x={"$ref": "bomb.yaml#/l0"})))
    with pytest.raises(ControllerError, match=r"bomb\.yaml.*over the limit"):
        load(project.reana_yaml)


def test_tags_and_options_stay_as_typed(project):
    options = "20.10\n    resources: [{slurm_time: 1:30:00}, {Slurm_Partition: 010}, {kubernetes_uid: 1000}]"
    needs = load(edited(project, "multistep", "steps.yaml", '"5"', options)).workflow.needs[0]
    assert needs.image == "docker.io/library/bash:20.10"
    assert needs.options == {"slurm_time": "1:30:00", "slurm_partition": "010", "kubernetes_uid": 1000}


def test_workflow_wide_resources_reach_each_step_unless_it_says_otherwise(project):
    workflow = yadage(stage("a", "true"), stage("b", step("true", resources=[{"kerberos": False}])))
    project.write(workflow | {"resources": {"cvmfs": ["sft.cern.ch"], "kerberos": True}})
    assert [needs.options for needs in load(project.reana_yaml).workflow.needs] == [
        {"cvmfs_mounts": "['sft.cern.ch']", "kerberos": kerberos} for kerberos in (True, False)
    ]


def test_an_unknown_key_is_a_warning(project):
    warnings = []
    load(edited(project, "serial", "reana.yaml", "outputs:", "output:"), warn=warnings.append)
    assert len(warnings) == 1
    assert "line 21" in warnings[0]
    assert "Did you mean 'outputs'" in warnings[0]


def test_overrides_keep_their_text_unless_they_replace_another_type(project):
    defaults = {"word": "x", "number": 1, "version": 1.5, "items": [1], "flag": False}
    project.write(serial("echo $undeclared"), inputs={"parameters": defaults})
    overrides = ["word=[a: b=c", "number=7", "version=20.10", "items=[2, b]", "flag=true", "undeclared=010"]
    assert load(project.reana_yaml, *overrides).parameters == {
        "word": "[a: b=c",
        "number": 7,
        "version": "20.10",
        "items": [2, "b"],
        "flag": True,
        "undeclared": "010",
    }
    for wrong, message in [
        ("wrod=1", "Did you mean 'word'"),
        ("word", "KEY=VALUE"),
        ("items=3", "wrong form"),
    ]:
        with pytest.raises(ControllerError, match=message):
            load(project.reana_yaml, wrong)


def test_serial_commands_are_substituted_as_in_reana(project):
    project.add("steps.yaml", json.dumps(serial("a", "echo $x ${x}y $$x", "c")["specification"]))
    options = {"FROM": "s2", "TARGET": "s2"}
    project.write(
        {"type": "serial", "file": "steps.yaml"}, inputs={"parameters": {"x": "$z"}, "options": options}
    )
    analysis = load(project.reana_yaml)
    engine = analysis.workflow.start(analysis.parameters, Path("/my work"))
    (only,) = engine.ready()
    assert (only.command, only.workdir) == ("cd '/my work' && echo $z $zy $x", None)
    engine.finished(only)
    assert engine.ready() == []


def test_a_missing_extra_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "job_controller.engines.yadage.workflow", None)
    with pytest.raises(ControllerError, match=r"pip install 'job-controller\[yadage\]'"):
        load(EXAMPLES / "multistep")


SUBWORKFLOW = {"stages": [stage("b", step("true", resources=[{"slurm_time": "5"}], env={"A": "b"}))]}
CASES = {"scheduler_type": "singlestep-stage", "cases": [{"if": "true", "workflow": SUBWORKFLOW}]}
SOUND = [
    {
        "inputs": {"files": ["reana.yaml"], "parameters": {"x": 1}, "options": {"TARGET": "s1"}},
        "workflow": serial("echo $x", slurm_time="5") | {"resources": {"cvmfs": ["a"]}},
        "outputs": {"files": ["a"]},
    },
    {
        "inputs": {"parameters": {"x": [1]}, "options": {"toplevel": ".", "initdir": "."}},
        "workflow": yadage(
            stage("a", "echo {x}", scatter="x", x={"step": "init", "output": "x"}),
            {"name": "c", "scheduler": CASES},
        ),
    },
]


@pytest.mark.parametrize("sound", SOUND, ids=["serial", "yadage"])
def test_any_reana_yaml_starts_or_is_refused_with_a_message(project, sound):
    project.write(**sound)
    assert first_steps(load(project.reana_yaml))

    @settings(max_examples=3 * settings().max_examples // 2)
    @given(spoiled(sound))
    def starts_or_is_refused(data):
        project.reana_yaml.write_text(json.dumps(data))
        with contextlib.suppress(ControllerError):
            first_steps(load(project.reana_yaml))

    starts_or_is_refused()


ENGINE = """
from job_controller.engines import serial


def load(source):
    return serial.load(source)[0], {"from": "the engine"}
"""


def test_an_engine_is_found_through_its_entry_point(tmp_path, monkeypatch):
    (tmp_path / "other_engine.py").write_text(ENGINE)
    (info := tmp_path / "other_engine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: other-engine\nVersion: 1\n")
    entries = "[job_controller.engines]\nother = other_engine:load\nbroken = other_engine:lost\n"
    (info / "entry_points.txt").write_text(entries)
    monkeypatch.syspath_prepend(tmp_path)

    def load_type(name):
        steps = "{steps: [{environment: image, commands: [date]}]}"
        (tmp_path / "reana.yaml").write_text(f"workflow: {{type: {name}, specification: {steps}}}")
        return load_analysis(tmp_path, [], print)

    assert load_type("Other").parameters == {"from": "the engine"}
    with pytest.raises(ControllerError, match="Cannot load the engine other_engine:lost"):
        load_type("broken")
    with pytest.raises(ControllerError, match="`other` or `serial`"):
        load_type("unknown")


def test_dask_is_named_as_unsupported_and_a_strange_step_key_gets_a_short_line(project):
    project.write(serial("true", zzyzx=1) | {"resources": {"dask": {"image": "any"}}})
    warnings = []
    (only,) = first_steps(load(project.reana_yaml, warn=warnings.append))
    dask, key = warnings
    assert "Dask is not supported" in dask and "dask" not in only.needs.options
    assert "no key 'zzyzx'" in key and key.partition("choices are: ")[2].count(", ") == 2
