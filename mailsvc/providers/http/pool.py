"""Makes HTTP requests to one API on kept connections, in bounded time and memory.

It follows no redirect and repeats no request. With no reply, it says whether the request went.
"""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from mailsvc.model.logs import muted
from mailsvc.model.tls import client_context
from mailsvc.outbound.threads import in_own_thread
from mailsvc.providers.contract import Fault, Result, Stage

if TYPE_CHECKING:
    import httpx

REPLY_BYTES = 256 * 1024
_CHUNK = 64 * 1024
_CONNECT_SECONDS = 10
#: A request that meets the server's closing of an idle connection looks like a lost reply, so
#: stop using one before any server is likely to close it.
_IDLE_SECONDS = 4
_UNREACHABLE = "Check `base_url` and `region`, and that this host may make HTTPS connections."


@dataclass(frozen=True, slots=True, repr=False)
class Request:
    method: str
    #: Added to the base URL.
    path: str
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, repr=False)
class Response:
    status: int
    #: Names are in lower case.
    headers: Mapping[str, str]
    body: bytes
    #: Why the body was not read, such as "is compressed".
    flaw: str | None = None


class NoResponseError(Exception):
    def __init__(self, result: Result) -> None:
        super().__init__(result.reply)
        self.result = result


class Pool:
    def __init__(self, base_url: str, timeout: float) -> None:
        self.base_url = base_url
        self._timeout = timeout
        self._loading: asyncio.Future[Callable[[], httpx.AsyncHTTPTransport]] | None = None
        #: A stack of transports with one connection each. One transport for all would look at
        #: every connection several times for each request.
        self._idle: list[httpx.AsyncHTTPTransport] = []

    async def load(self) -> Callable[[], "httpx.AsyncHTTPTransport"]:
        """Importing httpx and reading CA certificates are slow enough to keep off the loop."""
        if self._loading is None or (self._loading.done() and self._loading.exception()):
            self._loading = in_own_thread(self._transport_maker)
        return await asyncio.shield(self._loading)

    async def request(
        self, request: Request, handing_over: Callable[[], None] = lambda: None
    ) -> Response:
        """Raises `NoResponseError`, or what `handing_over` raises."""
        make_transport = await self.load()
        transport = self._idle.pop() if self._idle else make_transport()
        try:
            with muted("httpcore.http11"):
                exchange = _Exchange(self.base_url, request, handing_over, self._timeout)
                return await exchange.run(transport)
        finally:
            self._idle.append(transport)

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().aclose()

    def _transport_maker(self) -> Callable[[], "httpx.AsyncHTTPTransport"]:
        from urllib.request import getproxies, proxy_bypass

        import httpx

        url = urlsplit(self.base_url)
        # Plain HTTP is for loopback alone, where a proxy would carry the secrets off the machine.
        secure = url.scheme == "https"
        make = partial(
            httpx.AsyncHTTPTransport,
            verify=client_context() if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            proxy=getproxies().get("https") if secure and not proxy_bypass(url.netloc) else None,
            limits=httpx.Limits(max_connections=1, keepalive_expiry=_IDLE_SECONDS),
        )
        make()  # The first one imports httpcore.
        return make


