"""The SMTP ingress: listens, admits connections, times them out, and stops without losing mail."""

import asyncio
import errno
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import cast

from mailsvc.ingress.policy import IngressPolicy, Peer, peer_of
from mailsvc.ingress.session import STOPPING, ListenerState, SmtpSession
from mailsvc.model.budgets import UploadBudget
from mailsvc.model.clock import SECOND
from mailsvc.model.errors import ConfigError
from mailsvc.model.logs import keep_only_errors, log
from mailsvc.service.mail_service import MailService

MOST_CONNECTIONS = 256
#: The most connections from one address that have not logged in, so that it cannot take them all.
MOST_UNAUTHENTICATED = 64
#: The memory that large messages share while they are received. One message may go over it.
RECEIVING_BYTES = 60 * 1024 * 1024
_TIMEOUT_CHECK_EVERY = 5 * SECOND


@asynccontextmanager
async def listening(mail: MailService) -> AsyncIterator[tuple[str, int]]:
    """Listens on `smtp_listen`, and yields the host and port.

    On leaving, a message that is being committed gets `shutdown_seconds` for its answer.
    """
    assert mail.config.smtp_listen
    # aiosmtpd's warnings quote what the client sent, which may be a key.
    keep_only_errors("mail.log")
    family, address = _resolve(*mail.config.smtp_listen)
    policy = IngressPolicy(mail.config, peer_of(address[0]))
    shared = ListenerState(
        mail, policy, socket.gethostname() or "localhost", UploadBudget(RECEIVING_BYTES)
    )
    listener, closed = _bind(family, address), asyncio.Event()
    host, port = listener.getsockname()[:2]
    server = await asyncio.get_running_loop().create_server(
        lambda: _Admission(shared, closed), sock=listener, backlog=1024
    )
    timing_out = asyncio.create_task(_time_out(shared, closed))
    log(logging.INFO, "SMTP ingress open", host=host, port=port, starttls=bool(policy.certificate))
    try:
        yield host, port
    finally:
        closed.set()
        server.close()
        await _stop(shared)
        await timing_out


class _Admission(asyncio.Protocol):
    """Turns a connection away, or hands it to a `SmtpSession`."""

    def __init__(self, shared: ListenerState, closed: asyncio.Event) -> None:
        self._shared = shared
        self._closed = closed

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        # A connection that was reset before it was accepted has no peer.
        if name := transport.get_extra_info("peername"):
            peer = peer_of(name[0])
            if not (refusal := self._refusal(peer)):
                session = SmtpSession(self._shared, peer)
                transport.set_protocol(session)
                session.connection_made(transport)
                return
            cast(asyncio.Transport, transport).write(f"{refusal}\r\n".encode())
        transport.close()

    def _refusal(self, peer: Peer) -> str | None:
        sessions = self._shared.sessions
        if self._closed.is_set():
            return STOPPING
        if len(sessions) >= MOST_CONNECTIONS or (
            len(sessions) >= MOST_UNAUTHENTICATED
            and sum(not s.is_authorized and s.peer == peer for s in sessions)
            >= MOST_UNAUTHENTICATED
        ):
            return "421 4.7.0 Too many connections; try again later"
        return None


async def _time_out(shared: ListenerState, closed: asyncio.Event) -> None:
    clock = shared.mail.clock
    while not closed.is_set():
        for session in list(shared.sessions):
            if session.deadline <= clock.monotonic() and not session.committing:
                session.hang_up("421 4.4.2 Timed out")
        await clock.wait_for(closed, _TIMEOUT_CHECK_EVERY)


async def _stop(shared: ListenerState) -> None:
    if tasks := [session.task for session in shared.sessions]:
        for session in list(shared.sessions):
            session.stop()
        await asyncio.wait(tasks, timeout=shared.mail.config.shutdown_seconds)
        await asyncio.gather(*(session.stop_now() for session in list(shared.sessions)))
        await asyncio.wait(tasks)


def _resolve(host: str, port: int) -> tuple[socket.AddressFamily, tuple[str, int]]:
    try:
        # `localhost` has an address of each family, and clients mostly mean the IPv4 one.
        family, _, _, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    except (OSError, UnicodeError):
        raise ConfigError(f"MAILSVC_SMTP_LISTEN: the host {host!r} is not known") from None
    return family, (str(address[0]), port)


def _bind(family: socket.AddressFamily, address: tuple[str, int]) -> socket.socket:
    try:
        both = address[0] == "::" and socket.has_dualstack_ipv6()
        return socket.create_server(address, family=family, dualstack_ipv6=both)
    except OSError as error:
        cause = {
            errno.EADDRINUSE: "the port is in use",
            errno.EACCES: "a port below 1024 needs privileges; try 2525",
            errno.EADDRNOTAVAIL: "it is not an address of this machine",
        }.get(error.errno or 0, error.strerror)
        raise ConfigError(
            f"MAILSVC_SMTP_LISTEN: cannot listen on {address[0]}:{address[1]}: {cause}"
        ) from None
