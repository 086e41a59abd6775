"""Serves the application on a socket, leaving signals and logging to the caller."""

import asyncio
import errno
import resource
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import cast

import uvicorn

from mailsvc.model.errors import ConfigError
from mailsvc.service.mail_service import MailService
from mailsvc.web.app import create_app
from mailsvc.web.connections import HEADER_SECONDS, Connections
from mailsvc.web.sub_path import also_under_prefix

CONNECTIONS_BESIDE_STREAMS = 2000


class _Server(uvicorn.Server):
    """Installs no signal handlers, because the command line has its own."""

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


def bind(host: str, port: int) -> socket.socket:
    """Opens the listening socket. Call it first, so that a port in use stops the start cleanly."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        in_use = error.errno == errno.EADDRINUSE
        cause = "the port is in use; choose another with --port" if in_use else error.strerror
        raise ConfigError(f"cannot listen on {host}:{port}: {cause}") from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@asynccontextmanager
async def serving(mail: MailService, listener: socket.socket) -> AsyncIterator[None]:
    """Serves inside the block. On leaving, running requests get `shutdown_seconds` to finish.

    Streams end at once: their readers connect again, to another process if there is one.
    """
    wanted = mail.config.max_streams + CONNECTIONS_BESIDE_STREAMS
    # The rest of the files are for outgoing mail and the database.
    connections = Connections(min(wanted, _allow_open_files(2 * wanted) * 7 // 8))
    proxies = [str(network) for network in mail.config.trusted_proxies]
    config = uvicorn.Config(
        also_under_prefix(create_app(mail), mail.config.public_url),
        http=cast("type[asyncio.Protocol]", connections.protocol),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=bool(proxies),
        forwarded_allow_ips=proxies,
        timeout_keep_alive=HEADER_SECONDS,
        timeout_graceful_shutdown=max(1, round(mail.config.shutdown_seconds)),
    )
    server = _Server(config)
    running = asyncio.create_task(server.serve([listener]))
    sweeping = asyncio.create_task(connections.time_out(mail.clock))
    try:
        yield
    finally:
        sweeping.cancel()
        server.should_exit = True
        with mail.parts.inbox_streams.closed():
            await running


def _allow_open_files(wanted: int) -> int:
    """Many systems allow only 1,024 unless asked. Returns how many of `wanted` may be open."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard != resource.RLIM_INFINITY:
        wanted = min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return wanted
        return soft
    return wanted