class _Exchange:
    """One request. Each piece of its body gets the timeout, and then the whole reply does."""

    def __init__(
        self, base_url: str, request: Request, handing_over: Callable[[], None], timeout: float
    ) -> None:
        self._base_url = base_url
        self._request = request
        self._handing_over = handing_over
        self._timeout = timeout
        self._connect_timeout = min(timeout, _CONNECT_SECONDS)
        # httpcore's own limits for TCP and TLS come first, since they close the socket.
        self._deadline = asyncio.timeout(2 * self._connect_timeout + 1)
        self._connected = False
        #: Whether the server may have the whole request.
        self._went = False
        self._status: int | None = None

    async def run(self, transport: "httpx.AsyncHTTPTransport") -> Response:
        import httpx

        request = self._request
        # Uncompressed, so that the limit on a reply's size is a limit on memory.
        headers = {"user-agent": "mailsvc", "accept-encoding": "identity", **request.headers}
        if request.method == "POST":
            headers["content-length"] = str(len(request.body))
        outgoing = httpx.Request(
            request.method,
            self._base_url + request.path,
            headers={"accept": "application/json", **headers},
            content=self._pieces() if request.body else None,
            extensions={"timeout": {"connect": self._connect_timeout}, "trace": self._trace},
        )
        try:
            async with self._deadline:
                response = await transport.handle_async_request(outgoing)
                self._status = response.status_code
                try:
                    return await _read(response)
                finally:
                    await response.aclose()
        except (httpx.TransportError, OSError) as error:
            timed_out = isinstance(error, TimeoutError | httpx.TimeoutException)
            raise NoResponseError(self._failure(error, timed_out)) from None

    async def _trace(self, event: str, info: dict[str, Any]) -> None:
        is_start = event == "http11.send_request_headers.started"
        if is_start and info["request"].method != b"CONNECT":
            self._handing_over()
            self._connected = True
            self._extend()

    async def _pieces(self) -> AsyncIterator[bytes]:
        body = self._request.body
        for start in range(0, len(body), _CHUNK):
            if start:
                self._extend()
            if start + _CHUNK >= len(body):
                self._handing_over()  # The lease may have run out during a long upload.
                self._went = True
            yield body[start : start + _CHUNK]

    def _extend(self) -> None:
        if not self._deadline.expired():
            self._deadline.reschedule(asyncio.get_running_loop().time() + self._timeout)

    def _failure(self, error: Exception, timed_out: bool) -> Result:
        host = urlsplit(self._base_url).netloc
        if not self._connected:
            return _unreachable(host, error, self._connect_timeout if timed_out else None)
        what = f"did not answer within {self._timeout:g}s" if timed_out else "hung up"
        if self._status is not None:
            what = f"answered {self._status}, but its reply did not end"
        if self._went and (self._status is None or 200 <= self._status < 300):
            return Result(f"{host} {what}; it may have taken the message", Fault.UNCONFIRMED)
        hint = "The vendor may be down. If it is only slow, raise `timeout`."
        return Result(f"{host} {what}", Fault.PROVIDER, Stage.CONNECT, hint)


async def _read(response: "httpx.Response") -> Response:
    status, headers = response.status_code, dict(response.headers)
    is_compressed = headers.get("content-encoding", "identity").lower() != "identity"
    body = bytearray()
    async for piece in response.aiter_raw():
        body += piece
        if is_compressed or len(body) > REPLY_BYTES:
            return Response(
                status, headers, b"", "is compressed" if is_compressed else "is too long"
            )
    return Response(status, headers, bytes(body))


def _unreachable(host: str, error: BaseException, waited: float | None) -> Result:
    stage, hint = Stage.CONNECT, _UNREACHABLE
    words = str(error) or type(error).__name__
    cause: BaseException | None = error
    while cause is not None and stage is Stage.CONNECT:
        if isinstance(cause, socket.gaierror):
            stage, words = Stage.DNS, "the name does not resolve"
        elif isinstance(cause, ssl.SSLCertVerificationError):
            stage, words = Stage.TLS, f"its certificate is refused: {cause.verify_message}"
            hint = "Check `base_url`. To trust a private authority, set SSL_CERT_FILE."
        elif isinstance(cause, ssl.SSLError) and waited is None:
            stage, words = Stage.TLS, "the TLS handshake failed"
        elif isinstance(cause, ConnectionRefusedError):
            words = "the connection was refused"
        cause = cause.__cause__ or cause.__context__
    if waited is not None:
        words = f"no answer within {waited:g}s"
    return Result(f"Cannot connect to {host}: {words}", Fault.PROVIDER, stage, hint)
