"""`/metrics`. The figures come from the database, so every process reports the same."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import Connection

from mailsvc.config.queries import read_paused
from mailsvc.model.clock import SECOND
from mailsvc.model.emails import Priority
from mailsvc.operations.retention.schedule import last_run
from mailsvc.operations.stats import counters
from mailsvc.operations.stats.waits import longest_waits
from mailsvc.providers.events.queries import read_unmatched
from mailsvc.queue.queries import queue_state
from mailsvc.store.transaction import now

_OUTCOMES = ("sent", "failed", "suppressed", "canceled")
_FEEDBACK = ("delivered", "bounced", "complained")
_STATES = ("unused", "ok", "failing", "held", "down", "off", "broken")
_USABLE = ("unused", "ok", "failing")


@dataclass(frozen=True, slots=True)
class Figures:
    counts: Counter[str]
    queue: queue_state.Totals
    waits: dict[str, int]
    paused: frozenset[int]
    since_maintenance: int
    #: By provider; mailed bounces are under the empty name.
    unmatched: dict[str, int]
    deferred: int


def read(conn: Connection, kinds: tuple[str, ...]) -> Figures:
    return Figures(
        counters.read_all_time(conn),
        queue_state.read_totals(conn),
        longest_waits(conn, kinds),
        read_paused(conn),
        now(conn) - last_run(conn),
        read_unmatched(conn),
        queue_state.count_deferred(conn)[0],
    )


def render(figures: Figures, providers: Sequence[Mapping[str, Any]], queued: bool) -> bytes:
    registry = CollectorRegistry()
    families = [*_mail(figures.counts), *_queue(figures, queued), *_providers(providers)]
    families += _events(figures.unmatched, providers)
    registry.register(_FixedCollector(families))
    return generate_latest(registry)


@dataclass(eq=False)
class _FixedCollector(Collector):
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def _mail(counts: Counter[str]) -> Iterator[Metric]:
    for name, about, label, events in (
        ("mailsvc_emails", "Emails that ended, by how.", "status", _OUTCOMES),
        ("mailsvc_email_news", "Later news of sent mail, for each recipient.", "type", _FEEDBACK),
    ):
        family = CounterMetricFamily(name, about, labels=[label])
        for event in events:
            family.add_metric([event], counts[event])
        yield family
    yield CounterMetricFamily(
        "mailsvc_emails_delayed", "Emails that needed a retry.", counts["delivery_delayed"]
    )
    bounds = (str(bound / SECOND) for bound in counters.BOUNDS.values())
    within = accumulate(counts[name] for name in counters.BOUNDS)
    yield HistogramMetricFamily(
        "mailsvc_delivery_seconds",
        "Time from when an email was due until a provider accepted it.",
        buckets=[*zip(bounds, within, strict=True), ("+Inf", counts["sent"])],
        sum_value=counts["took"] / SECOND,
    )


def _queue(figures: Figures, queued: bool) -> Iterator[Metric]:
    queue = figures.queue
    yield _gauges(
        "mailsvc_queue_jobs",
        "Unfinished jobs. Pending ones are due, scheduled or waiting to retry.",
        "status",
        {"pending": queue.pending, "processing": queue.processing},
    )
    yield _gauges(
        "mailsvc_queue_oldest_wait_seconds",
        "How long the longest-due job has been due.",
        "kind",
        {kind: wait / SECOND for kind, wait in figures.waits.items()},
    )
    yield _gauges(
        "mailsvc_queue_paused",
        "1 while that priority is paused.",
        "priority",
        {priority.label: priority in figures.paused for priority in Priority},
    )
    yield GaugeMetricFamily(
        "mailsvc_queue_deferred",
        "Emails that wait for a retry, over 10 minutes after they were due.",
        figures.deferred,
    )
    yield GaugeMetricFamily("mailsvc_queue_dead_letters", "Jobs that failed.", queue.failed)
    yield GaugeMetricFamily(
        "mailsvc_queue_stuck", "Jobs past their lease, or running for over 5 minutes.", queue.stuck
    )
    yield GaugeMetricFamily("mailsvc_queue_delivery", "1 for queued delivery, 0 inline.", queued)
    yield GaugeMetricFamily(
        "mailsvc_maintenance_age_seconds",
        "Time since a process last began retention.",
        max(figures.since_maintenance, 0) / SECOND,
    )


def _providers(providers: Sequence[Mapping[str, Any]]) -> Iterator[Metric]:
    states = {provider["name"]: provider["health"]["state"] for provider in providers}
    family = GaugeMetricFamily(
        "mailsvc_provider_state", "1 for the state that it is in.", labels=["provider", "state"]
    )
    for name, found in states.items():
        for state in _STATES:
            family.add_metric([name, state], state == found)
    yield family
    yield GaugeMetricFamily(
        "mailsvc_providers_usable",
        "Providers that can be offered mail now.",
        sum(state in _USABLE for state in states.values()),
    )


def _events(
    unmatched: Mapping[str, int], providers: Sequence[Mapping[str, Any]]
) -> Iterator[Metric]:
    last = {provider["name"]: provider["health"]["last_event_at"] for provider in providers}
    family = CounterMetricFamily(
        "mailsvc_events_unmatched",
        "Events that matched no email, and were dropped. With no provider: mailed bounces.",
        labels=["provider"],
    )
    for name in ("", *last):
        family.add_metric([name], unmatched.get(name, 0))
    yield family
    yield _gauges(
        "mailsvc_provider_last_event_timestamp_seconds",
        "When its vendor last posted events.",
        "provider",
        {name: moment.timestamp() for name, moment in last.items() if moment},
    )


def _gauges(name: str, about: str, label: str, readings: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(name, about, labels=[label])
    for value, reading in readings.items():
        family.add_metric([value], reading)
    return family
