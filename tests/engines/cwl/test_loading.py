"""Documents, job files and parameters, good and bad."""

import json
import shutil
import socket

import pytest
from engines.cwl.documents import DOCKER, file, step, tool, workflow
from runs.projects import EXAMPLES, IMAGE

from job_controller.runs.reana_yaml import load_analysis

JAVASCRIPT = {"requirements": {"InlineJavascriptRequirement": {}}}
BAD_EXPRESSION = {
    "class": "ExpressionTool",
    "inputs": {},
    "outputs": {"out": "int"},
    "expression": "${ no(); }",
}


def first_steps(project, *overrides):
    analysis = load_analysis(project.reana_yaml, overrides, pytest.fail)
    return analysis.workflow.preview(analysis.parameters, project.workspace)[0]


def test_a_dry_run_reads_inputs_where_they_are_and_writes_nothing(project):
    project.add("n.txt", "42")
    show = tool(
        "true", None, {"arguments": ["$(inputs.n.contents)"]}, n={"type": "File", "loadContents": True}
    )
    later = step(tool("true", data="File"), data="show/out")
    project.describe(workflow({"n": "File"}, "later/out", show=step(show, n="n"), later=later), n="n.txt")
    said = project.says("--dry-run")
    assert f"sh -c true sh 42 {project.workspace}/n.txt > out.stdout" in said
    assert "Would send 1 file" in said and "have finished: later" in said
    assert not project.workspace.exists()


def test_requirements_and_hints_become_the_steps_needs(project):
    requirements = {
        "ResourceRequirement": {"coresMin": "$(inputs.n)", "ramMin": 1500.5},
        "ToolTimeLimit": {"timelimit": 600},
    }
    inner = {"reana": {"slurm_partition": "long"}, "cwltool:CUDARequirement": {"cudaDeviceCountMin": 2}}
    big = step(tool("true", None, {"requirements": requirements, "hints": DOCKER | inner}, n="int"), n="n")
    big["hints"] = {"reana": {"compute_backend": "slurmcern", "slurm_partition": "short", "kerberos": True}}
    document = workflow({"n": "int"}, "big/out", big=big, small=step(tool("true", None, {"hints": {}})))
    project.describe(document | {"$namespaces": {"cwltool": "http://commonwl.org/cwltool#"}}, n=3)
    big, small = (each.needs for each in first_steps(project))
    assert (big.image, big.backend, small.image, small.options) == (IMAGE, "slurmcern", "", {})
    resources = {"cpus": 3, "memory_mib": 1501, "seconds": 660, "gpus": 2}
    own = {"slurm_partition": "long", "kerberos": True}
    confinement = {"is_offline": False, "writes_only_workdir": True}  # a ticket is for the network
    assert big.options == {"resources": resources, "confinement": confinement, **own}


def test_no_hint_is_ignored_in_silence(project):
    software = {"SoftwareRequirement": {"packages": [{"package": "bwa"}]}}
    built = {"DockerRequirement": {"dockerImageId": IMAGE, "dockerFile": "FROM x"}}
    hints = {"a": software, "b": software | built | {"x:Queue": {}}, "c": {"x:Queue": {}}}
    steps = {name: step(tool("true", None, {"hints": each})) for name, each in hints.items()}
    project.describe(workflow({}, "a/out", **steps) | {"$namespaces": {"x": "urn:x#"}})
    said = project.says("--dry-run")
    for words in ("SoftwareRequirement installs nothing", "Queue is ignored", "No image is built or loaded"):
        assert said.count(words) == 1, said


def test_a_cwltool_that_lacks_something_is_refused_before_any_job(project):
    project.describe(tool("true"))
    edit = "import cwltool.workflow, cwltool.process as p; del p.Process._init_job, cwltool.utils.visit_class"
    project.environment["PYTHONPATH"] = str(project.add("later/sitecustomize.py", edit).parent)
    said = project.run(status=1).stderr
    assert "lacks cwltool.process.Process._init_job, cwltool.utils.visit_class," in said
    assert "pip install cwltool==" in said and not project.workspace.exists()


def test_parameters_take_the_declared_types_and_win_over_the_job_file(project):
    project.add("job.yml", "{n: 1, x: 1.5, flag: false, names: [a], text: a}")
    kinds = {"n": "int", "x": "double", "names": "string[]", "text": "string?", "flag": "boolean"}
    project.describe(tool("true", None, {"arguments": ["--$(inputs.flag)"]}, **kinds), input="job.yml")
    (only,) = first_steps(project, "n=2", "x=0.50", "flag=True", "names=[b, 7]", "text=010")
    assert "--true 2 0.50 b 7 010 >" in only.pretty_command


