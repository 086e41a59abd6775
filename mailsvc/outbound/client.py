"""Sends HTTP requests to URLs that users supplied, to permitted addresses and in limited time."""

import asyncio
import socket
import ssl
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from ipaddress import ip_address
from itertools import zip_longest
from weakref import WeakValueDictionary

from mailsvc.model.clock import SECOND, Clock
from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.times import format_duration
from mailsvc.outbound.guard import (
    Address,
    Network,
    Target,
    explain_refusal,
    literal_address,
    parse_url,
    why_refused,
)
from mailsvc.outbound.reply import Outcome, Reply
from mailsvc.outbound.threads import in_own_thread

#: A blocking look-up from a name to its addresses. Raises OSError when there are none.
Resolve = Callable[[str], Sequence[str]]
CONNECTIONS_PER_URL = 8


def system_resolve(host: str) -> list[str]:
    return [str(info[4][0]) for info in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


class Resolver:
    """Callers that want the same name at the same time share one look-up. Nothing is cached."""

    def __init__(self, resolve: Resolve) -> None:
        self._resolve = resolve
        self._running: dict[str, asyncio.Future[list[Address]]] = {}

    async def addresses(self, host: str) -> list[Address]:
        """In the order to try them; empty if the name does not resolve."""
        if (address := literal_address(host)) is not None:
            return [address]
        if host not in self._running:
            self._running[host] = in_own_thread(partial(self._look_up, host))
            self._running[host].add_done_callback(lambda _: self._running.pop(host))
        return await asyncio.shield(self._running[host])

    def _look_up(self, host: str) -> list[Address]:
        try:
            found = [ip_address(text) for text in dict.fromkeys(self._resolve(host))]
        except (OSError, ValueError):
            return []
        # RFC 8305 §4: alternate the families, so that a broken one doesn't use up the time.
        first = [address for address in found if address.version == found[0].version]
        other = [address for address in found if address.version != found[0].version]
        return [address for pair in zip_longest(first, other) for address in pair if address]


class GuardedClient:
    """One per service; it costs nothing until its first request.

    The name is resolved once per request, and the address that the guard permitted is the one
    connected to, with TLS verified against the name. Redirects and the environment's proxies are
    ignored, and nothing is retried or logged. Endpoints share no pool of connections or threads,
    so one that hangs delays only itself.

    `allow` is MAILSVC_WEBHOOK_ALLOW. `timeout` is a request's whole time, in milliseconds.
    """

    def __init__(
        self,
        allow: Sequence[Network] = (),
        *,
        timeout: int = 15 * SECOND,
        resolve: Resolve = system_resolve,
        tls: ssl.SSLContext | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.allow = tuple(allow)
        self._timeout = timeout
        self._resolver = Resolver(resolve)
        self._tls = tls
        self._clock = clock or Clock()
        self._loading: asyncio.Future[ssl.SSLContext] | None = None
        self._slots_by_url: WeakValueDictionary[Target, asyncio.Semaphore] = WeakValueDictionary()
        self._running: set[asyncio.Task[Reply]] = set()
        self._closed = False

    async def post(self, url: str, body: bytes, headers: Mapping[str, str]) -> Reply:
        """Posts `body`, as JSON unless `headers` say otherwise. A failure is returned as a Reply.

        The status alone decides. Of the reply's body, only the start of a failure's is read.
        """
        return await self._run("POST", url, body, headers, wants_body=False)

    async def fetch(self, method: str, url: str, body: bytes, headers: Mapping[str, str]) -> Reply:
        """Like `post`, with any method, and keeping the reply's headers and first megabyte."""
        return await self._run(method, url, body, headers, wants_body=True)

    async def permitted_addresses(self, host: str) -> list[Address] | Reply:
        """The addresses of `host` that the guard permits, or a Reply that says why none is."""
        found = await self._resolver.addresses(host)
        if not found:
            return Reply(Outcome.RETRY, "the host name does not resolve")
        refusals = {address: why_refused(address, self.allow) for address in found}
        permitted = [address for address in found if refusals[address] is None]
        return permitted or Reply(Outcome.REFUSED, explain_refusal(str(refusals[found[0]])))

    async def close(self) -> None:
        """Ends the requests under way. They, and any made later, answer RETRY."""
        self._closed = True
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    async def _run(
        self, method: str, url: str, body: bytes, headers: Mapping[str, str], wants_body: bool
    ) -> Reply:
        try:
            target = parse_url(url, "url")
        except InvalidRequestError as error:
            return Reply(Outcome.REFUSED, error.message)
        if not self._closed:
            task = asyncio.create_task(self._send(method, target, body, headers, wants_body))
            self._running.add(task)
            task.add_done_callback(self._running.discard)
            try:
                return await task
            except asyncio.CancelledError:
                if (caller := asyncio.current_task()) and caller.cancelling():
                    raise
        return Reply(Outcome.RETRY, "the service was stopping")

    async def _send(
        self, method: str, target: Target, body: bytes, headers: Mapping[str, str], wants_body: bool
    ) -> Reply:
        self._loading = self._loading or in_own_thread(self._load)
        tls = await asyncio.shield(self._loading)
        from mailsvc.outbound.exchange import Request, UnreachableError, exchange

        request = Request(method, target, body, headers, wants_body)
        slots = self._slots_by_url.setdefault(target, asyncio.Semaphore(CONNECTIONS_PER_URL))
        try:
            async with asyncio.timeout(self._timeout / SECOND), slots:
                addresses = await self.permitted_addresses(target.host)
                if isinstance(addresses, Reply):
                    return addresses
                problems = []
                for address in addresses:
                    try:
                        return await exchange(request, address, tls, self._clock)
                    except UnreachableError as error:
                        problems.append(str(error))
                return Reply(Outcome.RETRY, problems[0])
        except TimeoutError:
            return Reply(Outcome.RETRY, f"no reply within {format_duration(self._timeout)}")

    def _load(self) -> ssl.SSLContext:
        """Importing httpx and reading CA certificates are slow enough to keep off the loop."""
        from mailsvc.outbound.exchange import default_tls

        return self._tls or default_tls()
