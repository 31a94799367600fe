"""The head of the agent's one file, which ends in a call of `run`: see job_controller_batch/agent_file.py.

It keeps the bytecode beside that file, one file for each version of Python.
"""

import marshal
import os
import sys
from importlib.machinery import ModuleSpec

# Python's own start must not meet these: see scripts/python.sh.
_KEPT = "JOB_CONTROLLER_KEPT_"


class Finder:
    def __init__(self, compiled: "dict[str, bytes]") -> None:
        self._compiled = compiled

    def find_spec(self, name: str, path: object, target: object = None) -> "ModuleSpec | None":
        if name not in self._compiled:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: object) -> None:
        exec(marshal.loads(self._compiled[vars(module)["__name__"]]), vars(module))


def compiled(path: str, sources: "dict[str, str]") -> "dict[str, bytes]":
    # A job has a link to the file.
    stored_at = os.path.join(os.path.dirname(path), os.readlink(path)) if os.path.islink(path) else path
    cache = f"{stored_at}.{sys.implementation.cache_tag}"
    try:
        with open(cache, "rb") as stored:
            if os.fstat(stored.fileno()).st_uid == os.geteuid():
                return dict(marshal.loads(stored.read()))
    except (OSError, EOFError, ValueError, TypeError):
        pass
    code = {name: marshal.dumps(compile(text, name, "exec", optimize=2)) for name, text in sources.items()}
    part = f"{cache}.{os.urandom(6).hex()}"
    try:
        with open(os.open(part, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(marshal.dumps(code))
        os.rename(part, cache)
    except OSError:
        if os.path.exists(part):
            os.unlink(part)
    return code


def run(sources: "dict[str, str]") -> None:
    """The arguments are a module of the agent, and the arguments of its `main`."""
    for name in [name for name in os.environ if name.startswith(_KEPT)]:
        os.environ[name[len(_KEPT) :]] = os.environ.pop(name)
    sys.meta_path.insert(0, Finder(compiled(sys.argv[0], sources)))
    sys.exit(__import__(f"job_controller_agent.{sys.argv[1]}", fromlist=["main"]).main(sys.argv[2:]))
