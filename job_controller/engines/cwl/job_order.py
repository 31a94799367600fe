"""A workflow's input object, from a job file and from parameters."""

import copy
import json
import os
from collections.abc import Mapping, MutableMapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

from cwltool.load_tool import jobloader_id_name, jobloaderctx
from cwltool.process import Process, shortname
from cwltool.update import ORIGINAL_CWLVERSION
from cwltool.utils import aslist, normalizeFilesDirs
from ruamel.yaml.error import YAMLError
from schema_salad.ref_resolver import Loader, file_uri, uri_file_path
from schema_salad.utils import yaml_no_ts

from job_controller.config.yaml_models import Warn
from job_controller.config.yaml_reader import Unquoted, parse_yaml, suggestion
from job_controller.engines.cwl.documents import LocalFetcher, place_of, processes_in, require_node
from job_controller.engines.cwl.files import visit_items
from job_controller.engines.cwl.messages import explained
from job_controller.engines.interface import Unsupported
from job_controller.engines.parameters import with_texts
from job_controller.engines.paths import CWL_JOB_FILE
from job_controller.errors import ControllerError

_REQUIREMENTS = "https://w3id.org/cwl/cwl#requirements"
_OVERRIDES = "http://commonwl.org/cwltool#overrides"
_NOT_TEXT = ("int", "long", "float", "double", "boolean")


def job_file(process: Process, parameters: Mapping[str, Any]) -> str | None:
    """The name of the parameter that names one. In a reana.yaml that is `input`."""
    if CWL_JOB_FILE in parameters:
        return CWL_JOB_FILE if parameters[CWL_JOB_FILE] else None
    value = parameters.get("input")
    if not isinstance(value, str):
        return None
    is_declared = any(shortname(each["id"]) == "input" for each in process.tool["inputs"])
    return "input" if not is_declared or value.lower().endswith((".yml", ".yaml", ".json")) else None


def read_job_order(process: Process, parameters: Mapping[str, Any], folder: Path, warn: Warn) -> Any:
    """Parameters win over the job file. Requirements in the job file are added to the process."""
    declared = {shortname(each["id"]): each for each in process.tool["inputs"]}
    given, order = copy.deepcopy(dict(parameters)), {}
    if name := job_file(process, parameters):
        path = folder / given.pop(name)
        with explained(f"Cannot read the job file {path}", "Correct it."):
            order = _read(path, None if name == CWL_JOB_FILE else folder)
        _add_requirements(process, order, path)
    for name in (order.keys() | given.keys()) - declared.keys():
        if not set(name) & set("$:"):
            warn(f"The workflow has no input {name!r}, so it is ignored. {suggestion(name, declared)}")
    start = Path.cwd() if CWL_JOB_FILE in parameters else folder
    for name in given.keys() & declared.keys():
        order[name] = _typed(name, given[name], declared[name]["type"], start)
    for name, entry in declared.items():
        if order.get(name) is None and "default" in entry:
            order[name] = copy.deepcopy(entry["default"])
        elif order.get(name) is None and "null" not in aslist(entry["type"]):
            raise ControllerError(
                f"{place_of(entry)}: The input {name!r} has no value. "
                f"Set it in the job file, under inputs.parameters or with -p {name}=VALUE."
            )
    with explained("The workflow's inputs are not valid", "Correct the job file or the parameters."):
        namespaces: Any = process.metadata.get("$namespaces", {})
        prefixes = Loader({**order.get("$namespaces", {}), **namespaces})
        order = {name: order[name] for name in declared if name in order}
        visit_items(order, lambda item: _resolve(item, folder, prefixes))
        normalizeFilesDirs(order)
    return order


