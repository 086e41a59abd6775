"""What a commit can tell every process, and how that is written in a message between them."""

import re
import zlib
from collections.abc import Collection
from enum import StrEnum
from typing import TypeAlias

#: So many numbers fit in the 512 bytes that a pipe writes whole on every system (POSIX's PIPE_BUF).
_MOST_INBOXES = 70


class Signal(StrEnum):
    JOBS = "j"
    SETTINGS = "s"
    #: Any inbox may have changed.
    INBOXES = "i"


#: A number says that one inbox has changed. It comes from `inbox_signal`.
AnySignal: TypeAlias = Signal | int


def inbox_signal(recipient_id: str) -> int:
    """Two recipients may share a number, which costs one of them a needless read."""
    return zlib.crc32(recipient_id.encode()) % 1_000_000


def write_signals(signals: Collection[AnySignal]) -> str:
    """Letters, then each number between spaces, so that messages can be read run together."""
    letters = {what for what in signals if isinstance(what, Signal)}
    numbers = [str(what) for what in signals if isinstance(what, int)]
    if len(numbers) > _MOST_INBOXES:
        return "".join({*letters, Signal.INBOXES})
    return " ".join(["".join(letters), *numbers, ""]) if numbers else "".join(letters)


def read_signals(message: str) -> set[AnySignal]:
    numbers = map(int, re.findall(r"[0-9]{1,6}", message))
    return {*(what for what in Signal if what in message), *numbers}
