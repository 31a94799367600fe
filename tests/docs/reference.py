"""Writes docs/reference/config-and-commands.md from the code."""

import inspect
import typing

import click
from pydantic import BaseModel, ByteSize

from job_controller.cli import main
from job_controller.config.file import Config
from job_controller.config.step_options import OwnStepOptions
from job_controller_htcondor.backend import HTCondorSettings
from job_controller_local.backend import LocalSettings
from job_controller_slurm.backend import SlurmSettings

HEAD = """# Config and commands

This page is [generated from the code](../internals/testing.md#the-manual).

## Config

The config is the file that `--config` names, else `$JOB_CONTROLLER_CONFIG`, else
`job-controller/config.yaml` in the XDG config folder, which is usually `~/.config`. Relative paths
start at the file's folder, and an unknown key is an error.
Kubernetes has its keys [on its own page](../backends/kubernetes.md#settings).
"""
OPTIONS_HEAD = """## Step options

They are keys of a serial step, items of a Yadage environment's `resources`, a Snakemake rule's resources,
and keys of CWL's hint `reana`. They are also `exec -o`, a `Session`'s `options`, and fields of `POST /jobs`.
"""
TABLE = ["| key | default | meaning |", "|---|---|---|"]


def listed(names):
    return ", ".join(f"`{name}`" for name in names)


def models_in(annotation):
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for inner in typing.get_args(annotation) for model in models_in(inner)]


def choices_in(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [choice for inner in typing.get_args(annotation) for choice in choices_in(inner)]


def shown(field):
    default = field.default
    if field.is_required():
        return "required"
    if field.default_factory or isinstance(default, BaseModel) or default in (None, "", (), [], {}):
        return ""
    if isinstance(default, ByteSize):
        return f"`{default.human_readable().replace('.0', '')}`"
    values = default if isinstance(default, tuple | list) else [default]
    return ", ".join(f"`{str(value).lower() if isinstance(value, bool) else value}`" for value in values)


def key_rows(model, prefix="", known=()):
    for name, field in model.model_fields.items():
        if name in known:
            continue
        choices = listed(choices_in(field.annotation))
        meaning = " ".join(filter(None, [choices and f"{choices}.", field.description]))
        yield f"| `{prefix}{name}` | {shown(field)} | {meaning} |"
        if name != "backends":
            for inner in models_in(field.annotation):
                yield from key_rows(inner, f"{prefix}{name}.", model.model_fields if name == "rules" else ())


def commands(command=main, path=("job-controller",)):
    context = click.Context(command, info_name=" ".join(path))
    if not isinstance(command, click.Group):
        yield command, context
        return
    if command.invoke_without_command:
        yield command, context
    for name in command.list_commands(context):
        yield from commands(command.get_command(context, name), (*path, name))


def backend_lines():
    yield from ["### Slurm", "", *TABLE, *key_rows(SlurmSettings), ""]
    slurms = {row.partition(" | ")[0] for row in key_rows(SlurmSettings)} - {"| `container`", "| `options`"}
    lacking = [name for name in SlurmSettings.model_fields if name not in HTCondorSettings.model_fields]
    yield from ["### HTCondor", "", f"It has the keys of Slurm except {listed(lacking)}, and these:", ""]
    yield from [*TABLE, *(row for row in key_rows(HTCondorSettings) if row.partition(" | ")[0] not in slurms)]
    yield from ["", "### Local", "", *TABLE, *key_rows(LocalSettings), ""]


def option_lines():
    fields = OwnStepOptions.model_fields
    own = [name for name in fields if not name.startswith(("slurm_", "htcondor_", "c4p_", "kubernetes_"))]
    yield from [OPTIONS_HEAD, "| option | meaning |", "|---|---|"]
    yield from (f"| `{name}` | {fields[name].description} |" for name in own if fields[name].description)
    yield from ["", f"- REANA's switches: {listed(name for name in own if not fields[name].description)}."]
    for backend, starts in (("Slurm", "slurm_"), ("HTCondor", ("htcondor_", "c4p_")), ("Kubernetes", "kube")):
        names = listed(name for name in fields if name.startswith(starts))
        yield f"- For [{backend}](../backends/{backend.lower()}.md): {names}."


def command_lines():
    yield from ["", "## Commands", ""]
    yield "Each takes `--config FILE` and `--help`, and exits non-zero on failure."
    for command, context in commands():
        usage = " ".join(piece for piece in command.collect_usage_pieces(context) if piece != "[OPTIONS]")
        yield from ["", f"### `{f'{context.info_name} {usage}'.strip()}`", ""]
        yield from [command.get_short_help_str(300), ""]
        for option in command.params:
            flag, text = option.get_help_record(context) or ("", "")
            if text and option.name != "config_path":
                yield f"- `{flag}`: {text}"


def reference():
    lines = [HEAD, *TABLE, *key_rows(Config), "", *backend_lines(), *option_lines(), *command_lines()]
    return "\n".join(lines) + "\n"
