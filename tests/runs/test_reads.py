"""`--resume` goes by what steps were seen to open, and `why` tells it."""

import hashlib
import json
import shutil
import socket
import sys
from contextlib import closing

import pytest
from lab import Registry
from lab.images import cached_images
from runs.projects import IMAGE, LOCAL, serial, stage, step, until_exists, wait_for, yadage
from runs.test_edits import resume, run

from job_controller.core.homes import Home
from job_controller.runs.record import Record
from job_controller.runs.reuse.history import Seen
from job_controller.runs.reuse.reads import versions_read
from job_controller.runs.reuse.values import UNKNOWN, Listing, Recipe, Try, VisibleInputs
from job_controller.workspace.observation import Observation
from job_controller.workspace.scan import Entry
from job_controller_local import step_folder


def with_data(project, *commands, **files):
    for name, text in {"run1.csv": "1\n", "run2.csv": "2\n", "notes": "", **files}.items():
        project.add(f"data/{name}", text)
    project.write(serial(*commands), inputs={"directories": ["data"]})
    run(project)


def test_only_the_steps_that_opened_a_file_run_again(project):
    with_data(
        project, "cat $(echo vsc.1nur/atad | rev) > a", "wc -c data/run1.csv > b", "cat data/run2.csv > c"
    )
    project.add("data/run1.csv", "11\n")
    assert (resume(project), project.result("a")) == (["s1", "s2"], "11\n")
    project.add("data/notes", "read by none")
    assert resume(project) == []


def test_a_new_file_counts_for_those_that_list_or_name_it_or_else_for_all(project):
    with_data(project, "true", "ls $(echo atad | rev) > a", "test -e data/new && touch b; true")
    project.add("data/new", "")
    assert resume(project) == ["s2", "s3"]
    project.write(serial("true"), inputs={"directories": ["data"]})
    resume(project)
    project.add("data/newer", "")
    assert resume(project) == ["s1"]
    assert "data/newer came or went" in project.said


def test_python_depends_on_its_modules_and_not_on_the_rest_of_their_folder(project):
    python = f"{sys.executable} -S data/main.py"
    with_data(project, f"{python} > a", f"{python} > b", **{"main.py": "import lib", "lib.py": "print(1)"})
    project.add("data/notes", "edited")
    assert resume(project) == []
    project.add("data/lib.py", "print(22)")
    assert (resume(project), project.result("b")) == (["s1", "s2"], "22\n")


def test_a_link_on_the_way_counts(project):
    with_data(project, "ln -s data/run1.csv link", "cat $(echo knil | rev) > a")
    project.write(
        serial("ln -s data/run2.csv link", "cat $(echo knil | rev) > a"), inputs={"directories": ["data"]}
    )
    assert (resume(project), project.result("a")) == (["s1", "s2"], "2\n")


def test_an_unobserved_step_depends_on_all_and_the_plan_says_why(project, monkeypatch):
    monkeypatch.setattr(step_folder, "MOST_OBSERVED", 1)
    with_data(project, "true")
    assert resume(project) == []
    project.add("data/notes", "edited")
    assert resume(project) == ["s1"]
    assert (
        "data/notes changed, and it may have read any file: the workspace has over 1 folders" in project.said
    )


def test_a_job_that_goes_on_is_judged_again_at_its_end(project):
    project.add("data/in", "old")
    hold = f"touch {project.root}/began; {until_exists(project.root / 'go')}"
    project.write(serial(f"cat $(echo ni/atad | rev) > a; {hold}"), inputs={"directories": ["data"]})
    process = project.start_run()
    project.wait_until_running(process, "s1")
    project.kill(process)
    wait_for((project.root / "began").exists, "the command")
    assert project.states() == [("s1", "running")]
    project.add("data/in", "new")
    process = project.start_run("--resume")
    assert any("s1 goes on" in line for line in process.stdout)
    (project.root / "go").touch()
    project.finish(process)
    assert project.result("a") == "new"


def test_a_new_run_starts_without_the_last_ones_results(project):
    project.write(serial("echo 1 >> a", "echo 2 >> b"), outputs={"files": ["a", "b"]})
    run(project)
    run(project)
    run(project, "-o", "FROM=s2")
    assert (project.result("a"), project.result("b")) == ("1\n", "2\n")


