"""Keeps mail back while a provider's account is suspected, and releases it.

`providers/suspicion.py` decides when. Held mail moves to a lane of its own, which gets only probes
from that provider, so that newer mail does not wait behind it. Once no provider has a hold, that
lane is served like any other.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from sqlalchemy import Connection

from mailsvc.config.cache import Section
from mailsvc.config.queries import announce_change, lock_versions
from mailsvc.delivery import queries
from mailsvc.delivery.accept import EMAIL_JOB
from mailsvc.delivery.outcome import AttemptReport
from mailsvc.model.logs import log
from mailsvc.providers.queries import delete_hold, read_holds, save_hold
from mailsvc.providers.selector import HELD_LANES, ProviderSelector, Route
from mailsvc.providers.suspicion import Diagnosis, Hold, Verdict, fingerprint
from mailsvc.queue.handler import Wait
from mailsvc.queue.queries import jobs, lane_moves
from mailsvc.queue.queries.jobs import Job
from mailsvc.store.transaction import after_commit, now

_MOST_REFUSALS = 10


def keep_back(
    conn: Connection, selector: ProviderSelector, claimed: Sequence[Job]
) -> dict[int, Wait]:
    """Moves the jobs that a hold covers to the held lane, and gives their outcomes by id.

    The claimed jobs share a lane and priority. A batch of the jobs waiting behind them moves too.
    """
    first, route = claimed[0], Route.of_lane(claimed[0].lane)
    holds = [
        hold
        for provider in selector.eligible(route)
        if (hold := provider.suspicion.hold) and first.priority >= hold.priority
    ]
    if route.held or not holds:
        return {}
    hold, lane = max(holds, key=lambda hold: hold.last_job), route.held_lane
    older = [job for job in claimed if job.id <= hold.last_job]
    emails = queries.load_emails(conn, [job.email_id or "" for job in older])
    # Mail that was scheduled for after the hold began counts as newer.
    covered = [j for j in older if (e := emails.get(j.email_id or "")) and e.date <= hold.since]
    if covered:
        jobs.update_if_leased(conn, [(job, {"lane": lane}) for job in covered])
        lane_moves.move_waiting(conn, first, lane, due_by=hold.since, last_id=hold.last_job)
    return {job.id: Wait(now(conn), hold.reply) for job in covered}


def follow_verdicts(conn: Connection, job: Job, report: AttemptReport) -> None:
    """Begins, releases or drops holds, in the transaction that records the attempt."""
    for verdict in report.verdicts:
        if verdict.diagnosis is Diagnosis.SUSPECTED:
            _begin_hold(conn, verdict, job.priority)
        elif verdict.diagnosis is Diagnosis.WORKS:
            release(conn, verdict.provider, verdict.hold)
        elif verdict.diagnosis is Diagnosis.UNFOUNDED and _lock_hold(conn, verdict.provider):
            delete_hold(conn, verdict.provider)
            announce_change(conn, Section.PROVIDERS)
        if verdict.diagnosis in (Diagnosis.SUSPECTED, Diagnosis.HELD):
            route = Route.of_lane(job.lane)
            if not route.held:
                jobs.update_if_leased(conn, [(job, {"lane": route.held_lane})])
            elif verdict.hold:
                # Probe with the last job next: if one campaign is at fault, that job is the
                # likeliest not to belong to it.
                lane_moves.put_last_first(conn, job, due_by=verdict.hold.since)


def release(conn: Connection, provider: str, hold: Hold | None) -> None:
    """Releases `hold` after a message got through, unless a newer hold has replaced it."""
    if hold is None or (stored := _lock_hold(conn, provider)) is None:
        return
    if (stored.since, stored.last_job) == (hold.since, hold.last_job):
        last_job = lane_moves.last_job_id(conn)
        save_hold(conn, provider, replace(stored, reply=None, last_job=last_job, released=True))
        announce_change(conn, Section.PROVIDERS)
        lane_moves.hasten_lanes(conn, EMAIL_JOB, HELD_LANES)
        after_commit(conn, partial(log, logging.INFO, "held mail released", provider=provider))


def _begin_hold(conn: Connection, verdict: Verdict, priority: int) -> None:
    provider, reply, refusal = verdict.provider, verdict.reply, fingerprint(verdict.reply)
    known = hold.refusals if (hold := _lock_hold(conn, provider)) else ()
    if refusal not in known:
        refusals = (*known, refusal)[-_MOST_REFUSALS:]
        last_job = lane_moves.last_job_id(conn)
        save_hold(conn, provider, Hold(refusals, reply, now(conn), priority, last_job))
        announce_change(conn, Section.PROVIDERS)
        after_commit(conn, partial(log, logging.ERROR, "mail held", provider=provider, error=reply))


def _lock_hold(conn: Connection, provider: str) -> Hold | None:
    """The provider's unreleased hold, if any. No other process changes it until the commit."""
    lock_versions(conn)
    hold = read_holds(conn).get(provider)
    return None if hold is None or hold.released else hold
