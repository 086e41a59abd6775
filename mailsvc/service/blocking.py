"""`BlockingMailService`: the service for code that has no event loop."""

import atexit
import concurrent.futures.thread
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Never, Self, TypeVar, Unpack, overload

from msgspec import UNSET, Struct, UnsetType

from mailsvc.model.emails import BatchResult, SendResult
from mailsvc.model.errors import UnavailableError
from mailsvc.model.requests import EmailFields, PriorityName, TagFields
from mailsvc.router.decision import Severity
from mailsvc.router.notify import Accepted, To
from mailsvc.service.loop_thread import LoopThread
from mailsvc.service.mail_service import MailService

T = TypeVar("T")
#: The result of a method that isn't async. Without the bound, it would also match a coroutine.
Plain = TypeVar("Plain", bound=Struct | Mapping[str, Any] | Sequence[Any] | None)

_started: set["BlockingMailService"] = set()


class BlockingMailService:
    """Takes the arguments of `MailService`, and runs one on a thread of its own.

    Any number of threads may share it. It starts on first use, so it can be made at import,
    before a web server forks. It stops at the end of a `with` block, or when the program exits.
    """

    def __init__(self, **arguments: Any) -> None:
        self._arguments = arguments
        self._lock = threading.Lock()
        self._thread: LoopThread[MailService] | None = None
        self._pid: int | None = None
        self._stopped = False

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Starts now rather than on first use: to check the settings, or to run the worker."""
        self._stopped = False
        self.call(lambda mail: None)

    def stop(self) -> None:
        """Finishes what is in flight, for up to `shutdown_seconds`. Queued mail stays stored."""
        if self._started_before_fork():
            return
        self._refuse_own_thread()
        with self._lock:
            thread, self._thread, self._stopped = self._thread, None, True
            _started.discard(self)
            if thread:
                thread.close(thread.value.config.shutdown_seconds)

    def send(
        self, *, idempotency_key: str | None = None, **message: Unpack[EmailFields]
    ) -> SendResult:
        """See `MailService.send`."""
        return self.call(lambda mail: mail.send(idempotency_key=idempotency_key, **message))

    def send_inline(
        self, *, idempotency_key: str | None = None, **message: Unpack[EmailFields]
    ) -> SendResult:
        """See `MailService.send_inline`."""
        return self.call(lambda mail: mail.send_inline(idempotency_key=idempotency_key, **message))

    def send_batch(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        idempotency_key: str | None = None,
        permissive: bool = False,
    ) -> BatchResult:
        """See `MailService.send_batch`."""
        return self.call(
            lambda mail: mail.send_batch(
                messages, idempotency_key=idempotency_key, permissive=permissive
            )
        )

    def notify(
        self,
        *,
        topic: str | UnsetType = UNSET,
        to: To | UnsetType = UNSET,
        title: str | UnsetType = UNSET,
        body: str | None = None,
        url: str | None = None,
        data: Mapping[str, Any] | None = None,
        severity: Severity | None = None,
        dedup_key: str | None = None,
        dedup_for: str | timedelta | None = None,
        channels: Sequence[str] | None = None,
        session_id: str | None = None,
        priority: PriorityName | None = None,
        scheduled_at: datetime | str | None = None,
        cancel_key: str | None = None,
        tags: Sequence[TagFields] | None = None,
        tenant: str | None = None,
        idempotency_key: str | None = None,
        **unknown: Never,
    ) -> Accepted:
        """See `MailService.notify`."""
        return self.call(
            lambda mail: mail.notify(
                topic=topic,
                to=to,
                title=title,
                body=body,
                url=url,
                data=data,
                severity=severity,
                dedup_key=dedup_key,
                dedup_for=dedup_for,
                channels=channels,
                session_id=session_id,
                priority=priority,
                scheduled_at=scheduled_at,
                cancel_key=cancel_key,
                tags=tags,
                tenant=tenant,
                idempotency_key=idempotency_key,
                **unknown,
            )
        )

    @overload
    def call(self, use: Callable[[MailService], Awaitable[T]]) -> T: ...
    @overload
    def call(self, use: Callable[[MailService], Plain]) -> Plain: ...
    def call(self, use: Callable[[MailService], Any]) -> Any:
        """Does anything else that the service can: `call(lambda mail: mail.emails.get(id))`."""

        async def run(mail: MailService) -> Any:
            result = use(mail)
            return await result if inspect.isawaitable(result) else result

        # Check this before taking the lock: a fork may have copied the lock while it was held.
        if self._started_before_fork():
            raise UnavailableError(
                "this BlockingMailService was started before the process forked, and its thread "
                "and connections stayed behind: use it first in the child, not in the parent"
            )
        self._refuse_own_thread()
        with self._lock:
            answer = self._running().submit(run)
        try:
            return answer.result()
        except concurrent.futures.CancelledError:
            raise UnavailableError("the service was stopped before it could answer") from None

    def _running(self) -> LoopThread[MailService]:
        if self._stopped:
            raise UnavailableError("this BlockingMailService has been stopped; call start() first")
        if self._thread is None:
            self._pid = os.getpid()
            try:
                self._thread = LoopThread(partial(MailService, **self._arguments), "mailsvc")
            except BaseException:
                self._pid = None
                raise
            _started.add(self)
        return self._thread

    def _started_before_fork(self) -> bool:
        return self._pid not in (None, os.getpid())

    def _refuse_own_thread(self) -> None:
        if (thread := self._thread) and thread.is_current:
            raise RuntimeError("inside call(), use the MailService that it passes")


def _stop_all() -> None:
    for service in _started.copy():
        service.stop()


# Stopping has to commit, which needs a thread pool, and Python shuts the pools down before `atexit`
# handlers run. No public hook runs earlier, so this uses the private one that the pools use. It
# calls the latest registration first, which is why `concurrent.futures.thread` is imported above.
# A test checks it on each supported version of Python.
getattr(threading, "_register_atexit", atexit.register)(_stop_all)
