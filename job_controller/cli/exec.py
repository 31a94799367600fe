"""`job-controller exec`"""

import os
import signal
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import click

from job_controller.cli._shared import Call, complete_backend, complete_job, subcommand
from job_controller.cli.logs import job_meant, print_pieces
from job_controller.config.file import Config
from job_controller.core.jobs import Job, JobSpec
from job_controller.core.logs import PREFIX, with_notes
from job_controller.core.lookup import jobs_in
from job_controller.core.secrets import secret_values
from job_controller.core.states import State
from job_controller.errors import ControllerError, os_errors_as
from job_controller.runs.dry_run import describe_command
from job_controller.runs.one_off.client import OneOff
from job_controller.runs.one_off.holder import STAGE, Request
from job_controller.runs.one_off.spec import command_spec, read_resources, read_step_options
from job_controller.runs.progress import News, write_line
from job_controller.runs.run_monitor import KILLED_AT_LOGOUT, Interrupts, is_killed_at_logout
from job_controller.runs.workspaces import Workspace


@subcommand("exec", context_settings={"allow_interspersed_args": False})
@click.argument("words", metavar="-- COMMAND...", nargs=-1, type=click.UNPROCESSED)
@click.option("--image", metavar="IMAGE", help="Run it in this image. Default: on the node itself.")
@click.option("--conda", multiple=True, metavar="FILE", help="Run it in this conda environment.")
@click.option("--cpus", type=click.IntRange(1, 10**6), metavar="N", help="How many CPUs.")
@click.option("--memory", default="", metavar="SIZE", help="Such as 500M or 4G.")
@click.option("--gpus", default="", metavar="[TYPE:]N", help="How many GPUs.")
@click.option(
    "--time", "limit", default="", metavar="TIME", help="The time limit, such as 90m, 4h or 1:30:00."
)
@click.option("--secret", "secrets", multiple=True, metavar="NAME", help="Pass this variable on, unstored.")
@click.option("--continue-from", multiple=True, metavar="GLOB", help="The next try finds these files.")
@click.option("--backend", default="", metavar="NAME", shell_complete=complete_backend, help="Run it here.")
@click.option("-o", "--option", "options", multiple=True, metavar="KEY=VALUE", help="Set a step option.")
@click.option("--like", metavar="JOB", shell_complete=complete_job, help="Run it where and as JOB ran.")
@click.option("--detach", is_flag=True, help="Print the job's id once it is submitted, and return.")
@click.option("--resume", is_flag=True, help="With no command: take up this folder's, and follow the newest.")
@click.option("--dry-run", is_flag=True, help="Check it, show what would be sent and submitted, and stop.")
def command(
    call: Call,
    words: tuple[str, ...],
    image: str | None,
    cpus: int | None,
    memory: str,
    gpus: str,
    limit: str,
    backend: str,
    options: tuple[str, ...],
    like: str | None,
    detach: bool,
    resume: bool,
    dry_run: bool,
    **lists: tuple[str, ...],
) -> None:
    """Run one command on the cluster, with the files of this folder.

    It prints the output, brings back what was written, and exits with the command's code. 125 is a failure
    that is not the command's. Ctrl-C cancels.

    \b
    Examples:
      job-controller exec -- hostname
      job-controller exec --image python:3.12 --gpus 1 --time 4h -- python train.py
      job-controller exec --like fit_3 -- ls -l
    """
    resources = read_resources(cpus, memory, gpus, limit)
    step_options = read_step_options(options, **lists)
    if resume and any((words, image, resources, step_options, backend, like, dry_run)):
        raise click.UsageError("--resume takes no command, and none of a command's options.")
    if not (resume or words):
        raise click.UsageError("Give a command, as in: job-controller exec -- hostname")
    config, interrupts, news = call.config, call.interrupts, News()

    def tell(text: str) -> None:
        if news.is_new(text):
            write_line(sys.stderr, PREFIX + text)

    if resume:
        spec = _newest_command(config)
    else:
        base = _here() if like is None else job_meant(call, like).job.spec
        base = replace(
            base,
            image=base.image if image is None else image,
            backend=config.backend_name(backend or base.backend),
        )
        spec = command_spec(words, base, resources, step_options)
    workspace = Workspace(Path(spec.workspace))
    if like:
        tell(f"It runs in {Path(spec.workspace, spec.workdir or '')}.")
    if dry_run:
        call.progress.say(describe_command(spec, config, tell))
        return
    values = {} if resume else secret_values(spec.secrets)
    request = Request(spec, config.backends.get(spec.backend), values, detach)
    job = _follow(OneOff(config, workspace, request), interrupts, tell)
    if job.state.is_final:
        sys.exit(_exit_code(job, interrupts.exit_code))
    if interrupts.exit_code:
        sys.exit(interrupts.exit_code)
    if is_killed_at_logout():
        tell(KILLED_AT_LOGOUT)
    tell("It goes on in the background. `logs -f`, `peek`, `status` and `cancel` take its id.")
    click.echo(job.id)


def _here() -> JobSpec:
    with os_errors_as("Cannot find the current folder", "Change to one that exists."):
        here = Path.cwd()
    if Path(os.path.realpath(os.path.expanduser("~"))).is_relative_to(here):
        raise ControllerError(f"All of {here} would be the workspace. Change to a project's folder.")
    return JobSpec(name="", workspace=str(here), image="", command="", declared=())


def _newest_command(config: Config) -> JobSpec:
    """One that is under way goes first."""
    jobs = [job for _, job in jobs_in(config.state_dir, Path()) if job.spec.stage == STAGE]
    if not jobs:
        raise ControllerError("No `exec` has run in this folder. Change to its folder, and use its config.")
    return ([job for job in jobs if not job.state.is_final] or jobs)[-1].spec


def _follow(one_off: OneOff, interrupts: Interrupts, tell: Callable[[str], None]) -> Job:
    with interrupts.deferred(one_off.cancel):
        pieces = one_off.output(tell)
        try:
            print_pieces(pieces)
        except BrokenPipeError:  # as after `| head`, which would end a command on this machine too
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            interrupts.exit_code = 128 + signal.SIGPIPE
            one_off.cancel()
            print_pieces(pieces)
    assert one_off.job
    return one_off.job


def _exit_code(job: Job, interrupted: int) -> int:
    is_the_commands = job.state is State.FAILED and not (job.progress.unfetched or job.progress.conflicts)
    code = (job.progress.exit_code or 0) if is_the_commands else 0
    is_ours = not (interrupted or code or job.state is State.FINISHED)
    if notes := with_notes("", replace(job, reason="") if is_ours else job):
        write_line(sys.stderr, notes.removesuffix("\n"))
    if is_ours:
        raise ControllerError(f"The job {job.id[:8]} {job.state.status}: {job.reason}")
    return interrupted or code
