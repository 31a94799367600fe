"""The agent as the one file that goes to the cluster: `python -I -S FILE MODULE ARGUMENT...` runs it."""

import hashlib
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

import job_controller_agent
from job_controller_agent import untyped

_PACKAGE = Path(job_controller_agent.__file__).parent


class AgentFile(NamedTuple):
    name: str
    """Made of its hash, so that each version has a file of its own."""
    content: bytes


@cache
def agent_file(*others: Path) -> AgentFile:
    """`others` are further modules, such as a scheduler's. They come without the rest of their package."""
    loader = _PACKAGE / "loader.py"
    sources = {path.parent.name: "" for path in others}
    for root, paths in (_PACKAGE, sorted(_PACKAGE.rglob("*.py"))), *((p.parent, [p]) for p in others):
        for path in paths:
            name = ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__")
            if path != loader:
                sources[name] = re.sub(r"(?m)^from typing import (.+)", _untyped, path.read_text("utf-8"))
    # On a line of their own, or a traceback would quote them.
    content = loader.read_bytes() + f"\n\nSOURCES = {sources!a}\nrun(SOURCES)\n".encode()
    return AgentFile(f"{hashlib.sha256(content).hexdigest()[:24]}.py", content)


def _untyped(statement: re.Match[str]) -> str:
    is_covered = vars(untyped).keys() >= set(statement[1].split(", "))
    return f"from {untyped.__name__} import {statement[1]}" if is_covered else statement[0]
