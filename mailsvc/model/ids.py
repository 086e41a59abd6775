"""Ids: version 7 UUIDs (RFC 9562), which sort by time, so one index serves lists and ranges."""

import itertools
import os

_sequence = itertools.count()


def new_id(now: int) -> str:
    # Within a millisecond, ids from one process keep their order through a 36-bit counter.
    counter = f"{next(_sequence) % 2**36:09x}"
    noise = os.urandom(5).hex()
    return f"{first_id(now)}7{counter[:3]}-8{counter[3:6]}-{counter[6:]}{noise[:9]}"


def instant_of(id: str) -> int:
    """When the id was made."""
    return int(id[:8] + id[9:13], 16)


def first_id(instant: int) -> str:
    """Sorts before every id made at `instant` or later, and after every earlier one."""
    time = f"{max(instant, 0):012x}"
    return f"{time[:8]}-{time[8:]}-"
