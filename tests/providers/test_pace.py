import heapq
import random

import pytest

from mailsvc.model.clock import MINUTE, SECOND
from mailsvc.model.rates import Rate
from mailsvc.providers.pace import Pace


def arrivals(rate, duration, took, *, bulk=False):
    """When a server sees each message from an endless backlog, with wake-ups a little late."""
    pace, chance = Pace(rate), random.Random(1)
    now, in_flight, seen = 0, [], []
    while now < duration:
        while in_flight and in_flight[0][0] <= now:
            answered, started = heapq.heappop(in_flight)
            pace.finish(started, answered, bulk=bulk, accepted=True)
            seen.append(answered)
        slots, until = pace.capacity(now, bulk=bulk)
        for _ in range(slots):
            pace.start(now, bulk=bulk)
            heapq.heappush(in_flight, (now + took(now, chance), now))
        if not slots:
            now = min(filter(None, [until, in_flight and in_flight[0][0]])) + chance.randrange(4)
    return seen


def slow_at_first(now, chance):
    return chance.randrange(100, 105) + (150 if now < 100 else 0)


@pytest.mark.parametrize(
    "rate", [Rate(1, SECOND), Rate(14, SECOND), Rate(200, SECOND), Rate(30, MINUTE)], ids=str
)
def test_the_server_sees_nearly_the_rate_and_never_more(rate):
    seen = arrivals(rate, 30 * rate.period, slow_at_first)
    assert all(
        later - first >= rate.period for first, later in zip(seen, seen[rate.count :], strict=False)
    )
    assert len(seen) >= 0.95 * 30 * rate.count


def test_bulk_gets_four_fifths():
    assert (
        0.75 * 1500
        <= len(arrivals(Rate(50, SECOND), 30 * SECOND, slow_at_first, bulk=True))
        <= 1200
    )


def test_another_process_carries_on_from_what_was_spent():
    first, second = Pace(Rate(3, MINUTE)), Pace(Rate(3, MINUTE))
    for _ in range(2):
        first.start(1000, bulk=False)
    first.finish(1000, 1100, bulk=False, accepted=True)
    second.load(first.dump(1200))
    assert second.capacity(30_000, bulk=False)[0] == 1
