"""Carries the HTTP calls of a library written on `requests` (Apprise) over a GuardedClient.

Apprise's plug-ins call `requests.post` and the like, and take no session. So in Apprise's own
modules the name `requests` is bound to a stand-in. `requests` itself is never changed, and outside
`Bridge.carrying` the stand-in passes each call on to it, for a host that uses Apprise too.

This depends on how Apprise is written, so its version is pinned and a test reads its source.
"""

import asyncio
import io
import sys
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from types import ModuleType
from typing import Any

import requests
from requests.adapters import BaseAdapter

from mailsvc.outbound.client import GuardedClient
from mailsvc.outbound.reply import Outcome, Reply

#: The functions of `requests` that send something. A session has a method for each.
SENDERS = ("request", "get", "options", "head", "post", "put", "patch", "delete")

_current: ContextVar["Bridge | None"] = ContextVar("mailsvc_bridge", default=None)


def install(package: str) -> None:
    """Gives the stand-in to each module of `package` that is loaded and imports `requests`."""
    for name, module in sys.modules.copy().items():
        if name.partition(".")[0] == package and getattr(module, "requests", None) is requests:
            vars(module)["requests"] = _STAND_IN


def is_bridged(module: ModuleType) -> bool:
    """Whether `module` has the stand-in."""
    return getattr(module, "requests", None) is _STAND_IN


class Bridge:
    """Lets one blocking call, in its own thread, make requests on the client's event loop."""

    def __init__(self, client: GuardedClient, loop: asyncio.AbstractEventLoop) -> None:
        #: Each request's outcome, since the library may only report that it failed.
        self.replies: list[Reply] = []
        self._client = client
        self._loop = loop
        self._pending: Future[Reply] | None = None
        self._closed = False

    @contextmanager
    def carrying(self) -> Iterator[None]:
        """Within this, this thread's calls to the stand-in go through the client."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def close(self) -> None:
        """Fails the request under way and all later ones, so that abandoned work sends no more."""
        self._closed = True
        if self._pending:
            self._pending.cancel()

    def carry(self, request: Any) -> requests.Response:
        if self._closed or any(reply.outcome is Outcome.RETRY for reply in self.replies):
            raise requests.ConnectionError("this attempt is over")
        body = request.body or b""
        headers = {
            name: value.decode("latin-1") if isinstance(value, bytes) else value
            for name, value in request.headers.items()
        }
        body = body.encode() if isinstance(body, str) else body
        fetching = self._client.fetch(request.method, request.url, body, headers)
        self._pending = asyncio.run_coroutine_threadsafe(fetching, self._loop)
        if self._closed:
            self._pending.cancel()
        try:
            reply = self._pending.result()
        except CancelledError:
            raise requests.ConnectionError("this attempt is over") from None
        self.replies.append(reply)
        # A library that saw a 429 or a redirect might sleep and retry, or follow it.
        if reply.status is None or reply.outcome is Outcome.RETRY or 300 <= reply.status < 400:
            raise requests.ConnectionError(reply.description)
        response = requests.Response()
        response.status_code, response.url, response.request = reply.status, request.url, request
        response.headers.update(reply.headers)
        response.raw, response.encoding = io.BytesIO(reply.body), "utf-8"
        return response


class _Adapter(BaseAdapter):
    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge

    def send(self, request: Any, *args: Any, **kwargs: Any) -> requests.Response:
        return self._bridge.carry(request)

    def close(self) -> None:
        """It holds no connection."""


class _Session(requests.Session):
    def __init__(self, bridge: Bridge) -> None:
        super().__init__()
        self.trust_env = False  # or the passwords in ~/.netrc would be sent along
        self._adapter = _Adapter(bridge)

    def get_adapter(self, url: str) -> BaseAdapter:
        """Ignores any adapter that the library mounts."""
        return self._adapter


class _StandIn:
    """Has the attributes of `requests`. Those that can send look for a bridge when called."""

    def __getattr__(self, name: str) -> Any:
        if name in SENDERS:
            return partial(_send, name)
        if name in ("Session", "session") and (bridge := _current.get()):
            return partial(_Session, bridge)
        return getattr(requests, name)


def _send(function: str, /, *args: Any, **kwargs: Any) -> Any:
    if (bridge := _current.get()) is None:
        return getattr(requests, function)(*args, **kwargs)
    with _Session(bridge) as session:
        return getattr(session, function)(*args, **kwargs)


_STAND_IN = _StandIn()
