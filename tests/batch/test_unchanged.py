"""Which files of a receipt are no writes."""

import pytest

from job_controller.staging import Entry, Index
from job_controller_batch.staging.receipts import parse_receipt, parse_time
from job_controller_batch.staging.unchanged import unchanged_files

OLD, NEW, OTHER = ("a" * 64, "b" * 64, "c" * 64)


@pytest.fixture
def index(tmp_path):
    """The step is staged in at generation 1. A sibling replaces its file, and another removes it."""
    index = Index(tmp_path / "index.sqlite")
    for seconds, sha256 in ((100, OLD), (200, NEW)):
        time = seconds * 10**9 + 5 * 10**8
        index.record({b"d/f": Entry("f", 0o644, 1, time, time + 1, 7)}, checksums={b"d/f": sha256})
    index.record({b"d/f": None})
    yield index
    index.close()


def receipt(sha256=OLD, mode=644, mtime="100.5", ctime="300.1", isolation="overlay", began=150, more=()):
    records = ["job-controller receipt 1", f"isolation={isolation}", f"began={began}", *more]
    records += [f"entry f {mode} 1 {mtime} {ctime} 9 ./d/f", f"{sha256}  ./d/f", "end", ""]
    return parse_receipt("\0".join(records).encode())


@pytest.mark.parametrize(
    ("facts", "is_unchanged"),
    [
        ({}, True),
        ({"sha256": OTHER}, False),
        ({"mode": 755}, False),
        ({"mtime": "100.0"}, False),
        ({"mtime": "100.0", "ctime": "300.0"}, True),  # a disk that keeps whole seconds
        ({"mtime": "-"}, False),
        ({"more": ["deleted ./d"]}, False),
        ({"sha256": NEW, "mtime": "200.5"}, True),
        # The same write as the sibling's, in the same tick.
        ({"sha256": NEW, "mtime": "200.5", "ctime": "200.5"}, False),
        ({"sha256": NEW, "mtime": "200.5", "isolation": "copy"}, False),
        ({"sha256": NEW, "mtime": "200.5", "isolation": "copy", "began": 250}, True),
    ],
)
def test_a_file_is_judged_against_the_versions_that_the_step_can_have_seen(index, facts, is_unchanged):
    assert bool(unchanged_files(receipt(**facts), 1, index.files_since)) == is_unchanged


def test_a_version_from_before_the_stage_in_is_a_write_and_can_be_forgotten(index):
    assert not unchanged_files(receipt(), 2, index.files_since)
    index.forget_files_before(2)
    assert [file.sha256 for file in index.files_since(1, b"d/f")] == [NEW]


def test_times_before_1970():
    assert parse_time(b"-86401.7500000000") == -86400_250_000_000
