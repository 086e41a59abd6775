"""Keeps each tenant to its `rate`: at most so many attempts begin in any period, in all processes.

Mail that is over the rate is *parked*, so that other tenants' mail does not wait behind it. One job
for each such tenant sleeps until there is room, and moves that much back, most urgent first. The
check at the claim alone is what holds the rate.
"""

from collections.abc import Mapping, Sequence
from functools import partial

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, bindparam, select, update

from mailsvc.config.tenants import TenantCache
from mailsvc.delivery import queries
from mailsvc.delivery.accept import EMAIL_JOB, route_of
from mailsvc.delivery.queries import Email
from mailsvc.model.clock import SECOND
from mailsvc.model.emails import Priority
from mailsvc.model.rates import BULK_SHARE, Rate
from mailsvc.providers.selector import ProviderSelector
from mailsvc.queue.handler import Commit, Done, Handler, Outcome, Wait, read_payload
from mailsvc.queue.queries import editing, jobs, parking
from mailsvc.queue.queries.jobs import Job, NewJob
from mailsvc.store.dialect import insert_or
from mailsvc.store.prepared import Prepared
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.tenants import tenant_rates
from mailsvc.store.transaction import now

RELEASE = "tenant.release"
#: A period's attempts are remembered in at most this many groups, however high the rate.
_GROUPS = 50
_MOST_RELEASED = 500

_OF_TENANT = tenant_rates.c.tenant == bindparam("of")
_LOCK = Prepared(select(*tenant_rates.c["spent", "job_id"]).where(_OF_TENANT).with_for_update())
_SAVE = Prepared(update(tenant_rates).where(_OF_TENANT))


class _ReleasePayload(Struct, frozen=True):
    tenant: str


class _Period:
    """The attempts that count against a rate at one instant."""

    def __init__(self, rate: Rate, stored: str, instant: int) -> None:
        self._rate, self._now = rate, instant
        # A group is in the future if the clock has been set back.
        groups = ([min(at, instant), count] for at, count in msgspec.json.decode(stored))
        self._groups = [group for group in groups if group[0] + rate.period > instant]

    def room(self, priority: int) -> int:
        share = BULK_SHARE if priority == Priority.BULK else 1
        return max(int(self._rate.count * share), 1) - sum(count for _, count in self._groups)

    def free_at(self, priority: int) -> int:
        """When there is next room for one."""
        room, instant = self.room(priority), self._now
        for at, count in self._groups:
            if room > 0:
                break
            room, instant = room + count, at + self._rate.period
        return instant

    def add(self, count: int) -> None:
        grain = self._rate.period // _GROUPS
        if self._groups and self._groups[-1][0] // grain == self._now // grain:
            count += self._groups.pop()[1]
        self._groups.append([self._now, count])

    def dump(self) -> str:
        return msgspec.json.encode(self._groups).decode()


