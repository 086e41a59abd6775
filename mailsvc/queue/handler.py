"""`Handler`, the contract between the queue and a kind of job, and the outcomes that it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeAlias, TypeVar, cast

import msgspec
from sqlalchemy import Connection

from mailsvc.queue.queries.jobs import Job
from mailsvc.queue.queries.lane_heads import LaneHead

T = TypeVar("T")
#: What a handler's `start` passes to its `run`. It is None for a kind that has no `start`.
Work = TypeVar("Work")


@dataclass(frozen=True, slots=True)
class Done:
    #: On every outcome: whatever `run` wants to pass to `finish`.
    detail: Any = None


@dataclass(frozen=True, slots=True)
class Retry:
    """Spends an attempt. It turns into `Dead` when none is left."""

    error: str
    #: Milliseconds to wait, in place of the usual back-off.
    after: int | None = None
    detail: Any = None


@dataclass(frozen=True, slots=True)
class Wait:
    """Runs the job again at `until`, without spending an attempt."""

    until: int
    error: str | None = None
    detail: Any = None


@dataclass(frozen=True, slots=True)
class Dead:
    error: str
    detail: Any = None


Outcome: TypeAlias = Done | Retry | Wait | Dead


@dataclass(frozen=True, slots=True)
class Commit:
    """Work done in the transaction that records its outcome: once, and only under the lease."""

    apply: Callable[[Connection], Outcome]
    #: See `Database.write_heavy`.
    heavy: bool = False


@dataclass(frozen=True, slots=True)
class Capacity:
    """How many jobs of a lane can start now."""

    slots: int
    #: With no slots: when to ask again. None if a finishing job or a new setting will free one.
    until: int | None = None
    #: With no slots: True if the lane is only busy, and False if something is down or held.
    busy: bool = False


class UndecodableError(Exception):
    """The job's payload is not what its kind needs, so trying again cannot help."""


def read_payload(job: Job, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(job.payload, type=shape)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UndecodableError(f"the job cannot be decoded: {error}") from None


class QueueSettings(Protocol):
    """The live settings that the queue obeys."""

    @property
    def version(self) -> int: ...

    @property
    def retries(self) -> int: ...

    @property
    def paused(self) -> frozenset[int]: ...

    async def refresh(self) -> None: ...


class Handler(ABC, Generic[Work]):
    """One kind of job. Most kinds need only `kind` and `run`."""

    kind: str
    #: The most that one process runs at once, so that no kind starves another.
    slots = 4
    #: True for a kind that only keeps the queue in order, and so runs while it is paused.
    ignores_pause = False

    def lane_slots(self, lane: str) -> int:
        return self.slots

    def capacity(self, conn: Connection, lane: str, priority: int) -> Capacity:
        return Capacity(self.slots)

    def why_stranded(self, lane: str) -> str | None:
        """Why the lane's jobs cannot run until an operator acts, if that is so."""
        return None

    def urgency(self, head: LaneHead) -> int:
        """Lanes are served in this order, and then by due time."""
        return head.priority

    def start(self, conn: Connection, jobs: Sequence[Job]) -> Sequence[Work | Outcome]:
        """Runs in the claim's transaction. For each job: the `work` to run, or its `Outcome`."""
        return [cast(Work, None)] * len(jobs)

    @abstractmethod
    async def run(self, job: Job, work: Work) -> Outcome | Commit:
        """What it raises counts as `Retry`, but for the errors in `Runner.outcome_of`."""

    def finish(self, conn: Connection, results: Sequence[tuple[Job, Outcome]]) -> Sequence[Outcome]:
        """Runs in the transaction that records the outcomes, and may change them."""
        for job, outcome in results:
            if isinstance(outcome, Dead):
                self.dead(conn, job, outcome.error)
        return [outcome for _, outcome in results]

    def dead(self, conn: Connection, job: Job, error: str) -> None:
        """The job is becoming a dead letter."""

    def canceled(self, conn: Connection, jobs: Sequence[Job]) -> None:
        """These jobs were waiting, and have been deleted in this transaction."""

    def cancel_session(self, conn: Connection, session_db_id: int, most: int) -> int:
        """Cancels up to `most` items of a session that have no job of their own; counts them."""
        return 0

    def abandoned(self, conn: Connection, job: Job) -> Outcome:
        """The job's worker died, or lost its lease."""
        return Retry("its worker stopped before finishing it", after=0)

    def replay(self, conn: Connection, jobs: Sequence[Job]) -> Mapping[int, int | None]:
        """Readies dead letters to run again. Returns the new expiry of each that can, by id."""
        return {job.id: None for job in jobs}

    def sweep(self, conn: Connection) -> None:
        """At start: gives a job to any unfinished row that has none."""
