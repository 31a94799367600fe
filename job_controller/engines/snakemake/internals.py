"""All that reads or replaces the insides of Snakemake. Look here first when a release breaks something."""

import fcntl
import filecmp
import logging
import os
import re
import shutil
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import cache, cached_property, partial
from pathlib import Path
from shlex import quote
from types import FunctionType
from typing import Any

import snakemake.workflow
from snakemake.common import Rules
from snakemake.common.tbdstring import TBDString
from snakemake.dag import DAG
from snakemake.deployment.conda import Env
from snakemake.exceptions import MissingInputException
from snakemake.io import _IOFile, is_flagged
from snakemake.iocontainers import ResourceList
from snakemake.jobs import GroupJob, Job
from snakemake.logging import LoggerManager, logger
from snakemake.persistence.file import FilePersistence
from snakemake.rules import Rule
from snakemake.script import ScriptBase
from snakemake.settings.enums import RerunTrigger
from snakemake.settings.types import ResourceSettings
from snakemake.shell import shell
from snakemake.sourcecache import LocalSourceFile
from snakemake.utils import format as format_command
from snakemake.workflow import Workflow
from snakemake_interface_executor_plugins.settings import DeploymentMethod, SharedFSUsage

from job_controller.engines.snakemake import TIMESTAMP
from job_controller.engines.snakemake.earlier_jobs import TryId
from job_controller.spellings.snakemake import unquoted

RELIED_ON = {
    DAG: "_group _ready_jobs _running check_and_touch_output create_conda_envs forcefiles group_job_factory "
    "dependencies derived_targetfiles init pull_container_imgs",
    Env: "_get_content pin_file",
    FilePersistence: "_lockfile",
    GroupJob: "finalize toposorted",
    Job: "_format_wildcards _params _path_to_source_file _resources postprocess prepare",
    _IOFile: "checksum is_checksum_eligible",
    LoggerManager: "_default_formatter _default_streamhandler",
    ResourceSettings: "_parsed_default_resources",
    Rule: "expand_params expand_resources run_func",
    Rules: "_rules",
    ScriptBase: "_execute_cmd bench_record execute_script get_preamble write_script",
    shell: "_get_process_prefix _process_suffix conda_block_conflicting_envvars",
}
"""Besides what is read while this module loads."""
UNDECIDED = str(TBDString())
NODE_TMPDIR = "/JOB_CONTROLLER_NODE_TMPDIR"
"""Stands for a path that only the node knows."""
_OUR_LOCK = "<held through job-controller, version 1>\n"
_incomplete_files, _update_needrun, _regroup = DAG.incomplete_files, DAG.update_needrun, DAG.update_groups
_conda_env, _is_local, _evaluate = Job.conda_env.fget, Workflow.is_local, ScriptBase.evaluate
_STAGED = frozenset(
    SharedFSUsage[name] for name in ("INPUT_OUTPUT", "SOURCES", "STORAGE_LOCAL_COPIES", "SOFTWARE_DEPLOYMENT")
)
_DEFAULT_RATE = (100, 1)
_at_start: dict[str, str] = {}
_set_by_snakefile: set[str] = set()


def lacking_members() -> list[str]:
    lacking = []
    for owner, names in RELIED_ON.items():
        # An instance gets some of its members from its constructor.
        makers = (vars(base).get("__init__") for base in owner.__mro__)
        used = {name for each in makers if isinstance(each, FunctionType) for name in each.__code__.co_names}
        lacking += [f"{owner.__name__}.{name}" for name in names.split() if name not in {*dir(owner), *used}]
    return lacking


def replace_console(new_handler: Callable[[logging.Formatter], logging.Handler]) -> None:
    LoggerManager._default_streamhandler = lambda manager: new_handler(manager._default_formatter())


def label_of(job: Any) -> str:
    """As REANA names a job."""
    wildcards = ", ".join(f"{name}={value}" for name, value in sorted(job.wildcards_dict.items()))
    return f"{job.rule.name} ({wildcards})" if wildcards else str(job.rule.name)


def place_of(job: Any) -> str:
    rule = job.rule
    line = job.dag.workflow.linemaps.get(rule.snakefile, {}).get(rule.lineno, rule.lineno)
    return f"{rule.snakefile}, line {line}, rule {rule.name}"


def rule_proxies(rules: Any) -> Mapping[str, Any]:
    return dict(rules._rules)


def shell_settings(job: Any) -> tuple[str, str, str]:
    """The program, the prefix and the suffix."""
    executable = job.resources.get("shell_exec") or shell.get_executable()
    return executable, shell._get_process_prefix(executable), shell._process_suffix


def wildcards_in_commands(job: Any) -> Any:
    return job._format_wildcards


def forget_params_and_resources(job: Any) -> None:
    job._resources = job._params = None


