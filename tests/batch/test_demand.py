"""How many allocations there should be. No cluster is needed."""

import pytest

from job_controller_batch.needs import Packing
from job_controller_batch.steps.allocations.demand import Load, Stage, expected, needless, shortfall
from job_controller_batch.steps.allocations.roster import Order, Roster

OPEN, QUEUED, ASKED, CLOSED, GONE = Stage


def load(stage, running=0, steps=0, at=0):
    order = Order(token=f"{stage.name}-{at}", shape="shape", slots=4, asked_at=at, first_job="job")
    return Load(order, [stage], [running], bool(steps + running))


@pytest.mark.parametrize(
    ("loads", "waiting", "more"),
    [
        ([], 1, 1),
        ([], 5, 2),
        ([], 1000, 3),
        ([load(OPEN)], 4, 0),
        ([load(OPEN, running=4)], 1, 1),
        ([load(OPEN, running=4), load(QUEUED)], 4, 0),
        ([load(ASKED)], 2, 0),
        ([Load(load(OPEN).order, [OPEN, GONE, QUEUED], [4, 4, 0])], 1000, 1),
        ([load(CLOSED), load(GONE, running=4)], 1000, 3),
        ([load(CLOSED, running=1)] * 2, 1000, 1),
        ([load(CLOSED, running=1)] * 3, 1, 0),
    ],
)
def test_more_are_asked_for_while_steps_wait(loads, waiting, more):
    assert shortfall(loads, waiting, Packing(allocations=3, steps_at_once=4, linger=1)) == (more, 4)


def test_an_allocation_that_does_not_stay_is_no_larger_than_its_steps_need():
    assert [shortfall([], waiting, Packing(steps_at_once=4)) for waiting in (2, 5)] == [(1, 2), (2, 4)]


def test_steps_expect_the_youngest_open_allocation_or_else_the_first_in_the_queue():
    others = [load(ASKED), load(CLOSED), load(GONE)]
    queued = [load(QUEUED, at=2), load(QUEUED, at=1)]
    assert expected(others) is None
    assert expected(others + queued).order.token == "QUEUED-1"
    assert expected([*queued, load(OPEN, at=3), load(OPEN, at=4)]).order.token == "OPEN-4"


@pytest.mark.parametrize(
    ("waiting", "is_leaving", "stages"),
    [
        (1, False, [GONE]),
        (1, True, [GONE]),
        (0, False, [QUEUED, CLOSED, GONE]),
        (0, True, [OPEN, QUEUED, CLOSED, GONE]),
    ],
)
def test_only_allocations_with_no_work_are_dismissed(waiting, is_leaving, stages):
    loads = [load(stage, steps=steps) for steps in (0, 1) for stage in Stage]
    assert [
        each.stage for each in needless(loads, steps_wait=bool(waiting), keeps_idle=not is_leaving)
    ] == stages


def test_the_roster_of_version_1_opens_and_a_damaged_one_is_empty(tmp_path):
    path = tmp_path / "allocations.json"
    path.write_text(
        '{"version":1,"allocations":[{"token":"0123456789ab","shape":"5e","asked_at":1.5,"is_accepted":true,'
        '"cluster":"","batch_id":"7","is_dismissed":false,"last_job":"job"}]}'
    )
    Roster(path).put(load(OPEN).order)
    assert [each.batch_id for each in Roster(path).by_token.values()] == ["7", ""]
    path.write_text("")
    assert Roster(path).by_token == {}
