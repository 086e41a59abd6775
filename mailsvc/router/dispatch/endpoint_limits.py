"""Keeps an endpoint that hangs from taking the worker slots that other endpoints need.

A lane is a part of the queue with its own limit on running jobs. All of a channel's jobs start in
the main lane. A job whose URL or host already has too many requests in flight is moved to a side
lane, chosen by hash. That bounds the number of lanes, each of which costs the worker a look-up.
"""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

MAIN_LANE = ""
MAIN_LANE_SLOTS = 128
SIDE_LANE_SLOTS = 8
_SIDE_LANES = 256
_PER_URL = 4
#: A host may have a quarter as many requests in flight as the main lane has free slots, so that
#: each one that hangs leaves room for the next.
_HOST_SHARE = 4


class EndpointLimits:
    def __init__(self) -> None:
        #: By URL, by host and by lane.
        self._in_flight: Counter[str] = Counter()

    def side_lane(self, addresses: Sequence[str], starting: Counter[str]) -> str | None:
        """The lane to move a job for these addresses to, or None if it may start now.

        A job that may start is counted in `starting`, which the jobs of one claim share.
        """
        free = MAIN_LANE_SLOTS - self._in_flight[MAIN_LANE] - starting[MAIN_LANE]
        names = _names(addresses)
        for name in names:
            share = _PER_URL if name.startswith("url") else max(1, free // _HOST_SHARE)
            if self._in_flight[name] + starting[name] >= share:
                return f"busy {zlib.crc32(name.encode()) % _SIDE_LANES}"
        starting.update([*names, MAIN_LANE])
        return None

    @contextmanager
    def sending_to(self, addresses: Sequence[str], lane: str) -> Iterator[None]:
        names = Counter([*_names(addresses), lane])
        self._in_flight.update(names)
        try:
            yield
        finally:
            self._in_flight -= names


def _names(addresses: Sequence[str]) -> list[str]:
    hosts = ("/".join(address.split("/")[:3]).partition("?")[0] for address in addresses)
    return [*dict.fromkeys([*(f"url {a}" for a in addresses), *(f"host {h}" for h in hosts)])]
