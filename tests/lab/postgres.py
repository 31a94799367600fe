"""A throwaway PostgreSQL server on loopback."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import psycopg
from psycopg.rows import dict_row

from lab import machine
from lab.sandbox import Daemon, Sandbox

# REANA puts it into the address as it is.
PASSWORD = "pass/word#1"


def _programs() -> Path:
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    if not found[0]:
        raise machine.LabUnavailable("PostgreSQL is not installed. Run tests/lab/install_reana.sh.")
    return Path(found[0]).parent


class Postgres:
    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            sandbox = stack.enter_context(contextlib.closing(Sandbox()))
            self.port, data = machine.free_port(), sandbox.home / "data"
            password = sandbox.write(sandbox.home / "password", PASSWORD)
            options = ["--no-sync", "--encoding=UTF8", "--username=reana", "--auth=scram-sha-256"]
            sandbox.run([_programs() / "initdb", *options, f"--pwfile={password}", data])
            with (data / "postgresql.conf").open("a") as config:
                config.write(
                    f"listen_addresses = '127.0.0.1'\nport = {self.port}\nunix_socket_directories = ''\n"
                    "fsync = off\nshared_buffers = 16MB\ndynamic_shared_memory_type = mmap\n"
                )
            self._daemon = Daemon(sandbox, str(_programs() / "postgres"), ["-D", data], self._answers)
            self._daemon.start()
            stack.callback(self._daemon.stop)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def uri(self, database: str) -> str:
        return f"postgresql+psycopg2://reana:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def query(self, database: str, statement: str, *values: object) -> list[dict]:
        login = {"host": "127.0.0.1", "port": self.port, "user": "reana", "password": PASSWORD}
        with psycopg.connect(**login, dbname=database, autocommit=True, row_factory=dict_row) as connection:
            cursor = connection.execute(statement, values)
            return cursor.fetchall() if cursor.description else []

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        self._daemon.stop()
        try:
            yield
        finally:
            self._daemon.start()

    def _answers(self) -> bool:
        try:
            return bool(self.query("postgres", "SELECT 1"))
        except psycopg.OperationalError:
            return False
