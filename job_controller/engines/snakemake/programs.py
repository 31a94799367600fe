"""What a rule with `script:`, `wrapper:`, `notebook:` or `run:` becomes: a file and a command."""

import ast
import hashlib
import io
import os
import pickle
import re
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from shlex import quote
from typing import Any

from snakemake.io import AnnotatedStringInterface
from snakemake.notebook import JupyterNotebook, PythonJupyterNotebook
from snakemake.script import PythonScript

from job_controller.core.secrets import SHORTEST_HIDDEN
from job_controller.engines.snakemake import OWN_FOLDER
from job_controller.engines.snakemake.internals import NODE_TMPDIR, command_of_script, label_of, script_of
from job_controller.engines.snakemake.run_blocks import pickled_block
from job_controller.engines.snakemake.software import library
from job_controller.errors import ControllerError

SIZE_LIMIT = 16 << 20


@dataclass(frozen=True, kw_only=True)
class Program:
    path: str
    """Where the step writes the text."""
    text: str
    command: str
    source: str = ""
    """The path or URL of the script."""
    reads: tuple[str, ...] = ()
    needs_python: bool = False
    """The command has `$rule_python`."""
    imports: frozenset[str] = frozenset()


def directive_of(job: Any) -> str:
    kinds = ("shell", "script", "notebook", "wrapper", "cwl", "template_engine")
    return next((kind for kind in kinds if getattr(job, f"is_{kind}")), "run")


def is_python_block(job: Any) -> bool:
    """Snakemake runs it in its own Python."""
    return directive_of(job) in ("run", "cwl", "template_engine") and not job.is_norun


def program_of(job: Any, iteration: int | None, relocated: Callable[[str], str]) -> Program:
    """`relocated` gives a text with the paths that the node has."""
    name = hashlib.sha256(repr((label_of(job), iteration)).encode()).hexdigest()[:16]
    stem = os.path.abspath(f"{OWN_FOLDER}/scripts/{name}")
    arguments = _arguments(job, iteration, relocated)
    program = (_of_block if is_python_block(job) else _of_script)(job, arguments, stem)
    if len(program.text) > SIZE_LIMIT:
        raise ControllerError(
            f"Its code and values are over {SIZE_LIMIT >> 20} MiB. Let it read large values from a file."
        )
    _refuse_stored_secrets(job, arguments)
    return program


def _refuse_stored_secrets(job: Any, arguments: Mapping[str, Any]) -> None:
    """A name takes the place of a secret in the text, unless the text has it with escapes."""
    for name in job.dag.workflow.envvars:
        value = os.environ.get(name, "")
        if len(value) < SHORTEST_HIDDEN or not re.search(r"""[^ -~]|['"\\]""", value):
            continue
        if is_python_block(job):
            values = pickled_block(job, arguments)[0]
        else:
            values = pickle.dumps((arguments["params"], job.rule.run_func.__globals__["config"]))
        if os.fsencode(value) in values:
            raise ControllerError(
                f"The value of {name} would be stored with the job. Let the rule's code read the variable "
                "itself, and keep it out of `params:`, `config` and the globals that the code uses."
            )


