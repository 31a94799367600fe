import sqlite3
from contextlib import closing

import pytest

from job_controller.backend import ControllerError, Event, Job, JobSpec, Report, TransientError
from job_controller.core.database import Database
from job_controller.core.job_store import JobStore
from job_controller.core.journal import FILE_NAME, Journal

JOB = Job(id="a", spec=JobSpec(name="n", workspace="/w", image="i", command="c"))


class FaultyConnection(sqlite3.Connection):
    """Statements that start with `prefix` fail with each of `faults` in turn."""

    prefix = ""
    faults = ()

    def execute(self, statement, *values):
        if self.faults and statement.startswith(self.prefix):
            error = sqlite3.OperationalError(self.faults[0])
            error.sqlite_errorname = self.faults.pop(0)
            raise error
        return super().execute(statement, *values)


@pytest.fixture
def faulty(tmp_path, monkeypatch):
    connect, made = sqlite3.connect, []

    def connect_faulty(*arguments, **options):
        made.append(connect(*arguments, **options, factory=FaultyConnection))
        return made[-1]

    monkeypatch.setattr(sqlite3, "connect", connect_faulty)
    with closing(Journal(tmp_path)) as journal:
        yield journal, made[0]


def tamper(folder, statement):
    with closing(Journal(folder)) as journal:
        journal.add([JOB])
    with closing(sqlite3.connect(folder / FILE_NAME)) as connection, connection:
        connection.execute(statement)


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    tamper(tmp_path, "PRAGMA user_version=99")
    before = (tmp_path / FILE_NAME).read_bytes()
    with pytest.raises(ControllerError, match="format 99, from a newer job-controller"):
        Journal(tmp_path)
    assert (tmp_path / FILE_NAME).read_bytes() == before


def test_an_older_format_is_migrated_with_its_rows(tmp_path):
    migrations = ["CREATE TABLE t (a)", "ALTER TABLE t ADD b DEFAULT 2"]
    with closing(Database(tmp_path / "db", migrations[:1], durable=False)) as old:
        old.write("INSERT INTO t VALUES (?)", [(1,)])
    with closing(Database(tmp_path / "db", migrations, durable=False)) as new:
        assert new.query("SELECT * FROM t") == [(1, 2)]


def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / FILE_NAME).write_bytes(b"not a database" * 100)
    with pytest.raises(ControllerError, match=f"{FILE_NAME} is damaged"):
        Journal(tmp_path)


@pytest.mark.parametrize("text", ["{", "[]", "{}", '{"state": "odd"}'])
def test_a_damaged_record_is_named(tmp_path, text):
    tamper(tmp_path, f"UPDATE jobs SET progress = '{text}'")
    with closing(Journal(tmp_path)) as journal, pytest.raises(ControllerError, match="record of job a"):
        journal.jobs()


@pytest.mark.parametrize("statement", ["BEGIN", "COMMIT", "SELECT"])
def test_a_passing_error_is_retried(faulty, statement):
    journal, connection = faulty
    connection.prefix, connection.faults = statement, ["SQLITE_IOERR_READ", "SQLITE_IOERR_FSTAT"]
    journal.add([JOB])
    assert journal.jobs() == [JOB]
    assert connection.faults == []


@pytest.mark.parametrize(("fault", "tries"), [("SQLITE_IOERR_READ", 4), ("SQLITE_FULL", 1)])
def test_an_error_that_stays_surfaces_and_changes_nothing(faulty, fault, tries):
    journal, connection = faulty
    store = JobStore(journal)
    store.add([JOB])
    connection.prefix, connection.faults = "COMMIT", [fault] * 10
    with pytest.raises(TransientError, match=f"{FILE_NAME}: {fault}"):
        store.apply([Report("a", Event.SUBMIT)])
    assert 10 - len(connection.faults) == tries
    assert store.all() == journal.jobs() == [JOB]


def test_an_unknown_job_is_a_key_error(tmp_path):
    with closing(Journal(tmp_path)) as journal, pytest.raises(KeyError):
        journal.job("a")
