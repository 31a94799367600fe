"""What Snakemake would run, from its graph of jobs before any has started."""

import textwrap
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from snakemake.exceptions import RuleException, WorkflowError
from snakemake.io import is_flagged

from job_controller.config.yaml_reader import suggestion
from job_controller.engines.snakemake.messages import Plan, Task
from job_controller.engines.snakemake.restarting import reason_to_force
from job_controller.engines.snakemake.steps import StepMaker, label_of, printable_name
from job_controller.errors import ControllerError

_REASON_LENGTH = 300


def is_chosen(job: Any, patterns: Sequence[str]) -> bool:
    # The DAG has no groups yet. Their steps are called `GROUP (LAST JOB)`, or `RULE+RULE (LAST JOB)`.
    stages = [pattern.partition(" (")[0] for pattern in patterns]
    if any(stage == job.group or ("+" in stage and job.rule.name in stage.split("+")) for stage in stages):
        return True
    names = (label_of(job), printable_name(label_of(job)), job.rule.name)
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns for name in names)


def plan_of(workflow: Any, task: Task) -> Plan:
    try:
        _check_patterns(workflow, task.rerun)
        return _plan(workflow, StepMaker(workflow, task.shared), task.rerun)
    except ControllerError as error:
        raise WorkflowError(str(error)) from None


def _check_patterns(workflow: Any, patterns: Sequence[str]) -> None:
    rules = [rule.name for rule in workflow.rules]
    for pattern in patterns:
        names_rule = any(fnmatchcase(rule, pattern) for rule in rules)
        if not names_rule and not any(is_chosen(job, [pattern]) for job in workflow.dag.jobs):
            raise ControllerError(f"--rerun: No step is named {pattern!r}. {suggestion(pattern, rules)}")


def _plan(workflow: Any, maker: StepMaker, rerun: Sequence[str]) -> Plan:
    dag, plan, seen = workflow.dag, Plan(), set()
    needed = set(dag.needrun_jobs())
    jobs = [
        job for level in dag.toposorted(needed) for job in sorted(level, key=label_of) if not job.is_norun
    ]
    later: dict[str, None] = {}
    for job in jobs:
        forced = "--rerun names it" if is_chosen(job, rerun) else reason_to_force(job)
        plan.reasons[label_of(job)] = forced or textwrap.shorten(str(dag.reason(job)), _REASON_LENGTH)
        scheduled = dag.get_job_group(job) or job
        if job.is_local or scheduled in seen:
            continue
        seen.add(scheduled)
        if any(is_flagged(path, "checkpoint_target") for path in job.input):
            later[job.rule.name] = None
            continue
        try:
            plan.steps += [maker.step(bundle) for bundles in maker.rounds(scheduled) for bundle in bundles]
        except (RuleException, WorkflowError):
            # Its functions may read files that earlier jobs have yet to write.
            if needed.isdisjoint(dag.dependencies[job]):
                raise
            later[job.rule.name] = None
    unfolded = {job.rule for job in dag.jobs}
    if any(job.is_checkpoint for job in jobs):
        plan.later = [rule.name for rule in workflow.rules if rule not in unfolded and rule.has_wildcards()]
    plan.later += later
    return plan
