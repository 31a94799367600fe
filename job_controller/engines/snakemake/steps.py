"""Turns Snakemake's jobs into steps. Snakemake has no types for the parts of a job that are needed here."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from job_controller.conda import ENGINE_CONDA
from job_controller.core.grouping import grouped
from job_controller.core.logs import LOG_FILES
from job_controller.core.secrets import with_names
from job_controller.engines.interface import Needs, WorkflowStep
from job_controller.engines.snakemake import TIMESTAMP, internals
from job_controller.engines.snakemake.bash import ShellRule, shell_script
from job_controller.engines.snakemake.internals import label_of, place_of
from job_controller.engines.snakemake.programs import is_python_block
from job_controller.engines.snakemake.resources import needs_of
from job_controller.engines.snakemake.software import (
    environment_of,
    packages_for,
    python_environment,
    sent_copy,
    setup_of,
    software_of,
)
from job_controller.errors import ControllerError, errors_at

_NAME_LENGTH = 200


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
        caches = (workflow.sourcecache.cache_path, workflow.sourcecache.runtime_cache_path)
        self._in_cache = re.compile(
            f"(?:{'|'.join(re.escape(str(each)) for each in caches)})/[^\\s'\";&|<>)]+"
        )
        self._copies: dict[str, str] = {}
        """Those of remote source files, by their paths in the cache."""
        changed, self._prelude = internals.changed_variables()
        declared = {**workflow.spawned_job_args_factory.envvars(), **changed}
        # A path is no secret, and staging has to see it.
        self._env = {name: text for name, text in declared.items() if self._is_path(text)}
        self._secrets = {name: text for name, text in declared.items() if name not in self._env}

    def rule(self, job: Any) -> ShellRule:
        return ShellRule(job, self.workspace, self._secrets, self._unstaged)

    def rounds(self, job: Any) -> list[list[JobSet]]:
        """A group is one step, unless its rules run in different places. A round waits for the one before."""
        if not job.is_group():
            return [[JobSet(job, [[job]])]]
        levels = [sorted(level, key=label_of) for level in job.toposorted]
        # A command may hang on a file that an earlier rule of the group has yet to make.
        if all(self.rule(each).is_decided() for each in job) and len(set(map(software_of, job))) == 1:
            return [[JobSet(job, levels)]]
        parts = map(_joined_by_pipes, levels)
        rounds = [[JobSet(job if jobs[1:] else jobs[0], [jobs]) for jobs in level] for level in parts]
        for job_set in chain(*rounds):
            if len(set(map(software_of, job_set.members))) > 1:
                raise ControllerError(
                    f"{place_of(job_set.members[0])}: Rules that a pipe or a service joins run as one "
                    "step. Give them the same conda, container, envmodules and compute_backend, "
                    "or use a file."
                )
        return rounds

    def step(self, job_set: JobSet, env: Mapping[str, str] = {}) -> WorkflowStep:
        members = job_set.members
        batches = [list(map(self.rule, batch)) for batch in _batches(job_set)]
        prelude = self._prelude
        if software_of(members[0]).conda and any(line.startswith("export PATH=") for line in prelude):
            prelude = [*prelude, 'PATH="$CONDA_PREFIX/bin:$PATH"']  # Snakemake activates it last
        command = shell_script(self._folder, prelude, batches)
        sources = [path for rule in chain(*batches) for path in rule.sources]
        sources += [path for path in self._copies.values() if path in command]
        sources += [path for rule in chain(*batches) for each in rule.programs for path in each.reads]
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
            pretty_command=with_names("\n".join(self.rule(job).shown() for job in members), self._secrets),
            needs=replace(needs, env={**needs.env, **env}),
            reads=self._absolute([*(path for member in members for path in member.input), *sources]),
            writes=self._absolute([path for member in members for path in member.products()]),
        )

    def needs(self, job_set: JobSet) -> Needs:
        first = job_set.members[0]
        software = software_of(first)
        image = software.image
        resources = {
            name: value for name, value in job_set.job.resources.items() if value != internals.UNDECIDED
        }
        if setup := setup_of(software):
            resources["setup"] = "\n".join(
                filter(None, [*setup, resources.get("setup", self._shared.get("setup"))])
            )
        if software.backend == "local":
            resources["compute_backend"] = software.backend
        if image and "://" not in image and not os.path.isabs(image):
            image = os.path.abspath(image)  # Snakemake takes any name without a scheme for a file
        threads = job_set.job.threads if isinstance(job_set.job.threads, int) else 1
        image = image.removeprefix("docker://").removeprefix("file://")
        needs = needs_of(place_of(first), image, threads, resources, self._shared)
        names = {*self._shared.get("secrets", ()), *needs.options.get("secrets", ()), *self._secrets}
        options = {**needs.options, "secrets": sorted(names - self._env.keys())} if names else needs.options
        options = {**options, **self._environments(job_set)}
        return replace(needs, options=options, env=self._env, secret_values=self._secrets)

    def _environments(self, job_set: JobSet) -> dict[str, Any]:
        """The rules' own, and the one that stands in for Snakemake's Python."""
        software, options = software_of(job_set.members[0]), {}
        if software.conda and not software.is_conda_in_image:
            with errors_at(place_of(job_set.members[0])):
                options["conda"] = environment_of(software.conda)
        imports = [
            each.imports
            for job in job_set.members
            for each in self.rule(job).programs
            if software.is_bare or is_python_block(job)
        ]
        packages = packages_for(set(chain(*imports)))
        if packages or any(map(is_python_block, job_set.members)):
            options[ENGINE_CONDA] = python_environment(packages)
        return options

    def fingerprint(self, job_set: JobSet) -> str:
        made = {path for member in job_set.members for path in member.output}
        facts: list[Any] = [dict.fromkeys(sorted({*self._env, *self._secrets}))]  # a hash gives a value away
        for member in job_set.members:
            inputs = [(self._unstaged(path), _version(path)) for path in member.input if path not in made]
            software = software_of(member)
            facts += [self.rule(member).shown(), software[:2], inputs, member.products()]
            facts += [software.conda.content_hash] if software.conda else []
            if not member.is_shell:
                facts += [member.rule.run_func_src, repr(list(member.params)), repr(self._workflow.config)]
                facts += [_version(internals.script_path(member))]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:24]

    def advice_on_outside_files(self, job_set: JobSet) -> str:
        """Such outputs work where the step shares this machine's disk, so they are not refused beforehand."""
        paths = [path for job in job_set.members for path in job.output if not os.path.exists(path)]
        places = dict.fromkeys(map(os.path.realpath, self._absolute(paths)))
        if outside := [place for place in places if not Path(place).is_relative_to(self.workspace)]:
            return (
                f"{place_of(job_set.members[0])}: {', '.join(outside[:3])} is outside {self.workspace}. "
                "Results come back only from that folder. Have the rule write into it."
            )
        return ""

    def _is_path(self, text: str) -> bool:
        return text.startswith(str(self.workspace)) or os.path.lexists(text)

    def _unstaged(self, text: str) -> str:
        """`workflow.source_path` names a copy in a local cache. The workspace has a local one's original."""
        cache = self._workflow.sourcecache
        text = str(text).replace(f"{cache.runtime_cache_path}/file/", "/")
        return self._in_cache.sub(lambda found: self._copy_of(found[0]), text)

    def _copy_of(self, path: str) -> str:
        if path not in self._copies and os.path.isfile(path):
            self._copies[path] = sent_copy(os.path.basename(path), Path(path).read_bytes())
        return self._copies.get(path, path)

    def _absolute(self, paths: Sequence[str]) -> tuple[str, ...]:
        return tuple(os.path.abspath(self._unstaged(path)) for path in paths)


def _version(path: str) -> list[int]:
    """A folder's own time changes with any file that is made in it."""
    path = os.path.join(path, TIMESTAMP) if os.path.isdir(path) else path
    try:
        status = os.stat(path)
    except OSError:
        return []
    return [status.st_size, status.st_mtime_ns]


def _joined_by_pipes(level: Sequence[Any]) -> list[list[Any]]:
    return list(grouped(level, lambda job: job.pipe_group or job).values())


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
