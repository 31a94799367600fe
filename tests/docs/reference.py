"""Writes docs/reference/config-and-commands.md from the code."""

import inspect
import typing

import click
from pydantic import BaseModel

from job_controller.cli import main
from job_controller.config.file import Config
from job_controller_htcondor.backend import HTCondorSettings
from job_controller_slurm.backend import SlurmSettings

HEAD = """# Config and commands

This page is [generated from the code](../testing/testing.md#the-docs-examples).

## Config

The config is the file that `--config` names, else `$JOB_CONTROLLER_CONFIG`, else
`job-controller/config.yaml` in the XDG config folder, which is usually `~/.config`. Relative paths
start at the file's folder, and an unknown key is an error.

The keys of [Kubernetes](kubernetes-backend.md#settings), [`local`](backends.md#the-local-backend) and
[the cache](cache.md#settings) are on their own pages.
"""


def models_in(annotation):
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for inner in typing.get_args(annotation) for model in models_in(inner)]


def choices_in(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [choice for inner in typing.get_args(annotation) for choice in choices_in(inner)]


def cell(text):
    return text.replace("|", "\\|")


def shown(field):
    default = field.default
    if field.is_required():
        return "required"
    if field.default_factory or isinstance(default, BaseModel) or default in (None, "", (), [], {}):
        return ""
    values = default if isinstance(default, tuple | list) else [default]
    return ", ".join(f"`{str(value).lower() if isinstance(value, bool) else value}`" for value in values)


def key_rows(model, prefix="", known=()):
    for name, field in model.model_fields.items():
        if name in known:
            continue
        choices = ", ".join(f"`{choice}`" for choice in choices_in(field.annotation))
        meaning = " ".join(filter(None, [choices and f"{choices}.", field.description]))
        yield f"| `{prefix}{name}` | {shown(field)} | {meaning} |"
        if name not in ("backends", "cache"):
            for inner in models_in(field.annotation):
                yield from key_rows(inner, f"{name}.", model.model_fields if name == "rules" else ())


def commands(command=main, path=("job-controller",)):
    context = click.Context(command, info_name=" ".join(path))
    if not isinstance(command, click.Group):
        yield command, context
        return
    if command.invoke_without_command:
        yield command, context
    for name in command.list_commands(context):
        yield from commands(command.get_command(context, name), (*path, name))


def reference():
    table = ["| key | default | meaning |", "|---|---|---|"]
    lines = [HEAD, *table, *key_rows(Config), "", "### Slurm", "", *table, *key_rows(SlurmSettings)]
    slurms = {row.partition(" | ")[0] for row in key_rows(SlurmSettings)} - {"| `container`", "| `options`"}
    lacking = [
        f"`{name}`" for name in SlurmSettings.model_fields if name not in HTCondorSettings.model_fields
    ]
    lines += ["", "### HTCondor", "", f"It has the keys of Slurm except {', '.join(lacking)}, and these:", ""]
    lines += [*table, *(row for row in key_rows(HTCondorSettings) if row.partition(" | ")[0] not in slurms)]
    lines += [
        "",
        "## Commands",
        "",
        "Each takes `--config FILE` and `--help`, and exits non-zero on failure.",
    ]
    for command, context in commands():
        usage = " ".join(piece for piece in command.collect_usage_pieces(context) if piece != "[OPTIONS]")
        lines += ["", f"### `{f'{context.info_name} {usage}'.strip()}`", "", command.get_short_help_str(300)]
        records = (
            option.get_help_record(context) for option in command.params if option.name != "config_path"
        )
        if rows := [f"| `{cell(flag)}` | {cell(text)} |" for flag, text in filter(None, records)]:
            lines += ["", "| option | meaning |", "|---|---|", *rows]
    return "\n".join(lines) + "\n"
