"""Turns Snakemake's jobs into steps. Snakemake has no types for the parts of a job that are needed here."""

import hashlib
import json
import os
import shlex
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from snakemake.common.tbdstring import TBDString
from snakemake.exceptions import RuleException
from snakemake.iocontainers import ResourceList
from snakemake.shell import shell
from snakemake.utils import format as format_command
from snakemake_interface_executor_plugins.settings import DeploymentMethod
from snakemake_interface_executor_plugins.utils import (
    encode_target_jobs_cli_args,
    format_cli_arg,
    join_cli_args,
)

from job_controller.core.logs import LOG_FILES
from job_controller.core.secrets import with_names
from job_controller.engines.interface import Needs, WorkflowStep
from job_controller.engines.snakemake import TIMESTAMP
from job_controller.engines.snakemake.bash import ShellRule, shell_script, snakemake_script
from job_controller.engines.snakemake.patches import changed_variables
from job_controller.engines.snakemake.resources import needs_of
from job_controller.errors import ControllerError

_NAME_LENGTH = 200
_UNDECIDED = str(TBDString())


@dataclass(frozen=True)
class JobSet:
    """The jobs that one step runs."""

    job: Any
    """What Snakemake has scheduled: one of them, or their group."""
    levels: Sequence[Sequence[Any]]
    """Each needs only the results of earlier levels, or a pipe from its own."""

    @property
    def members(self) -> list[Any]:
        return [member for level in self.levels for member in level]

    @property
    def key(self) -> str:
        last = min(map(label_of, self.levels[-1]))
        return f"{self.stage} ({last})" if self.job.is_group() else last

    @property
    def stage(self) -> str:
        """A group that only a pipe makes has a random id, so it is named after its rules."""
        if self.job.is_group() and any(member.rule.group for member in self.members):
            return str(self.job.groupid)
        return "+".join(sorted({member.rule.name for member in self.members}))


def label_of(job: Any) -> str:
    """As REANA names a job."""
    wildcards = ", ".join(f"{name}={value}" for name, value in sorted(job.wildcards_dict.items()))
    return f"{job.rule.name} ({wildcards})" if wildcards else str(job.rule.name)


def printable_name(key: str) -> str:
    return "".join(each if each.isprintable() else "?" for each in key)[:_NAME_LENGTH]


def workspace_of(workflow: Any) -> Path:
    """Where Snakemake works, or where it began if `workdir:` leads into that folder."""
    began, here = Path(os.path.realpath(workflow.workdir_init)), Path.cwd()
    return began if here.is_relative_to(began) else here