def test_an_edit_of_a_script_that_a_shell_rule_calls_reruns_that_rule(project):
    project.add("Snakefile", 'rule b:\n  input: "a"\n  output: "b"\n  shell: "bash code/b.sh > b"\n'
        'rule a:\n  output: "a"\n  shell: "bash code/a.sh > a"\n')  # fmt: skip
    for name, text in {"a.sh": "echo a", "b.sh": "wc a >&2; . code/inner.sh", "inner.sh": "echo old"}.items():
        project.add(f"code/{name}", text)
    project.write({"type": "snakemake", "file": "Snakefile"}, inputs={"directories": ["code"]})
    project.run()
    project.add("code/inner.sh", "echo new")
    project.run("--resume")
    assert ([job.label for job in project.jobs()], project.result("b")) == (["a", "b", "b"], "new\n")
    a, _, b = project.jobs()
    why = json.loads(project.call("why", "b", "--json").stdout)
    assert (why["sha256"], why["made_by"]) == (hashlib.sha256(b"new\n").hexdigest(), [b.id])
    assert [(each["job"], each["node"]) for each in why["steps"]] == [
        (job.id, socket.gethostname()) for job in (b, a)
    ]
    read = {each["path"]: (each["sha256"], each["made_by"]) for each in why["steps"][0]["read"]}
    assert read["code/inner.sh"] == (hashlib.sha256(b"echo new").hexdigest(), []) and read["a"][1] == [a.id]
    (project.workspace / "a").write_text("edited")
    assert "a  sha256:\N{EN DASH}  made by a" in project.call("why", "b").stdout
    assert "changed or removed since" in project.call("why", "a").stdout


def test_why_and_the_report_lead_back_to_the_inputs(project):
    project.add("data/in", "1\n")
    stages = [
        stage("a", "cat {dir}/../data/i? > {dir}/out"),
        stage("b", "cat {dir}/../a/out > {dir}/out", ["a"]),
    ]
    project.write(yadage(*stages), inputs={"directories": ["data"]}, outputs={"files": ["b/out"]})
    run(project)
    resume(project, "--rerun", "b")
    a, superseded, b = project.jobs()
    sha256 = hashlib.sha256(b"1\n").hexdigest()
    why = json.loads(project.call("why", project.workspace / "b/out", "--json").stdout)
    assert (why["sha256"], why["made_by"], why["changed_since"]) == (sha256, [b.id], False)
    assert [(each["step"], each["image"], each["read"]) for each in why["steps"]] == [
        ("b", "none", [{"path": "a/out", "sha256": sha256, "made_by": [a.id]}]),
        ("a", "none", [{"path": "data/in", "sha256": sha256, "made_by": []}]),
    ]
    (project.workspace / "b/out").write_text("edited")
    text = project.call("why", "b/out").stdout
    assert f"data/in  sha256:{sha256}  made by no step" in text and "changed or removed since" in text
    assert "no record of a file absent" in project.call("why", "absent", status=1).stderr
    project.call("report")
    current, apart = (project.root / "report.html").read_text().split("Superseded tries")
    assert f'href="#made-{b.id}"' in current and f'id="made-{a.id}"' in current
    assert superseded.id[:8] in apart and superseded.id[:8] not in current


@pytest.mark.slow
def test_the_image_that_ran_and_the_backends_settings_count(project, lab, workspace):
    image = lab.scratch / f"{workspace.name}.sif"
    image.write_bytes(cached_images()[1].read_bytes())
    settings = {"image_map": {IMAGE: str(image)}}
    project.configure(slurm=lab.backend_config(**settings), local=LOCAL)
    project.workspace = workspace / "run"
    project.write(serial("true"))
    run(project)
    assert resume(project) == []
    assert project.jobs()[0].progress.image.startswith(f"{image} ")
    image.write_bytes(cached_images()[1].read_bytes())
    assert resume(project) == ["s1"]
    for key, value in {"setup": "export A=1", "binds": ["/etc:/other:ro"], "container": "none"}.items():
        project.configure(slurm=lab.backend_config(**settings, **{key: value}), local=LOCAL)
        assert "s1 runs" in run(project, "--resume", "--dry-run")
    with Registry() as registry:
        project.configure(slurm=lab.backend_config(cache={"tag_lifetime": 0}))
        project.write(serial("cat /marker > a", environment=f"{registry.address}/tool:1"))
        for marker, again in [("first", ["s1"]), ("first", []), ("second", ["s1"])]:
            registry.push("tool:1", marker)
            assert (resume(project), project.result("a")) == (again, marker)


@pytest.mark.parametrize(
    ("found", "read"), [((1, 1), {}), ((1, 2), {"job.sh": "new"}), ((1, 3), {"job.sh": UNKNOWN})]
)
def test_a_step_that_waited_is_recorded_with_the_version_that_it_found(tmp_path, found, read):
    with closing(Record(Home(tmp_path))) as record:
        history = record.history()
    history.see({"job.sh": Seen(Entry("f", 0o644, 1, 1), "old")})
    visible = VisibleInputs(Listing.of({"job.sh": "old"}))
    names = dict.fromkeys(["key", "label", "stage", "workdir"], "a")
    attempt = Try(**names, number=history.next_number(), recipe=Recipe("", "", ""), visible=visible)
    history.see({"job.sh": Seen(Entry("f", 0o644, 1, 2), "new")})
    assert versions_read(history, attempt, Observation({"job.sh": found})) == read


