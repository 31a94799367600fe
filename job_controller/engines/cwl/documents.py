"""Loads a CWL document with cwltool, from this machine only."""

import re
import subprocess
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urldefrag

from cwltool.command_line_tool import CommandLineTool
from cwltool.context import LoadingContext, RuntimeContext
from cwltool.job import CommandLineJob, JobBase
from cwltool.load_tool import fetch_document, make_tool, resolve_and_validate_document
from cwltool.process import Process, shortname
from cwltool.subgraph import get_subgraph
from cwltool.workflow import Workflow, default_make_tool
from schema_salad.exceptions import ValidationException
from schema_salad.fetcher import DefaultFetcher
from schema_salad.ref_resolver import file_uri, uri_file_path

from job_controller.config.yaml_models import Warn, choice
from job_controller.config.yaml_reader import Node, read_text
from job_controller.engines.cwl.files import Context, InputMapper
from job_controller.engines.cwl.messages import explained
from job_controller.engines.interface import Unsupported
from job_controller.errors import ControllerError

_REMOTE = ("http://", "https://")
_REANA_HINT = re.compile(r"undefined\s+reference\s+to\s+'[^']*/reana'\s*$")
_MADE_UP_NAME = re.compile("[0-9a-f]{40}")


class LocalFetcher(DefaultFetcher):
    def fetch_text(self, url: str, content_types: list[str] | None = None) -> str:
        if isinstance(cached := self.cache.get(url), str):
            return cached
        if not url.startswith("file://"):
            raise ValidationException(f"{url} is not on this machine. Download it, and name the copy.")
        try:
            return read_text(Path(uri_file_path(urldefrag(url).url)))
        except ControllerError as error:
            raise ValidationException(str(error)) from None

    def check_exists(self, url: str) -> bool:
        return url.startswith(_REMOTE) or super().check_exists(url)


class ToolJob(CommandLineJob):
    """Never run by cwltool. It only carries what the step is made of."""

    def prepare_environment(self, runtimeContext: RuntimeContext, envVarReq: Mapping[str, str]) -> None:
        self.environment = {**envVarReq, "HOME": self.outdir, "TMPDIR": self.tmpdir}


class Tool(CommandLineTool):
    def make_job_runner(self, runtimeContext: RuntimeContext) -> type[JobBase]:
        return ToolJob

    def make_path_mapper(
        self, reffiles: Any, stagedir: str, runtimeContext: RuntimeContext, separateDirs: bool
    ) -> InputMapper:
        assert isinstance(runtimeContext, Context)
        return InputMapper(runtimeContext.paths, reffiles, runtimeContext.basedir, stagedir, separateDirs)


def load_process(document: str | dict[str, Any], name: str, target: Node | None, warn: Warn) -> Process:
    """`document` is a URI, or the document itself."""
    context = LoadingContext()
    context.construct_tool_object = _make_process
    context.fetcher_constructor = LocalFetcher
    context.relax_path_checks = context.disable_js_validation = True
    context.doc_cache = False
    with explained(f"{name} is not valid CWL", "Correct the document.") as messages:
        try:
            context, uri = resolve_and_validate_document(*fetch_document(document, context))
        except StopIteration:
            raise ControllerError(f"{name}, or a file that it names, is empty. Fill it in.") from None
        process = make_tool(uri, context)
        if target:
            process = _part_for(target, process, context)
    for text in messages.warnings:
        if not _REANA_HINT.search(text):
            warn(text)
    for each in processes_in(process):
        if each.tool.get("class") == "Operation":
            raise Unsupported(f"{place_of(each.tool)}: An Operation cannot be run. Put a tool in its place.")
    users = (each for each in processes_in(process) if each.get_requirement("InlineJavascriptRequirement")[0])
    if user := next(users, None):
        require_node(place_of(user.tool))
    return process


def uri_of(file: Path) -> str:
    """`packed.cwl#main` names one process in a file."""
    path, mark, fragment = str(file).rpartition("#")
    return f"{file_uri(path)}#{fragment}" if mark and not file.exists() else file_uri(str(file))


def processes_in(process: Process) -> Iterator[Process]:
    """Itself, and all its steps and what they run."""
    yield process
    for step in process.steps if isinstance(process, Workflow) else ():
        yield step
        yield from processes_in(step.embedded_tool)


def place_of(item: Any) -> str:
    """The file and line of a mapping that cwltool has read."""
    position = getattr(item, "lc", None)
    file = getattr(position, "filename", None) or urldefrag(item.get("id", "")).url or "The CWL document"
    file = uri_file_path(urldefrag(file).url) if file.startswith("file://") else file
    return file if position is None or position.line is None else f"{file}, line {position.line + 1}"


def require_node(place: str) -> None:
    """With no Node.js, cwltool would pull an image of it and start Docker."""
    for program in ("nodejs", "node"):
        with suppress(OSError, subprocess.CalledProcessError):
            subprocess.run([program, "--eval", "0"], input=b"", capture_output=True, check=True)
            return
    raise ControllerError(
        f"{place}: InlineJavascriptRequirement needs Node.js on this machine, and no `node` on PATH works. "
        "Install it, as with `apt install nodejs`. The cluster does not need it."
    )


def _make_process(toolpath_object: Any, loadingContext: LoadingContext) -> Process:
    document, context = toolpath_object, loadingContext
    if isinstance(document, MutableMapping) and document.get("class") == "CommandLineTool":
        _name_streams(document)
        return Tool(document, context)  # type: ignore[arg-type]
    process = default_make_tool(document, context)
    if isinstance(process, Workflow):
        process.steps.sort(key=lambda step: step.id)  # cwltool shuffles them
    return process


def _name_streams(tool: Any) -> None:
    """cwltool names a `type: stdout` differently at each load, so --resume would keep nothing."""
    for stream in ("stdout", "stderr"):
        made_up = str(tool.get(stream))
        if _MADE_UP_NAME.fullmatch(made_up) and stream not in (tool.lc.data or ()):
            outputs = [each for each in tool["outputs"] if each.get("outputBinding") == {"glob": made_up}]
            for output in outputs:
                tool[stream] = output["outputBinding"]["glob"] = f"{shortname(outputs[0]['id'])}.{stream}"


def _part_for(target: Node, process: Process, context: LoadingContext) -> Process:
    if not isinstance(process, Workflow) or context.loader is None:
        raise target.error("TARGET picks part of a Workflow, and this document is a single tool. Remove it.")
    ids = {shortname(each["id"]): each["id"] for each in (*process.tool["steps"], *process.tool["outputs"])}
    part = get_subgraph([ids[choice(target, "TARGET", list(ids))]], process, context)
    context.loader.idx[part["id"]] = part
    return make_tool(part["id"], context)
