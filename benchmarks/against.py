"""Throughput and idle memory of this checkout, as ratios to those of another.

The two take turns, each from a fresh start, and which goes first alternates. The other checkout
runs on this Python, so install any dependency that only it has.
"""

import asyncio
import os
from dataclasses import astuple, dataclass
from pathlib import Path

from benchmarks.harness.load import CLIENTS, HttpClient, send_all
from benchmarks.harness.report import arguments, print_table, progress, run, spread
from benchmarks.harness.service import mailsvc, smtp_url
from benchmarks.harness.sink import smtp_sink

_WARM_UP = 200
_SETTLE_SECONDS = 1
_MEASURES = ("single requests /s", "batches of 100 /s", "idle after one email, MB")


@dataclass(frozen=True)
class Turn:
    single: float
    batch: float
    idle_mb: float


async def take_turn(checkout: Path | None, count: int) -> Turn:
    warm_up = range(1, _WARM_UP)
    singles = range(warm_up.stop, warm_up.stop + count)
    batched = range(singles.stop, singles.stop + count)
    with smtp_sink(expect=batched.stop) as sink:
        async with (
            mailsvc(smtp_url(sink.port), checkout=checkout) as service,
            HttpClient.many(service.port, CLIENTS) as clients,
        ):
            await service.fill([0])
            await sink.wait_for(1)
            await asyncio.sleep(_SETTLE_SECONDS)
            idle_mb = service.usage().resident_mb
            rates = []
            for numbers in (warm_up, singles, batched):
                each = (
                    service.batches(numbers) if numbers is batched else map(service.single, numbers)
                )
                requests = list(each)
                os.sync()  # or this step would pay for the last one's writes
                span = await send_all(clients, requests)
                rates.append(len(numbers) / (await sink.wait_for(numbers.stop) - span.started))
    return Turn(*rates[1:], idle_mb)


async def main() -> None:
    parser = arguments(
        __doc__, count=(4000, "messages of each kind a turn"), rounds=(7, "turns each")
    )
    parser.add_argument("other", type=Path, help="a checkout, such as `git worktree add` makes")
    options = parser.parse_args()
    other = options.other.resolve()
    if not (other / "mailsvc" / "__init__.py").is_file():
        parser.error(f"{other} is not a checkout of mailsvc")
    turns: dict[Path | None, list[Turn]] = {None: [], other: []}
    for number in range(options.rounds):
        for checkout in (None, other) if number % 2 else (other, None):
            turns[checkout].append(await take_turn(checkout, options.count))
            progress(f"round {number + 1}: {checkout or 'this one'}: {turns[checkout][-1]}")
    rows = []
    for place, measure in enumerate(_MEASURES):
        ours, theirs = ([astuple(turn)[place] for turn in each] for each in turns.values())
        ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
        rows.append([measure, spread(ours), spread(theirs), spread(ratios, 2)])
    print_table(("", "this one", "the other", "ratio"), rows)


if __name__ == "__main__":
    run(main())