class StepMaker:
    def __init__(self, workflow: Any, shared: Mapping[str, Any]) -> None:
        """`shared` holds the step options for the whole workflow."""
        self._workflow = workflow
        self._shared = shared
        self.workspace = workspace_of(workflow)
        self._folder = [str(self.workspace), f"./{Path.cwd().relative_to(self.workspace)}"]
        changed = changed_variables()
        self._prelude = changed.shell
        declared = {**workflow.spawned_job_args_factory.envvars(), **changed.values}
        # A path is no secret, and staging has to see it.
        self._env = {name: text for name, text in declared.items() if self._is_path(text)}
        self._secrets = {name: text for name, text in declared.items() if name not in self._env}

    def rounds(self, job: Any) -> list[list[JobSet]]:
        """A group is one step, unless its rules run in different places. A round waits for the one before."""
        if not job.is_group():
            return [[JobSet(job, [[job]])]]
        levels = [sorted(level, key=label_of) for level in job.toposorted]
        # A command may hang on a file that an earlier rule of the group has yet to make.
        is_decided = all(_UNDECIDED not in self._command(member) for member in job)
        if is_decided and len(set(map(_surroundings, job))) == 1:
            return [[JobSet(job, levels)]]
        parts = map(_joined_by_pipes, levels)
        rounds = [[JobSet(job if jobs[1:] else jobs[0], [jobs]) for jobs in level] for level in parts]
        for job_set in chain(*rounds):
            if len(set(map(_surroundings, job_set.members))) > 1:
                raise ControllerError(
                    f"{self.place(job_set.members[0])}: Rules that a pipe or a service joins run as one "
                    "step. Give them the same container, envmodules and compute_backend, or use a file."
                )
        return rounds

    def step(self, job_set: JobSet, env: Mapping[str, str] = {}) -> WorkflowStep:
        members = job_set.members
        if reason := next(filter(None, map(self.why_snakemake, members)), ""):
            command = self._through_snakemake(job_set, reason)
            sources = [*map(str, self._workflow.configfiles), *filter(None, map(self._script, members))]
        else:
            batches = [list(map(self._shell_rule, batch)) for batch in _batches(job_set)]
            command, sources = shell_script(self._folder, self._prelude, batches), []
        name, needs = printable_name(job_set.key), self.needs(job_set)
        logs = self._absolute([path for member in members for path in member.log])
        if logs_inside := [path for path in logs if Path(path).is_relative_to(self.workspace)]:
            needs = replace(needs, options={**needs.options, LOG_FILES: logs_inside})
        return WorkflowStep(
            key=job_set.key,
            label=name,
            stage=job_set.stage,
            name=name,
            command=command,
            pretty_command=with_names("\n".join(map(self.shown, members)), self._secrets),
            needs=replace(needs, env={**needs.env, **env}),
            reads=self._absolute([*(path for member in members for path in member.input), *sources]),
            writes=self._absolute([path for member in members for path in member.products()]),
        )

    def needs(self, job_set: JobSet) -> Needs:
        first = job_set.members[0]
        image, modules, _ = _surroundings(first)
        resources = {name: value for name, value in job_set.job.resources.items() if value != _UNDECIDED}
        if modules:
            resources["setup"] = f"module purge && module load {shlex.join(' '.join(modules).split())}"
        if image and "://" not in image and not os.path.isabs(image):
            image = os.path.abspath(image)  # Snakemake takes any name without a scheme for a file
        threads = job_set.job.threads if isinstance(job_set.job.threads, int) else 1
        image = image.removeprefix("docker://").removeprefix("file://")
        needs = needs_of(self.place(first), image, threads, resources, self._shared)
        names = {*self._shared.get("secrets", ()), *needs.options.get("secrets", ()), *self._secrets}
        options = {**needs.options, "secrets": sorted(names - self._env.keys())} if names else needs.options
        return replace(needs, options=options, env=self._env, secret_values=self._secrets)

    def fingerprint(self, job_set: JobSet) -> str:
        made = {path for member in job_set.members for path in member.output}
        facts: list[Any] = [dict.fromkeys(sorted({*self._env, *self._secrets}))]  # a hash gives a value away
        for member in job_set.members:
            inputs = [(self._unstaged(path), _version(path)) for path in member.input if path not in made]
            facts += [self.shown(member), _surroundings(member)[:2], inputs, member.products()]
            if not member.is_shell:
                facts += [member.rule.run_func_src, repr(list(member.params)), repr(self._workflow.config)]
                facts += [_version(self._script(member))]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:24]

    def advice_on_outside_files(self, job_set: JobSet, *, has_failed: bool) -> str:
        """Such files work where the step shares this machine's disk, so they are not refused beforehand."""
        paths = [path for job in job_set.members for path in job.output if not os.path.exists(path)]
        paths += [path for job in job_set.members for path in job.input] if has_failed else []
        places = dict.fromkeys(map(os.path.realpath, self._absolute(paths)))
        if outside := [place for place in places if not Path(place).is_relative_to(self.workspace)]:
            return (
                f"{self.place(job_set.members[0])}: {', '.join(outside[:3])} is outside {self.workspace}. "
                "Only that folder is sent to a cluster and back, with the inputs behind its links. Move "
                "the file into it. For a file that lies on the cluster, give its path under params:."
            )
        return ""

    def place(self, job: Any) -> str:
        rule = job.rule
        line = self._workflow.linemaps.get(rule.snakefile, {}).get(rule.lineno, rule.lineno)
        return f"{rule.snakefile}, line {line}, rule {rule.name}"

    def shown(self, job: Any) -> str:
        if job.is_shell:
            return self._command(job).strip()
        return f"{_directive(job)}: {self._script(job) or job.rule.wrapper or job.rule.name}"

    def why_snakemake(self, job: Any) -> str:
        """Empty if bash can run the job."""
        if job.is_norun:
            return ""
        if not job.is_shell:
            return f"{_directive(job)}:"
        if job.is_service:
            return "service()"
        deployment = self._workflow.deployment_settings.deployment_method
        if job.rule.conda_env and DeploymentMethod.CONDA in deployment:
            return "conda:"
        command, cache = self._command(job), self._workflow.sourcecache
        if _UNDECIDED in command:
            return "a value that is only known on the node"
        is_cached = any(str(path) in command for path in (cache.cache_path, cache.runtime_cache_path))
        return "source_path() of a remote file" if is_cached else ""

    def _is_path(self, text: str) -> bool:
        return text.startswith(str(self.workspace)) or os.path.lexists(text)

    def _script(self, job: Any) -> str:
        path = job.rule.script or job.rule.notebook
        return str(job._path_to_source_file(path).get_path_or_uri(secret_free=True)) if path else ""

    def _command(self, job: Any, iteration: int | None = None) -> str:
        if not job.is_shell:
            return ":"
        resources = job.resources
        if "tmpdir" in job.rule.shellcmd:
            tmpdir = self._tmpdir(job) or "${TMPDIR:-/tmp}"
            resources = ResourceList(fromdict={**dict(resources.items()), "tmpdir": tmpdir})
        # A module has globals of its own, and Snakemake's formatting for the screen has the main workflow's.
        names = dict(getattr(job.rule.run_func, "__globals__", {}))
        for name in ("input", "output", "params", "threads", "log", "jobid"):
            names[name] = getattr(job, name)
        names |= {"wildcards": job._format_wildcards, "resources": resources, "bench_iteration": iteration}
        names |= {"rule": job.rule.name, "rulename": job.rule.name}
        try:
            text = format_command(job.rule.shellcmd, **{"name": job.name, **names})
        except Exception as error:
            message = f"{type(error).__name__}: {error}, when formatting the following:\n{job.rule.shellcmd}"
            raise RuleException(message, rule=job.rule) from error
        return self._unstaged(text)

    def _unstaged(self, text: str) -> str:
        """`workflow.source_path` names a copy in a local cache. The original is in the workspace."""
        return str(text).replace(f"{self._workflow.sourcecache.runtime_cache_path}/file/", "/")

    def _absolute(self, paths: Sequence[str]) -> tuple[str, ...]:
        return tuple(os.path.abspath(self._unstaged(path)) for path in paths)

    def _tmpdir(self, job: Any) -> str:
        """Empty for the node's own. Snakemake leaves this resource to be worked out where the job runs."""
        tmpdir = job.rule.expand_resources(job.wildcards_dict, job.input, job.attempt).get("tmpdir")
        return "" if tmpdir in (None, tempfile.gettempdir()) else str(tmpdir)

    def _shell_rule(self, job: Any) -> ShellRule:
        executable = job.resources.get("shell_exec") or shell.get_executable()
        prefix, suffix = shell._get_process_prefix(executable), shell._process_suffix
        iterations = range(job.benchmark_repeats) if job.benchmark else [None]
        return ShellRule(
            job=job,
            label=label_of(job),
            commands=[f"{prefix} {self._command(job, each)} {suffix}".strip() for each in iterations],
            shell=os.path.basename(executable),
            tmpdir=self._tmpdir(job),
            inputs=list(map(self._unstaged, job.input)),
            secrets=self._secrets,
        )

    def _through_snakemake(self, job_set: JobSet, reason: str) -> str:
        workflow, job, members = self._workflow, job_set.job, job_set.members
        targets = [spec for member in members for spec in member.get_target_spec()]
        arguments = [
            format_cli_arg("--target-jobs", encode_target_jobs_cli_args(targets)),
            format_cli_arg("--allowed-rules", sorted({member.rule.name for member in members})),
            format_cli_arg("--local-groupid", job.jobid, skip=not job.is_group()),
            format_cli_arg("--cores", max(job.threads, 1)),
            format_cli_arg("--attempt", job.attempt),
            format_cli_arg("--force-use-threads", not job.is_group()),
            self._general_arguments(),
            "--quiet rules progress host --mode remote",  # so that the log ends with what went wrong
        ]
        return snakemake_script(
            [str(self.workspace), "."],  # where it began, since it reads `workdir:` again
            f"The rule {label_of(members[0])}, with {reason},",
            str(workflow.main_snakefile),
            join_cli_args(arguments),
            [os.path.abspath(path) for member in members for path in member.log],
        )

    def _general_arguments(self) -> str:
        """The step is in its container already, and has its modules."""
        workflow, settings = self._workflow, self._workflow.deployment_settings
        asked, traits = settings.deployment_method, workflow.executor_plugin.common_settings
        settings.deployment_method = asked & {DeploymentMethod.CONDA}
        try:
            return str(workflow.spawned_job_args_factory.general_args(traits))
        finally:
            settings.deployment_method = asked


