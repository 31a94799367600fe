"""The pure parts of `run --resume`: run or keep, which steps are tied, and what a text names."""

from dataclasses import replace

import pytest

from job_controller.core.jobs import JobSpec
from job_controller.core.states import State
from job_controller.runs.ignoring import is_litter
from job_controller.runs.reuse.decision import Case, decide, dragged_along, ties
from job_controller.runs.reuse.names import KnownPaths, plainly_named, possibly_named, words_in, words_in_file
from job_controller.runs.reuse.values import FOLDER, Effect, Listing, Recipe, Try, VisibleInputs, is_chosen

SPEC = JobSpec(name="fit", workspace="/w", image="bash:5", command="fit")
KEPT = "kept: nothing that it uses has changed"


def recipe(**changes):
    return Recipe.of(replace(SPEC, **changes))


def visible(own="1", other="1", lib="1", result="1", unnamed=("lib",)):
    inputs = {name: content for name, content in {"own": own, "other": other, "lib": lib}.items() if content}
    return VisibleInputs(
        inputs=Listing.of(inputs),
        unnamed=Listing.of({name: inputs[name] for name in unnamed if name in inputs}),
        upstream=Listing.of({"result": result} if result else {}),
        named={"own": own} if own else {},
    )


EARLIER = Try(key="1", number=1, label="fit", stage="fit", workdir=None, recipe=recipe(), visible=visible())
ADOPTED = replace(EARLIER, is_adopted=True, visible=VisibleInputs(inputs=visible().inputs))
VOID = replace(EARLIER, void="it is void")


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({}, KEPT),
        ({"earlier": None}, "runs: it has not run before"),
        ({"state": None}, "runs: it has not run before"),
        ({"state": State.FAILED}, "runs: it failed"),
        ({"state": State.FAILED, "keep": True}, "runs: it failed"),
        ({"state": State.STOPPED}, "runs: it was stopped"),
        ({"state": State.FAILED, "unfetched": True}, "goes on"),
        ({"state": State.FAILED, "unfetched": True, "visible": visible(own="2")}, "runs: own changed"),
        ({"state": State.RUNNING}, "goes on"),
        ({"state": State.PENDING, "visible": visible(own="2")}, "runs: own changed"),
        ({"state": State.RUNNING, "visible": visible(own="2"), "keep": True}, "goes on: --keep names it"),
        ({"recipe": recipe(command="fit 2")}, "runs: its command changed"),
        ({"recipe": recipe(image="bash:4")}, "runs: its image changed"),
        ({"recipe": recipe(env={"A": "b"})}, "runs: its environment changed"),
        ({"recipe": recipe(options={"cvmfs_mounts": "['a']"})}, "runs: its environment changed"),
        ({"recipe": recipe(options={"slurm_partition": "long"}, backend="other")}, KEPT),
        ({"visible": visible(own=None)}, "runs: own changed"),
        ({"visible": visible(other="2")}, KEPT),
        ({"visible": visible(other=None)}, KEPT),
        ({"visible": visible(unnamed=("lib", "other"))}, KEPT),
        (
            {"visible": visible(other="2", unnamed=("lib", "other"))},
            "runs: other changed, which no step names",
        ),
        ({"visible": visible(lib="2")}, "runs: lib changed, which no step names"),
        ({"visible": visible(lib=None)}, "runs: lib changed, which no step names"),
        ({"visible": visible(lib="2", unnamed=())}, "runs: lib changed"),
        ({"visible": visible(result="2")}, "runs: results of earlier steps changed: result"),
        ({"visible": visible(result=None)}, "runs: results of earlier steps changed: result"),
        ({"newer": ["select"]}, KEPT),
        ({"deleted": ["out"]}, "runs: its results are missing: out"),
        ({"edited": ["out"]}, "runs: its results were edited: out"),
        ({"edited": ["out"], "keep": True}, "kept: --keep names it, although its results were edited"),
        ({"tied": "it is tied"}, "runs: it is tied"),
        ({"earlier": VOID, "keep": True}, "runs: it is void"),
        ({"rerun": True, "keep": True}, "runs: --rerun names it"),
        ({"earlier": ADOPTED}, KEPT),
        ({"earlier": ADOPTED, "visible": visible(other="2")}, "runs: other changed, and an older release"),
        ({"earlier": ADOPTED, "newer": ["select"]}, "runs: select ran again"),
    ],
)
def test_decide(facts, expected):
    unchanged = {"recipe": recipe(), "visible": visible(), "earlier": EARLIER, "state": State.FINISHED}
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


TEXTS = {
    "code/fit.py": "import model\ncode = 1\nopen(f'data/{n}.csv')",
    "code/model.py": "",
    "code/plot.sh": "# exit code\na * $b / c .",
}
TREE = KnownPaths([*TEXTS, "data/1.csv", "data/my file.txt", "top.cfg"])
FIT = "code/fit.py,code/model.py,data/1.csv"


@pytest.mark.parametrize(
    ("command", "plainly", "possibly"),
    [
        ("bash ./code/plot.sh", "code/plot.sh", "code/plot.sh"),
        ("x --config=/w/top.cfg", "top.cfg", "top.cfg"),
        ('x "${REANA_WORKSPACE}"/top.cfg', "top.cfg", "top.cfg"),
        ("x /w2/top.cfg /etc/top.cfg", "", ""),
        ("cd /w && . top.cfg", "top.cfg", "top.cfg"),
        ("x -ctop.cfg", "top.cfg", "top.cfg"),
        ("root -q 'code/plot.sh(\"top.cfg\")'", "code/plot.sh,top.cfg", "code/plot.sh,top.cfg"),
        ("cat 'data/my file.txt'", "data/my file.txt", "data/my file.txt"),
        (r"cat data/my\ file.txt", "data/my file.txt", "data/my file.txt"),
        ("cat data/*.csv", "data/1.csv", "data/1.csv"),
        ("cat data/$n.csv", "", "data/1.csv"),
        ("ls data/", "data/1.csv,data/my file.txt", "data/1.csv,data/my file.txt"),
        ("python code/fit.py", "code/fit.py", FIT),
        ("python -m code.fit", "", FIT),
        ("echo $((2 * 3))", "", ""),
        ("tar cf x .", "", f"{FIT},code/plot.sh,data/my file.txt,top.cfg"),
    ],
)
def test_what_a_command_names(command, plainly, possibly):
    def files(paths):
        return {path for path in paths if not TREE.children(path)}

    words = words_in(command, "/w")
    assert files(plainly_named(TREE, words)) == set(plainly.split(",")) - {""}
    found = possibly_named(TREE, words, "", lambda path: words_in_file(path, TEXTS.get(path, ""), "/w"))
    assert files(found) == set(possibly.split(",")) - {""}


def test_patterns_and_litter():
    fitting = ["row_1/cell_0", "row/cell", "row", "row_1", "*/cell_?"]
    assert [p for p in [*fitting, "row_2", "cell"] if is_chosen("row_1/cell_0", "row/cell", [p])] == fitting
    litter = ["code/.fit.py.swp", "a~", "a/__pycache__/b.pyc", ".#a", "#a#"]
    assert list(filter(is_litter, [*litter, "a.swp", "a~b", "b.pyc", ".env"])) == litter