def test_an_edit_behind_a_link_that_is_no_input_counts(project):
    project.workspace = project.folder
    near, far = project.add("../store/a", "1\n"), project.add("../far/b", "2\n")
    (project.folder / "data").symlink_to("../store")
    (near.parent / "more").symlink_to(far.parent)
    (far.parent / "back").symlink_to(near.parent)
    project.write(serial("cat $(echo atad | rev)/a $(echo atad | rev)/more/b > all"))
    run(project)
    assert resume(project) == []
    near.write_text("3\n")
    assert (resume(project), project.result("all")) == (["s1"], "3\n2\n")
    far.write_text("4\n")
    assert (resume(project), project.result("all")) == (["s1"], "3\n4\n")


@pytest.mark.slow
@pytest.mark.parametrize("is_local", [True, False])
def test_an_edit_deep_in_an_image_folder_counts(project, lab, workspace, apptainer, is_local):
    image = shutil.copytree(cached_images()[0], lab.scratch / f"image-{workspace.name}", symlinks=True)
    (image / "etc/marker").write_text("old")
    settings = {"image_map": {IMAGE: str(image)}}
    local = {"type": "local", "runtime": "apptainer", **settings}
    project.configure(only=local if is_local else lab.backend_config(**settings))
    project.workspace = workspace / "run"
    project.write(serial("cat /etc/marker > a"))
    run(project)
    (image / "etc/marker").write_text("new")
    assert (resume(project), project.result("a")) == (["s1"], "new")
    assert resume(project) == []


@pytest.mark.slow
def test_a_moved_tag_counts_with_apptainer_on_this_machine(project, apptainer, monkeypatch):
    project.configure(local={"type": "local", "runtime": "apptainer"})
    monkeypatch.setenv("APPTAINER_CACHEDIR", str(project.root / "cache"))
    monkeypatch.setenv("APPTAINER_NOHTTPS", "true")
    with Registry() as registry:
        project.write(serial("cat /marker > a", environment=f"{registry.address}/tool:1"))
        registry.push("tool:1", "first")
        run(project)
        assert resume(project) == []
        registry.push("tool:1", "second")
        assert (resume(project), project.result("a")) == (["s1"], "second")
    assert resume(project) == []


@pytest.mark.slow
def test_a_step_that_read_a_newer_script_after_the_queue_is_not_the_old_ones_result(project, lab, workspace):
    project.configure(slurm=lab.backend_config(container="none"), local=LOCAL)
    project.workspace = project.folder = workspace
    project.reana_yaml, gate = workspace / "reana.yaml", project.root / "go"
    project.add("job.sh", "echo old")
    hold = stage("hold", step(until_exists(gate), resources=[{"compute_backend": "local"}]))
    late = stage("late", "sh {dir}/../job.sh > {dir}/out")
    project.write(yadage(late, hold, stage("sender", "true", ["hold"])), inputs={"files": ["job.sh"]})
    with lab.shim("sbatch", 'exec "$REAL" --begin=now+1hour "$@"'):
        process = project.start_run()
        wait_for(lambda: ("late", "pending") in project.states(), "the queue")
    project.add("job.sh", "echo new")
    gate.touch()
    wait_for(lambda: ("sender", "finished") in project.states(), "the next upload")
    (queued,) = [job.progress.backend_job_id for job in project.jobs() if job.label == "late"]
    lab.run(f"scontrol update JobId={queued} StartTime=now")
    project.finish(process)
    assert project.result("late/out") == "new\n"
    project.add("job.sh", "echo old")
    assert "late" in resume(project) and project.result("late/out") == "old\n"


@pytest.mark.slow
def test_snakemake_in_place_notices_scripts_that_are_no_inputs(project):
    project.workspace = project.folder
    project.add("Snakefile", 'rule all:\n  input: "a", "b"\n'
        'rule a:\n  output: "a"\n  shell: "bash code/a.sh > a"\n'
        'rule b:\n  output: "b"\n  shell: "bash $(echo b).sh > b"\n')  # fmt: skip
    scripts = [project.add(name, "echo old") for name in ("../store/a.sh", "b.sh")]
    (project.folder / "code").symlink_to("../store")
    project.write({"type": "snakemake", "file": "Snakefile"})
    project.configure(local=LOCAL | {"max_jobs": 1})
    project.run()
    for script in scripts:
        script.write_text("echo new")
    project.run("--resume")
    assert (project.result("a"), project.result("b")) == ("new\n", "new\n")
