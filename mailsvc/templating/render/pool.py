"""Shares a few render processes among callers, so that a runaway template holds up nobody else.

Work waits in one lane per template, and the lanes take turns. A process starts when there is none,
when all are stuck on something slow, or when much is waiting; it stops when idle.
"""

import asyncio
import logging
import os
import pickle
import signal
import sys
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from mailsvc.model import limits
from mailsvc.model.errors import InvalidRequestError, MailError, NotFoundError, UnavailableError
from mailsvc.model.logs import log
from mailsvc.templating.catalog import Catalog
from mailsvc.templating.render import protocol
from mailsvc.templating.render.protocol import Answer, Batch, Work
from mailsvc.templating.source import Rendered

IDLE_SECONDS = 20.0
_MOST_PROCESSES = 6
_MOST_PER_TEMPLATE = 3
_FOR_A_BACKLOG = min(os.cpu_count() or 1, 2)
_BATCH = 64
#: A batch that takes this long is stuck on one render. The rest of it goes to another process.
_SLOW_SECONDS = 0.2
#: A new process also has to compile its first template and load locale data.
_WARM_UP_SECONDS = 0.4
#: A process limits its own time, except on Windows. This is for one that is frozen.
_SILENT_SECONDS = 2.0 * limits.RENDER_SECONDS if sys.platform == "win32" else 60.0
#: Only what Python needs in order to start: the rest of the environment may hold secrets.
_INHERITED = ("PYTHON", "LD_LIBRARY_PATH", "DYLD_", "SYSTEMROOT", "PATH")

_decode = msgspec.msgpack.Decoder(Answer).decode


@dataclass(slots=True)
class _Job:
    work: Work
    result: asyncio.Future[Rendered]
    retried: bool = False

    def fail(self, error: MailError) -> None:
        if not self.result.done():
            self.result.set_exception(error)

    def settle(self, answer: Answer) -> None:
        if answer.error is not None:
            self.fail((NotFoundError if answer.not_found else InvalidRequestError)(answer.error))
        elif not self.result.done():
            self.result.set_result(answer.rendered)


@dataclass(slots=True, eq=False)
class _Worker:
    task: asyncio.Task[None] = field(init=False)
    #: Set while it is idle.
    wake: asyncio.Future[None] | None = None
    lane: str | None = None
    #: Sent and not yet answered; the first is being rendered.
    jobs: deque[_Job] = field(default_factory=deque)
    slow: bool = False
    #: Shrinks when renders are slow, since the unfinished part of a batch must be sent again.
    batch_size: int = _BATCH
    watch: asyncio.TimerHandle | None = None


