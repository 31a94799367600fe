"""`compare` between two local backends."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from runs.projects import EXAMPLES, LOCAL, serial, stage, yadage

from job_controller.core.jobs import Job, JobSpec
from job_controller.core.states import State
from job_controller.runs.comparison.trees import digests
from job_controller.watching.phases import seconds_spent

ON_B = "[[ `printenv REANA_WORKSPACE` = *-b ]]"


@pytest.fixture
def compare(project):
    project.configure(a=LOCAL, b=LOCAL)
    return lambda *arguments, status=0: (
        project.call("compare", project.reana_yaml, "--backends", "a,b", *arguments, status=status).stdout
    )


def test_the_nested_example_agrees_and_each_step_is_timed(project, compare):
    project.reana_yaml = EXAMPLES / "nested/reana.yaml"
    report = compare()
    assert "The runs agree. Paths compared: 23." in report
    assert len(re.findall(r"^\S+ +[ab]( +\d+\.\d\d s){4} +finished$", report, re.MULTILINE)) == 20


def test_noise_is_named_unless_it_is_ignored(project, compare):
    project.write(serial("seq 5 > result.txt", "head -c 9 /dev/urandom > noise.bin", "cp noise.bin copy.bin"))
    report = compare(status=1)
    assert "noise.bin: differs between a and b" in report
    assert "result.txt" not in report
    assert report.endswith("The first step whose results differ: s2\n")
    compare("--ignore", "*.bin")


def test_every_kind_of_difference(project, compare):
    on_b = "sed -i s/7/seven/ text; chmod +x tool; touch extra; rm missing kind; mkdir kind; ln -sfn b link"
    make = f"cd {{dir}}; seq 9 > text; touch tool missing kind; ln -s a link; if {ON_B}; then {on_b}; fi"
    project.write(yadage(stage("own", "echo {dir} > {dir}/path"), stage("make", make, ["own"])))
    verdict = json.loads(compare("--json", status=1))
    found = {each["path"]: (each["kind"], each["diff"]) for each in verdict["differences"]}
    assert found == {
        "make/extra": ("extra", ""),
        "make/kind": ("type", ""),
        "make/link": ("content", "--- a\n+++ b\n@@ line 1 @@\n-a link to a\n+a link to b"),
        "make/missing": ("missing", ""),
        "make/text": ("content", "--- a\n+++ b\n@@ line 6 @@\n 6\n-7\n+seven\n 8"),
        "make/tool": ("executable", ""),
        "own/path": ("workspace_path", ""),
    }
    assert (verdict["agree"], verdict["first_differing_step"]) == (False, "make")


def test_the_workspaces_own_path_is_reported_and_is_no_disagreement(project, compare):
    project.write(serial("pwd > where; ln -s `pwd`/where link"))
    assert compare().count("differs only by the workspace's path") == 2


def test_equal_files_do_not_make_up_for_a_failed_run(project, compare):
    project.write(serial(f"echo why; ! {ON_B}"))
    assert re.search(r"(?s)The run on b failed. The step s1 failed.*\| why", compare(status=1))


def test_nothing_runs_unless_every_backend_is_known(project):
    project.write(serial("true"))
    assert (
        "no backend 'lsf'"
        in project.call("compare", project.folder, "--backends", "local,lsf", status=1).stderr
    )
    assert project.jobs() == []


@given(st.lists(st.text("/wab", max_size=6).map(str.encode), max_size=5), st.integers(1, 9))
def test_a_workspaces_path_is_found_across_chunks(pieces, size):
    def portable(workspace, size):
        content = workspace.join(pieces)
        return digests([content[n : n + size] for n in range(0, len(content), size)], workspace)[1]

    assert portable(b"/w/1", size) == portable(b"/w/2-long", 100)
    assert portable(b"/w/1", size) != digests([b"/w/1".join(pieces), b"!"], b"/w/1")[1]


@pytest.mark.parametrize(
    ("times", "details", "expected"),
    [
        ({"pending": 2, "running": 5, "collecting": 9}, {}, [2, 3, 4, 1]),
        ({"pending": 2, "running": 8, "collecting": 9}, {"run_seconds": 3}, [2, 4, 3, 1]),
        ({"pending": 2, "collecting": 9}, {"run_seconds": 1}, [2, 6, 1, 1]),
        ({"running": 1, "collecting": 9}, {"run_seconds": 7}, [1, 0, 7, 1]),
        ({}, {}, [10, 0, 0, 0]),
    ],
)
def test_times_where_states_were_skipped(times, details, expected):
    spec = JobSpec(name="", workspace="/w", image="i", command="")
    job = Job(
        id="1", spec=spec, state=State.FAILED, times={"accepted": 0, **times, "failed": 10}, details=details
    )
    assert list(seconds_spent(job).values()) == expected
