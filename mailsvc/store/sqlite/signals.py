"""Signals between processes on one SQLite file: each listens on a named pipe beside it."""

import asyncio
import errno
import logging
import os
import secrets
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from mailsvc.model.logs import log
from mailsvc.store.signals import AnySignal, Signal, read_signals, write_signals

#: Less than any system's pipe holds.
_MAYBE_FULL = 4096


class SignalPipes:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._name = f"{os.getpid()}-{secrets.token_hex(4)}"
        self._descriptor: int | None = None

    @property
    def is_open(self) -> bool:
        return self._descriptor is not None

    def open(self, on_signal: Callable[[AnySignal], None]) -> None:
        # Hidden until it has a reader, because a sender removes a pipe that has none.
        hidden = self._folder / f".{self._name}"
        try:
            self._folder.mkdir(exist_ok=True)
            os.mkfifo(hidden, 0o660)
            descriptor = os.open(hidden, os.O_RDWR | os.O_NONBLOCK)
            hidden.rename(self._folder / self._name)
        except (OSError, AttributeError) as error:
            log(
                logging.WARNING,
                "no named pipes here: other processes' work is noticed within max_idle_seconds",
                error=error,
            )
            return

        def receive() -> None:
            received = os.read(descriptor, 65536).decode("ascii", "ignore")
            # A full pipe turns messages away, so act as if each signal had come.
            for what in Signal if len(received) > _MAYBE_FULL else read_signals(received):
                on_signal(what)

        self._descriptor = descriptor
        asyncio.get_running_loop().add_reader(descriptor, receive)

    def send(self, signals: Collection[AnySignal]) -> None:
        message = write_signals(signals).encode()
        with suppress(OSError):
            for name in os.listdir(self._folder):  # noqa: PTH208 (runs on every commit)
                if name != self._name and not name.startswith("."):
                    _write_to(self._folder / name, message)

    def close(self) -> None:
        if self._descriptor is not None:
            asyncio.get_running_loop().remove_reader(self._descriptor)
            with suppress(OSError):
                (self._folder / self._name).unlink()
            os.close(self._descriptor)
            self._descriptor = None


def _write_to(pipe: Path, message: bytes) -> None:
    try:
        descriptor = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(descriptor, message)
        finally:
            os.close(descriptor)
    except OSError as error:
        # No reader means that its process died. A full pipe already holds a wake-up.
        if error.errno == errno.ENXIO:
            with suppress(OSError):
                pipe.unlink()
