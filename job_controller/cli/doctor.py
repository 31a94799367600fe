"""`job-controller doctor`."""

import logging
import sys
from dataclasses import asdict
from pathlib import Path

import click

from job_controller.cli import _jobs
from job_controller.cli._options import config_option
from job_controller.cli._workflows import interruptible
from job_controller.config.file import find_config
from job_controller.runs.backends import LOCAL, with_local_backend
from job_controller.runs.doctor import examine
from job_controller.set_up import Finding


@click.command("doctor")
@config_option
@click.option("--backend", metavar="NAME", help="Check only this one. Default: all in the config.")
@click.option(
    "--image",
    metavar="IMAGE",
    help="One with bash to try, by name or path. Default: one from image_map; Slurm needs none.",
)
@click.option(
    "--timeout",
    type=click.IntRange(1, 86400),
    default=90,
    show_default=True,
    metavar="SECONDS",
    help="For each backend. A job that has not ended by then is cancelled.",
)
@_jobs.json_option
def command(
    config_path: Path | None, backend: str | None, image: str | None, timeout: int, as_json: bool
) -> None:
    """Check each backend, with one tiny job.

    Each failure names its cause and cure, and makes the exit code 1.

    \b
    Examples:
      job-controller doctor
      job-controller doctor --backend slurm --image docker.io/library/bash:5
      job-controller doctor --timeout 600 --json
    """
    # The findings say all that the controller's log would.
    logging.getLogger("job_controller").addHandler(logging.NullHandler())
    found = find_config(config_path)
    config = with_local_backend(found)
    listed = list(found.backends) if found else []
    if not (listed or backend):
        click.echo("No backend is configured, so this checks `local`. See `job-controller init`.", err=True)
    findings = []
    with interruptible():
        for name in [config.backend_name(backend)] if backend else listed or [LOCAL]:
            if not as_json:
                click.echo(f"{name}:")
            for finding in examine(config, name, image, timeout):
                findings.append({"backend": name, **asdict(finding)})
                if not as_json:
                    click.echo(_line(finding))
    statuses = [finding["status"] for finding in findings]
    if as_json:
        _jobs.print_json({"ok": "failed" not in statuses, "findings": findings})
    else:
        click.echo(", ".join(f"{statuses.count(word)} {word}" for word in ("ok", "failed", "skipped")) + ".")
    sys.exit("failed" in statuses)


def _line(finding: Finding) -> str:
    status = "FAILED" if finding.status == "failed" else finding.status
    message = "".join(c if c.isprintable() else "?" for c in " ".join(finding.message.split()))
    return f"  {status:<8} {finding.check:<13} {message}"
