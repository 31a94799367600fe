"""What release f329e3f stored still opens whole. f329e3f/stored.json is from a real run: never edit it.

Of a Snakemake run on one lingering allocation, `first` had finished and `second` was running.
"""

import hashlib
import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from batch.cache.site import Site

from job_controller.core.homes import Home
from job_controller.core.journal import Journal
from job_controller.engines.snakemake.earlier_jobs import EarlierJob, EarlierJobs, TryId
from job_controller.errors import ControllerError
from job_controller.watching.invocations import last_invocation
from job_controller.workspace.left_results.placeholders import Placeholder
from job_controller_batch.progress import BatchProgress
from job_controller_batch.steps.allocations.roster import Roster

STORED = json.loads((Path(__file__).with_name("f329e3f") / "stored.json").read_text())


def restore(tree, root):
    root.mkdir(mode=0o700)
    for name, entry in tree.items():
        if "text" in entry:
            (root / name).write_text(entry["text"])
        else:
            (root / name).mkdir()
        (root / name).chmod(entry["mode"])


@pytest.fixture
def jobs(tmp_path):
    with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as database:
        database.executescript("\n".join(STORED["journal"]))
    with closing(Journal(tmp_path)) as journal:
        return list(journal.jobs())


def test_the_progress_of_packed_steps_and_the_roster_with_their_allocation(jobs, tmp_path):
    first, second = map(BatchProgress.of, jobs)
    assert [job.state for job in jobs] == ["finished", "running"]
    assert (first.exit_code, first.last_try, first.result_bytes, first.node) == (0, 0, 5, "node1")
    assert (second.packed, second.has_folder, second.first_try, second.exit_code) == (True, True, 0, None)

    (tmp_path / "allocations.json").write_text(STORED["roster"])
    (order,) = Roster(tmp_path / "allocations.json").by_token.values()
    assert (order.token, order.shape, order.batch_id) == (second.token, second.shape, second.allocation)
    assert (order.batch_id, order.is_accepted, order.is_dismissed) == ("1", True, False)
    assert order.first_job == jobs[0].id


def test_the_ticket_in_snakemakes_mark_leads_to_the_running_job(jobs):
    (mark,) = (json.loads(entry["text"])["external_jobid"] for entry in STORED["incomplete"].values())
    assert (TryId.read(mark).attempt, str(TryId.read(mark))) == (1, mark)
    found, live = EarlierJobs(map(EarlierJob.of, jobs)).claim("second", [mark])
    assert (found.id, found.try_id, live) == (jobs[1].id, mark, [jobs[1].id])


def test_the_invocation_of_a_killed_run(tmp_path):
    restore(STORED["invocations"], tmp_path / "invocations")
    invocation = last_invocation(Home(tmp_path))
    assert invocation.facts.workspace == "/lab/workspaces/run"
    assert invocation.facts.reana_yaml == "/project/analysis/reana.yaml"
    assert not invocation.is_alive()
    with pytest.raises(ControllerError, match="left no exit code"):
        invocation.exit_code()
    assert "first: finished on slurm\n" in invocation.log.read_text()


def test_the_placeholder():
    found = Placeholder.parse(STORED["placeholder"])
    assert (found.backend, found.size, found.mode) == ("slurm", 5, 0o644)
    assert (found.sha256, found.target) == (hashlib.sha256(b"left\n").hexdigest(), STORED["placeholder"])


def test_the_cache_is_listed_and_spares_an_upload(lab, tmp_path):
    with Site(lab, tmp_path) as site:
        site.run(site.controller(), "true")  # makes the folders around the cache
        lab.run(["rm", "-rf", site.cache])
        restore(STORED["cache"], site.cache)
        for path in (site.cache, *site.cache.rglob("*")):
            os.chown(path, lab.uid, lab.gid)
        assert [(entry["name"], entry["size"]) for entry in site.ask("cache", "ls")["entries"]] == [
            ("large", 4200)
        ]

        workspace = site.workspace({"same": b"cached " * 600})
        with lab.shim(
            "rsync", '[[ $* == *--sender* ]] || { echo "An upload." >&2; exit 1; }; exec "$REAL" "$@"'
        ):
            assert site.run(site.controller(min_input_size=4000), "wc -c <same", workspace) == "4200\n"
