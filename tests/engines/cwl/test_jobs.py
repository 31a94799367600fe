"""What a CWL tool finds, and what becomes of its outputs and its exit code."""

import json

import pytest
from engines.cwl.documents import DOCKER, file, globbed, step, tool, workflow

AWKWARD = 'it\'s "a" $HOME; `b` #1 é'


def listing(*entries):
    return {"requirements": {"InitialWorkDirRequirement": {"listing": list(entries)}}}


def test_scattered_jobs_have_folders_of_their_own_and_share_their_input(project):
    project.add("data.txt", "data\n")
    show = tool('touch "$1"; ls; echo "$PWD" "$HOME" "$2"', x="string", data="File")
    inputs = {"xs": "string[]", "data": "File"}
    document = workflow(inputs, "show/out", show=step(show, "x", x="xs", data="data"))
    project.describe(document, xs=["a", "b"], data=file("data.txt"))
    project.says()
    folders = [project.workspace / f"cwl-steps/show_{number}/out" for number in (0, 1)]
    assert project.outputs() == {
        name: f"{x}\nout.stdout\n{folder} {folder} {project.workspace}/data.txt\n"
        for name, x, folder in zip(("out.stdout", "out.stdout_2"), "ab", folders, strict=True)
    }
    assert len(list(project.workspace.rglob("data.txt"))) == 1


def test_a_failed_tool_keeps_its_exit_code_although_it_wrote_its_output(project):
    project.describe(tool("echo fine; echo why >&2; exit 3"))
    assert "| why" in project.says(status=1)
    assert [(job.state.value, job.progress.exit_code) for job in project.jobs()] == [("failed", 3)]
    assert not (project.workspace / "outputs").exists()


def test_success_codes_count_also_for_a_kept_step(project):
    code = {"code": {"type": "int", "outputBinding": {"outputEval": "$(runtime.exitCode)"}}}
    project.describe(tool("exit $1", code, {"successCodes": [7], "permanentFailCodes": [0]}, n="int"), n=7)
    project.says()
    assert project.ran() == []
    assert json.loads(project.result(".job-controller/cwl-output.json")) == {"code": 7}
    assert "counts exit code 0 as a failure" in project.says("--resume", "-p", "n=0", status=1)


def test_text_stays_text(project):
    project.add(AWKWARD, "content\n")
    more = listing({"entryname": "$(inputs.text)", "entry": "$(inputs.text)"})
    more["requirements"]["EnvVarRequirement"] = {"envDef": {"V": "$(inputs.text)"}}
    more |= {"stdin": "$(inputs.data.path)", "stdout": "$(inputs.text).out"}
    outputs = {"out": globbed("*.out")}
    script = 'printf "%s\\n" "$1" "$V"; cat "$1" - "$2"'
    project.describe(tool(script, outputs, more, text="string", data="File"), text=AWKWARD, data=AWKWARD)
    project.says()
    assert project.outputs() == {f"{AWKWARD}.out": f"{AWKWARD}\n" * 2 + f"{AWKWARD}content\ncontent\n"}
    project.add(AWKWARD, "edited\n")
    assert project.ran() == ["main"]


def test_initial_files_are_linked_and_only_writable_ones_are_copied(project):
    project.add("one", "1\n")
    project.add("folder/two", "2\n")
    entries = listing(
        {"entryname": "linked", "entry": "$(inputs.one)"},
        {"entryname": "copied", "entry": "$(inputs.one)", "writable": True},
        "$(inputs.folder)",
        {"entryname": "folder/three", "entry": "3\n"},
    )
    script = "test -L linked && echo more >> copied && cat linked copied folder/*"
    on_the_host = tool(script, None, entries | {"hints": {}}, one="File", folder="Directory")
    project.describe(on_the_host, one="one", folder="folder")
    project.says()
    assert project.outputs() == {"out.stdout": "1\n1\nmore\n3\n2\n"}
    assert project.result("one") == "1\n" and not (project.workspace / "folder/three").exists()


def test_secondary_files_are_found_and_put_beside_a_renamed_file(project):
    for name in ("a.bam", "a.bam.bai", "far/b.idx"):
        project.add(name, f"{name}\n")
    found = {"type": "File", "secondaryFiles": [".bai"]}
    given = file("a.bam", basename="b", secondaryFiles=[file("far/b.idx")])
    project.describe(tool('cat "$1.bai"', found=found), found="a.bam")
    project.says()
    assert project.outputs() == {"out.stdout": "a.bam.bai\n"}
    project.describe(tool('cat "$1" "$1.idx"', given="File"), given=given)
    project.says()
    assert project.outputs() == {"out.stdout": "a.bam\nfar/b.idx\n"}


def test_directories_of_one_name_are_all_delivered(project):
    make = tool('mkdir d; echo "$1" > d/x', {"out": globbed("d", "Directory")}, x="int")
    project.describe(workflow({"xs": "int[]"}, "make/out", make=step(make, "x", x="xs")), xs=[1, 2])
    project.says()
    assert project.outputs() == {"d/x": "1\n", "d_2/x": "2\n"}


