"""Pickles a `run:` block with the globals that it uses, so that the node never reads the Snakefile."""

import dis
import io
import marshal
import os
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
from snakemake.checkpoints import Checkpoints
from snakemake.common import Rules
from snakemake.exceptions import WorkflowError
from snakemake.io import AnnotatedStringInterface
from snakemake.rules import Rule, RuleProxy

from job_controller.engines.snakemake.internals import rule_proxies, shell_settings
from job_controller.errors import ControllerError

_OF_WORKFLOW = ("basedir", "main_snakefile", "workdir_init", "config", "configfiles", "cores")
_FIELD = re.compile(r"\{(\w+)")


def pickled_block(job: Any, arguments: Mapping[str, Any]) -> tuple[bytes, set[str]]:
    """What run_block_on_node.py reads, and the names of the modules that it will import."""
    for module in list(sys.modules.values()):
        if _is_workflows_own(module):
            cloudpickle.register_pickle_by_value(module)
    buffer, block = io.BytesIO(), job.rule.run_func
    pickler = _Pickler(buffer, job.dag.workflow)
    try:
        pickler.dump((shell_settings(job), block, arguments))
        for function in pickler.functions:  # which grows meanwhile
            texts = [each for each in arguments["params"] if isinstance(each, str) and function is block]
            linemap = job.dag.workflow.linemaps.get(function.__code__.co_filename, {})
            pickler.dump((function, _named_in_texts(function, texts), linemap))
        pickler.dump(None)
    except Exception as error:
        raise ControllerError(
            f"Its `run:` uses something that cannot be sent to a node: {error}. Make that in the block, "
            "hand what it needs of it through `params:`, or list the rule under `localrules:`."
        ) from None
    return buffer.getvalue(), pickler.modules


def _is_workflows_own(module: Any) -> bool:
    """Such a module goes by value, since its code could compute something else on the node."""
    names = vars(module) if type(module) is ModuleType else {}
    return sys.modules.get(names.get("__name__", "")) is module and _is_own_file(str(names.get("__file__")))


@cache
def _is_own_file(path: str) -> bool:
    return path.endswith(".py") and not any(map(_holds_installed, Path(path).parents))


@cache
def _holds_installed(folder: Path) -> bool:
    is_searched = str(folder) in sys.path
    return str(folder) == sysconfig.get_path("stdlib") or (is_searched and any(folder.glob("*.dist-info")))


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, workflow: Any) -> None:
        super().__init__(file)
        self._workflow = workflow
        self.functions: list[FunctionType] = []
        """Those that the workflow itself defines."""
        self.modules: set[str] = set()

    def reducer_override(self, obj: Any) -> Any:
        if obj is os.environ:
            return getattr, (os, "environ")  # the node's
        if isinstance(obj, CodeType):
            return marshal.loads, (marshal.dumps(obj),)  # with its file's name, for tracebacks
        if obj is self._workflow:
            return _namespace(obj, _OF_WORKFLOW)
        if isinstance(obj, Rules):
            return SimpleNamespace, (), dict(rule_proxies(obj))
        if isinstance(obj, RuleProxy):
            return _namespace(obj, ("input", "output", "log"))
        if isinstance(obj, AnnotatedStringInterface):
            return str, (str(obj),)
        if isinstance(obj, Checkpoints | Rule):
            raise TypeError("Snakemake's own rules or checkpoints")
        if isinstance(obj, FunctionType | type) and obj.__module__ is None:
            obj.__module__ = "__main__"  # or it would be looked for in Snakemake, whose globals it shares
        if isinstance(obj, FunctionType) and obj not in self.functions:
            file = obj.__code__.co_filename
            if file in self._workflow.linemaps or _is_own_file(file):
                self._look_into(obj)
        if isinstance(obj, FunctionType | type | ModuleType):
            self.modules.add(str(obj.__name__ if isinstance(obj, ModuleType) else obj.__module__))
        return super().reducer_override(obj)

    def _look_into(self, function: FunctionType) -> None:
        self.functions.append(function)
        for code in _codes(function.__code__):
            for first, second in pairwise(dis.get_instructions(code)):
                if second.opname == "IMPORT_NAME":
                    self.modules.add(second.argval)
                is_workflow = (first.opname, first.argval) == ("LOAD_GLOBAL", "workflow")
                is_member = second.opname in ("LOAD_ATTR", "LOAD_METHOD")
                if is_workflow and is_member and second.argval not in _OF_WORKFLOW:
                    raise TypeError(f"workflow.{second.argval}")


def _namespace(obj: Any, names: tuple[str, ...]) -> tuple[type, tuple[()], dict[str, Any]]:
    values = {}
    for name in names:
        with suppress(WorkflowError):  # `cores` may not be set
            values[name] = getattr(obj, name)
    return SimpleNamespace, (), values


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _codes(inner)


def _named_in_texts(function: FunctionType, texts: list[str]) -> dict[str, Any]:
    """The globals that only a text names, as in `shell("{NAME}")` or `globals()["NAME"]`."""
    codes, known = list(_codes(function.__code__)), function.__globals__
    used = {name for code in codes for name in code.co_names}
    local = {name for code in codes for name in (*code.co_varnames, *code.co_cellvars)}
    pattern = re.compile(r"\w+") if used & {"globals", "eval"} else _FIELD
    waiting = [*texts, *(each for code in codes for each in code.co_consts), *map(known.get, used)]
    found: dict[str, Any] = {}
    for value in waiting:  # which grows meanwhile
        for name in pattern.findall(value) if isinstance(value, str) else ():
            if name in known and name not in found and name not in local:
                found[name] = known[name]
                waiting.append(known[name])
    return found
