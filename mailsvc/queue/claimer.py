"""Claims the jobs that are due, as far as their lanes have room, and starts them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sqlalchemy import Connection

from mailsvc.config.queries import read_version
from mailsvc.model.clock import SECOND, earliest
from mailsvc.queue.handler import Capacity, Dead, Handler, Outcome
from mailsvc.queue.queries import jobs
from mailsvc.queue.queries.jobs import Job
from mailsvc.queue.queries.lane_heads import LaneHead, LaneHeads, read_lane_heads
from mailsvc.queue.runner import JobResult, Runner, settle
from mailsvc.store.transaction import (
    after_commit,
    current,
    monotonic,
    now,
    on_rollback,
)

EXPIRED = "expired"
#: Milliseconds until another look at a due job that another worker's open claim has locked.
_LOCKED_WAIT = 50
_MOST_AT_ONCE = 200
#: With more lanes than this, reading them all for every claim would slow every send.
_MANY_LANES = 50
#: They are then read this often. A new job of this process's own is still seen at once.
_SURVEY_EVERY = SECOND // 4


@dataclass(frozen=True, slots=True)
class NextWork:
    lane_heads: LaneHeads
    #: The instant at which there may next be something to claim.
    next_at: int | None


class Claimer:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        #: Jobs whose start failed together. Each is started alone, so that one fails alone.
        self._start_alone: set[int] = set()
        #: With many lanes: what the last reading of them all found, and when the next is due.
        self._survey: tuple[LaneHeads, int] | None = None
        #: Until then, only these are served: the lanes that may have a job that can start.
        self._ready: dict[tuple[str, str, int], LaneHead] = {}

    def look(self, conn: Connection) -> NextWork:
        """Finds when the next job is due, without claiming or writing anything."""
        found = read_lane_heads(conn, self._runner.kinds)
        return NextWork(found, min((head.due_at for head in self._unpaused(found)), default=None))

    def claim(self, conn: Connection) -> NextWork:
        if self._survey and monotonic(conn) < self._survey[1]:
            return self._claim_ready(conn, *self._survey)
        found = read_lane_heads(conn, self._runner.kinds)
        if found.version != self._runner.settings.version:
            return NextWork(found, None)
        instant = now(conn)
        self._ready = {head[:3]: head for head in self._unpaused(found) if head.due_at <= instant}
        times = self._serve_ready(conn)
        is_crowded = len(found.heads) > _MANY_LANES
        self._survey = (found, monotonic(conn) + _SURVEY_EVERY) if is_crowded else None
        if any(time == instant + _LOCKED_WAIT for time in times.values()):
            # A lane ran out of due jobs, so read again to learn when its next one is due.
            found = read_lane_heads(conn, self._runner.kinds)
        coming = [
            head.due_at if head.due_at > instant else times.get(head[:3], instant)
            for head in self._unpaused(found)
        ]
        return NextWork(found, earliest(*coming))

    def _claim_ready(self, conn: Connection, survey: LaneHeads, next_survey: int) -> NextWork:
        kinds = self._runner.kinds
        new = [LaneHead(*lane, now(conn)) for lane in current(conn).published if lane[0] in kinds]
        found = replace(survey, version=read_version(conn), heads=new)
        if found.version != survey.version:
            self._survey = None
            return self.claim(conn)
        for head in self._unpaused(found):
            self._ready.setdefault(head[:3], head)
        soonest = earliest(*self._serve_ready(conn).values())
        return NextWork(found, earliest(soonest, now(conn) + next_survey - monotonic(conn)))

    def _serve_ready(self, conn: Connection) -> dict[tuple[str, str, int], int | None]:
        handlers = self._runner.handlers
        due = sorted(self._ready.values(), key=lambda h: (handlers[h.kind].urgency(h), h.due_at))
        return {head[:3]: self._serve(conn, head) for head in due}

    def _unpaused(self, found: LaneHeads) -> list[LaneHead]:
        paused, handlers = self._runner.settings.paused, self._runner.handlers
        return [
            h for h in found.heads if h.priority not in paused or handlers[h.kind].ignores_pause
        ]

    def _serve(self, conn: Connection, head: LaneHead) -> int | None:
        """Returns when to come back to the lane, if it still has due jobs."""
        runner, handler = self._runner, self._runner.handlers[head.kind]
        capacity = capacity_for(conn, runner, head.kind, head.lane, head.priority)
        if not capacity.slots:
            if not capacity.busy:
                del self._ready[head[:3]]
            return capacity.until
        more_urgent = sum(
            runner.waiting_inline[head.kind, head.lane, p] for p in range(head.priority)
        )
        if capacity.slots <= more_urgent:
            return now(conn) + _LOCKED_WAIT
        most = min(capacity.slots - more_urgent, _MOST_AT_ONCE)
        claimed = jobs.claim_due(conn, head.kind, head.lane, head.priority, most, runner.lease)
        started = self._start(conn, handler, claimed) if claimed else 0
        if len(claimed) < most:
            del self._ready[head[:3]]
            return now(conn) + _LOCKED_WAIT
        if started == capacity.slots:
            capacity = capacity_for(conn, runner, head.kind, head.lane, head.priority)
        return now(conn) if capacity.slots else capacity.until

    def _start(self, conn: Connection, handler: Handler[Any], claimed: list[Job]) -> int:
        runner, together = self._runner, []
        for job in claimed:
            if job.id in self._start_alone:
                after_commit(conn, partial(self._launch_alone, job))
            else:
                together.append(job)
        try:
            works = start_jobs(conn, runner, handler, together)
        except Exception:
            self._start_alone.update(job.id for job in together)
            raise
        ready = [(j, w) for j, w in zip(together, works, strict=True) if not isinstance(w, Outcome)]
        after_commit(conn, partial(self._launch, ready))
        return len(ready)

    def _launch(self, ready: list[tuple[Job, Any]]) -> None:
        for job, work in ready:
            self._runner.hold(job)
            self._runner.spawn(self._run(job, work))

    async def _run(self, job: Job, work: Any) -> None:
        await self._runner.record(JobResult(job, await self._runner.perform(job, work)))

    def _launch_alone(self, job: Job) -> None:
        self._start_alone.discard(job.id)
        self._runner.hold(job)
        self._runner.spawn(self._run_alone(job))

    async def _run_alone(self, job: Job) -> None:
        runner = self._runner

        def start(conn: Connection) -> Any:
            if (job.id, job.token) not in jobs.lock_if_leased(conn, [job]):
                return Dead("the lease was lost")
            return start_jobs(conn, runner, runner.handlers[job.kind], [job])[0]

        try:
            work = await runner.database.write(start)
        except Exception as error:
            await runner.record(JobResult(job, runner.outcome_of(error, job)))
            return
        if isinstance(work, Outcome):
            runner.release(job)
        else:
            await self._run(job, work)


def capacity_for(conn: Connection, runner: Runner, kind: str, lane: str, priority: int) -> Capacity:
    handler, running = runner.handlers[kind], runner.running
    share = min(handler.slots - running[kind], handler.lane_slots(lane) - running[kind, lane])
    if share <= 0:
        return Capacity(0, busy=True)
    capacity = handler.capacity(conn, lane, priority)
    return Capacity(share) if capacity.slots > share else capacity


def start_jobs(
    conn: Connection, runner: Runner, handler: Handler[Any], leased: Sequence[Job]
) -> list[Any]:
    """For each job, the work to run; or its outcome, already recorded, if it needs no run."""
    instant = now(conn)
    fresh = [job for job in leased if job.expires_at is None or job.expires_at > instant]
    started = handler.start(conn, fresh) if fresh else []
    by_id = {job.id: work for job, work in zip(fresh, started, strict=True)}
    works = [by_id[job.id] if job.id in by_id else Dead(EXPIRED) for job in leased]
    ended = []
    for job, work in zip(leased, works, strict=True):
        if isinstance(work, Outcome):
            ended.append(JobResult(job, work))
        else:
            runner.count(job, 1)
            on_rollback(conn, partial(runner.count, job, -1))
    if ended:
        settle(conn, ended, runner.handlers, runner.settings.retries)
    return works