def test_an_output_cannot_be_a_link_to_this_machines_files(project):
    secret = project.root / "elsewhere"
    secret.write_text("not the node's")
    project.describe(tool(f"ln -s {secret} out", {"out": globbed("out")}))
    assert f"is a link to {secret}, outside the workspace" in project.says(status=1)


def test_a_missing_output_fails_the_run_and_a_mended_glob_reruns_nothing(project):
    project.describe(tool("echo 1 > made", {"out": globbed("mad")}))
    message = project.says(status=1)
    assert "The step main ran, but" in message and "main.cwl:" in message and "['mad']" in message
    project.describe(tool("echo 1 > made", {"out": globbed("made")}))
    assert project.ran() == []
    assert project.outputs() == {"made": "1\n"}


def test_a_time_limit_ends_the_tool(project):
    project.describe(tool("sleep 200", {}, {"requirements": {"ToolTimeLimit": {"timelimit": 1}}}))
    assert "The ToolTimeLimit is 1 s." in project.says(status=1)


def test_the_docker_output_directory_stands_for_the_output_folder(project):
    docker = {"DockerRequirement": DOCKER["DockerRequirement"] | {"dockerOutputDirectory": "/absent"}}
    script = "echo /absent.txt /x/absent /absently > /absent/out"
    project.describe(tool(script, {"out": globbed("out")}, {"requirements": docker}))
    project.says()
    assert project.outputs() == {"out": "/absent.txt /x/absent /absently\n"}


@pytest.mark.parametrize(("flags", "finished"), [([], 1), (["--keep-going"], 2)])
def test_keep_going_holds_up_only_what_needs_the_failed_job(project, flags, finished):
    # The good item ends only once the bad one has. The pattern must not find itself in the journal.
    log = project.state_dir / "runs"
    wait = f"until grep -rqs 'first: [f]ailed' {log}; do sleep 0.1; done"
    first = tool(f'test "$1" = good && {wait}', x="string")
    row = workflow(
        {"x": "string"},
        "second/out",
        first=step(first, x="x"),
        second=step(tool('cat "$1"', data="File"), data="first/out"),
    )
    project.describe(workflow({"xs": "string[]"}, "row/out", row=step(row, "x", x="xs")), xs=["bad", "good"])
    assert "The step row_0/first failed" in project.says(*flags, status=1)
    assert [state for _, state in project.states()].count("finished") == finished


def test_in_a_container_a_staged_folder_is_no_link_while_the_tool_runs(project):
    project.add("data/a.txt", "a\n")
    staged = listing("$(inputs.data)")
    project.describe(
        tool("tar cf - data | tar tf -", None, staged, data="Directory"),
        data={"class": "Directory", "path": "data"},
    )
    project.says()
    assert project.outputs() == {"out.stdout": "data/\ndata/a.txt\n"}
    assert len(list(project.workspace.rglob("a.txt"))) == 1


@pytest.mark.parametrize("script", ["echo more >> data/a.txt", "touch data/new"])
def test_a_change_to_what_is_staged_read_only_fails_the_tool(project, script):
    project.add("data/a.txt", "a\n")
    project.describe(tool(script, None, listing("$(inputs.data)"), data="Directory"), data="data")
    assert "Stage it with writable: true." in project.says(status=1)
    assert [path.read_text() for path in (project.workspace / "data").iterdir()] == ["a\n"]


def test_a_tool_with_no_command_and_no_entrypoint_fails(project):
    project.describe(tool("", None, {"baseCommand": []}))
    assert "The command line is empty." in project.says(status=1)


DOCKER_ON_THE_HOST = """#!/bin/bash
case $* in
*"{{json .Config}}"*) echo '{"Entrypoint": ["printf", "<%s> "], "Cmd": ["by default"]}' ;;
run*)
    echo "$*" > "$0.run"
    input=$(grep -o '[^ =]*,destination=/.job-controller-step' <<<"$*")
    exec bash "${input%%,*}/step.sh" "${input%%,*}" "${@: -2}" ;;
esac
"""


@pytest.mark.parametrize(("words", "printed"), [([], "<by default> "), ([AWKWARD], f"<{AWKWARD}> ")])
def test_docker_is_asked_for_the_entrypoint_and_confines_the_tool(project, monkeypatch, words, printed):
    docker = project.add("programs/docker", DOCKER_ON_THE_HOST)
    docker.chmod(0o755)
    monkeypatch.setenv("PATH", str(docker.parent), prepend=":")
    project.configure(local={"type": "local", "runtime": "docker"})
    project.describe(tool("", None, {"baseCommand": words}))
    project.says()
    assert project.outputs() == {"out.stdout": printed}
    call = docker.with_suffix(".run").read_text()
    assert "--network none" in call and f"destination={project.workspace},readonly" in call
