"""Notes which variables a Snakefile's own code sets, since its jobs would inherit them."""

import os
import sys
import traceback
from shlex import quote
from typing import NamedTuple

_at_start: dict[str, str] = {}
_set_by_snakefile: set[str] = set()


class Changed(NamedTuple):
    values: dict[str, str]
    shell: list[str]
    """Lines for what was unset, and for additions to a list such as PATH, which the job has its own of."""


def note_from_now() -> None:
    """A comparison alone would miss one that is set to the value which it has on this machine."""

    def note(event: str, arguments: tuple[bytes, ...]) -> None:
        if event == "os.putenv":
            files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(1)))
            caller = next(file for file in files if not file.startswith("<") and file != os.__file__)
            # A library may put the whole environment back as it was.
            if not caller.endswith(".py"):
                _set_by_snakefile.add(os.fsdecode(arguments[0]))

    if not _at_start:
        _at_start.update(os.environ)
        sys.addaudithook(note)


def changed() -> Changed:
    found = Changed({}, [])
    names = {name for name, _ in _at_start.items() ^ os.environ.items()} | _set_by_snakefile
    for name in sorted(name for name in names if name.isascii() and name.isidentifier()):
        old, new = _at_start.get(name), os.environ.get(name)
        if new is None:
            found.shell.extend([f"unset {name}"] if old is not None else [])
        elif old and name.endswith("PATH") and old in new:
            before, _, after = new.partition(old)
            if new != old:
                found.shell.append(f'export {name}={quote(before)}"${{{name}-}}"{quote(after)}')
        elif name == "PATH":
            found.shell.append(f"export PATH={quote(new)}")
        else:
            found.values[name] = new
    return found