class Pool:
    def __init__(self, idle_seconds: float = IDLE_SECONDS) -> None:
        self._idle_seconds = idle_seconds
        self._catalog = Catalog()
        self._lanes: dict[str, deque[_Job]] = {}
        self._workers: list[_Worker] = []
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self, work: Work, catalog: Catalog) -> Rendered:
        self._catalog = catalog
        job = _Job(work, asyncio.get_running_loop().create_future())
        self._lanes.setdefault(work.name, deque()).append(job)
        self._find_worker()
        return await job.result

    async def close(self) -> None:
        self._fail_waiting("the service is stopping")
        workers, self._workers = self._workers, []
        for worker in workers:
            worker.task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _find_worker(self) -> None:
        if self._next_lane() is None:
            return
        # Always the oldest that is free, so that the others fall idle and stop.
        for worker in self._workers:
            if worker.wake is not None:
                if not worker.wake.done():
                    worker.wake.set_result(None)
                return
        responsive = sum(not worker.slow for worker in self._workers)
        backlog = max(map(len, self._lanes.values())) > 2 * _BATCH
        if len(self._workers) < _MOST_PROCESSES and responsive < (_FOR_A_BACKLOG if backlog else 1):
            worker = _Worker()
            worker.task = asyncio.create_task(self._run_process(worker), name="mailsvc-render")
            self._workers.append(worker)
            self._tasks.add(worker.task)
            worker.task.add_done_callback(self._tasks.discard)
            worker.task.add_done_callback(lambda _: self._retire(worker))

    def _next_lane(self) -> str | None:
        for name in self._lanes:
            if sum(worker.lane == name for worker in self._workers) < _MOST_PER_TEMPLATE:
                return name
        return None

    async def _run_process(self, worker: _Worker) -> None:
        """Starts one render process, feeds it work, and cleans up when it stops or dies."""
        process = None
        try:
            try:
                process = await _start()
                async with asyncio.timeout(60):
                    await _read_frame(process)
            except (OSError, EOFError, NotImplementedError) as error:
                self._retire(worker)
                if not self._workers:
                    self._fail_waiting(f"its process did not start ({error!r})")
                return
            try:
                await self._serve(worker, process)
            except TimeoutError:
                self._recover_jobs(worker, protocol.TOO_SLOW if sys.platform == "win32" else None)
            except (OSError, EOFError):
                self._recover_jobs(worker, _cause_of_death(await process.wait()))
            except Exception:
                log(logging.ERROR, "a render process was given up", trace=True)
                self._recover_jobs(worker, None)
            self._retire(worker)
            self._find_worker()
        finally:
            self._retire(worker)
            for job in worker.jobs:
                job.fail(_unavailable("the service is stopping"))
            if process is not None:
                await _stop(process)

    async def _serve(self, worker: _Worker, process: asyncio.subprocess.Process) -> None:
        assert process.stdin is not None
        loop = asyncio.get_running_loop()
        sent: Catalog | None = None
        while await self._take_batch(worker):
            if process.stdin.is_closing():  # it died while idle
                self._hand_back(worker, keep=0)
                return
            slow_after = _SLOW_SECONDS + (_WARM_UP_SECONDS if sent is None else 0)
            new_catalog, sent = (None if sent is self._catalog else self._catalog), self._catalog
            batch = Batch(new_catalog, [job.work for job in worker.jobs])
            process.stdin.write(protocol.frame(pickle.dumps(batch, pickle.HIGHEST_PROTOCOL)))
            worker.watch = loop.call_later(slow_after, self._check_slow, worker)
            try:
                async with asyncio.timeout(_SILENT_SECONDS):
                    last = False
                    while not last:
                        answer = _decode(await _read_frame(process))
                        last = answer.last
                        if worker.jobs:
                            worker.jobs.popleft().settle(answer)
            finally:
                worker.watch.cancel()
            answered = len(batch.work) - len(worker.jobs)
            worker.batch_size = min(_BATCH, 2 * (answered if worker.jobs else worker.batch_size))
            self._hand_back(worker, keep=0)
            worker.lane, worker.slow = None, False

    async def _take_batch(self, worker: _Worker) -> bool:
        """Waits for work and gives it to `worker`. False when none has come for a while."""
        while not worker.jobs:
            if (name := self._next_lane()) is None:
                worker.wake = asyncio.get_running_loop().create_future()
                try:
                    async with asyncio.timeout(self._idle_seconds):
                        await worker.wake
                except TimeoutError:
                    return False
                finally:
                    worker.wake = None
                continue
            lane = self._lanes.pop(name)
            while lane and len(worker.jobs) < worker.batch_size:
                if not (job := lane.popleft()).result.done():
                    worker.jobs.append(job)
                    if job.retried:  # a retry ends its batch, in case later work was the cause
                        break
            if lane:
                self._lanes[name] = lane  # now last in line
        worker.lane = worker.jobs[0].work.name
        self._find_worker()
        return True

    def _check_slow(self, worker: _Worker) -> None:
        # Wait a moment more: if it was our event loop that stalled, the answers are ready to read.
        worker.watch = asyncio.get_running_loop().call_later(0.01, self._mark_slow, worker)

    def _mark_slow(self, worker: _Worker) -> None:
        worker.slow = True
        self._hand_back(worker, keep=1)
        self._find_worker()

    def _hand_back(self, worker: _Worker, *, keep: int) -> None:
        while len(worker.jobs) > keep:
            job = worker.jobs.pop()
            self._lanes.setdefault(job.work.name, deque()).appendleft(job)

    def _recover_jobs(self, worker: _Worker, cause: str | None) -> None:
        """Requeues a dead process's jobs. The one it was rendering fails if it was the `cause`.

        Otherwise that job gets one more try.
        """
        if worker.jobs:
            job = worker.jobs[0]
            if cause is not None:
                job.fail(InvalidRequestError(f"template {job.work.name!r}: {cause}"))
            elif job.retried:
                job.fail(_unavailable("its process was lost twice"))
            job.retried = True
        self._hand_back(worker, keep=0)

    def _retire(self, worker: _Worker) -> None:
        if worker in self._workers:
            self._workers.remove(worker)

    def _fail_waiting(self, cause: str) -> None:
        lanes, self._lanes = self._lanes, {}
        for lane in lanes.values():
            for job in lane:
                job.fail(_unavailable(cause))


async def _start() -> asyncio.subprocess.Process:
    # A module of its own rather than multiprocessing, which would run the caller's script again.
    environment = {key: value for key, value in os.environ.items() if key.startswith(_INHERITED)}
    environment["PYTHONPATH"] = os.pathsep.join(str(path) or os.curdir for path in sys.path)
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "mailsvc.templating.render.process"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env=environment,
        limit=1024 * 1024,
        start_new_session=True,  # Ctrl-C is for the service, which still has requests to finish
    )


async def _read_frame(process: asyncio.subprocess.Process) -> bytes:
    assert process.stdout is not None
    (length,) = protocol.LENGTH.unpack(await process.stdout.readexactly(protocol.LENGTH.size))
    return await process.stdout.readexactly(length)


async def _stop(process: asyncio.subprocess.Process) -> None:
    assert process.stdin is not None and process.stdout is not None
    if process.returncode is None and not process.stdout.at_eof():
        with suppress(ProcessLookupError):
            process.kill()
    process.stdin.close()
    await process.stdout.read()
    await process.wait()


def _cause_of_death(status: int) -> str | None:
    if sys.platform == "win32":
        return None
    # The CSS inliner aborts when it is refused memory.
    causes = {-signal.SIGVTALRM: protocol.TOO_SLOW, -signal.SIGABRT: protocol.TOO_MUCH_MEMORY}
    return causes.get(status)


def _unavailable(cause: str) -> UnavailableError:
    return UnavailableError(f"the template could not be rendered: {cause}")
