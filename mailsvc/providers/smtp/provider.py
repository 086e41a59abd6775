"""The SMTP provider: a pool of connections, each carrying one message at a time."""

import asyncio
import contextlib
from functools import partial

from mailsvc.providers.contract import Fault, Outgoing, Provider, ProviderKind, Result, Setup
from mailsvc.providers.smtp import settings
from mailsvc.providers.smtp.connection import FINAL_REPLY_SECONDS, Connection
from mailsvc.providers.smtp.dialer import Dialer
from mailsvc.providers.smtp.transaction import MailTransaction, SpentConnectionError

#: Each step has its own timeout. A whole send may take this many, for a slow sign-in and upload.
_STEPS = 15
_CLOSING_SECONDS = 5


def smtp_kind(preset: settings.Preset) -> ProviderKind:
    return ProviderKind(
        title=preset.title,
        description=preset.description,
        settings=settings.declare(preset),
        derive=partial(settings.derive, preset),
        create=partial(SmtpProvider, preset),
        connections=preset.connections,
        rate=preset.rate,
    )


class SmtpProvider(Provider):
    reads_message = False

    def __init__(self, preset: settings.Preset, setup: Setup) -> None:
        server = settings.read_server(preset, setup.settings)
        self.time_limit = FINAL_REPLY_SECONDS + _STEPS * server.timeout
        self._dialer = Dialer(server, setup)
        #: A stack: the last used is reused first, so that spare connections time out and close.
        self._idle: list[Connection] = []
        self._closing: set[asyncio.Future[None]] = set()

    async def send(self, mail: Outgoing) -> dict[str, Result]:
        if pooled := self._take_idle():
            with contextlib.suppress(SpentConnectionError):
                return await self._send_on(pooled, mail, pooled=True)
        connection, result = await self._dialer.open()
        if connection is None:
            return mail.for_all(result)
        return await self._send_on(connection, mail, pooled=False)

    async def check(self) -> Result:
        # Only a new connection tests the settings. Close an idle one first, to stay within the
        # limit.
        if idle := self._take_idle():
            await asyncio.wait([self._retire(idle)], timeout=_CLOSING_SECONDS)
        connection, result = await self._dialer.open()
        if connection is not None:
            await asyncio.wait([self._retire(connection)], timeout=_CLOSING_SECONDS)
        return result

    async def close(self) -> None:
        while self._idle:
            self._retire(self._idle.pop())
        if self._closing:
            await asyncio.wait(self._closing, timeout=_CLOSING_SECONDS)
        await self._dialer.close()

    async def _send_on(
        self, connection: Connection, mail: Outgoing, *, pooled: bool
    ) -> dict[str, Result]:
        try:
            results = await MailTransaction(connection, mail, pooled=pooled).run()
        except BaseException:
            # Closing in mid-transaction makes the server discard it (RFC 5321 §3.8).
            connection.abort()
            self._retire(connection)
            raise
        # After a provider fault, close the connection so that the next try signs in afresh.
        if connection.failure or any(r.fault is Fault.PROVIDER for r in results.values()):
            self._retire(connection)
        else:
            connection.rest()
            self._idle.append(connection)
        return results

    def _take_idle(self) -> Connection | None:
        while self._idle:
            connection = self._idle.pop()
            if connection.failure is None:
                return connection
            self._retire(connection)
        return None

    def _retire(self, connection: Connection) -> asyncio.Future[None]:
        closed = connection.quit()
        self._closing.add(closed)
        closed.add_done_callback(self._closing.discard)
        return closed
