"""Sets up the log of a command: its level, and its format, which is text or JSON."""

import json
import logging
import time

from mailsvc.model.logs import Line, logger


def configure_logging(level: str = "warning", style: str = "text") -> None:
    """Logs to standard error. Other libraries log only warnings: their debug lines hold mail."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if style == "json" else _TextFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logger.setLevel(level.upper())
    # Neither format shows the thread or the process, so don't spend time finding them.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = f"{_time(record)} {record.levelname.lower():7} {record.getMessage()}"
        return f"{line}\n{self.formatException(record.exc_info)}" if record.exc_info else line


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = record.msg if isinstance(record.msg, Line) else Line(record.getMessage(), {})
        entry = {"time": _time(record), "level": record.levelname.lower(), "event": line.event}
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line.fields | entry, default=str)


def _time(record: logging.LogRecord) -> str:
    second = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
    return f"{second}.{int(record.msecs):03}Z"
