"""Turns what cwltool raises and logs into our errors and warnings."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from cwltool.errors import UnsupportedRequirement, WorkflowException
from ruamel.yaml.error import YAMLError
from schema_salad.exceptions import SchemaSaladException

from job_controller.engines.interface import Unsupported
from job_controller.errors import ControllerError

_LOGGERS = [logging.getLogger(name) for name in ("cwltool", "salad", "rdflib")]
_LONGEST = 4000
_WRAPPED = re.compile(r"\n {12,}")
"""cwltool wraps its words in a column to the right of the file's name, however narrow that is."""
_JOB_PREFIX = re.compile(r"^\[(?:step|job|workflow) [^\]]*\] ")


class Messages(logging.Handler):
    """cwltool logs many errors and goes on, so its log is the only place that has their causes."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.errors: list[str] = []
        self.warnings: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        text = _JOB_PREFIX.sub("", record.getMessage())
        if record.exc_info and record.exc_info[1]:
            text = f"{text}: {record.exc_info[1]}"
        (self.errors if record.levelno >= logging.ERROR else self.warnings).append(shortened(text))


@contextmanager
def explained(what: str, cure: str) -> Iterator[Messages]:
    """Every call into cwltool goes in here. Its own words, which give the file and line, follow `what`."""
    messages = Messages()
    earlier = {logger: logger.handlers for logger in _LOGGERS}
    for logger in _LOGGERS:
        logger.handlers, logger.propagate = [messages], False
    try:
        yield messages
    except UnsupportedRequirement as error:
        raise Unsupported(f"{what}:\n{error}\nRemove the requirement, or move it to `hints`.") from error
    except RecursionError:
        raise ControllerError(f"{what}: It is nested too deeply, or includes itself. Flatten it.") from None
    except (WorkflowException, SchemaSaladException, YAMLError, OSError, ValueError) as error:
        raise ControllerError(f"{what}:\n{shortened(str(error))}\n{cure}") from error
    except (LookupError, TypeError, AttributeError) as error:
        # cwltool trips over some ill-formed documents before it has validated them.
        raise ControllerError(f"{what}: Something in it has the wrong form ({error!r}). {cure}") from error
    finally:
        for logger, handlers in earlier.items():
            logger.handlers = handlers


def shortened(text: str) -> str:
    """An expression's error comes with its whole script, and the cause last."""
    text = _WRAPPED.sub(" ", text.strip())
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]}\n...\n{text[-_LONGEST // 2 :]}"
