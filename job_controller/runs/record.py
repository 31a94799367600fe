"""What a resumed run needs to know besides its jobs. It lies beside the journal."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from job_controller.core.database import Database
from job_controller.core.homes import Home
from job_controller.errors import ControllerError
from job_controller.runs.reana_yaml import Analysis
from job_controller.workspace.paths import show_some

FILE_NAME = "runs.sqlite"

_MIGRATIONS = [
    """
    CREATE TABLE runs (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, facts TEXT NOT NULL, prepared INTEGER NOT NULL
    );
    CREATE TABLE published (
        run TEXT NOT NULL, step TEXT NOT NULL, data TEXT NOT NULL, PRIMARY KEY (run, step)
    )
    """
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

    def changes(self, analysis: Analysis) -> list[str]:
        """How the analysis differs from the one that this run began with."""
        changes = []
        if workflow_digest(analysis) != self.workflow:
            changes.append("the workflow has changed")
        for name in sorted({*self.parameters, *analysis.parameters}):
            before, now = (_shown(each, name) for each in (self.parameters, analysis.parameters))
            if before != now:
                changes.append(f"the parameter {name!r} has changed from {before[:200]} to {now[:200]}")
        if paths := {path for path, _ in self.inputs.items() ^ analysis.inputs.contents.items()}:
            names = show_some(path.encode(errors="surrogateescape") for path in paths)
            changes.append(f"these input files have changed: {names}")
        return changes


def workflow_digest(analysis: Analysis) -> str:
    return hashlib.sha256(json.dumps(analysis.workflow.definition, sort_keys=True).encode()).hexdigest()


def _shown(parameters: Mapping[str, Any], name: str) -> str:
    return json.dumps(parameters[name], sort_keys=True, ensure_ascii=False) if name in parameters else "unset"


class Record:
    """The runs of one workspace."""

    def __init__(self, home: Home) -> None:
        self._database = Database(home.folder / FILE_NAME, _MIGRATIONS, durable=True)

    def runs(self) -> list[RunFacts]:
        """Oldest first."""
        rows = self._database.query("SELECT facts FROM runs ORDER BY number")
        return [RunFacts(**json.loads(facts)) for (facts,) in rows]

    def begin(self, run: RunFacts) -> None:
        self._database.query(
            "INSERT INTO runs (id, facts, prepared) VALUES (?, ?, 0)", [run.id, json.dumps(asdict(run))]
        )

    def is_prepared(self, run_id: str) -> bool:
        """True once the run's inputs are in the workspace."""
        return bool(self._database.query("SELECT 1 FROM runs WHERE id = ? AND prepared", [run_id]))

    def set_prepared(self, run_id: str) -> None:
        self._database.query("UPDATE runs SET prepared = 1 WHERE id = ?", [run_id])

    def published(self, run_id: str) -> dict[str, Any]:
        rows = self._database.query("SELECT step, data FROM published WHERE run = ?", [run_id])
        return {step: json.loads(data) for step, data in rows}

    def add_published(self, run_id: str, entries: Iterable[tuple[str, Any]]) -> None:
        if rows := [(run_id, step, json.dumps(data)) for step, data in entries]:
            with self._database.transaction() as connection:
                connection.executemany("INSERT INTO published VALUES (?, ?, ?)", rows)

    def close(self) -> None:
        self._database.close()


def last_workspace(state_dir: Path, reana_yaml: Path) -> Path:
    runs = []
    for home in Home.all_in(state_dir):
        if (home.folder / FILE_NAME).exists():
            with closing(Record(home)) as record:
                runs += [run for run in record.runs()[-1:] if run.reana_yaml == str(reana_yaml)]
    if not runs:
        raise ControllerError(
            f"{state_dir} knows no run of {reana_yaml}, so there is nothing to resume. "
            "Use the config that the run had, or start it without --resume."
        )
    return Path(max(runs, key=lambda run: run.started).workspace)
