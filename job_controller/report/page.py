"""Fills the template, and writes the page."""

import base64
import hashlib
import os
import time
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from job_controller.core.logs import printable
from job_controller.errors import ControllerError, os_errors_as
from job_controller.report.rows import FILES_SHOWN, Sheet
from job_controller.runs.comparison.verdict import Verdict
from job_controller.runs.provenance import image_that_ran
from job_controller.watching import wording

PHASES = {
    "earlier_tries": "earlier tries",
    "stage_in": "staging",
    "queue": "queue",
    "run": "run",
    "stage_out": "fetch",
}


def check_destination(path: Path) -> None:
    """Before long work, whose report would be lost."""
    folder = path.absolute().parent
    if os.path.isdir(path) or not os.path.isdir(folder) or not os.access(folder, os.W_OK):
        raise ControllerError(f"Cannot write the report as {path}. Name a file in a folder of yours.")


def write_report(path: Path, title: str, sheets: Sequence[Sheet], verdict: Verdict | None = None) -> None:
    with os_errors_as(f"Cannot write {path}", "Name another file."):
        path.write_text(printable(_page(title, sheets, verdict)), encoding="utf-8")


def _page(title: str, sheets: Sequence[Sheet], verdict: Verdict | None) -> str:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(size=wording.size, duration=wording.duration, counted=wording.counted)
    environment.filters.update(image=image_that_ran)
    cells = [cell for sheet in sheets for cell in sheet.cells.values()]
    script = _asset("page.js")
    return environment.from_string(_asset("page.html")).render(
        title=title,
        sheets=sheets,
        steps={key: cell.name for sheet in sheets for key, cell in sheet.cells.items()},
        statuses=sorted({status for sheet in sheets for status in sheet.statuses}),
        span=max(0.001, *(sheet.seconds for sheet in sheets)),
        began=time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(sheets[0].began or None)),
        verdict=verdict,
        phases=PHASES,
        files_shown=FILES_SHOWN,
        legend=[phase for phase in PHASES if any(phase in cell.phases for cell in cells)],
        lacks_usage=any(cell.lacks_usage for cell in cells),
        unknown=wording.UNKNOWN,
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _asset(name: str) -> str:
    return files("job_controller.report").joinpath(name).read_text(encoding="utf-8")
