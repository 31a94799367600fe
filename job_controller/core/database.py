"""SQLite files with a format version."""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from job_controller.core.backoff import Backoff
from job_controller.core.disk import sync_paths
from job_controller.errors import ControllerError, TransientError, os_errors_as

_PASSING_ERRORS = ("SQLITE_IOERR", "SQLITE_BUSY")
_RETRY, _TRIES = Backoff(0.02, 0.3, factor=4), 4
"""On a network disk, EIO and ESTALE often pass. Broader or longer retries ruin throughput."""

_Result = TypeVar("_Result")


class Damaged(ControllerError):
    pass


class Database:
    """`migrations[n]` takes the file from version n to n + 1; released ones are never edited."""

    def __init__(self, path: Path, migrations: Sequence[str], *, durable: bool) -> None:
        self.path = path
        self._lock = threading.RLock()
        with self._explained():
            self._connection = sqlite3.connect(
                path, timeout=30, isolation_level=None, check_same_thread=False
            )
        try:
            self.query("PRAGMA journal_mode=WAL")
            self.query(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
            if self._version() != len(migrations):
                self._migrate(migrations)
        except BaseException:
            self._connection.close()
            raise

    def query(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        return self._retried(lambda: self._connection.execute(statement, values).fetchall())

    def write(self, statement: str, rows: Sequence[Sequence[Any]]) -> None:
        """The statement for every row, in one transaction, which is repeated after a passing error."""

        def attempt() -> None:
            with self._atomic():
                self._connection.executemany(statement, rows)

        self._retried(attempt)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._explained(), self._atomic():
            yield self._connection

    def sync(self) -> None:
        """For one that is not `durable`. SQLite holds no lock on its log, so opening that drops none."""
        sync_paths(self.path.parent, [os.fsencode(f"{self.path.name}-wal")])

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def _retried(self, attempt: Callable[[], _Result]) -> _Result:
        with self._lock, self._explained():
            return _RETRY.call(attempt, tries=_TRIES, retry_if=_may_pass)

    @contextmanager
    def _atomic(self) -> Iterator[None]:
        with self._connection:  # which rolls back after an error
            self._connection.execute("BEGIN IMMEDIATE")
            yield
            self._connection.execute("COMMIT")

    def _version(self) -> int:
        return int(self.query("PRAGMA user_version")[0][0])

    def _migrate(self, migrations: Sequence[str]) -> None:
        with self.transaction() as connection:
            version = self._version()
            if version > len(migrations):
                raise ControllerError(
                    f"{self.path} has format {version}, from a newer job-controller. "
                    "Upgrade this one, or use another state_dir."
                )
            for statement in ";".join(migrations[version:]).split(";"):
                connection.execute(statement)
            connection.execute(f"PRAGMA user_version={len(migrations)}")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise TransientError(
                f"Cannot use {self.path}: {error}. Check that its disk has room and can be written."
            ) from error
        except sqlite3.ProgrammingError as error:
            raise TransientError(f"Cannot use {self.path}: {error}") from error
        except sqlite3.DatabaseError as error:
            raise Damaged(
                f"{self.path} is damaged: {error}. Restore it, or move its folder away to start afresh."
            ) from error


def remove_database(path: Path) -> None:
    """The log goes first: SQLite would play one that is left over into a new file of that name."""
    with os_errors_as(f"Cannot remove {path}", "Check its disk.", TransientError):
        for suffix in ("-wal", "-shm", ""):
            Path(f"{path}{suffix}").unlink(missing_ok=True)


def _may_pass(error: Exception) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(_PASSING_ERRORS)
