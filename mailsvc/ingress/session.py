"""One SMTP connection. aiosmtpd does STARTTLS and AUTH; the other commands are here.

aiosmtpd's public hooks cannot change how commands and DATA are read, so this module, and no other,
uses its private names. Its version is pinned, and a test lists those names.
"""

import asyncio
import logging
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any, cast

from aiosmtpd.smtp import SMTP, AuthResult, LoginPassword, TLSSetupException

from mailsvc.ingress.envelope import Envelope, read_mail, read_rcpt
from mailsvc.ingress.policy import IngressPolicy, Peer
from mailsvc.ingress.replies import RefusedError, reply_for, too_large
from mailsvc.ingress.submission import (
    DataReader,
    accepted_reply,
    build_draft,
    received_header,
    submit,
)
from mailsvc.model import limits
from mailsvc.model.budgets import UploadBudget
from mailsvc.model.callers import LOCAL, Caller
from mailsvc.model.clock import DAY, MINUTE, SECOND
from mailsvc.model.errors import AccessError, InvalidRequestError, MailError
from mailsvc.model.logs import log
from mailsvc.service.mail_service import MailService

#: The time limit for each command (RFC 5321 §4.5.3.2.7), and for the whole of a message.
IDLE = 5 * MINUTE
#: The total time, replies and failed logins that a client is allowed before it has logged in.
LOGIN_TIME = MINUTE
LOGIN_REPLIES = 30
AUTH_FAILURES = 3
STOPPING = "421 4.3.2 The service is stopping; try again later"

_BEFORE_TLS = ("EHLO", "STARTTLS", "NOOP", "QUIT")  # RFC 3207 §4
_COMMANDS = (*_BEFORE_TLS, "HELO", "AUTH", "MAIL", "RCPT", "DATA", "RSET", "VRFY")
_NO_NAME = "unknown"
_NO_HOOKS = object()


@dataclass(slots=True)
class ListenerState:
    """What all of a listener's connections have in common."""

    mail: MailService
    policy: IngressPolicy
    host: str
    budget: UploadBudget
    sessions: set["SmtpSession"] = field(default_factory=set)


