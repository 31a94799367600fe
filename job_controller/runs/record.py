"""What a resumed run needs to know besides its jobs. It lies beside the journal."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from job_controller.core.database import Database
from job_controller.core.homes import Home
from job_controller.errors import ControllerError
from job_controller.runs.reana_yaml import Analysis
from job_controller.runs.reuse.history import History, interned
from job_controller.runs.reuse.values import digest_of
from job_controller.watching.invocations import last_invocation

FILE_NAME, SESSIONS_FILE_NAME = "runs.sqlite", "sessions.sqlite"

_MIGRATIONS = [
    """
    CREATE TABLE runs (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, facts TEXT NOT NULL, prepared INTEGER NOT NULL
    );
    CREATE TABLE published (
        run TEXT NOT NULL, step TEXT NOT NULL, data TEXT NOT NULL, PRIMARY KEY (run, step)
    )
    """,
    # These tables are about the last run. One of version 1 gets its rows when it is first resumed.
    """
    CREATE TABLE tries (step TEXT PRIMARY KEY, data TEXT NOT NULL);
    CREATE TABLE effects (number INTEGER PRIMARY KEY, data TEXT NOT NULL);
    CREATE TABLE listings (id TEXT PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE files (path BLOB PRIMARY KEY, data TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE copies (content TEXT PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE session_steps (job TEXT PRIMARY KEY, data TEXT NOT NULL)
    """,
    "-- Effects say which of their files may be the user's, and an older release would move those.",
    "ALTER TABLE listings ADD COLUMN below TEXT",
]


@dataclass(frozen=True, kw_only=True)
class RunFacts:
    id: str
    started: float
    reana_yaml: str
    workspace: str
    backend: str
    """From --backend."""
    workflow: str
    """A digest."""
    parameters: Mapping[str, Any]
    inputs: Mapping[str, str]
    """As they were last copied in."""
    input_stamps: Mapping[str, int] = field(default_factory=dict)
    overrides: Mapping[str, str] | None = None
    """The texts of -p. Version 1 did not keep them."""
    leave: Sequence[str] = ()
    """From --leave."""
    outputs: Sequence[str] = ()
    in_users_folder: bool = False
    """The workspace held files before any run used it."""

    def brought_up_to(self, analysis: Analysis) -> "RunFacts":
        return replace(self, **facts_of(analysis))

    @property
    def is_among_users_files(self) -> bool:
        return self.in_users_folder or Path(self.reana_yaml).is_relative_to(self.workspace)

    def changed_parameters(self, analysis: Analysis) -> dict[str, tuple[str, str]]:
        """Their values then and now."""
        names = sorted({*self.parameters, *analysis.parameters})
        pairs = {name: (_shown(self.parameters, name), _shown(analysis.parameters, name)) for name in names}
        return {name: (then[:200], now[:200]) for name, (then, now) in pairs.items() if then != now}


def facts_of(analysis: Analysis) -> dict[str, Any]:
    """Those of a run's facts that follow edits."""
    return {
        "reana_yaml": str(analysis.path),
        "workflow": digest_of(analysis.workflow.definition),
        "parameters": analysis.parameters,
        "inputs": analysis.inputs.contents,
        "input_stamps": analysis.inputs.stamps,
        "overrides": analysis.overrides,
        "outputs": analysis.outputs,
    }


def _shown(parameters: Mapping[str, Any], name: str) -> str:
    return json.dumps(parameters[name], sort_keys=True, ensure_ascii=False) if name in parameters else "unset"


_last_parsed: dict[bytes, RunFacts] = {}


def _parsed(facts: bytes) -> RunFacts:
    """A resume opens its record several times, and may have very many inputs."""
    if not (run := _last_parsed.get(key := hashlib.sha256(facts).digest())):
        fields = json.loads(facts)
        _last_parsed.clear()
        run = _last_parsed[key] = RunFacts(**fields | {"inputs": interned(fields["inputs"])})
    return run


class Record:
    """The runs of one workspace."""

    def __init__(self, home: Home, name: str = FILE_NAME) -> None:
        self.database = Database(home.folder / name, _MIGRATIONS, durable=True)
        self._runs: list[RunFacts] = []

    def runs(self) -> list[RunFacts]:
        """Oldest first."""
        if not self._runs:
            rows = self.database.query("SELECT CAST(facts AS BLOB) FROM runs ORDER BY number")
            self._runs = [_parsed(facts) for (facts,) in rows]
        return self._runs

    def begin(self, run: RunFacts) -> None:
        self._runs, facts = [], json.dumps(vars(run))
        self.database.query("INSERT INTO runs (id, facts, prepared) VALUES (?, ?, 0)", [run.id, facts])

    def update(self, run: RunFacts) -> None:
        last = self.runs()[-1]
        # To Python, 1 equals true.
        if run != last or digest_of(run.parameters) != digest_of(last.parameters):
            self._runs = []
            self.database.query("UPDATE runs SET facts = ? WHERE id = ?", [json.dumps(vars(run)), run.id])

    def history(self) -> History:
        return History(self.database)

    def is_prepared(self, run_id: str) -> bool:
        """True once the run's inputs are in the workspace."""
        return bool(self.database.query("SELECT 1 FROM runs WHERE id = ? AND prepared", [run_id]))

    def set_prepared(self, run_id: str) -> None:
        """Until then, the history is that of the run before."""
        with self.database.transaction() as connection:
            connection.execute("DELETE FROM tries")
            connection.execute("DELETE FROM effects")
            connection.execute("UPDATE runs SET prepared = 1 WHERE id = ?", [run_id])

    def published(self, run_id: str) -> dict[str, Any]:
        """Only a run of version 1 has any here."""
        rows = self.database.query("SELECT step, data FROM published WHERE run = ?", [run_id])
        return {step: json.loads(data) for step, data in rows}

    def close(self) -> None:
        self.database.close()


@contextmanager
def copy_of_record(home: Home, name: str = FILE_NAME) -> Iterator[Record]:
    """What is done to it, a migration too, leaves the real one as it is."""
    with TemporaryDirectory() as folder:
        if (home.folder / name).exists():
            try:
                with (
                    closing(sqlite3.connect(home.folder / name)) as source,
                    closing(sqlite3.connect(Path(folder, FILE_NAME))) as copy,
                ):
                    source.backup(copy)
            except sqlite3.Error as error:
                raise ControllerError(f"Cannot read {home.folder / name}: {error}. Restore it.") from error
        with closing(Record(Home(Path(folder)))) as record:
            yield record


def last_run(home: Home) -> RunFacts | None:
    if not (home.folder / FILE_NAME).exists():
        return None
    if host := home.holder_elsewhere():
        raise ControllerError(
            f"That run is still at work, on {host}. Follow it with `job-controller status --follow`, "
            "or stop it with `job-controller cancel --run`."
        )
    with closing(Record(home)) as record:
        return next(reversed(record.runs()), None)


def stages_of_steps(home: Home) -> dict[str, str]:
    """By key, for the last run's steps that have begun. Empty where no record tells, as under `serve`."""
    if not (home.folder / FILE_NAME).exists():
        return {}
    with closing(Record(home)) as record:
        rows = record.database.query("SELECT step, data FROM tries")
    return {key: json.loads(data)["stage"] for key, data in rows}


def last_workspace(state_dir: Path, reana_yaml: Path) -> Path:
    def may_be_meant(home: Home) -> bool:
        if not home.holder_elsewhere():
            return True
        invocation = last_invocation(home)
        return invocation is not None and invocation.facts.reana_yaml == str(reana_yaml)

    homes = filter(may_be_meant, Home.all_in(state_dir))
    runs = [run for run in map(last_run, homes) if run and run.reana_yaml == str(reana_yaml)]
    if not runs:
        raise ControllerError(
            f"{state_dir} knows no run of {reana_yaml}, so there is nothing to resume. "
            "Use the config that the run had, or start it without --resume."
        )
    return Path(max(runs, key=lambda run: run.started).workspace)
