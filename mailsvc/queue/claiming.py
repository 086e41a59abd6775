"""One pass over the queue: starts every due job that there is room for."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from sqlalchemy import Connection

from mailsvc.model.clock import earliest
from mailsvc.queue.handler import Dead, Handler, Outcome, Room
from mailsvc.queue.runner import Runner
from mailsvc.queue.settling import Ending, settle
from mailsvc.store import jobs
from mailsvc.store.jobs import Job
from mailsvc.store.survey import Head, Survey, survey
from mailsvc.store.transaction import after_commit, now, on_rollback

EXPIRED = "expired"
#: Milliseconds until another look at a due job that another worker's open claim has locked.
_LOCKED_WAIT = 50
_MOST_AT_ONCE = 200


@dataclass(frozen=True, slots=True)
class Findings:
    survey: Survey
    #: The instant at which there may next be something to claim.
    next_at: int | None


class Claimer:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self.kinds = tuple(runner.handlers)
        #: Jobs whose start failed together. Each is started alone, so that one fails alone.
        self._suspects: set[int] = set()

    def look(self, conn: Connection) -> Findings:
        """Only reads."""
        found = survey(conn, self.kinds)
        return Findings(found, min((head.due_at for head in self._unpaused(found)), default=None))

    def claim(self, conn: Connection) -> Findings:
        found = survey(conn, self.kinds)
        if found.version != self._runner.policy.version:
            return Findings(found, None)
        instant, handlers = now(conn), self._runner.handlers
        due = [head for head in self._unpaused(found) if head.due_at <= instant]
        due.sort(key=lambda head: (handlers[head.kind].urgency(head), head.due_at))
        times = {head[:3]: self._serve(conn, head) for head in due}
        if any(time == instant + _LOCKED_WAIT for time in times.values()):
            # A lane had fewer due jobs than room: what comes next in it is not yet known.
            found = survey(conn, self.kinds)
        coming = [
            head.due_at if head.due_at > instant else times.get(head[:3], instant)
            for head in self._unpaused(found)
        ]
        return Findings(found, earliest(*coming))

    def _unpaused(self, found: Survey) -> list[Head]:
        paused = self._runner.policy.paused
        return [head for head in found.heads if head.priority not in paused]

    def _serve(self, conn: Connection, head: Head) -> int | None:
        """Returns when to come back to the lane, if it still has due jobs."""
        runner, handler = self._runner, self._runner.handlers[head.kind]
        room = room_for(conn, runner, head.kind, head.lane, head.priority)
        if not room.slots:
            return room.until
        more_urgent = sum(runner.in_line[head.kind, head.lane, p] for p in range(head.priority))
        if room.slots <= more_urgent:
            return now(conn) + _LOCKED_WAIT
        most = min(room.slots - more_urgent, _MOST_AT_ONCE)
        claimed = jobs.claim_due(conn, head.kind, head.lane, head.priority, most, runner.lease)
        started = self._start(conn, handler, claimed) if claimed else 0
        if len(claimed) < most:
            return now(conn) + _LOCKED_WAIT
        if started == room.slots:
            room = room_for(conn, runner, head.kind, head.lane, head.priority)
        return now(conn) if room.slots else room.until

    def _start(self, conn: Connection, handler: Handler, claimed: list[Job]) -> int:
        runner, together = self._runner, []
        for job in claimed:
            if job.id in self._suspects:
                after_commit(conn, partial(self._launch_alone, job))
            else:
                together.append(job)
        try:
            works = start_jobs(conn, runner, handler, together)
        except Exception:
            self._suspects.update(job.id for job in together)
            raise
        ready = [(j, w) for j, w in zip(together, works, strict=True) if not isinstance(w, Outcome)]
        after_commit(conn, partial(self._launch, ready))
        return len(ready)

    def _launch(self, ready: list[tuple[Job, Any]]) -> None:
        for job, work in ready:
            self._runner.hold(job)
            self._runner.spawn(self._run(job, work))

    async def _run(self, job: Job, work: Any) -> None:
        await self._runner.record(Ending(job, await self._runner.perform(job, work)))

    def _launch_alone(self, job: Job) -> None:
        self._suspects.discard(job.id)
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
            await runner.record(Ending(job, runner.outcome_of(error, job)))
            return
        if isinstance(work, Outcome):
            runner.release(job)
        else:
            await self._run(job, work)


def room_for(conn: Connection, runner: Runner, kind: str, lane: str, priority: int) -> Room:
    handler, running = runner.handlers[kind], runner.running
    share = min(handler.slots - running[kind], handler.lane_slots(lane) - running[kind, lane])
    if share <= 0:
        return Room(0, busy=True)
    room = handler.room(conn, lane, priority)
    return Room(share) if room.slots > share else room


def start_jobs(
    conn: Connection, runner: Runner, handler: Handler, leased: Sequence[Job]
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
            ended.append(Ending(job, work))
        else:
            runner.count(job, 1)
            on_rollback(conn, partial(runner.count, job, -1))
    if ended:
        settle(conn, ended, runner.handlers, runner.policy.retries)
    return works