class SmtpSession(SMTP):
    #: RFC 4954 §4, for AUTH.
    line_length_limit = 12288
    AuthLoginUsernameChallenge = "Username:"
    AuthLoginPasswordChallenge = "Password:"

    def __init__(self, shared: ListenerState, peer: Peer) -> None:
        certificate, self._needs_tls = shared.policy.certificate, shared.policy.needs_tls(peer)
        super().__init__(
            _NO_HOOKS,
            hostname=shared.host,
            enable_SMTPUTF8=True,
            tls_context=certificate.context if certificate else None,
            auth_require_tls=self._needs_tls,
            authenticator=self._log_in,
            timeout=DAY / SECOND,  # The listener enforces `deadline` instead.
            loop=asyncio.get_running_loop(),
        )
        self.peer = peer
        self._shared = shared
        self._mail = shared.mail
        self._clock = shared.mail.clock
        self._trusted = shared.policy.trusts(peer)
        self._socket: asyncio.Transport | None = None
        self._token: str | None = None
        self._transaction: Envelope | None = None
        self._auth_failures = self._replies = 0
        self._stopping = self._bare_lf = False
        self.deadline = self._clock.monotonic() + LOGIN_TIME
        #: The id of the message that is being committed, and that must get its answer.
        self.committing: str | None = None

    def __dir__(self) -> tuple[str, ...]:
        # For each connection aiosmtpd inspects all of `dir()` to find AUTH methods, which is slow.
        return ("auth_PLAIN", "auth_LOGIN")

    @property
    def is_authorized(self) -> bool:
        return self._trusted or self._token is not None

    @property
    def task(self) -> asyncio.Task[None]:
        assert self._handler_coroutine
        return self._handler_coroutine

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        """Called again after STARTTLS, which forgets the login (RFC 3207 §4.2)."""
        self._token = None
        super().connection_made(transport)
        if self._socket is None:
            self._socket = cast(asyncio.Transport, transport)
            self._shared.sessions.add(self)
            self.task.add_done_callback(self._ended)

    def hang_up(self, reply: str) -> None:
        self._write(reply)
        self.task.cancel()

    def stop(self) -> None:
        self._stopping = True
        if not self.committing:
            self.hang_up(STOPPING)

    async def stop_now(self) -> None:
        """Stops waiting for an inline delivery. If the mail is stored, a worker will send it."""
        if (id := self.committing) and self._mail.is_durable:
            with suppress(MailError):
                await self._mail.emails.get(id)
                if self.committing:
                    self._write(accepted_reply("queued", id))
        self.hang_up(STOPPING)

    async def push(self, status: str | bytes) -> None:
        self._replies += 1
        if self.is_authorized:
            self.deadline = self._clock.monotonic() + IDLE
        elif self._replies > LOGIN_REPLIES:
            self.hang_up("421 4.7.0 Too many commands before AUTH")
            raise asyncio.CancelledError
        self._write(status)
        if self._stopping:
            self.hang_up(STOPPING)
            raise asyncio.CancelledError
        await self._writer.drain()

    async def handle_exception(self, error: Exception) -> str:
        if isinstance(error, TLSSetupException):
            log(logging.WARNING, "STARTTLS failed", client=self.peer, error=error.__cause__)
        if isinstance(error, TLSSetupException | OSError | asyncio.IncompleteReadError):
            self.task.cancel()
            return "421 4.4.2 The connection is broken"
        reply = reply_for(error)
        log(logging.INFO, "SMTP command refused", client=self.peer, reply=reply)
        return reply

    async def _handle_client(self) -> None:
        """In place of aiosmtpd's loop, which is strict about spaces and hides how a line ended."""
        try:
            await self.push(f"220 {self.hostname} ESMTP mailsvc")
            while self.transport:
                try:
                    await self._run_command(await self._read_line())
                except ConnectionResetError:
                    raise
                except Exception as error:
                    await self.push(await self.handle_exception(error))
        finally:
            self._writer.close()

    async def _read_line(self) -> bytes:
        too_long = False
        while True:
            try:
                line = await self._reader.readuntil()
            except asyncio.LimitOverrunError as error:
                await self._reader.read(error.consumed)
                too_long = True
                continue
            if too_long:
                raise RefusedError("500 5.5.2 The line is too long")
            return line

    async def _run_command(self, line: bytes) -> None:
        self._reset_timeout()
        self._bare_lf = not line.endswith(b"\r\n")
        words = line.strip(b" \t\r\n\0").split(maxsplit=1) or [b""]
        command = words[0].upper().decode("ascii", "replace")
        if self._needs_tls and not self._tls_protocol and command not in _BEFORE_TLS:
            raise RefusedError("530 5.7.0 Must issue a STARTTLS command first")
        if command not in _COMMANDS:
            # The line is not quoted, since it may be a key.
            raise RefusedError("500 5.5.2 The command is not known")
        argument = b"".join(words[1:]).decode(errors="surrogateescape")
        await getattr(self, f"smtp_{command}")(argument)

    async def smtp_HELO(self, hostname: str) -> None:  # noqa: N802
        self._greeted(hostname, extended=False)
        await self.push(f"250 {self.hostname}")

    async def smtp_EHLO(self, hostname: str) -> None:  # noqa: N802
        self._greeted(hostname, extended=True)
        offers = [self.hostname, f"SIZE {limits.REQUEST_BYTES}", "8BITMIME", "SMTPUTF8"]
        if self.tls_context and not self._tls_protocol:
            offers.append("STARTTLS")
        if self._tls_protocol or not self._needs_tls:
            offers.append("AUTH PLAIN LOGIN")
        await self.push("".join(f"250-{offer}\r\n" for offer in offers) + "250 PIPELINING")

    async def smtp_STARTTLS(self, arg: str) -> None:  # noqa: N802
        if self._tls_protocol:
            raise RefusedError("503 5.5.1 TLS is already on")
        if certificate := self._shared.policy.certificate:
            self.tls_context = certificate.renewed()
        await super().smtp_STARTTLS(arg)

    async def smtp_AUTH(self, arg: str | None) -> None:  # noqa: N802
        assert self.session
        # aiosmtpd would insist on EHLO, which devices leave out or follow with HELO.
        self.session.host_name = self.session.host_name or _NO_NAME
        self.session.extended_smtp = True
        mechanism, *response = (arg or "").split() or [""]
        try:
            await super().smtp_AUTH(" ".join([mechanism.upper(), *response]))
        except ValueError:
            raise RefusedError("500 5.5.6 The line is too long") from None
        if self._auth_failures >= AUTH_FAILURES:
            self.hang_up("421 4.7.0 Too many failed logins")
            raise asyncio.CancelledError

    async def smtp_QUIT(self, arg: str) -> None:  # noqa: N802
        await super().smtp_QUIT("")

    async def smtp_VRFY(self, arg: str | None) -> None:  # noqa: N802
        await self.push("252 2.5.0 Addresses are not verified")

    async def smtp_MAIL(self, arg: str | None) -> None:  # noqa: N802
        caller = self._caller()
        if self._transaction:
            raise RefusedError("503 5.5.1 A message is already begun; send RSET first")
        envelope = read_mail(arg, self._mail.tenants.default_sender(caller.tenant))
        try:
            self._mail.acceptor.check_envelope_sender(envelope.sender, caller)
        except InvalidRequestError as error:
            raise RefusedError(f"550 5.7.1 {error.message}") from None
        self._mail.keys.charge(caller)
        self._transaction = envelope
        await self.push(b"250 2.1.0 Ok")

    async def smtp_RCPT(self, arg: str | None) -> None:  # noqa: N802
        if not self._transaction:
            raise RefusedError("503 5.5.1 Send MAIL first")
        recipient = read_rcpt(arg, self._mail.settings.current.sender)
        if len(self._transaction.recipients) >= limits.RECIPIENTS:
            # RFC 5321 §4.5.3.1.10: the client sends to the rest in another transaction.
            raise RefusedError(f"452 4.5.3 At most {limits.RECIPIENTS} recipients a message")
        self._transaction.recipients.append(recipient)
        await self.push(b"250 2.1.5 Ok")

    async def smtp_DATA(self, arg: str | None) -> None:  # noqa: N802
        envelope = self._transaction
        if not (envelope and envelope.recipients):
            raise RefusedError("503 5.5.1 Send MAIL and RCPT first")
        if arg:
            raise RefusedError("501 5.5.4 DATA takes no argument")
        self._transaction = None
        await self.push(b"354 End data with <CR><LF>.<CR><LF>")
        data = DataReader(self._reader, bare_lf=self._bare_lf)
        with ExitStack() as held:
            large = not await data.read(limits.LARGE_BYTES)
            if large:
                held.callback(self._shared.budget.release, data)
                await self._read_large(data)
            caller = self._caller()
            draft = await build_draft(
                self._mail, data, envelope, self._received_header(), caller, large=large
            )
            self.committing = draft.email.id
            try:
                reply = await submit(self._mail, draft)
            finally:
                self.committing = None
        await self.push(reply)

    async def _read_large(self, data: DataReader) -> None:
        """Reads as the memory budget allows. Time spent waiting for it extends the deadline."""
        step, clock = limits.LARGE_BYTES, self._clock
        for size in range(2 * step, limits.REQUEST_BYTES + 1, step):
            left = self.deadline - clock.monotonic()
            await self._shared.budget.charge(data, size)
            self.deadline = clock.monotonic() + left
            if await data.read(size):
                return
        self._shared.budget.release(data)
        await data.discard()
        raise too_large()

    def _greeted(self, hostname: str, *, extended: bool) -> None:
        assert self.session
        self._set_rset_state()
        self.session.host_name, self.session.extended_smtp = hostname, extended

    def _log_in(self, *given: Any) -> AuthResult:
        login: LoginPassword = given[-1]
        token = login.password.decode(errors="replace").strip()
        try:
            self._caller_for_token(token)
        except AccessError as error:
            self._auth_failures += 1
            log(logging.WARNING, "SMTP login failed", client=self.peer)
            return AuthResult(success=False, handled=False, message=f"535 5.7.8 {error.message}")
        self._token = token
        return AuthResult(success=True)

    def _caller(self) -> Caller:
        """The key is looked up each time, so that revoking it stops an open connection."""
        if self._token is not None:
            return self._caller_for_token(self._token)
        if self._trusted:
            return LOCAL
        raise AccessError("log in first, with an API key as the password")

    def _caller_for_token(self, token: str) -> Caller:
        caller = self._mail.keys.authenticate(token)
        if not caller.may_send:
            raise AccessError(f"a {caller.permission} key may not send")
        return caller

    def _received_header(self) -> str:
        assert self.session
        # The protocol's name says whether TLS and AUTH were used (RFC 3848).
        extended = "ESMTP" + "S" * bool(self._tls_protocol) + "A" * (self._token is not None)
        protocol = extended if self.session.extended_smtp else "SMTP"
        return received_header(
            self.session.host_name or _NO_NAME, self.peer, self.hostname, protocol
        )

    def _set_rset_state(self) -> None:
        self._transaction, self.envelope = None, self._create_envelope()

    def _write(self, reply: str | bytes) -> None:
        # In the middle of a TLS handshake nothing can be written.
        in_handshake = self._tls_protocol and not (self.session and self.session.ssl)
        if self.transport and not self.transport.is_closing() and not in_handshake:
            line = reply.encode("ascii", "replace") if isinstance(reply, str) else reply
            cast(asyncio.Transport, self.transport).write(line + b"\r\n")

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._shared.sessions.discard(self)
        if not task.cancelled() and not isinstance(task.exception(), OSError | None):
            log(logging.ERROR, "SMTP session raised", error=repr(task.exception()))
        assert self._socket
        assert self._timeout_handle
        self._timeout_handle.cancel()
        self._socket.close()
        if self._socket.get_write_buffer_size():
            # A client that reads nothing must not keep the socket for ever.
            self.loop.call_later(1, self._socket.abort)
