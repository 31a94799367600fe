"""What version 1 stored still opens whole. The files come from a real run on the Slurm lab: never edit them.

Step s1 copied `input` to `out/copy`. Step s2 removed `doomed`, wrote `partial` and `link`, and failed.
"""

import hashlib
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from job_controller.core.homes import Home
from job_controller.core.journal import Journal
from job_controller.runs.record import Record
from job_controller.runs.workspaces import Workspace
from job_controller.workspace.index import Index
from job_controller_batch.staging.receipts import parse_receipt

STORED = Path(__file__).with_name("v1")
RUN = "29330a19-d9fe-4513-be67-707add58fc05"
PARTIAL = hashlib.sha256(b"half\n").hexdigest()


def restored(folder, name):
    path = folder / f"{name}.sqlite"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript((STORED / f"{name}.sql").read_text())
    return path


def test_a_step_that_fell_back_to_the_host_is_known_by_its_note(tmp_path):
    note = '"notes": ["This step runs on the host, not in the image bash: no container runtime can run it."]'
    with closing(sqlite3.connect(restored(tmp_path, "journal"))) as connection, connection:
        connection.execute(
            "UPDATE jobs SET progress = replace(progress, ?, ?) WHERE number = 1", ['"notes": []', note]
        )
    with closing(Journal(tmp_path)) as journal:
        assert [(job.progress.image_unused, job.progress.exit_code) for job in journal.jobs()] == [
            (True, 0),
            (False, 3),
        ]


def test_the_journal(tmp_path):
    restored(tmp_path, "journal")
    with closing(Journal(tmp_path)) as journal:
        assert journal.controller_id() == "ef899ba13f4c4460bb54b50c31170998"
        first, second = journal.jobs()
    assert (first.spec.name, first.state, first.released) == ("s1", "finished", True)
    assert (second.spec.workflow_uuid, second.spec.key, second.state) == (RUN, "2", "failed")
    assert second.reason == "The command ended with exit code 3."
    assert second.details.items() >= {"token": "23e8d3830b64", "backend_job_id": "2", "exit_code": 3}.items()
    assert second.times["failed"] > second.times["running"] > first.times["finished"]


def test_the_index(tmp_path):
    with closing(Index(restored(tmp_path, "index"))) as index:
        assert index.seen.keys() == {b"input", b"out", b"out/copy", b"partial", b"link"}
        assert index.mirror("").entries == index.seen
        assert index.mirror("").epoch == "b3cc3ed307bc49d390e192a831eb168b"
        assert index.checksum(b"partial", index.seen[b"partial"]) == PARTIAL
        assert "'s2'" in index.writer(b"doomed", None)
        changed_by_s2 = {path for path, entry in index.seen.items() if index.changed_since(2, path, entry)}
        assert changed_by_s2 == {b"partial", b"link"}


def test_the_receipt():
    receipt = parse_receipt((STORED / "receipt").read_bytes())
    assert (receipt.exit_code, receipt.isolation, receipt.node) == (3, "overlay", "node1")
    assert (receipt.run_seconds, receipt.cpu_seconds) == (0.466, 0.155)
    assert receipt.manifest.deleted == {b"doomed"}
    assert receipt.manifest.written == {b"partial": ("f", 0o644, 5, PARTIAL), b"link": ("l", 0o777, 7, None)}


def test_the_runs_record_and_its_mark_in_the_workspace(tmp_path):
    restored(tmp_path, "runs")
    with closing(Record(Home(tmp_path))) as record:
        (run,) = record.runs()
        assert record.is_prepared(RUN)
    assert (run.id, run.parameters, run.inputs.keys()) == (RUN, {"x": 1}, {"input", "doomed"})
    (tmp_path / ".job-controller").mkdir()
    shutil.copy(STORED / "run.json", tmp_path / ".job-controller")
    assert Workspace(tmp_path).mark().run_id == RUN
