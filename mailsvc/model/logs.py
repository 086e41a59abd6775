"""Structured log lines, in which users' text stays text; and muting libraries that log secrets."""

import json
import logging
import re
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
        logger.log(level, Line(event, fields), exc_info=trace)


def _shown(value: Any) -> str:
    text = str(value)
    return text if _PLAIN.fullmatch(text) else json.dumps(text)


def _is_heard(record: logging.LogRecord) -> bool:
    return not _muted.get()


@contextmanager
def muted(*loggers: str) -> Iterator[None]:
    """Drops what these loggers say in this task or thread. The host application's use is kept."""
    for name in loggers:
        logging.getLogger(name).addFilter(_is_heard)
    token = _muted.set(True)
    try:
        yield
    finally:
        _muted.reset(token)