class TenantRates(Handler[None]):
    kind = RELEASE
    slots = 16
    ignores_pause = True

    def __init__(self, tenants: TenantCache, selector: ProviderSelector) -> None:
        self._tenants = tenants
        self._selector = selector

    def park_excess(
        self, conn: Connection, going: Sequence[Email], claimed: Mapping[str | None, Job]
    ) -> dict[str, Wait]:
        """Counts the emails that may begin an attempt, and parks the others; gives their outcomes.

        They are of one lane and priority. `claimed` has their jobs, by the email's id.
        """
        parked: dict[str, Wait] = {}
        for tenant in sorted({email.tenant for email in going if email.tenant}):
            if not (rate := self._rate(tenant)):
                continue
            theirs = [email for email in going if email.tenant == tenant]
            first, state = claimed[theirs[0].id], _lock(conn, tenant)
            period = _Period(rate, state.spent, now(conn))
            if room := min(max(period.room(first.priority), 0), len(theirs)):
                period.add(room)
            _SAVE.run_each(conn, [{"of": tenant, "spent": period.dump()}])
            if excess := theirs[room:]:
                moved = {"lane": parking.parked_lane(tenant)}
                jobs.update_if_leased(conn, [(claimed[email.id], moved) for email in excess])
                parking.park_behind(conn, first, tenant)
                _schedule(conn, tenant, state.job_id, period.free_at(first.priority))
                # Its first due time keeps its place in line.
                parked |= {email.id: Wait(email.date) for email in excess}
        return parked

    def follow_change(self, conn: Connection, tenant: str) -> None:
        """Call it on saving a tenant, so that its parked mail goes by the new rate at once."""
        if parking.first_parked(conn, EMAIL_JOB, tenant, 1):
            _schedule(conn, tenant, _lock(conn, tenant).job_id, now(conn))

    def sweep(self, conn: Connection) -> None:
        """A rate in the config file may have changed."""
        with_job = select(tenant_rates.c.tenant).where(tenant_rates.c.job_id.is_not(None))
        for tenant in conn.scalars(with_job.order_by(tenant_rates.c.tenant)).all():
            self.follow_change(conn, tenant)

    async def run(self, job: Job, work: None) -> Commit:
        return Commit(partial(self._release, job, read_payload(job, _ReleasePayload).tenant))

    def _release(self, job: Job, tenant: str, conn: Connection) -> Outcome:
        state, instant = _lock(conn, tenant), now(conn)
        if state.job_id != job.id:
            return Done()
        if not (first := parking.first_parked(conn, EMAIL_JOB, tenant, 1)):
            _SAVE.run_each(conn, [{"of": tenant, "job_id": None}])
            return Done()
        most, rate = _MOST_RELEASED, self._rate(tenant)
        if rate:
            period = _Period(rate, state.spent, instant)
            if (most := min(period.room(first[0].priority), most)) <= 0:
                return Wait(period.free_at(first[0].priority))
        chosen = parking.first_parked(conn, EMAIL_JOB, tenant, most)
        self._move_back(conn, chosen)
        # They are counted only when they are claimed, which an outage or a pause may put off.
        pause = min(rate.period * len(chosen) // rate.count, SECOND) if rate else 0
        return Wait(
            instant + pause if parking.first_parked(conn, EMAIL_JOB, tenant, 1) else instant
        )

    def _move_back(self, conn: Connection, chosen: Sequence[parking.ParkedJob]) -> None:
        locked = editing.lock_if_pending(conn, [job.id for job in chosen])
        found = queries.load_emails(conn, [job.email_id for job in chosen])
        lanes = {id: self._selector.resolve(route_of(email)).lane for id, email in found.items()}
        parking.move_to_lanes(
            conn, {job.id: lanes.get(job.email_id, "") for job in chosen if job.id in locked}
        )

    def _rate(self, tenant: str) -> Rate | None:
        found = self._tenants.get(tenant)
        return Rate.parse(found.rate) if found and found.rate else None


def _lock(conn: Connection, tenant: str) -> AnyRow:
    """The tenant's `spent` and `job_id`."""
    while not (rows := _LOCK.rows(conn, of=tenant)):
        first = insert_or(conn, tenant_rates).values(tenant=tenant, spent="[]")
        conn.execute(first.on_conflict_do_nothing())
    return rows[0]


def _schedule(conn: Connection, tenant: str, job_id: int | None, due_at: int) -> None:
    """Makes the tenant's job due by then. One that is running is replaced, and ends by itself."""
    if waiting := editing.lock_if_pending(conn, [job_id] if job_id else []):
        sooner = {job: due_at for job in waiting.values() if job.due_at > due_at}
        editing.move_jobs(conn, sooner, now(conn))
        return
    job = NewJob(
        kind=RELEASE, payload=_ReleasePayload(tenant), priority=Priority.HIGH, due_at=due_at
    )
    _SAVE.run_each(conn, [{"of": tenant, "job_id": jobs.publish_one(conn, job)}])