def _read(path: Path, folder: Path | None) -> dict[str, Any]:
    """REANA looks a job's files up beside the reana.yaml, in `folder`. CWL's own way comes second."""
    loader = Loader(jobloaderctx.copy(), fetcher_constructor=LocalFetcher, doc_cache=False)
    uri = file_uri(os.path.normpath(path))
    try:
        document = loader.fetch(uri)
    except StopIteration:
        return {}
    if not isinstance(document, MutableMapping):
        raise ControllerError(f"The job file {path} must be a mapping. Write `name: value` lines.")
    if folder:
        visit_items(document, lambda item: _prefer(item, folder))
    order: Any = loader.resolve_all(document, uri, checklinks=False)[0]
    return {name: value for name, value in order.items() if name != jobloader_id_name}


def _prefer(item: Any, folder: Path) -> None:
    for key in {"path", "location"} & item.keys():
        uri = urljoin(f"{file_uri(str(folder))}/", str(item[key]))
        if uri.startswith("file://") and os.path.exists(uri_file_path(uri)):
            item[key] = uri


def _resolve(item: Any, folder: Path, prefixes: Loader) -> None:
    if "format" in item:
        item["format"] = prefixes.expand_url(item["format"], "")
    if "location" not in item and "path" in item:
        item["location"] = item.pop("path")
    if "location" in item and not item["location"].startswith("_:"):
        item["location"] = urljoin(f"{file_uri(str(folder))}/", item["location"])


def _add_requirements(process: Process, order: dict[str, Any], path: Path) -> None:
    if _OVERRIDES in order:
        raise Unsupported(f"{path}: cwltool:overrides is not supported. Put them in the document.")
    requirements = order.get(_REQUIREMENTS, [])
    if requirements and process.metadata.get(ORIGINAL_CWLVERSION) == "v1.0":
        raise ControllerError(
            f"{path}: cwl:requirements is not part of CWL 1.0. Use cwlVersion v1.1 or v1.2."
        )
    is_list = isinstance(requirements, list)
    if not (is_list and all(isinstance(each, dict) and "class" in each for each in requirements)):
        raise ControllerError(f"{path}: cwl:requirements must be a list. Begin each item with '- class: '.")
    if any(each["class"] == "InlineJavascriptRequirement" for each in requirements):
        require_node(str(path))
    for each in processes_in(process):
        each.requirements.extend(requirements)


def with_numbers(data: Any) -> Any:
    """Unquoted text as cwltool would read it from a file, which is by YAML 1.2."""

    def read(text: str) -> Any:
        with suppress(YAMLError, ValueError):
            if isinstance(text, Unquoted) and isinstance(value := yaml_no_ts().load(str(text)), int | float):
                return value
        return str(text)

    return with_texts(data, read)


def _typed(name: str, value: Any, declared: Any, folder: Path) -> Any:
    """Text is read as the declared type. What does not fit is left for cwltool to refuse."""
    kinds = [each for each in aslist(declared) if each != "null"]
    kind = kinds[0] if len(kinds) == 1 else None
    if isinstance(kind, Mapping):
        if isinstance(value, str) and value.startswith(("[", "{")):
            value = parse_yaml(value.encode(), f"-p {name}").data()
        if kind["type"] == "array" and isinstance(value, list):
            return [_typed(name, each, kind["items"], folder) for each in value]
        if kind["type"] == "record" and isinstance(value, dict):
            types = {shortname(each["name"]): each["type"] for each in kind.get("fields", ())}
            return {key: _typed(name, each, types.get(key, "Any"), folder) for key, each in value.items()}
    if not isinstance(value, str):
        is_number = isinstance(value, int | float)
        return json.dumps(value) if kind == "string" and is_number else with_numbers(value)
    if kind in ("File", "Directory"):
        location = value if "://" in value else file_uri(os.path.normpath(folder / os.path.expanduser(value)))
        return {"class": kind, "location": location}
    if kind in _NOT_TEXT:
        return with_numbers(Unquoted(value.lower()))
    return with_numbers(value) if any(each in ("Any", *_NOT_TEXT) for each in kinds) else str(value)