class _WithTmpdir(str):
    """Unpickles to a text with the node's temporary folder."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        return str.join, (_Tmpdir(), self.split(NODE_TMPDIR))


class _Tmpdir:
    def __reduce__(self) -> Any:
        return tempfile.gettempdir, ()


def _arguments(job: Any, iteration: int | None, relocated: Callable[[str], str]) -> dict[str, Any]:
    """Those of the function that Snakemake has made of the rule. The step has its software already."""

    def moved(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(moved, value))
        if type(value) is dict:
            return {key: moved(each) for key, each in value.items()}
        if type(value) is not str and not isinstance(value, AnnotatedStringInterface):
            return value
        text = relocated(str(value))
        return _WithTmpdir(text) if NODE_TMPDIR in text else text

    code, cache = job.rule.run_func.__code__, job.dag.workflow.sourcecache
    arguments: dict[str, Any] = dict.fromkeys(code.co_varnames[: code.co_argcount - 1])
    for name in ("input", "output", "params", "wildcards", "resources", "log"):
        kind = type(values := getattr(job, name))
        values = kind(toclone=values, plainstr=name in ("input", "output", "log"))
        arguments[name] = kind(toclone=values, custom_map=moved)
    arguments |= {"threads": job.threads, "rule": job.rule.name, "jobid": job.jobid}
    arguments |= {"bench_iteration": iteration, "basedir": job.rule.basedir}
    if is_python_block(job):
        return arguments | {"basedir": job.rule.basedir.get_path_or_uri(secret_free=True)}
    return arguments | {
        "sourcecache_path": cache.cache_path,
        "runtime_sourcecache_path": cache.runtime_cache_path,
    }


def _of_block(job: Any, arguments: Mapping[str, Any], stem: str) -> Program:
    pickled, imports = pickled_block(job, arguments)
    if job.is_template_engine:
        imports.add(job.rule.template_engine)
    # This machine's folders come last, as in a script's preamble. They hold the workflow's own modules.
    text = (
        f"import sys; sys.path = {[library()]!r} + sys.path + {list(filter(os.path.isabs, sys.path))!r}\n"
        f"from job_controller_run_block import main\npickled = {pickled!r}\nmain(pickled)\n"
    )
    return Program(
        path=f"{stem}.py",
        text=text,
        command=f'"$rule_python" {quote(f"{stem}.py")}',
        reads=(library(),),
        needs_python=True,
        imports=frozenset(imports),
    )


def _of_script(job: Any, arguments: Mapping[str, Any], stem: str) -> Program:
    try:
        script = script_of(job, arguments)
        source, path = script.path.get_path_or_uri(secret_free=True), f"{stem}.{script.path.get_filename()}"
        is_python = isinstance(script, PythonScript | PythonJupyterNotebook)
        search = f"import sys; sys.path.append({library()!r})\n" if is_python else ""
        file = io.BytesIO()
        script.write_script(search + script.get_preamble(), file)
        imports: set[str] = set()
        if type(script) is PythonScript:
            command = f'"$rule_python" {quote(path)}'
            _add_imports(script.source, Path(source).parent, imports)
        elif isinstance(script, JupyterNotebook):
            command = _notebook_command(quote(path), job.log.get("notebook"))
        else:
            command = command_of_script(script, path)
    except Exception as error:  # Snakemake raises many kinds for a script that is missing or of no known type
        raise ControllerError(f"Cannot prepare its {directive_of(job)}: {error}") from None
    return Program(
        path=path,
        text=file.getvalue().decode(),
        command=command,
        source=source,
        reads=(library(),) if is_python else (),
        needs_python=type(script) is PythonScript,
        imports=frozenset(imports),
    )


def _add_imports(source: str | bytes, folder: Path, found: set[str]) -> None:
    """Also those of the modules beside it."""
    with suppress(SyntaxError):  # it may be for a later Python
        for node in ast.walk(ast.parse(source)):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) and node.module else []
            for name in set(names) - found:
                found.add(name)
                if os.path.isfile(beside := folder / f"{name.replace('.', '/')}.py"):
                    _add_imports(beside.read_bytes(), folder, found)


def _notebook_command(path: str, log: str | None) -> str:
    executed = quote(os.path.abspath(log)) if log else path
    return (
        "export IPYTHONDIR; IPYTHONDIR=$(mktemp -d); trap 'rm -rf \"$IPYTHONDIR\"' EXIT; "
        f"if command -v papermill >/dev/null; then papermill --log-level ERROR {path} {executed}; "
        f"else jupyter-nbconvert --log-level ERROR --execute --output {executed} --to notebook "
        f"--ExecutePreprocessor.timeout=-1 {path}; fi"
    )
