"""Answers the calls of one session. job_controller_batch/link/sessions.py is the other end."""

import os
import signal
import sys
from types import GeneratorType
from typing import Any, List

from job_controller_agent.login import site
from job_controller_agent.login.calls import Refusal, decode, encode, named
from job_controller_agent.login.ownership import check_own


def main(arguments: List[str]) -> None:
    """The argument is the text of the agent's file."""
    site.own_file[:] = os.fsencode(arguments[0])
    # An operation that has begun goes on to its end, even if the link does not.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    # At level 0 and under sshd, each `bash -c` would read ~/.bashrc again, also in jobs.
    os.environ["SHLVL"] = "1"
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    _say("value", None)
    for line in sys.stdin.buffer:
        # Without its newline, a request was cut short.
        if line.endswith(b"\n"):
            os.umask(0o077)
            _answer(line)


def _answer(request: bytes) -> None:
    try:
        private, name, arguments, keywords = decode(request)
        check_own(private)
        result = named(name)(*arguments, **keywords)
        for value in result if isinstance(result, GeneratorType) else [result]:
            _say("value", value)
    except Refusal as refusal:
        _say("refusal", str(refusal))
    except OSError as error:
        has_path = isinstance(error.filename, (str, bytes))
        _say("error", f"{os.fsdecode(error.filename)}: {error.strerror}" if has_path else str(error))
    except Exception as error:
        _say("error", f"{type(error).__name__}: {error}")


def _say(kind: str, value: Any) -> None:
    sys.stdout.buffer.write(encode([kind, value]))
    sys.stdout.buffer.flush()
