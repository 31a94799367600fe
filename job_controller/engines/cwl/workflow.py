"""A CWL document as a workflow of a reana.yaml."""

import json
import os
import shlex
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urldefrag

from cwltool.process import Process, shortname
from schema_salad.ref_resolver import file_uri

from job_controller.config.yaml_models import filled_entries
from job_controller.engines.cwl.documents import load_process, processes_in, uri_of
from job_controller.engines.cwl.engine import CwlEngine, Inputs, stages, top_label
from job_controller.engines.cwl.files import Context, RunPaths, is_literal, path_of, visit_items
from job_controller.engines.cwl.internals import completed_inputs
from job_controller.engines.cwl.job_order import job_file, read_job_order, with_numbers
from job_controller.engines.cwl.messages import explained
from job_controller.engines.cwl.needs import declared_needs, ignored_hints
from job_controller.engines.cwl.outputs import OUTPUTS_FOLDER
from job_controller.engines.interface import GivenFolder, Needs, Preview, Workflow, WorkflowSource
from job_controller.engines.paths import input_path
from job_controller.errors import ControllerError
from job_controller_agent.files.hashing import checksum


def load(source: WorkflowSource) -> tuple["CwlWorkflow", dict[str, Any]]:
    folder = Path(os.path.realpath(source.folder))
    target = filled_entries(source.options, "options", ["TARGET"], source.warn).get("TARGET")
    if file := source.entries.get("file"):
        if "://" in file.as_text("file"):
            raise file.error("The workflow is not on this machine. Download it, and name the copy.")
        path = Path(os.path.normpath(folder / file.as_text("file")))
        if not os.path.isfile(path_of(urldefrag(uri_of(path)).url)):
            raise file.error(f"There is no file {path}. Check the path.")
        process = load_process(uri_of(path), str(path), target, source.warn)
    else:
        inline = source.entries["specification"]
        document = {
            key: with_numbers(node.data()) for key, node in inline.as_mapping("specification").items()
        }
        document["id"] = file_uri(str(folder / "specification"))
        process = load_process(document, f"{inline.place}: The specification", target, source.warn)
    return CwlWorkflow(process, folder, source), {}


class CwlWorkflow(Workflow):
    delivery_folder = OUTPUTS_FOLDER

    def __init__(self, process: Process, folder: Path, source: WorkflowSource) -> None:
        self._process, self._folder, self._source = process, folder, source
        self._needs: Mapping[str, Needs] = {}
        self._inputs: dict[str, Inputs] = {}
        self.definition = [checksum(os.open(path, os.O_RDONLY)) for path in self._documents()]
        self.used_parameters = {"input", *(shortname(each["id"]) for each in process.tool["inputs"])}

    def input_files(self, parameters: Mapping[str, Any]) -> Collection[Path]:
        return self._read(parameters).files

    def texts(self, parameters: Mapping[str, Any]) -> Iterable[str]:
        """With the documents, so that an edit to one runs only the steps whose commands it changes."""
        paths = [*self.input_files(parameters), *map(Path, self._documents())]
        if name := job_file(self._process, parameters):
            paths.append(Path(os.path.normpath(self._folder / parameters[name])))
        return [shlex.quote(input_path(path, self._folder)) for path in paths]

    def check(self, parameters: Mapping[str, Any], workspace: Path) -> None:
        outside = [each for each in self.input_files(parameters) if not each.is_relative_to(self._folder)]
        if outside and workspace == self._folder:
            raise ControllerError(
                f"The input {outside[0]} is outside {workspace}. Move it in, or choose another --workspace."
            )

    def preview(self, parameters: Mapping[str, Any], workspace: Path) -> Preview:
        engine = self.start(parameters, workspace)
        return engine.ready(), engine.waiting_stages()

    def start(self, parameters: Mapping[str, Any], workspace: Path, given: GivenFolder = None) -> CwlEngine:
        return CwlEngine(
            self._process, self._read(parameters), self._needs, RunPaths(self._folder, workspace)
        )

    def _documents(self) -> list[str]:
        loaders = (each.doc_loader for each in processes_in(self._process) if each.doc_loader)
        indexes = {id(loader.idx): loader.idx for loader in loaders}.values()
        uris = {uri.partition("#")[0] for index in indexes for uri in index if uri.startswith("file://")}
        return sorted(filter(os.path.isfile, map(path_of, uris)))

    def _read(self, parameters: Mapping[str, Any]) -> Inputs:
        key = json.dumps(parameters, sort_keys=True)
        if key not in self._inputs:
            job_order = read_job_order(self._process, parameters, self._folder, self._source.warn)
            # Only now, since a job file can add requirements.
            tools, source = stages(self._process, top_label(self._process)), self._source
            self._needs = {stage: declared_needs(tool, source.shared, source.warn) for stage, tool in tools}
            self.needs = list(self._needs.values())
            for text in ignored_hints(self._process):
                source.warn(text)
            self._inputs[key] = Inputs(job_order, self._files_in(job_order))
        return self._inputs[key]

    def _files_in(self, job_order: Any) -> Collection[Path]:
        """Those of the job with their secondary files, and those that the documents give as defaults."""
        files: set[Path] = set()

        def add_given(item: Any) -> None:
            if not is_literal(item):
                path = Path(path_of(item["location"]))
                if not (path.is_dir() if item["class"] == "Directory" else path.is_file()):
                    raise ControllerError(f"There is no input {item['class']} {path}. Correct the path.")
                files.add(path)

        def add_default(item: Any) -> None:
            location = str(item.get("location") or item.get("path"))
            if location.startswith("file://") and os.path.exists(path_of(location)):
                files.add(Path(path_of(location)))

        with explained("The workflow's inputs are not valid", "Correct the job file or the parameters."):
            visit_items(job_order, add_given)
            context = Context(RunPaths(self._folder, self._folder), "")
            found = completed_inputs(self._process, job_order, context)
            visit_items(found, add_given)
        for each in processes_in(self._process):
            inputs = [] if each is self._process else each.tool["inputs"]
            visit_items([inputs, each.requirements, each.hints], add_default)
        return files