def _surroundings(job: Any) -> tuple[str, tuple[str, ...], str]:
    """Its image, its modules and its backend. An image brings its own programs."""
    image = str(job.container_img_url or "")
    modules = tuple(job.env_modules.names) if job.env_modules and not image else ()
    return image, modules, str(job.resources.get("compute_backend") or "")


def _directive(job: Any) -> str:
    kinds = ("script", "notebook", "wrapper", "cwl", "template_engine")
    return next((kind for kind in kinds if getattr(job, f"is_{kind}")), "run")


def _version(path: str) -> list[int]:
    """A folder's own time changes with any file that is made in it."""
    path = os.path.join(path, TIMESTAMP) if os.path.isdir(path) else path
    try:
        status = os.stat(path)
    except OSError:
        return []
    return [status.st_size, status.st_mtime_ns]


def _joined_by_pipes(level: Sequence[Any]) -> list[list[Any]]:
    joined = defaultdict(list)
    for job in level:
        joined[job.pipe_group or job].append(job)
    return list(joined.values())


def _batches(job_set: JobSet) -> Iterator[list[Any]]:
    """As many of a level at once as fit into what the group asks for."""

    asked = {name: job_set.job.resources.get(name) for name in ("_cores", "mem_mb", "gpu")}
    limits = {name: limit for name, limit in asked.items() if isinstance(limit, int)}

    def fits(jobs: list[Any]) -> bool:
        return all(sum(job.resources.get(name) or 0 for job in jobs) <= limits[name] for name in limits)

    for level in job_set.levels:
        batch: list[Any] = []
        for joined in _joined_by_pipes(level):
            if batch and not fits(batch + joined):
                yield batch
                batch = []
            batch += joined
        yield batch