def script_path(job: Any) -> str:
    """Or its URL. Empty if it has neither script nor notebook."""
    path = job.rule.script or job.rule.notebook
    return str(job._path_to_source_file(path).get_path_or_uri(secret_free=True)) if path else ""


class JobWithTmpdir:
    """A job with the resource `tmpdir`, which Snakemake leaves undecided, and the params that hang on it."""

    def __init__(self, job: Any, tmpdir: str) -> None:
        self._job, self.params = job, job.params
        self.resources = ResourceList(fromdict={**dict(job.resources.items()), "tmpdir": tmpdir})
        if has_undecided(job.params):
            self.params, _ = job.rule.expand_params(job.wildcards_dict, job.input, job.output, self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._job, name)


def has_undecided(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(has_undecided, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str | Path) and UNDECIDED in str(value)


def script_of(job: Any, arguments: Mapping[str, Any]) -> Any:
    """Snakemake's object for its script, wrapper or notebook, as it is just before it would run."""
    ScriptBase.evaluate = _note_or_evaluate
    noted: list[Any] = []
    job.rule.run_func(**{**arguments, "bench_record": noted})
    return noted[0]


def _note_or_evaluate(script: Any, edit: Any = False) -> None:
    if isinstance(script.bench_record, list):
        script.bench_record.append(script)
    else:
        _evaluate(script, edit)  # a local rule's


def command_of_script(script: Any, path: str) -> str:
    commands = []
    script._execute_cmd = lambda text, **names: commands.append(format_command(text, **names))
    script.execute_script(path)
    return "; ".join(commands)


def image_of(job: Any) -> str:
    """Empty if `--sdm` is given without `apptainer`."""
    methods = job.dag.workflow.deployment_settings.deployment_method
    return str(job.container_img_url or "") if not methods or DeploymentMethod.APPTAINER in methods else ""


class _StepEnv(Env):
    """A step's environment, of which Snakemake only takes the hash. For that it would call conda."""

    is_movable = False

    def _get_content(self) -> Any:
        return b"" if self.is_externally_managed else super()._get_content()

    @cached_property
    def pin_file(self) -> Any:
        for platform in ("linux-64", "linux-aarch64", "linux-ppc64le") if self.file else ():
            file = self.file.replace_suffix([".yaml", ".yml"], f".{platform}.pin.txt")
            if file and self.workflow.sourcecache.exists(file):
                return file
        return None

    @property
    def hash(self) -> Any:
        """Snakemake's own holds the folder's path."""
        return self.content_hash if self.is_movable else super().hash


def _conda_env_of(job: Any) -> Any:
    """Snakemake gives none to a job that runs elsewhere, and then takes no note of an edit."""
    workflow = job.dag.workflow
    if job.is_local:
        return _conda_env(job)
    if not (job.rule.conda_env and _uses_conda(workflow) and job.conda_env_spec):
        return None
    known = vars(workflow).setdefault("step_environments", {})
    if (key := (job.conda_env_spec, image_of(job))) not in known:
        env = job.conda_env_spec.get_conda_env(workflow, container_img=job.container_img)
        env.__class__ = _StepEnv
        known[key] = env
    return known[key]


def _uses_conda(workflow: Any) -> bool:
    return DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method


@cache
def _has_conda() -> bool:
    return bool(shutil.which("conda"))


def _runs_in_snakemake(workflow: Any, rule: Any) -> bool:
    """Without conda on this machine, a local rule that needs it is a step on the backend `local`."""
    lacks_conda = rule.conda_env and _uses_conda(workflow) and not (_has_conda() or workflow.local_exec)
    return bool(_is_local(workflow, rule) and (rule.norun or not lacks_conda))


def is_local_rule(job: Any) -> bool:
    return bool(_is_local(job.dag.workflow, job.rule))


def _update_groups(dag: Any) -> None:
    """Snakemake groups anew after a checkpoint, and would then offer a job in several groups."""
    # Its cache has groups that `--group-components` has since merged with others.
    dag.group_job_factory.cache.clear()
    dag._ready_jobs = {job for job in dag._ready_jobs if not job.is_group()}
    _regroup(dag)
    started = {job: group for group in dag._running if group.is_group() for job in group}
    for group in {dag._group[job] for job in started if job in dag._group}:
        group.jobs = frozenset(group.jobs - started.keys())
        if group.jobs:
            group.toposorted = None
            group.finalize()
    dag._group.update(started)


def prepare_for_restarts(is_forced: Callable[[Any], bool], *, is_movable: bool = False) -> None:
    """Lets a Snakemake that was killed start again with neither `--unlock` nor `--rerun-incomplete`.

    Both are checked before an executor exists. The jobs for which `is_forced` is true run again too.
    `is_movable` means that a copy of the folder is to be as up to date as the folder.
    """
    judged: set[Any] = set()

    async def incomplete_files(dag: Any) -> list[Any]:
        _remove_stale_locks(dag.workflow.persistence.path / "locks")
        ours = {path for job in dag.jobs if _has_try_id(job) for path in job.output}
        return [path for path in await _incomplete_files(dag) if path not in ours]

    async def update_needrun(dag: Any, *arguments: Any, **keywords: Any) -> None:
        # Also after each checkpoint, where Snakemake itself takes a half-written file for a whole one.
        for job in dag.jobs - judged:
            judged.add(job)
            if is_forced(job) or reason_to_force(job):
                dag.forcefiles.update(job.output)
        await _update_needrun(dag, *arguments, **keywords)

    DAG.incomplete_files, DAG.update_needrun = incomplete_files, update_needrun
    DAG.update_groups = _update_groups
    Job.conda_env, Workflow.is_local = property(_conda_env_of), _runs_in_snakemake
    _StepEnv.is_movable = is_movable
    _note_variables()


def reason_to_force(job: Any) -> str:
    """Empty unless the job must run although Snakemake would keep its outputs."""
    if not (present := [path for path in job.output if os.path.lexists(path)]):
        return ""
    if _has_try_id(job):
        return "Snakemake has not seen its job end"
    return "Its image has changed" if _has_new_image(job, present[0]) else ""


def leave_unfinished(job: Any) -> None:
    """For a failed job whose outputs and marks are to stay, so that the next call can take it up."""

    async def skip(**_: Any) -> None:
        del job.postprocess

    # A file that the job updates must be restored, or another try would update it twice.
    if not any(is_flagged(path, "update") for path in job.products()):
        job.postprocess = skip


def hold_locks(persistence: Any, held: ExitStack) -> None:
    """Snakemake's locks are lists of files, and outlive it. A flock on them does not."""
    for path in getattr(persistence, "_lockfile", {}).values():  # its database has none
        file = held.enter_context(open(path, "a"))  # noqa: SIM115
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(_OUR_LOCK)
        file.flush()


def _remove_stale_locks(folder: Path) -> None:
    for path in folder.glob("*.lock"):
        with suppress(BlockingIOError, FileNotFoundError), path.open(errors="replace") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if _OUR_LOCK in file:
                path.unlink()


def _has_try_id(job: Any) -> bool:
    return any(TryId.read(mark or "") for mark in job.dag.workflow.persistence.external_jobids(job))


def _has_new_image(job: Any, output: Any) -> bool:
    """Snakemake looks at the image only with `--sdm apptainer`, and here it is also used with no `--sdm`."""
    workflow = job.dag.workflow
    if job.is_local or RerunTrigger.SOFTWARE_ENV not in workflow.dag_settings.rerun_triggers:
        return False
    if not image_of(job) and workflow.deployment_settings.deployment_method:
        return False
    record = workflow.persistence.metadata(output)
    return bool(record and record.rule and record.container_img_url != job.container_img_url)


def adapt_to_staging(workflow: Any) -> None:
    """Tells Snakemake that jobs share its files, through staging, and that it deploys nothing for them."""
    dag = workflow.dag
    # So that Snakemake checks and protects the outputs here.
    workflow.storage_settings.shared_fs_usage = _STAGED
    dag.check_and_touch_output = partial(_check_output, dag.check_and_touch_output)
    dag.pull_container_imgs = dag.create_conda_envs = partial(_deploy_for_local_rules, workflow)
    _deploy_for_local_rules(workflow)
    if not _has_conda():  # or Snakemake would ask it for this before any local rule
        workflow.deployment_settings.conda_base_path = Path(os.devnull)
    rate = workflow.scheduling_settings.max_jobs_per_timespan
    if rate and (rate.max_jobs, rate.timespan) == _DEFAULT_RATE:
        rate.max_jobs = sys.maxsize  # it would cut a scatter into arrays of 100
    if not workflow.deployment_settings.deployment_method:
        logger.addFilter(lambda record: record.msg != "Singularity containers: ignored")  # not true here


async def _check_output(check: Any, job: Any, **settings: Any) -> None:
    """Snakemake would touch every output, and each would then have to be sent to the cluster again."""
    if not job.is_local:
        settings["no_touch"] = True
        newest = max(map(_last_change, filter(os.path.exists, [*job.input, script_path(job)])), default=0)
        for path in filter(os.path.exists, job.products(include_logfiles=False)):
            is_plausible = newest <= os.lstat(path).st_mtime <= time.time() and not path.is_directory
            if not is_plausible and path.is_directory == os.path.isdir(path):
                path.touch()
    await check(job, **settings)
    if not job.is_local and os.path.isfile(script := script_path(job)):
        sent = job.dag.workflow.sourcecache.get_path(LocalSourceFile(script))
        # It was edited while the job waited or ran, and Snakemake notices only one that is the newer.
        if not filecmp.cmp(script, sent, shallow=False):
            os.utime(script, (time.time(), time.time()), follow_symlinks=False)


def _last_change(path: str) -> float:
    """The latest of the times that Snakemake may go by."""
    stamps = filter(os.path.exists, [os.path.join(path, TIMESTAMP)])
    return max(os.lstat(path).st_mtime, *(os.stat(each).st_mtime for each in (path, *stamps)))


def _deploy_for_local_rules(workflow: Any) -> None:
    """Takes the place of Snakemake's methods, which deploy for all rules after each checkpoint."""
    for job in (job for job in workflow.dag.needrun_jobs() if job.is_local and not job.is_norun):
        if job.container_img:
            job.container_img.pull()
        if _uses_conda(workflow) and job.conda_env and not job.conda_env.is_externally_managed:
            job.conda_env.create()


def current_workflow() -> Any:
    """None until there is one."""
    return vars(snakemake.workflow).get("workflow")


def folders_of_rules(workflow: Any) -> list[tuple[str, str]]:
    """The `compute_backend` and each of the `cluster_folders`, of the defaults and of the rules so far."""

    def text(resources: Any, name: str) -> str:
        # It may depend on a job, and is then not known here.
        with suppress(Exception):
            given = {"input": [], "attempt": 1, "threads": 1, "rulename": "", "async_run": None}
            return str(unquoted(resources[name].evaluate(None, **given).value or ""))
        return ""

    every = [workflow.resource_settings._parsed_default_resources, *(r.resources for r in workflow.rules)]
    asking = (resources for resources in every if resources and "cluster_folders" in resources)
    pairs = dict.fromkeys((text(each, "compute_backend"), text(each, "cluster_folders")) for each in asking)
    return [(backend, folder) for backend, folders in pairs for folder in folders.split(",")]


def watch_files(
    before_graph: Callable[[Any], None],
    before_local_job: Callable[[Any], None],
    remote_checksum: Callable[[str], str | None],
) -> None:
    """Snakemake reads small inputs for their checksums, which for a file on a cluster it must not."""
    init, prepare, checksum = DAG.init, Job.prepare, _IOFile.checksum

    async def init_graph(dag: Any, *arguments: Any, **keywords: Any) -> None:
        before_graph(dag.workflow)
        try:
            await init(dag, *arguments, **keywords)
        except MissingInputException as error:
            if re.search(r"affected files:.*\n\s*/", str(error), re.DOTALL):
                logger.warning("If an input lies on the cluster, list its folder in cluster_folders.")
            raise

    async def prepare_job(job: Any) -> None:
        if not job.is_norun:
            before_local_job(job)
        await prepare(job)

    async def checksum_of(
        file: Any, threshold: Any = None, force: bool = False, algorithm: Any = None
    ) -> Any:
        known = None if file.is_storage else remote_checksum(file)
        if known is None or (force and algorithm != "sha256"):
            return await checksum(file, threshold, force, algorithm)
        return known if known and (force or await file.is_checksum_eligible(threshold)) else None

    DAG.init, Job.prepare, _IOFile.checksum = init_graph, prepare_job, checksum_of


def _note_variables() -> None:
    """Those that a Snakefile's own code sets from now on, since its jobs would inherit them.

    A comparison alone would miss one that is set to the value which it has on this machine.
    """

    def note(event: str, arguments: tuple[bytes, ...]) -> None:
        if event == "os.putenv":
            files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(1)))
            caller = next(file for file in files if not file.startswith("<") and file != os.__file__)
            # A library may put the whole environment back as it was.
            if not caller.endswith(".py"):
                _set_by_snakefile.add(os.fsdecode(arguments[0]))

    if not _at_start:
        _at_start.update(os.environ)
        sys.addaudithook(note)


def changed_variables() -> tuple[dict[str, str], list[str]]:
    """Values, and bash for what was unset or added to a list such as PATH, of which a job has its own."""
    values, lines = {}, []
    names = {name for name, _ in _at_start.items() ^ os.environ.items()} | _set_by_snakefile
    for name in sorted(name for name in names if name.isascii() and name.isidentifier()):
        old, new = _at_start.get(name), os.environ.get(name)
        if new is None:
            lines += [f"unset {name}"] if old is not None else []
        elif old and name.endswith("PATH") and old in new:
            before, _, after = new.partition(old)
            if new != old:
                lines.append(f'export {name}={quote(before)}"${{{name}-}}"{quote(after)}')
        elif name == "PATH":
            lines.append(f"export PATH={quote(new)}")
        else:
            values[name] = new
    return values, lines
