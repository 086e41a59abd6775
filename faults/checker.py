"""Checks the evidence against the guarantees in docs/guarantees.md."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from faults.evidence import LIMIT, Evidence, Offer, Row

RULES = {
    1: "every accepted message arrived, or failed for a true reason",
    2: "each has one row, which counts every attempt",
    3: "every repeat is the same message, after an unconfirmed attempt",
    4: "every notification is in exactly one email or digest",
    5: "nothing is left stuck",
    6: "no process crashes, logs a traceback or answers 500",
    7: "every event is on its email's timeline, once",
    8: "a cancel stops what it says it does, and a limit holds",
}
#: Not imported from mailsvc, so that a change to the product's own number is noticed.
MOST_UNCONFIRMED = 3


@dataclass(frozen=True, slots=True)
class Violation:
    rule: int
    detail: str


def check(evidence: Evidence) -> list[Violation]:
    rows: dict[str, list[Row]] = defaultdict(list)
    for row in evidence.rows:
        rows[row.address].append(row)
    found = [*_check_ledger(evidence, rows), *_check_notes(evidence, rows), *_check_jobs(evidence)]
    found += _check_events(evidence, rows)
    found += [
        Violation(8, f"{person} got {count} emails under a limit of {LIMIT}")
        for person, count in evidence.limited.items()
        if count > LIMIT
    ]
    for address in sorted({*rows, *evidence.offers}):
        offers = evidence.offers.get(address, ())
        found += _check_address(address, rows[address], offers, evidence)
    found += [
        Violation(6, crash) for crash in (*evidence.crashes, *evidence.ledger.unexpected_answers)
    ]
    return sorted(found, key=lambda violation: violation.rule)


def repeats(evidence: Evidence) -> int:
    copies = Counter(o.message_id for log in evidence.offers.values() for o in log if o.arrived)
    return copies.total() - len(copies)


def _check_ledger(evidence: Evidence, rows: dict[str, list[Row]]) -> Iterator[Violation]:
    for address, answers in evidence.ledger.emails.items():
        stored = [row.id for row in rows[address]]
        if not stored and not any(offer.arrived for offer in evidence.offers.get(address, ())):
            yield Violation(1, f"the email to {address} was accepted, and is gone")
        if len(stored) != 1 or answers != set(stored):
            yield Violation(2, f"{address}: answered {sorted(answers)}, stored as {stored}")


def _check_address(
    address: str, rows: Sequence[Row], offers: Sequence[Offer], evidence: Evidence
) -> Iterator[Violation]:
    by_id: dict[str | None, list[Offer]] = defaultdict(list)
    for offer in offers:
        by_id[offer.message_id].append(offer)
    refusals = by_id.pop(None, [])
    # A refused recipient names no message, so it can only be counted against the address.
    if (counted := sum(row.attempt_count for row in rows)) < len(offers):
        yield Violation(2, f"{address}: the server saw {len(offers)} attempts, its rows {counted}")
    for row in rows:
        seen = by_id.pop(row.message_id, [])
        if row.attempt_count < len(seen) and len(rows) > 1:
            yield Violation(2, f"{_name(row)}: the server saw {len(seen)} attempts")
        # A notification's email may end as canceled. If that was wrong, rule 4 reports it.
        if not (row.status == "canceled" and address not in evidence.ledger.emails):
            yield from _check_ending(row, [*seen, *refusals])
        yield from _check_repeats(row, seen, evidence.faults)
    for message_id in by_id:
        yield Violation(3, f"{address} was offered {message_id}, which is no row's Message-ID")


def _check_ending(row: Row, offers: Sequence[Offer]) -> Iterator[Violation]:
    arrived = any(offer.arrived for offer in offers)
    if row.status in ("queued", "sending") or "sending" in row.outcomes:
        yield Violation(5, f"{_name(row)} has not ended")
    if row.status == "failed":
        refused = any(o.reply.startswith("5") and o.reply in (row.error or "") for o in offers)
        if not refused and not _failed_unconfirmed(row):
            yield Violation(1, f"{_name(row)} failed for a reason of its own: {row.error}")
    elif not arrived:
        yield Violation(1, f"{_name(row)} never arrived")


def _check_repeats(row: Row, offers: Sequence[Offer], faults: int) -> Iterator[Violation]:
    copies = sum(offer.arrived for offer in offers)
    if len({offer.digest for offer in offers}) > 1:
        yield Violation(3, f"{_name(row)} was not the same bytes each time")
    # Only an attempt that was followed by another can explain a repeat.
    if copies > 1 + (row.outcomes[:-1].count("unconfirmed") if faults else 0):
        yield Violation(3, f"{_name(row)} arrived {copies} times")


def _check_notes(evidence: Evidence, rows: dict[str, list[Row]]) -> Iterator[Violation]:
    carriers: dict[str, set[tuple[str, str | None]]] = defaultdict(set)
    for address, offers in evidence.offers.items():
        for offer in offers:
            for note in offer.notes:
                carriers[note].add((address, offer.message_id))
    offered = {offer.message_id for offers in evidence.offers.values() for offer in offers}
    for note, address in evidence.ledger.notes.items():
        # An email that was cut short three times may never have shown the server what it holds.
        unseen = any(_failed_unconfirmed(r) and r.message_id not in offered for r in rows[address])
        to = [recipient for recipient, _ in carriers[note]]
        if note in evidence.ledger.canceled and len(to) <= 1:
            # A frozen worker may still send what it held, after its attempt was given up.
            in_doubt = {r.message_id for r in rows[address] if "unconfirmed" in r.outcomes}
            if evidence.ledger.canceled[note] and {id for _, id in carriers[note]} - in_doubt:
                yield Violation(8, f"{note} was stopped, and then sent")
        elif to != [address] and (to or not unseen):
            yield Violation(4, f"{note}, for {address}, is in {len(to)} emails: {to}")


def _check_events(evidence: Evidence, rows: dict[str, list[Row]]) -> Iterator[Violation]:
    for address, event in evidence.ledger.events.items():
        for row in rows[address]:
            if row.feedback != (event,):
                yield Violation(7, f"{_name(row)} was {event}, and shows {list(row.feedback)}")


def _check_jobs(evidence: Evidence) -> Iterator[Violation]:
    failed = {row.id for row in evidence.rows if row.status == "failed"}
    for job in evidence.open_jobs:
        if job.status != "failed" or job.email_id not in failed:
            yield Violation(5, f"job {job.id} ({job.kind}) is {job.status}: {job.error}")


def _failed_unconfirmed(row: Row) -> bool:
    return row.status == "failed" and row.outcomes.count("unconfirmed") >= MOST_UNCONFIRMED


def _name(row: Row) -> str:
    timeline = ", ".join(row.outcomes)
    return f"email {row.id} to {row.address} ({row.status}, {row.attempt_count}: {timeline})"
