"""Rules with `script:`, `wrapper:` and `run:`, on nodes that have no Snakemake."""

import os
import re
import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from engines.snakemake.user import results_in
from runs.projects import CHECKOUT, until_exists, wait_for
from runs.test_secrets import files_with

from job_controller.conda import ENGINE_CONDA

KINDS = Path(__file__).with_name("program_kinds")
WRITES = 'open(snakemake.output[0], "w").write("{}")\n'


@contextmanager
def serving(folder):
    """Gives the option that has Snakemake take wrappers from a server on loopback."""
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"--wrapper-prefix=http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def assert_kinds_are_like_plain(project):
    shutil.copytree(KINDS, project.folder, dirs_exist_ok=True)
    hidden = project.folder.parent / "hidden"
    hidden.mkdir()
    (hidden / "sample.txt").touch()
    project.environment |= {"ONLY_HERE": str(hidden), "WORD": "given"}
    plain = shutil.copytree(project.folder, project.root / "plain")
    with serving(KINDS / "wrappers") as wrappers:
        project.snakemake(wrappers, executor=("--cores", "2"), folder=plain)
        project.snakemake(wrappers)
    assert results_in(project.folder) == results_in(plain)
    assert "given given Pair(left=1, right=2)\nhello given results/sh prefix sample" in project.made(
        "results/run"
    )
    assert not list(project.folder.glob(".snakemake/scripts/*"))


def test_each_kind_gives_the_files_of_plain_snakemake(project):
    assert_kinds_are_like_plain(project)


@pytest.mark.slow
def test_a_script_needs_no_snakemake_on_the_cluster_and_an_edit_reruns_it(cluster):
    cluster.snakefile('rule a:\n    output: "out"\n    script: "a.py"\n')
    cluster.add("a.py", "import sys\nprint(sys.modules['snakemake'].__file__, file=open('out', 'w'))\n")
    cluster.add(".gitignore", ".snakemake\n")
    cluster.snakemake()
    assert "snakemake.zip/snakemake/" in cluster.made("out")
    made = (cluster.folder / "out").stat().st_mtime_ns
    os.utime(cluster.add("a.py", WRITES.format("new")), ns=(made + 1000, made + 1000))
    cluster.snakemake()
    assert cluster.made("out") == "new"


@pytest.mark.slow
def test_a_script_that_is_edited_while_its_job_runs_is_run_again(project):
    gate = project.root / "gate"
    project.snakefile('rule a:\n    output: "out"\n    script: "a.sh"\n')
    project.add("a.sh", f"touch {project.root}/began; {until_exists(gate)}; echo old > out")
    process = project.start_snakemake()
    wait_for((project.root / "began").exists, "the script")
    project.add("a.sh", "echo new > out")
    gate.touch()
    project.finish_snakemake(process)
    assert project.made("out") == "old\n"
    project.snakemake()
    assert project.made("out") == "new\n"


@pytest.mark.slow
def test_only_packages_from_an_index_are_asked_for_beside_python(project):
    project.snakefile(
        """
        import own, tabulate
        rule block:
            input: "bare", "plain"
            output: "block"
            run:
                import jinja2
                open("block", "w").write(tabulate.tabulate([[own.__name__]]))
        rule script:
            output: "{name,bare|plain}"
            script: "{wildcards.name}.py"
        """
    )
    project.add("site/own-1.dist-info/METADATA", "Name: own\nVersion: 1\n")
    project.add("site/own-1.dist-info/RECORD", "own.py,,\n")
    project.add("site/own-1.dist-info/direct_url.json", '{"url": "file:///own", "dir_info": {}}')
    project.environment["PYTHONPATH"] = f"{CHECKOUT}:{project.add('site/own.py', '').parent}"
    project.add("helper.py", "import tabulate\n")
    project.add("bare.py", "import helper\n" + WRITES)
    project.add("plain.py", "import os, yaml\n" + WRITES)
    project.snakemake()
    asked = {job.spec.name: job.spec.options.get(ENGINE_CONDA, {}).get("files", {}) for job in project.jobs()}
    packages = {name: re.findall(r"(\w+)==", files.get("pip-0.txt", "")) for name, files in asked.items()}
    assert packages["block"] == ["Jinja2", "tabulate"] and packages["script (name=bare)"] == ["tabulate"]
    assert not asked["script (name=plain)"]


def test_what_cannot_run_is_refused_before_any_job_and_old_outputs_stay(project):
    project.snakefile(
        """
        import os, threading
        envvars: "KEY"
        LOCK = threading.Lock()
        rule all:
            input: "perl", "locked", "source", "wrapped", "secret"
        rule first:
            output: "first"
            shell: "touch first"
        rule perl:
            input: "first"
            output: "perl"
            script: "a.pl"
        rule locked:
            output: "locked"
            run: LOCK.acquire()
        rule source:
            output: "source"
            run: workflow.source_path("x")
        rule wrapped:
            output: "wrapped"
            wrapper: "file:nowhere"
        rule secret:
            output: "secret"
            params: os.environ["KEY"]
            script: "a.py"
        """
    )
    project.add("a.py", "")
    project.add("a.pl", "")
    project.environment["KEY"] = "it's hush"
    old = [project.add(name, "old") for name in ("first", "perl", "locked")]
    said = project.snakemake("--forceall", status=1)
    for words in (
        r"line 10, rule perl: Cannot prepare its script: Script must be one of",
        r"rule locked: .*cannot pickle '_thread.lock'.*localrules",
        r"rule source: .*workflow.source_path",
        r"rule wrapped: .*Unable to locate wrapper",
        r"rule secret: The value of KEY would be stored",
    ):
        assert re.search(words, said), said
    assert not project.jobs() and [path.read_text() for path in old] == ["old"] * 3


@pytest.mark.slow
def test_a_failure_names_its_line_and_keep_going_spares_a_refused_rules_output(project):
    project.snakefile(
        """
        import os
        envvars: "KEY"
        rule all:
            input: "broken", "perl", "length"
        rule broken:
            output: "broken"
            run:
                print("before")
                raise ValueError("no reads")
        rule perl:
            output: "perl"
            script: "a.pl"
        rule length:
            output: "length"
            params: os.environ["KEY"]
            run: open("length", "w").write(params[0].upper())
        """
    )
    project.add("perl", "old")
    project.add("a.pl", "")
    project.environment["KEY"] = "hush-7f3a"
    said = project.snakemake("--forceall", "--keep-going", status=1)
    assert re.search(r'Snakefile", line 10, in \w+\n.*raise ValueError.*\n.*ValueError: no reads', said), said
    assert (project.made("perl"), project.made("length")) == ("old", "HUSH-7F3A")
    assert files_with("hush-7f3a", project.state_dir) == []
