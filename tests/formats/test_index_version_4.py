"""The index after a real step that left `a.big` on the cluster, and wrote `b`. Never edit the file."""

import hashlib
import sqlite3
from contextlib import closing
from pathlib import Path

from job_controller.workspace.index import Index

MIRROR = "slurm-57a4674dc1e7/workspace-3n9hl_t1-82f04a32d1a6"


def test_it_opens_whole(tmp_path):
    with closing(sqlite3.connect(tmp_path / "index.sqlite")) as connection:
        connection.executescript((Path(__file__).with_name("v4") / "index.sql").read_text())
    with closing(Index(tmp_path / "index.sqlite")) as index:
        mirror = index.mirror(MIRROR)
        assert (index.seen[b"a.big"].kind, mirror.entries[b"a.big"].kind) == ("l", "f")
        assert mirror.entries[b"b"] == index.seen[b"b"]
        assert mirror.checksums == {b"a.big": hashlib.sha256(b"a\n").hexdigest()}
