"""Messages a second, end to end, for mailsvc and its peers.

32 clients submit messages, which go on to a sink over 16 connections. The time runs from
the first submission to the last arrival. Contenders take turns within each round, so that a
slow spell of the machine falls on all of them; each turn has a fresh start and a warm-up.

Processor time and peak memory are those of the whole process tree, without the clients and the
sink. Shared pages are counted once.
"""

import argparse
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks import chart
from benchmarks.contenders import CONTENDERS, Contender, Stage
from benchmarks.harness.history import fill_history
from benchmarks.harness.processes import scratch_folder, usage
from benchmarks.harness.report import (
    arguments,
    at_least,
    print_table,
    progress,
    run,
    spread,
)
from benchmarks.harness.sink import smtp_sink, tls_sink

_WARM_UP = 200

#: The least ratio of each contender to its baseline.
_TARGETS = {
    "html": 1.4,
    "template": 1.2,
    "notification": 0.7,
    "secure": 1.5,
    "long": 1,
    "long-html": 1,
    "single": 2,
    "batch": 3,
    "history": 0.8,
    "ingress": 0.7,
}


@dataclass(frozen=True)
class Turn:
    delivered: float  # a second
    cpu_ms: float  # for each message
    peak_mb: float


Results = Mapping[str, Sequence[Turn]]


async def take_turn(contender: Contender, count: int, history: Path) -> Turn:
    count = math.ceil(count * contender.share)
    warm_up = min(_WARM_UP, count)
    with (tls_sink if contender.is_secure else smtp_sink)(expect=warm_up + count) as sink:
        async with contender.start(Stage(sink, history)) as started:
            await started.submit(range(warm_up))
            await sink.wait_for(warm_up)
            os.sync()  # or this turn would pay for the last one's writes
            before = usage(started.pids)
            span = await started.submit(range(warm_up, warm_up + count))
            last_arrival = await sink.wait_for(warm_up + count)
            after = usage(started.pids)
            return Turn(
                delivered=count / (last_arrival - span.started),
                cpu_ms=(after.cpu_seconds - before.cpu_seconds) * 1000 / count,
                peak_mb=after.proportional_peak_mb,
            )


def _rates(turns: Sequence[Turn]) -> list[float]:
    return [turn.delivered for turn in turns]


def _print_results(results: Results) -> None:
    rows = []
    for name, turns in results.items():
        contender = CONTENDERS[name]
        baseline = results.get(contender.baseline or "", ())
        ratios = [a.delivered / b.delivered for a, b in zip(turns, baseline, strict=False)]
        peak = max(turn.peak_mb for turn in turns)
        rows.append(
            (
                contender.label,
                spread(_rates(turns)),
                f"{median(turn.cpu_ms for turn in turns):.2f}" if peak else "",
                f"{peak:,.0f}" if peak else "",
                f"{spread(ratios, 2)} of {contender.baseline}" if ratios else "",
                at_least(median(ratios), _TARGETS[name]) if ratios and name in _TARGETS else "",
            )
        )
    print_table(("", "a second", "CPU ms each", "peak MB", "ratio", "target"), rows)


def _names(text: str) -> list[str]:
    names = text.split(",")
    if unknown := [name for name in names if name not in CONTENDERS]:
        raise argparse.ArgumentTypeError(f"{unknown[0]} is not one of {', '.join(CONTENDERS)}")
    return names


async def main() -> None:
    parser = arguments(
        __doc__,
        count=(3000, "messages a turn"),
        rounds=(5, "turns each"),
        history=(1_000_000, "finished emails that `history` starts with"),
    )
    parser.add_argument(
        "--only", type=_names, default=list(CONTENDERS), help=f"some of {','.join(CONTENDERS)}"
    )
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="also draw the figures")
    options = parser.parse_args()
    if options.chart and (reason := chart.missing()):
        parser.error(reason)

    absent = {name: reason for name in options.only if (reason := CONTENDERS[name].missing())}
    results: dict[str, list[Turn]] = {name: [] for name in options.only if name not in absent}
    with scratch_folder() as folder:
        history = folder / "history.db"
        if "history" in results:
            progress(f"writing {options.history:,} emails of history")
            fill_history(history, options.history)
        for number in range(1, options.rounds + 1):
            for name, turns in results.items():
                turns.append(await take_turn(CONTENDERS[name], options.count, history))
                progress(f"round {number}: {name}: {turns[-1].delivered:,.0f} a second")

    print(f"{options.count:,} messages, {os.cpu_count()} cores, rounds: {options.rounds}")
    print("Each figure is the median (lowest to highest).\n")
    _print_results(results)
    for name, reason in absent.items():
        print(f"NOT MEASURED: {CONTENDERS[name].label}: {reason}")
    if options.chart:
        rates = {CONTENDERS[name].label: _rates(turns) for name, turns in results.items()}
        chart.write_chart(options.chart, rates)


if __name__ == "__main__":
    run(main())