def test_a_job_files_paths_are_beside_the_reana_yaml_or_else_beside_itself(project):
    for name in ("both", "jobs/both", "jobs/own"):
        project.add(name, name)
    project.add("jobs/job.yml", json.dumps({"a": file("both"), "b": file("own")}))
    project.describe(tool("true", a="File", b="File"), input="jobs/job.yml")
    assert first_steps(project)[0].reads == (f"{project.workspace}/both", f"{project.workspace}/jobs/own")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(project, encoding):
    shutil.copytree(EXAMPLES / "multistep-cwl", project.folder, dirs_exist_ok=True)
    for path in project.folder.iterdir():
        path.write_text(path.read_text(), encoding, newline="\r\n")
    assert first_steps(project)[0].pretty_command.endswith("done' 6")


def test_steps_get_different_folders_whatever_their_names(project):
    one, many = step(tool("true")), step(tool("true", x="int"), "x", x="xs")
    project.describe(workflow({"xs": "int[]"}, "a/out", a=many, a_0=one, A_0=one), xs=[1])
    assert len({each.workdir.lower() for each in first_steps(project)}) == 3


def test_target_runs_what_leads_to_a_step(project):
    project.describe(workflow({}, "b/out", a=step(tool("true")), b=step(tool("true"))))
    project.write(
        json.loads(project.reana_yaml.read_text())["workflow"], inputs={"options": {"TARGET": "out"}}
    )
    assert [each.label for each in first_steps(project)] == ["b"]


def test_an_inline_specification(project):
    project.write({"type": "CWL", "specification": {"cwlVersion": "v1.2", **tool("true")}})
    assert first_steps(project)[0].pretty_command == "sh -c true sh > out.stdout"


@pytest.mark.parametrize(
    ("document", "parameters", "words"),
    [
        (tool("true", None, {"baseComand": "x"}), {}, ["main.cwl:", "baseComand", "Correct the document."]),
        (tool("true", n="int"), {}, ["main.cwl, line ", "'n' has no value", "-p n=VALUE"]),
        (tool("true", n="int"), {"n": "many"}, ["'n'", "many", "Correct the job file or the parameters."]),
        (tool("true", f="File"), {"f": "absent"}, ["There is no input File", "absent"]),
        (tool("true", f="File"), {"f": "s3://bucket/key"}, ["s3://bucket/key", "Download it"]),
        (tool("true"), {"input": "absent.yml"}, ["Cannot read the job file", "absent.yml"]),
        (
            tool("true", None, {"hints": {"reana": {"slurm_cpus": "x"}}}),
            {},
            ["main.cwl, line ", "slurm_cpus"],
        ),
        (
            tool("true", None, {"requirements": {"DockerRequirement": {"dockerFile": "FROM x"}}}),
            {},
            ["main.cwl, line ", "name it in dockerPull"],
        ),
        (
            tool("true", None, {"requirements": {"SoftwareRequirement": {"packages": []}}}),
            {},
            ["main.cwl:", "SoftwareRequirement", "move it to `hints`"],
        ),
        (workflow({}, "a/out", a=step(BAD_EXPRESSION | JAVASCRIPT)), {}, ["a: Failed", "no is not defined"]),
        (
            workflow(
                {},
                "a/out",
                a=step(tool("true")),
                b=step(tool("true", None, {"arguments": ["$(inputs.absent)"]})),
            ),
            {},
            ["main.cwl:", "absent"],
        ),
    ],
)
def test_a_fault_is_named_with_its_place(project, document, parameters, words):
    project.describe(document, **parameters)
    message = project.says("--dry-run", status=1)
    assert [word for word in words if word not in message] == [], message


@pytest.mark.parametrize(
    "text", ["", "[1]", "text", "a: [", "cwlVersion: v1.2\n", "\0", pytest.param("- " * 2000, id="deep")]
)
@pytest.mark.parametrize("name", ["main.cwl", "job.yml"])
def test_a_broken_file_is_named(project, name, text):
    project.add("job.yml", "n: 1")
    project.describe(tool("true", n="int"), input="job.yml")
    project.add(name, text)
    message = project.says("--dry-run", status=1)
    assert name in message or "'n' has no value" in message


def test_no_host_is_contacted(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        project.describe(tool("true") | {"$schemas": [f"{url}/terms.owl"]})
        assert "Could not load extension schema" in project.says("--dry-run")
        project.describe(workflow({}, "a/out", a={"run": f"{url}/tool.cwl", "in": {}, "out": ["out"]}))
        assert "Download it" in project.says("--dry-run", status=1)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_javascript_with_no_node_is_refused_before_cwltool_looks_for_docker(project, monkeypatch):
    project.describe(tool("true", None, JAVASCRIPT))
    monkeypatch.setenv("PATH", str(project.folder))
    assert "needs Node.js on this machine" in project.says("--dry-run", status=1)


def test_a_missing_extra_is_named(project):
    project.describe(tool("true"))
    project.environment["PYTHONPATH"] = str(project.add("hidden/cwltool.py", "raise ImportError").parent)
    assert "pip install 'job-controller[cwl]'" in project.run(status=1).stderr
