"""Serves the application on a socket, leaving signals and logging to the caller."""

import asyncio
import errno
import resource
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from mailsvc.model.errors import ConfigError
from mailsvc.service.mail_service import MailService
from mailsvc.web.app import create_app
from mailsvc.web.sub_path import also_under_prefix


class _Server(uvicorn.Server):
    """Installs no signal handlers, because the command line has its own."""

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


class _Protocol(HttpToolsProtocol):
    """Gives each request its transport, because ASGI has no way to drop a stream's slow reader."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = {"transport": transport}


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
    _allow_open_files(2 * mail.config.max_streams)
    proxies = [str(network) for network in mail.config.trusted_proxies]
    config = uvicorn.Config(
        also_under_prefix(create_app(mail), mail.config.public_url),
        http=_Protocol,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=bool(proxies),
        forwarded_allow_ips=proxies,
        # Longer than the 60 s for which common load balancers keep a connection.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=max(1, round(mail.config.shutdown_seconds)),
    )
    server = _Server(config)
    running = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        with mail.parts.inbox_streams.closed():
            await running


def _allow_open_files(wanted: int) -> None:
    """Each stream holds a file descriptor, and many systems allow only 1,024 unless asked."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard != resource.RLIM_INFINITY:
        wanted = min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
