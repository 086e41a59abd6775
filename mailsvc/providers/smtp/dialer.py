"""Opens a connection with aiosmtplib: TCP, TLS, the greeting, EHLO and AUTH."""

import asyncio
import socket
import ssl
from base64 import b64encode
from contextlib import ExitStack
from typing import cast

import aiosmtplib
from aiosmtplib.auth import auth_plain_encode, auth_xoauth2_encode

from mailsvc.model.tls import client_context
from mailsvc.providers.contract import Fault, Result, Setup, Stage
from mailsvc.providers.oauth2 import TokenError, Tokens
from mailsvc.providers.redaction import redact
from mailsvc.providers.smtp.auth import Authenticator, HungUpError
from mailsvc.providers.smtp.connection import (
    Connection,
    ConnectTimeoutError,
    ConversationError,
    GarbageError,
    ImplicitTlsError,
    LostError,
    NoEhloError,
    NoStartTlsError,
    NoTlsError,
    SilenceError,
)
from mailsvc.providers.smtp.faults import judge_error, judge_reply
from mailsvc.providers.smtp.settings import Server, is_full_name

#: How long a server may keep silent before it is suspected of waiting for a TLS handshake.
SUSPICION_SECONDS = 2.0
_NOT_TLS = ("WRONG_VERSION_NUMBER", "UNKNOWN_PROTOCOL", "RECORD_LAYER_FAILURE")


class Dialer:
    def __init__(self, server: Server, setup: Setup) -> None:
        self._server = server
        self._authenticator = Authenticator(server)
        self._tokens: Tokens | None = None
        if server.grant:
            self._tokens = Tokens(
                server.grant, setup, timeout=server.timeout, ca_file=server.ca_file
            )
        self._trust: ssl.SSLContext | None = None
        self._trust_lock = asyncio.Lock()
        self._has_greeted = False

    async def open(self) -> tuple[Connection | None, Result]:
        """Returns a connection and the server's last reply, or None and the failure."""
        if self._tokens is None:
            return await self._open(None)
        try:
            token = await self._tokens.get()
            connection, result = await self._open(token)
            is_refused = result.stage is Stage.AUTH and result.reply.startswith("535")
            if is_refused and result.fault is Fault.PROVIDER:
                return await self._open(await self._tokens.get(refused=token))
        except TokenError as error:
            return None, judge_error(Stage.AUTH, error)
        return connection, result

    async def close(self) -> None:
        if self._tokens:
            await self._tokens.close()

    async def _open(
        self, token: str | None, *, redials: bool = True
    ) -> tuple[Connection | None, Result]:
        server = self._server
        secrets = _wire_secrets(server, token)
        client = aiosmtplib.SMTP(
            hostname=server.host,
            port=server.port,
            use_tls=server.tls == "tls",
            start_tls=False,
            timeout=server.timeout,
            local_hostname="localhost",  # Replaced once the socket's own address is known.
        )
        transport: asyncio.Transport | None = None
        connection = None
        stage = Stage.TLS
        try:
            if server.tls != "none":
                client.tls_context = await self._tls_context()
            stage = Stage.CONNECT
            words = await self._connect(client)
            transport = _transport_of(client)
            client.local_hostname = server.ehlo or _own_name(transport)
            await _say_hello(client, server)
            if server.tls == "starttls":
                stage = Stage.TLS
                if not client.supports_extension("starttls"):
                    raise NoStartTlsError("The server does not offer STARTTLS")
                await client.starttls(server_hostname=server.tls_name)
                stage = Stage.CONNECT
                transport = _transport_of(client)
                await _say_hello(client, server)
            if server.username:
                stage = Stage.AUTH
                words = await self._authenticator.sign_in(client, token)
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError  # Swallowed on the way; see `_connect`.
            unwanted = set() if server.pipelining else {"pipelining"}
            connection = Connection(
                _transport_of(client),
                extensions=client.esmtp_extensions.keys() - unwanted,
                secrets=secrets,
                timeout=server.timeout,
            )
        except (aiosmtplib.SMTPException, ConversationError, OSError) as error:
            if not (redials and isinstance(error, HungUpError)):
                return None, self._judge(stage, error, secrets)
        finally:
            if connection is None:
                if transport is not None:
                    transport.abort()
                client.close()
        if connection is None:
            return await self._open(token, redials=False)
        return connection, Result(f"{words.code} {redact(words.message, secrets)}", stage=stage)

    async def _connect(self, client: aiosmtplib.SMTP) -> aiosmtplib.SMTPResponse:
        """Returns the greeting. A server that gives none may be waiting for a TLS handshake."""
        connecting = asyncio.create_task(_dial(client, self._server))
        probe = asyncio.create_task(self._finds_implicit_tls(client))
        try:
            await asyncio.wait([connecting, probe], return_when=asyncio.FIRST_COMPLETED)
            if not connecting.done() and probe.result():
                raise ImplicitTlsError(
                    "The server sent no greeting: it speaks implicit TLS on this port"
                )
            await asyncio.wait([connecting])
            greeting = connecting.result()
        finally:
            probe.cancel()
            # On Python 3.11, aiosmtplib's `wait_for` swallows a cancel that comes with a reply.
            while connecting.cancel():
                await asyncio.wait([connecting], timeout=0.01)
            await asyncio.gather(connecting, probe, return_exceptions=True)
        self._has_greeted = True
        return greeting

    async def _finds_implicit_tls(self, client: aiosmtplib.SMTP) -> bool:
        """Tries a handshake on a second connection, and sends nothing over it."""
        server = self._server
        if server.tls == "tls" or self._has_greeted:
            return False
        while True:
            await asyncio.sleep(min(SUSPICION_SECONDS, server.timeout / 2))
            if client.is_connected:
                break
        try:
            transport, _ = await asyncio.get_running_loop().create_connection(
                asyncio.Protocol, server.host, server.port, ssl=await self._tls_context()
            )
        except OSError as error:
            return isinstance(error, ssl.SSLCertVerificationError)
        transport.abort()
        return True

    async def _tls_context(self) -> ssl.SSLContext:
        async with self._trust_lock:
            if self._trust is None:
                self._trust = await asyncio.to_thread(client_context, self._server.ca_file)
            return self._trust

    def _judge(self, stage: Stage, error: Exception, secrets: list[str]) -> Result:
        server = self._server
        if isinstance(error, aiosmtplib.SMTPResponseException):
            if 200 <= error.code <= 599:
                return judge_reply(stage, error.code, error.message, secrets)
            return judge_error(stage, GarbageError(error.message), secrets)
        cause = error.__cause__ if isinstance(error, aiosmtplib.SMTPConnectError) else error
        where = f"{server.host} port {server.port}"
        if isinstance(cause, socket.gaierror):
            stage, error = (
                Stage.DNS,
                socket.gaierror(f"Cannot find {server.host}: {cause.strerror}"),
            )
        elif isinstance(cause, ssl.SSLError):
            stage, error = Stage.TLS, cause
            if server.tls == "tls" and getattr(cause, "reason", None) in _NOT_TLS:
                error = NoTlsError(f"{where} does not speak implicit TLS")
            elif isinstance(cause, ssl.SSLCertVerificationError):
                self._trust = None  # So that a corrected `ca_file` is read again.
        elif isinstance(error, ImplicitTlsError):
            stage = Stage.TLS
        elif isinstance(cause, TimeoutError) and not isinstance(cause, aiosmtplib.SMTPException):
            # aiosmtplib has errors of its own for a server that connects and then keeps silent.
            error = ConnectTimeoutError(f"Connecting to {where} timed out")
        elif isinstance(error, TimeoutError):
            error = SilenceError(f"{where} did not answer within {server.timeout:g}s")
        elif isinstance(cause, ConnectionRefusedError):
            error = LostError(f"Connection refused by {where}")
        return judge_error(stage, error, secrets)


