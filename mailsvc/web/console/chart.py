"""Lays out the chart of sent and failed mail. Lengths are percentages, to fit any width."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain, count

from mailsvc.operations.stats.metrics import Bucket
from mailsvc.web.formatting import absolute

_LINES = 4
_LABELS = 6
#: The lowest that a bar may be, so that one failure among thousands is still visible.
_MIN_HEIGHT = 1.2


@dataclass(frozen=True, slots=True)
class Bar:
    left: float
    sent: float
    failed: float
    #: The time shown under the axis. Only a few bars have one.
    label: str | None
    summary: str


@dataclass(frozen=True, slots=True)
class Chart:
    bars: list[Bar]
    #: The width that each bar and its gap take.
    pitch: float
    #: Each grid line's distance from the top, and its count.
    lines: list[tuple[float, str]]


def lay_out(buckets: Sequence[Bucket], zone: str) -> Chart:
    step = _step(max(bucket.sent + bucket.failed for bucket in buckets))
    pitch, every = 100 / len(buckets), len(buckets) // _LABELS
    form = "%H:%M" if buckets[-1].start - buckets[0].start < timedelta(days=1) else "%d %b"

    def height(emails: int) -> float:
        return emails and round(max(100 * emails / (step * _LINES), _MIN_HEIGHT), 2)

    bars = [
        Bar(
            left=number * pitch,
            sent=height(bucket.sent),
            failed=height(bucket.failed),
            label=absolute(bucket.start, zone, form) if number % every == every // 2 else None,
            summary=_summary(bucket, zone),
        )
        for number, bucket in enumerate(buckets)
    ]
    lines = [(100 - 100 * line / _LINES, _short(step * line)) for line in range(_LINES + 1)]
    return Chart(bars, pitch, lines)


def _step(highest: int) -> int:
    larger: Iterator[int] = (m * 10**power for power in count() for m in (10, 15, 20, 30, 50, 75))
    round_numbers = chain((1, 2, 3, 5), larger)
    return next(step for step in round_numbers if step * _LINES >= highest)


def _short(number: int) -> str:
    if number >= 1_000_000:
        return f"{number / 1_000_000:g}M"
    return f"{number / 1000:g}k" if number >= 1000 else str(number)


def _summary(bucket: Bucket, zone: str) -> str:
    start = absolute(bucket.start, zone, "%d %b, %H:%M %Z")
    return f"From {start}: {bucket.sent:,} sent, {bucket.failed:,} failed"
