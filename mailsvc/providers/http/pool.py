"""Makes HTTP requests to one API on kept connections, in bounded time and memory.

It follows no redirect and repeats no request. If no reply comes, the error says whether the
server may have got the whole request.
"""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.tls import client_context
from mailsvc.outbound.client import Resolver, system_resolve
from mailsvc.outbound.guard import Target, parse_url
from mailsvc.outbound.threads import in_own_thread
from mailsvc.providers.contract import Fault, Result, Stage
from mailsvc.providers.http.connection import Connection, UnreadableError

_CONNECT_SECONDS = 10
#: For an address that is not the host's last, such as an IPv6 one with no route.
_ADDRESS_SECONDS = 3
_UNREACHABLE = "Check `base_url` and `region`, and that this host may make HTTPS connections."
_SLOW = "The vendor may be down. If it is only slow, raise `timeout`."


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
        self._target = target = parse_url(base_url, "base_url")
        self._prefix = target.path_and_query.rstrip("/")
        self.base_url = f"{target.scheme}://{target.host_header}{self._prefix}"
        self._timeout = timeout
        self._resolver = Resolver(system_resolve)
        self._trust: asyncio.Future[ssl.SSLContext] | None = None
        #: A stack: the last used is reused first, so that spare connections time out and close.
        self._idle: list[Connection] = []

    async def request(
        self, request: Request, handing_over: Callable[[], None] = lambda: None
    ) -> Response:
        """Raises `NoResponseError`, or what `handing_over` raises.

        Each piece of the request gets the timeout, and then the whole of the reply does.
        """
        connection = self._take_idle() or await self._open()
        deadline, now = asyncio.timeout(self._timeout), asyncio.get_running_loop().time

        def before_piece(is_last: bool) -> None:
            deadline.reschedule(now() + self._timeout)
            if is_last:
                handing_over()

        try:
            async with deadline:
                body = await connection.exchange(self._head(request), request.body, before_piece)
            return Response(connection.status or 0, connection.headers, body)
        except UnreadableError as flaw:
            if connection.status is None:
                raise NoResponseError(self._broken_off(connection, flaw)) from None
            return Response(connection.status, connection.headers, b"", str(flaw))
        except (ConnectionError, TimeoutError) as error:
            raise NoResponseError(self._broken_off(connection, error)) from None
        finally:
            connection.keep_alive()
            self._idle.append(connection)

    async def close(self) -> None:
        while self._idle:
            connection = self._idle.pop()
            connection.close()
            await connection.closed.wait()

    def _head(self, request: Request) -> tuple[str, str, dict[str, str]]:
        headers = {
            "host": self._target.host_header,
            "user-agent": "mailsvc",
            "accept": "application/json",
            # So that the limit on a reply's size is a limit on memory.
            "accept-encoding": "identity",
            **{name.lower(): value for name, value in request.headers.items()},
        }
        if request.method == "POST":
            headers["content-length"] = str(len(request.body))
        return request.method, self._prefix + request.path, headers

    def _take_idle(self) -> Connection | None:
        while self._idle:
            connection = self._idle.pop()
            if connection.reuse():
                return connection
            connection.close()
        return None

    async def _open(self) -> Connection:
        target, limit = self._target, min(self._timeout, _CONNECT_SECONDS)
        # Plain HTTP is for loopback alone, where a proxy would carry the secrets off the machine.
        is_secure = target.scheme == "https"
        proxy = _proxy_for(target) if is_secure else None
        if is_secure:
            # Reading the authorities' certificates is slow enough to keep off the loop.
            self._trust = self._trust or in_own_thread(client_context)
        trust = await asyncio.shield(self._trust) if self._trust else None
        try:
            async with asyncio.timeout(limit):
                connection = await self._connect(proxy or target)
                try:
                    if proxy:
                        await _tunnel(connection, proxy, target)
                    if trust:
                        await _start_tls(connection, trust, target.host)
                except BaseException:
                    connection.close()
                    raise
                return connection
        except OSError as error:
            where = target.host_header + (" through HTTPS_PROXY" if proxy else "")
            raise NoResponseError(_unreachable(where, error, limit)) from None

    async def _connect(self, target: Target) -> Connection:
        addresses = await self._resolver.addresses(target.host)
        failure: OSError = socket.gaierror()
        for address in addresses:
            try:
                async with asyncio.timeout(None if address == addresses[-1] else _ADDRESS_SECONDS):
                    loop = asyncio.get_running_loop()
                    return (await loop.create_connection(Connection, str(address), target.port))[1]
            except OSError as error:
                failure = error
        raise failure

    def _broken_off(self, connection: Connection, error: Exception) -> Result:
        host, status = self._target.host_header, connection.status
        what = "ended the connection with no HTTP reply"
        if status is not None:
            what = f"answered {status}, but its reply did not end"
        elif isinstance(error, TimeoutError):
            what = f"did not answer within {self._timeout:g}s"
        if connection.request_sent and (status is None or 200 <= status < 300):
            return Result(f"{host} {what}; it may have taken the message", Fault.UNCONFIRMED)
        return Result(f"{host} {what}", Fault.PROVIDER, Stage.CONNECT, _SLOW)


def _proxy_for(target: Target) -> Target | None:
    from urllib.request import getproxies, proxy_bypass

    url = getproxies().get("https")
    if not url or proxy_bypass(target.host_header):
        return None
    try:
        proxy = parse_url(url if "://" in url else f"http://{url}", "HTTPS_PROXY")
    except InvalidRequestError:
        proxy = None
    if proxy is None or proxy.scheme != "http":
        reply, hint = (
            "HTTPS_PROXY is not an http:// URL",
            "Change it, or list the host in NO_PROXY.",
        )
        raise NoResponseError(Result(reply, Fault.PROVIDER, Stage.CONNECT, hint))
    return proxy


async def _tunnel(connection: Connection, proxy: Target, target: Target) -> None:
    """RFC 9110 §9.3.6."""
    authority = f"{target.host_header.removesuffix(f':{target.port}')}:{target.port}"
    login = {"proxy-authorization": proxy.authorization} if proxy.authorization else {}
    with contextlib.suppress(UnreadableError):
        head = ("CONNECT", authority, {"host": authority, **login})
        await connection.exchange(head, b"", lambda is_last: None)
    if connection.status != 200:
        raise ConnectionError(f"the proxy answered {connection.status}")
    connection.restart()


async def _start_tls(connection: Connection, trust: ssl.SSLContext, host: str) -> None:
    secured = await asyncio.get_running_loop().start_tls(
        connection.transport, connection, trust, server_hostname=host.removesuffix(".")
    )
    if secured is None:
        raise ConnectionError
    connection.connection_made(secured)


def _unreachable(where: str, error: OSError, limit: float) -> Result:
    stage, hint = Stage.CONNECT, _UNREACHABLE
    match error:
        case socket.gaierror():
            stage, words = Stage.DNS, "the name does not resolve"
        case ssl.SSLCertVerificationError():
            stage, words = Stage.TLS, f"its certificate is refused: {error.verify_message}"
            hint = "Check `base_url`. To trust a private authority, set SSL_CERT_FILE."
        case ssl.SSLError():
            stage, words = Stage.TLS, "the TLS handshake failed"
        case TimeoutError():
            words = f"no answer within {limit:g}s"
        case ConnectionRefusedError():
            words = "the connection was refused"
        case _:
            words = str(error) or "the connection ended"
    return Result(f"Cannot connect to {where}: {words}", Fault.PROVIDER, stage, hint)
