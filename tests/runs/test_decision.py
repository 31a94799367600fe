"""The pure parts of `run --resume`: run or keep, which steps are tied, and what a text names."""

from dataclasses import replace

import pytest

from job_controller.core.jobs import JobSpec
from job_controller.core.states import State
from job_controller.runs.reuse.decision import Case, decide, dragged_along, ties
from job_controller.runs.reuse.names import Mentions, is_litter, naming_part
from job_controller.runs.reuse.values import FOLDER, Effect, Recipe, Try, VisibleInputs, is_chosen

SPEC = JobSpec(name="fit", workspace="/w", image="bash:5", command="fit")
KEPT = "kept: nothing that it uses has changed"


def recipe(**changes):
    return Recipe.of(replace(SPEC, **changes))


def edited():
    return "own changed"


EARLIER = Try(
    key="1", number=1, label="fit", stage="fit", workdir=None, recipe=recipe(), visible=VisibleInputs()
)
VOID = replace(EARLIER, void="it is void")


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({}, KEPT),
        ({"earlier": None}, "runs: it has not run before"),
        ({"state": None}, "runs: it has not run before"),
        ({"state": State.FAILED}, "runs: it failed"),
        ({"state": State.FAILED, "keep": True}, "runs: it failed, so it has no whole results for --keep"),
        ({"state": State.STOPPED}, "runs: it was stopped"),
        ({"state": State.FAILED, "unfetched": True}, "goes on"),
        ({"state": State.FAILED, "unfetched": True, "reads": edited}, "runs: own changed"),
        ({"state": State.RUNNING}, "goes on"),
        ({"state": State.PENDING, "reads": edited}, "runs: own changed"),
        ({"state": State.RUNNING, "reads": edited, "keep": True}, "goes on: --keep names it"),
        ({"recipe": recipe(command="fit 2")}, "runs: its command changed"),
        ({"recipe": recipe(image="bash:4")}, "runs: its image changed"),
        ({"recipe": recipe(env={"A": "b"})}, "runs: its environment changed"),
        ({"recipe": recipe(options={"cvmfs_mounts": "['a']"})}, "runs: its environment changed"),
        ({"recipe": recipe(options={"slurm_partition": "long"}, backend="other")}, KEPT),
        ({"reads": edited}, "runs: own changed"),
        ({"deleted": ["out"]}, "runs: its results are missing: out"),
        ({"edited": ["out"]}, "runs: its results were edited: out"),
        ({"edited": ["out"], "keep": True}, "kept: --keep names it, although its results were edited"),
        ({"tied": "it is tied"}, "runs: it is tied"),
        ({"earlier": VOID, "keep": True}, "runs: it is void"),
        ({"rerun": True, "keep": True}, "runs: --rerun names it"),
        ({"newer": ["select"]}, "runs: select ran again"),
    ],
)
def test_decide(facts, expected):
    unchanged = {"recipe": recipe(), "earlier": EARLIER, "state": State.FINISHED}
    assert str(decide(Case(**unchanged | facts))).startswith(expected)


@pytest.mark.parametrize(
    ("effects", "can_undo", "expected"),
    [
        ([("a", {"x": "1"}), ("b", {"y": "1"})], False, ""),
        ([("a", {"x": FOLDER}), ("b", {"x": FOLDER})], False, ""),
        ([("a", {"x": "1"}), ("b", {"x": None})], False, "ab"),
        ([("a", {"x": "1"}), ("b", {"x": "2"})], True, ""),
        ([("abc", {"x": "1"})], True, "abc"),
        ([("ab", {"x": "1"}), ("c", {"y": "1"}), ("a", {"y": "2"}), ("d", {"z": "1"})], False, "abc"),
    ],
)
def test_the_steps_that_run_again_with_b(effects, can_undo, expected):
    made = [Effect(number=n, owners=tuple(owners), wrote=wrote) for n, (owners, wrote) in enumerate(effects)]
    assert "".join(sorted(dragged_along("b", ties(made, lambda *_: can_undo)))) == expected


FILES = ["code/fit.py", "data/1.csv", "data/my file.txt", "top.cfg"]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("python ./code/fit.py", "code/fit.py"),
        ("x --config=/w/top.cfg", "top.cfg"),
        ('x "${REANA_WORKSPACE}"/top.cfg', "top.cfg"),
        ("x /w2/top.cfg /etc/top.cfg", ""),
        ("cd /w && . top.cfg", "top.cfg"),
        ("cd /w/data && test -e 1.csv", "data/1.csv"),
        ("x -ctop.cfg", "top.cfg"),
        ("root -q 'code/fit.py(\"top.cfg\")'", "code/fit.py,top.cfg"),
        ("cat 'data/my file.txt'", "data/my file.txt"),
        (r"cat data/my\ file.txt", "data/my file.txt"),
        ("cat data/*.csv", "data/1.csv"),
        ("cat data/$n.csv", "data/1.csv"),
        ("ls data/", "data/1.csv,data/my file.txt"),
        ("echo $((2 * 3))", ""),
        (
            naming_part("a.py", "code = 1\nexists(f'data/{n}.csv') or exists('top.' + kind)"),
            "data/1.csv,top.cfg",
        ),
        (naming_part("a.sh", "# exit code\na * $b / c ."), ""),
    ],
)
def test_what_a_text_names(text, named):
    assert ",".join(filter(Mentions([text], "/w").cover, FILES)) == named


def test_patterns_and_litter():
    fitting = ["row_1/cell_0", "row/cell", "row", "row_1", "*/cell_?"]
    assert [p for p in [*fitting, "row_2", "cell"] if is_chosen("row_1/cell_0", "row/cell", [p])] == fitting
    litter = ["code/.fit.py.swp", "a~", "a/__pycache__/b.pyc", ".#a", "#a#"]
    assert list(filter(is_litter, [*litter, "a.swp", "a~b", "b.pyc", ".env"])) == litter
