"""A real SMTP server on loopback that forwards nothing: for `--dev`, and for users' tests."""

import asyncio
import weakref
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

from aiosmtpd.smtp import SMTP, Envelope, Session

from mailsvc.model import limits
from mailsvc.model.logs import keep_only_errors

HOST = "127.0.0.1"


class _Handler:
    def __init__(self, caught: Callable[[str, Sequence[str], bytes], object]) -> None:
        self._caught = caught

    async def handle_DATA(self, server: SMTP, session: Session, envelope: Envelope) -> str:  # noqa: N802
        self._caught(envelope.mail_from or "", envelope.rcpt_tos, envelope.original_content or b"")
        return "250 2.0.0 Caught; it goes no further"


class _Session(SMTP):
    # Mail that came through the ingress keeps its lines, however long.
    line_length_limit = limits.REQUEST_BYTES


@asynccontextmanager
async def catching(
    caught: Callable[[str, Sequence[str], bytes], object],
) -> AsyncIterator[dict[str, Any]]:
    """Calls `caught(sender, recipients, data)` for each message. Yields a provider's fields."""
    keep_only_errors("mail.log")
    sessions: weakref.WeakSet[SMTP] = weakref.WeakSet()

    def session() -> SMTP:
        smtp = _Session(
            _Handler(caught), hostname="localhost", enable_SMTPUTF8=True, data_size_limit=0
        )
        sessions.add(smtp)
        return smtp

    server = await asyncio.get_running_loop().create_server(session, HOST, 0)
    try:
        yield {
            "kind": "smtp",
            "host": HOST,
            "port": server.sockets[0].getsockname()[1],
            "tls": "none",
        }
    finally:
        server.close()
        for smtp in sessions:
            if smtp.transport:
                smtp.transport.close()
        await server.wait_closed()
