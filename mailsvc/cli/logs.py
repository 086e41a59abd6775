"""Writes the log to standard error, a line an event, as text or JSON."""

import json
import logging
import time

from mailsvc.model.logs import Line, logger


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = f"{_time(record)} {record.levelname.lower():7} {record.getMessage()}"
        return f"{line}\n{self.formatException(record.exc_info)}" if record.exc_info else line


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = record.msg if isinstance(record.msg, Line) else Line(record.getMessage(), {})
        entry = {"time": _time(record), "level": record.levelname.lower(), "event": line.event}
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line.fields | entry, default=str)


def configure_logging(level: str = "warning", style: str = "text") -> None:
    """Other libraries are heard only from warnings up, since their debug lines hold content."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if style == "json" else _Text())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logger.setLevel(level.upper())
    # Neither format shows the thread or the process, so don't spend time finding them.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False


def _time(record: logging.LogRecord) -> str:
    second = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
    return f"{second}.{int(record.msecs):03}Z"
