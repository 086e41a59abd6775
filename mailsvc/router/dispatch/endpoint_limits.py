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
_PER_HOST = 32


class EndpointLimits:
    def __init__(self) -> None:
        self._in_flight: Counter[str] = Counter()

    def side_lane(self, addresses: Sequence[str], starting: Counter[str]) -> str | None:
        """The lane to move a job for these addresses to, or None if it may start now.

        A job that may start is counted in `starting`, which the jobs of one claim share.
        """
        shares = _shares(addresses)
        for name, share in shares.items():
            if self._in_flight[name] + starting[name] >= share:
                return f"busy {zlib.crc32(name.encode()) % _SIDE_LANES}"
        starting.update(shares.keys())
        return None

    @contextmanager
    def sending_to(self, addresses: Sequence[str]) -> Iterator[None]:
        names = Counter(_shares(addresses).keys())
        self._in_flight.update(names)
        try:
            yield
        finally:
            self._in_flight -= names


def _shares(addresses: Sequence[str]) -> dict[str, int]:
    hosts = ("/".join(address.split("/")[:3]).partition("?")[0] for address in addresses)
    return {f"url {a}": _PER_URL for a in addresses} | {f"host {h}": _PER_HOST for h in hosts}
