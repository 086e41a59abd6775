"""One HTTP request on one new connection to one address. Imports httpx, so it is loaded late."""

import asyncio
import ssl
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import httpx

from mailsvc.model.clock import Clock
from mailsvc.model.logs import muted
from mailsvc.model.tls import with_uniform_checks
from mailsvc.outbound.guard import Address, Target
from mailsvc.outbound.reply import Outcome, Reply, reply_for_status

CONNECT_SECONDS = 5
REPLY_BYTES = 1024 * 1024
_EXCERPT_BYTES = 2048
_EXCERPT_SECONDS = 0.5


@dataclass(frozen=True, slots=True, repr=False)
class Request:
    method: str
    target: Target
    body: bytes
    headers: Mapping[str, str]
    wants_body: bool


class UnreachableError(Exception):
    """Nothing was sent, so the host's next address may be tried. The message is safe to show."""


def default_tls() -> ssl.SSLContext:
    """Trusts certifi's authorities, or those in SSL_CERT_FILE or SSL_CERT_DIR."""
    return with_uniform_checks(httpx.create_ssl_context())


async def exchange(request: Request, address: Address, tls: ssl.SSLContext, clock: Clock) -> Reply:
    sockets: list[Any] = []

    async def note_socket(event: str, info: dict[str, Any]) -> None:
        if event == "connection.connect_tcp.complete":
            sockets.append(info["return_value"])

    # A bare transport has no redirects, cookies, proxies or log line with the URL in it. It is not
    # shared: a pool keyed by address would reuse a connection that was verified for another name.
    transport = httpx.AsyncHTTPTransport(verify=tls, trust_env=False)
    with muted("httpcore.http11"):
        try:
            response = await transport.handle_async_request(_build(request, address, note_socket))
            retry_after = response.headers.get("retry-after")
            reply = reply_for_status(response.status_code, retry_after, clock.now())
            try:
                if request.wants_body:
                    return await _with_body(reply, response)
                is_taken = reply.outcome is Outcome.DELIVERED
                return reply if is_taken else await _with_excerpt(reply, response)
            finally:
                await response.aclose()
        except (httpx.ConnectError, httpx.ConnectTimeout, ssl.SSLError) as error:
            if isinstance(error, ssl.SSLError):  # past the handshake: the request may have gone
                return Reply(Outcome.RETRY, "the TLS connection broke before a reply came")
            raise UnreachableError(_why_unreachable(error)) from None
        except (httpx.LocalProtocolError, httpx.InvalidURL, UnicodeError):
            return Reply(Outcome.REFUSED, "the URL or a header can't be written as HTTP")
        except (httpx.TransportError, OSError):
            return Reply(Outcome.RETRY, "the connection ended without a valid HTTP reply")
        finally:
            await transport.aclose()
            for opened in sockets:  # httpcore leaves it open when cancelled in the TLS handshake
                await opened.aclose()


def _build(request: Request, address: Address, trace: object) -> httpx.Request:
    target = request.target
    headers = httpx.Headers({"user-agent": "mailsvc"})
    if request.body:
        headers["content-type"] = "application/json"
    if target.authorization:
        headers["authorization"] = target.authorization
    headers.update(request.headers)
    for framing in ("content-length", "transfer-encoding"):
        headers.pop(framing, None)
    # Uncompressed, so that the limit on a reply's size is a limit on memory.
    headers.update(
        {"host": target.host_header, "connection": "close", "accept-encoding": "identity"}
    )
    return httpx.Request(
        request.method,
        httpx.URL(scheme=target.scheme, host=str(address), port=target.port),
        headers=headers,
        content=request.body,
        extensions={
            "target": target.path_and_query.encode(),
            "sni_hostname": target.host.removesuffix("."),
            "timeout": {"connect": CONNECT_SECONDS},
            "trace": trace,
        },
    )


async def _with_body(reply: Reply, response: httpx.Response) -> Reply:
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += chunk
        if len(body) >= REPLY_BYTES:
            break
    return replace(reply, headers=dict(response.headers), body=bytes(body[:REPLY_BYTES]))


async def _with_excerpt(reply: Reply, response: httpx.Response) -> Reply:
    """The status has decided already, so a body that is slow or broken changes nothing."""
    body = bytearray()
    with suppress(TimeoutError, httpx.TransportError, OSError):
        async with asyncio.timeout(_EXCERPT_SECONDS):
            async for chunk in response.aiter_raw():
                body += chunk
                if len(body) >= _EXCERPT_BYTES:
                    break
    return replace(reply, body=bytes(body[:_EXCERPT_BYTES]))


def _why_unreachable(error: BaseException) -> str:
    if isinstance(error, httpx.ConnectTimeout):
        return f"could not connect within {CONNECT_SECONDS}s"
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return "the TLS certificate is expired, not trusted, or for another name"
        if isinstance(cause, ssl.SSLError):
            return "the TLS handshake failed; check that this port speaks https"
        cause = cause.__cause__ or cause.__context__
    return "could not connect"
