"""Measures JSON by its values, which cost far more than its bytes, before anything walks it."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, takewhile
from typing import Any

from mailsvc.model import limits
from mailsvc.model.errors import InvalidRequestError

#: Text is scanned in chunks, so that a thread that does so gives up the GIL in between.
_CHUNK = 256 * 1024


def most_values_in(text: bytes) -> int:
    """An upper bound for any part of a JSON text, since it counts inside strings too."""
    return len(text) - len(text.translate(None, b",[{"))


def check_value_count(body: bytes, *, byte_lists: bool = False) -> None:
    """Refuses too many values. With `byte_lists`, only strings, lists and objects count."""
    if len(body) <= limits.JSON_VALUES:
        return
    if sum(map(most_values_in, _chunks(body))) <= limits.JSON_VALUES:
        return
    count, in_string = 0, False
    for chunk in _chunks(body):
        pieces = chunk.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')
        structure = b"".join(pieces[in_string::2])
        in_string ^= len(pieces) % 2 == 0
        count += structure.count(b"[") + structure.count(b"{")
        count += len(pieces) // 2 if byte_lists else structure.count(b",")
        if count > limits.JSON_VALUES:
            raise InvalidRequestError(
                f"body: its JSON may hold at most {limits.JSON_VALUES:,} values", status=413
            )


def how_many_fit(texts: Sequence[str]) -> int:
    """How many of these stored JSON texts may be decoded together. The first always may."""
    counts = accumulate(most_values_in(text.encode()) for text in texts)
    return max(1, sum(1 for _ in takewhile(lambda count: count <= limits.JSON_VALUES, counts)))


def has_many_values(data: Any) -> bool:
    """Whether walking it should leave the event loop. It looks no further than it needs to."""
    count = 0
    for depth, level in enumerate(levels(data)):
        count += sum(map(len, level))
        if count > limits.MANY_VALUES or depth > limits.JSON_DEPTH:
            return True
    return False


def levels(data: Any) -> Iterator[list[Any]]:
    """The lists and objects at each depth."""
    level = [data] if isinstance(data, dict | list) else []
    while level:
        yield level
        level = [
            child
            for parent in filter(None, level)
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if type(child) is dict or type(child) is list
        ]


def _chunks(body: bytes) -> Iterator[bytes]:
    """None ends in the middle of an escape."""
    start = 0
    while start < len(body):
        chunk = body[start : start + _CHUNK]
        if (len(chunk) - len(chunk.rstrip(b"\\"))) % 2:
            chunk = body[start : start + _CHUNK + 1]
        yield chunk
        start += len(chunk)
