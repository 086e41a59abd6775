"""The one way to log: `log(level, event, **fields)`. Also mutes libraries that log secrets.

Values are quoted where needed, so that users' text cannot forge a field or a line.
"""

import json
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

logger = logging.getLogger("mailsvc")
_PLAIN = re.compile(r"[\w@.:/+-]+", re.ASCII)
_muted = ContextVar("mailsvc_muted", default=False)


class Line:
    """A log record's message. A formatter may read its parts instead of its text."""

    def __init__(self, event: str, fields: dict[str, Any]) -> None:
        self.event = event
        self.fields = {name: value for name, value in fields.items() if value is not None}

    def __str__(self) -> str:
        return " ".join([self.event, *(f"{k}={_shown(v)}" for k, v in self.fields.items())])


def log(level: int, event: str, /, *, trace: bool = False, **fields: Any) -> None:
    """`trace` adds the traceback of the exception being handled."""
    if logger.isEnabledFor(level):
        # `logger.log` would search the stack for its caller, which is most of a line's cost and
        # would always find this function.
        line, exception = Line(event, fields), sys.exc_info() if trace else None
        logger.handle(logger.makeRecord(logger.name, level, __file__, 0, line, (), exception))


def keep_only_errors(library: str) -> None:
    """Drops a library's warnings and below, in the whole process."""
    logging.getLogger(library).setLevel(logging.ERROR)


@contextmanager
def muted(*loggers: str) -> Iterator[None]:
    """Drops these loggers' records in this task or thread only, so the host's use still logs."""
    for name in loggers:
        logging.getLogger(name).addFilter(_is_not_muted)
    token = _muted.set(True)
    try:
        yield
    finally:
        _muted.reset(token)


def _shown(value: Any) -> str:
    text = str(value)
    return text if _PLAIN.fullmatch(text) else json.dumps(text)


def _is_not_muted(record: logging.LogRecord) -> bool:
    return not _muted.get()
