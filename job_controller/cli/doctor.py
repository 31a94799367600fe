"""`job-controller doctor`."""

import logging
import sys
from dataclasses import asdict

import click

from job_controller.cli._shared import Call, print_json, subcommand
from job_controller.runs.backends import LOCAL
from job_controller.runs.doctor import examine
from job_controller.set_up import Finding


@subcommand("doctor", json=True)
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
def command(call: Call, backend: str | None, image: str | None, timeout: int) -> None:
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
    config, listed = call.config, list(call.users_config.backends) if call.users_config else []
    if not (listed or backend):
        click.echo("No backend is configured, so this checks `local`. See `job-controller init`.", err=True)
    findings = []
    for name in [config.backend_name(backend)] if backend else listed or [LOCAL]:
        if not call.as_json:
            click.echo(f"{name}:")
        for finding in examine(config, name, image, timeout):
            findings.append({"backend": name, **asdict(finding)})
            if not call.as_json:
                click.echo(_line(finding))
    statuses = [finding["status"] for finding in findings]
    if call.as_json:
        print_json({"ok": "failed" not in statuses, "findings": findings})
    else:
        click.echo(", ".join(f"{statuses.count(word)} {word}" for word in ("ok", "failed", "skipped")) + ".")
    sys.exit("failed" in statuses)


def _line(finding: Finding) -> str:
    status = "FAILED" if finding.status == "failed" else finding.status
    message = "".join(c if c.isprintable() else "?" for c in " ".join(finding.message.split()))
    return f"  {status:<8} {finding.check:<13} {message}"