async def _say_hello(client: aiosmtplib.SMTP, server: Server) -> None:
    try:
        await client.ehlo()
    except aiosmtplib.SMTPHeloError as refusal:
        # RFC 5321 §3.2: a server that does not know EHLO gets HELO.
        if refusal.code not in (500, 502) or not client.is_connected:
            raise
        if server.tls == "starttls" or server.username:
            raise NoEhloError(
                f"The server refuses EHLO: {refusal.code} {refusal.message}"
            ) from None
        await client.helo()


async def _dial(client: aiosmtplib.SMTP, server: Server) -> aiosmtplib.SMTPResponse:
    if server.tls != "tls" or not server.tls_name:
        return await client.connect()
    # aiosmtplib checks the certificate against the name that it dials, unless it is given a socket.
    async with asyncio.timeout(server.timeout):
        sock = await _open_socket(server.host, server.port)
    return await client.connect(hostname=server.tls_name, port=None, sock=sock)


async def _open_socket(host: str, port: int) -> socket.socket:
    """Connects to the first of the host's addresses that answers."""
    loop = asyncio.get_running_loop()
    failure = OSError(f"{host} has no address")
    for family, *_, address in await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM):
        try:
            with ExitStack() as on_failure:
                sock = on_failure.enter_context(socket.socket(family))
                sock.setblocking(False)
                await loop.sock_connect(sock, address)
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                on_failure.pop_all()
                return sock
        except OSError as error:
            failure = error
    raise failure


def _transport_of(client: aiosmtplib.SMTP) -> asyncio.Transport:
    if client.transport is None or not client.is_connected:
        raise LostError("The server closed the connection")
    return cast(asyncio.Transport, client.transport)


def _own_name(transport: asyncio.Transport) -> str:
    """RFC 5321 §4.1.4: a full domain name, or else an address literal."""
    name = socket.gethostname()
    if is_full_name(name):
        return name
    address = (transport.get_extra_info("sockname") or ["127.0.0.1"])[0].partition("%")[0]
    return f"[IPv6:{address}]" if ":" in address else f"[{address}]"


def _wire_secrets(server: Server, token: str | None) -> list[str]:
    """The secret in each form in which it is sent, longest first."""
    secret = token or server.password
    if not secret or not server.username:
        return []
    encode = auth_xoauth2_encode if token else auth_plain_encode
    return [encode(server.username, secret).decode(), b64encode(secret.encode()).decode(), secret]
