"""`job-controller why`"""

import os
import textwrap
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from job_controller.cli._shared import Call, print_json, subcommand
from job_controller.core.homes import Home
from job_controller.errors import ControllerError
from job_controller.runs.provenance import FileVersion, Making, Provenance, image_that_ran
from job_controller.watching.wording import UNKNOWN

FILES_SHOWN = 50


@subcommand("why", workspace=True, json=True)
@click.argument("path", type=click.Path())
def command(call: Call, path: str) -> None:
    """Say how a file was made, and from what, back to the inputs.

    PATH leads to a file in a workspace, or is one within the newest.

    \b
    Examples:
      job-controller why fit-run/results/plot.png
      job-controller why results/plot.png --workspace fit-run --json
    """
    home, folder, path = _locate(call, path)
    provenance = Provenance.knowing(home, path)
    if (found := provenance.file(path)) is None:
        raise ControllerError(
            f"There is no record of a file {path} in {folder}. Name a result of `run`, an output of a "
            "Snakemake rule that was not local, or a result of a Session's step with reuse=True."
        )
    makings, is_changed = list(provenance.makings([found])), provenance.has_changed(found, folder)
    if call.as_json:
        steps = [_facts(each) | {"read": list(map(asdict, each.read))} for each in makings]
        print_json({"workspace": folder, **asdict(found), "changed_since": is_changed, "steps": steps})
        return
    labels = {each.job.id: each.job.label for each in makings}
    lines = [_line(found, labels), *["It has been changed or removed since."] * is_changed]
    lines += (line for each in makings for line in _lines(each, labels))
    call.progress.say("\n".join(lines))


def _locate(call: Call, text: str) -> tuple[Home, str, str]:
    """The home, the workspace, and the path in it."""
    homes = {each.job.spec.workspace: each.home for each in reversed(call.jobs(required=True))}
    whole = Path(os.path.realpath(os.path.dirname(text)), os.path.basename(text))
    for folder in map(str, whole.parents):
        if folder in homes and (os.path.isabs(text) or os.path.lexists(whole)):
            return homes[folder], folder, str(whole.relative_to(folder))
    folder, home = next(iter(homes.items()))
    return home, folder, os.path.normpath(text)


def _facts(making: Making) -> dict[str, Any]:
    job = making.job
    return {
        "step": job.label,
        "job": job.id,
        "status": job.state.status,
        "command": job.spec.pretty_command,
        "image": image_that_ran(job),
        "backend": job.spec.backend,
        "node": job.progress.node,
        "started": job.times.get("running", job.times.get("submitting")),
        "ended": job.times.get("collecting"),
        "unobserved": making.unobserved,
        "shared": making.is_shared,
    }


def _lines(making: Making, labels: Mapping[str, str]) -> Iterator[str]:
    facts = _facts(making)
    for name in ("started", "ended"):
        facts[name] = facts[name] and time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(facts[name]))
    more = len(making.read) - FILES_SHOWN
    files = [_line(each, labels) for each in making.read[:FILES_SHOWN]]
    files += [f"and {more} more, which --json lists"] * (more > 0)
    files += ["(on this machine, a step that ran at the same time may be the reader)"] * facts.pop("shared")
    facts["could see" if making.unobserved else "read"] = "\n".join(files) or "no file of the workspace"
    yield f"\n{facts.pop('step')}"
    for name, value in facts.items():
        if value != "":
            yield f"  {name:12}{textwrap.indent(value or UNKNOWN, ' ' * 14).strip()}"


def _line(file: FileVersion, labels: Mapping[str, str]) -> str:
    origin = (
        f"made by {' or '.join(labels[job] for job in file.made_by)}" if file.made_by else "made by no step"
    )
    return f"{file.path}  sha256:{file.sha256 or UNKNOWN}  {origin}"
