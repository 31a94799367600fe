"""The head of the agent's one file, which ends in a call of `run`: see job_controller_batch/agent_file.py.

It keeps the bytecode beside that file, one file for each version of Python.
"""

import gc
import marshal
import os
import sys
from importlib.machinery import ModuleSpec

# Python's own start must not meet these: see scripts/python.sh.
_KEPT = "JOB_CONTROLLER_KEPT_"


class Finder:
    def __init__(self, path: str, sources: "dict[str, str]") -> None:
        self._sources, self._compiled = sources, stored_bytecode(path, sources)

    def find_spec(self, name: str, path: object, target: object = None) -> "ModuleSpec | None":
        if name not in self._sources:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: object) -> None:
        name = vars(module)["__name__"]
        exec(marshal.loads(self._compiled.get(name) or bytecode(name, self._sources[name])), vars(module))


def bytecode(name: str, text: str) -> bytes:
    return marshal.dumps(compile(text, name, "exec", optimize=2))


def stored_bytecode(path: str, sources: "dict[str, str]") -> "dict[str, bytes]":
    """Empty where none can be stored. Then only what is imported is compiled."""
    # A job has a link to the file.
    stored_at = os.path.join(os.path.dirname(path), os.readlink(path)) if os.path.islink(path) else path
    cache = f"{stored_at}.{sys.implementation.cache_tag}"
    try:
        with open(cache, "rb") as stored:
            if os.fstat(stored.fileno()).st_uid == os.geteuid():
                return dict(marshal.loads(stored.read()))
    except (OSError, EOFError, ValueError, TypeError):
        pass
    code, part = {}, f"{cache}.{os.urandom(6).hex()}"
    try:
        with open(os.open(part, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            code = {name: bytecode(name, text) for name, text in sources.items()}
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
    # Collecting garbage while importing, and tidying up at the end, would be a fifth of a short step's cost.
    gc.disable()
    sys.meta_path.insert(0, Finder(sys.argv[0], sources))
    main = __import__(f"job_controller_agent.{sys.argv[1]}", fromlist=["main"]).main
    getattr(gc, "freeze", int)()  # since Python 3.7
    gc.enable()
    exit_code = main(sys.argv[2:]) or 0
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(exit_code)
