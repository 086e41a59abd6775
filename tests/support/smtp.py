"""A real SMTP server (aiosmtpd) on loopback, in a thread of its own, that a test can script."""

import asyncio
import atexit
import concurrent.futures
import email
import email.policy
import logging
import shutil
import ssl
import tempfile
import threading
import weakref
from base64 import b64decode
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import quote, urlencode

import trustme
from aiosmtpd.smtp import SMTP, AuthResult

HOST = "127.0.0.1"
STAGES = ("connect", "ehlo", "auth", "mail", "rcpt", "data", "dot")
#: An action: hang up with no reply.
DROP = object()

_THREAD = "test-smtp-server"
# aiosmtpd logs every command, and tests that read the log mean the product's.
logging.getLogger("mail.log").addFilter(lambda record: record.threadName != _THREAD)


class Hold:
    """An action: keep the client waiting until `release`. Once released, it holds nobody."""

    def __init__(self):
        self.reached = threading.Event()
        self._released = concurrent.futures.Future()
        self._released.set_running_or_notify_cancel()

    def release(self, reply=None):
        """Carries on as usual, or with `reply`, which may be DROP."""
        if not self._released.done():
            self._released.set_result(reply)

    async def wait(self):
        self.reached.set()
        return await asyncio.wrap_future(self._released)


@dataclass
class Received:
    #: Empty for the null reverse path.
    sender: str
    recipients: list[str]
    data: bytes

    @cached_property
    def parsed(self):
        return email.message_from_bytes(self.data, policy=email.policy.default)


@cache
def authority():
    """The CA that signs every test server's certificate, and the path of its own."""
    ca = trustme.CA()
    folder = Path(tempfile.mkdtemp(prefix="mailsvc-ca-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    ca.cert_pem.write_to_path(folder / "ca.pem")
    return ca, str(folder / "ca.pem")


@cache
def server_context(name=HOST):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority()[0].issue_cert(name).configure_cert(context)
    return context


class SmtpServer:
    """Use as a context manager. `login` may be changed while it runs.

    `accepts_token` is a function of an access token; with it the server demands XOAUTH2.
    `hide` names EHLO keywords or AUTH mechanisms not to offer. A message to more than
    `most_recipients` is refused at its end, as SES does.
    """

    def __init__(
        self,
        tls=None,
        login=None,
        smtputf8=True,
        pipelining=True,
        *,
        accepts_token=None,
        size=100_000_000,
        most_recipients=None,
        hide=(),
        certified_name=HOST,
    ):
        self.tls, self.login, self.accepts_token = tls, login, accepts_token
        self.smtputf8, self.pipelining, self.size, self.hide = smtputf8, pipelining, size, hide
        self.most_recipients = most_recipients
        self.context = server_context(certified_name) if tls else None
        self.host, self.port = HOST, 0
        self.messages = []
        #: Each command line, such as "RCPT TO:<ada@example.com>".
        self.commands = []
        #: How many connections were ever made.
        self.connections = 0
        self._sessions = weakref.WeakSet()
        self._lock = threading.RLock()
        self._counted, self._standing, self._holds = [], {}, set()
        self._thread = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *failure):
        self.stop()

    @property
    def open_connections(self):
        return self._call(lambda: sum(s.transport is not None for s in self._sessions))

    def fields(self, **changes):
        """The body of a `PUT /providers/{name}` that reaches this server."""
        fields = {"kind": "smtp", "host": HOST, "port": self.port, "tls": self.tls or "none"}
        if self.tls:
            fields["ca_file"] = authority()[1]
        if self.login:
            fields["username"], fields["password"] = self.login
        return fields | changes

    def url(self, **query):
        """A `MAILSVC_SMTP_URL` that reaches this server. An option set to None is left out."""
        query = ({"ca_file": authority()[1]} if self.tls else {"tls": "none"}) | query
        options = urlencode({k: v for k, v in query.items() if v is not None}, quote_via=quote)
        login = ":".join(quote(part, safe="") for part in self.login) + "@" if self.login else ""
        scheme = "smtps" if self.tls == "tls" else "smtp"
        return f"{scheme}://{login}{HOST}:{self.port}?{options}".removesuffix("?")

    def on(self, stage, action, times=None):
        """Scripts a stage with a reply (str or bytes), DROP, a Hold, or a function giving one.

        The function gets the bare address at "mail" and "rcpt", the message's bytes at "dot", and
        otherwise the rest of the command line. Its None means "as usual", and is not counted in
        `times`. Actions with `times` go first, in order; one without replaces the last such.
        A 421 also closes the connection.
        """
        assert stage in STAGES, stage
        with self._lock:
            if times is None:
                self._standing[stage] = action
            else:
                self._counted.append([stage, action, times])

    def reset(self):
        """Forgets the script and releases whoever is held. What was recorded stays."""
        with self._lock:
            self._counted, self._standing = [], {}
            while self._holds:
                self._holds.pop().release()

    def start(self):
        """Listens, on the same port as before if there was one."""
        if self._thread is None:
            started = concurrent.futures.Future()
            self._thread = threading.Thread(None, self._run, _THREAD, [started], daemon=True)
            self._thread.start()
            started.result(30)

    def stop(self):
        """Stops listening and cuts every connection."""
        if self._thread is not None:
            self._loop.call_soon_threadsafe(self._stopping.set)
            self._thread.join(30)
            self._thread = None

    def drop_connections(self):
        """Cuts every connection without a word."""
        self._call(self._drop_all)

    def _call(self, function):
        async def call():
            result = function()
            await asyncio.sleep(0)
            return result

        if self._thread is None or self._thread is threading.current_thread():
            return function()
        return asyncio.run_coroutine_threadsafe(call(), self._loop).result(30)

    def _drop_all(self):
        for session in list(self._sessions):
            if session.transport is not None:
                session.transport.abort()

    def _run(self, started):
        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
            runner.run(self._serve(started))

    async def _serve(self, started):
        self._loop, self._stopping = asyncio.get_running_loop(), asyncio.Event()
        implicit = self.context if self.tls == "tls" else None
        try:
            listener = await self._loop.create_server(self._accept, HOST, self.port, ssl=implicit)
        except OSError as error:
            started.set_exception(error)
            return
        self.port = listener.sockets[0].getsockname()[1]
        started.set_result(None)
        await self._stopping.wait()
        # Connections that were just accepted need a few turns of the loop before they can be cut.
        self._loop.remove_reader(listener.sockets[0].fileno())
        for _ in range(5):
            await asyncio.sleep(0)
            self._drop_all()
        listener.close()

    def _accept(self):
        self.connections += 1
        session = _Session(self)
        self._sessions.add(session)
        return session

    def action_for(self, stage, argument):
        def resolve(action):
            action = action(argument) if callable(action) else action
            if isinstance(action, Hold):
                self._holds.add(action)
            return action

        with self._lock:
            for rule in self._counted:
                if rule[0] == stage and rule[2] > 0 and (action := resolve(rule[1])) is not None:
                    rule[2] -= 1
                    return action
            return resolve(self._standing.get(stage))


class _Session(SMTP):
    """One connection. It is its own aiosmtpd handler."""

    # Access tokens are longer than the 512 octets of an ordinary command.
    command_size_limit = 998

    def __init__(self, server):
        self._server = server
        starttls = server.tls == "starttls"
        super().__init__(
            self,
            hostname="smtp.test",
            data_size_limit=server.size,
            enable_SMTPUTF8=server.smtputf8,
            tls_context=server.context if starttls else None,
            require_starttls=starttls,
            auth_require_tls=starttls,
            auth_exclude_mechanism=[*server.hide, *([] if server.accepts_token else ["XOAUTH2"])],
            authenticator=self._check_password,
            loop=asyncio.get_running_loop(),
        )
        self._smtp_methods = {
            verb: self._scripted(verb, method) for verb, method in self._smtp_methods.items()
        }

    def _scripted(self, verb, method):
        async def command(argument):
            self._server.commands.append(f"{verb} {argument or ''}".strip())
            if verb in ("EHLO", "AUTH") or (verb == "DATA" and self.envelope.rcpt_tos):
                action = self._server.action_for(verb.lower(), argument or "")
                if (reply := await self._play(action)) is not None:
                    return await self.push(reply)
            return await method(argument)

        return command

    async def _play(self, action):
        if isinstance(action, Hold):
            action = await action.wait()
        if action is DROP:
            self.transport.abort()
            await asyncio.Future()  # aiosmtpd cancels this when the connection is gone.
        return action

    async def push(self, status):
        await super().push(status)
        if status[:3] in ("421", b"421") and self.transport is not None:
            self.transport.close()
            await asyncio.Future()

    async def _handle_client(self):
        reply = await self._play(self._server.action_for("connect", ""))
        if reply is None:
            await super()._handle_client()
        else:
            await self.push(reply)
            self.transport.close()

    def _check_password(self, server, session, envelope, mechanism, given):
        login = self._server.login
        right = login is None or (given.login.decode(), given.password.decode()) == tuple(login)
        return AuthResult(success=right and not self._server.accepts_token, handled=False)

    async def auth_XOAUTH2(self, _, arguments):  # noqa: N802
        token = b64decode(arguments[1]).decode().split("\x01")[1].removeprefix("auth=Bearer ")
        if self._server.accepts_token(token):
            return AuthResult(success=True)
        await self.challenge_auth('{"status":"401"}')
        return AuthResult(success=False, handled=False)

    async def handle_EHLO(self, server, session, envelope, hostname, lines):  # noqa: N802
        session.host_name = hostname
        if self._server.pipelining:
            lines.insert(1, "250-PIPELINING")
        return [line for line in lines if line[4:].split()[0] not in self._server.hide]

    async def handle_MAIL(self, server, session, envelope, address, options):  # noqa: N802
        if (self._server.login or self._server.accepts_token) and not session.authenticated:
            return "530 5.7.0 Authentication required"
        reply = await self._play(self._server.action_for("mail", address)) or "250 2.1.0 Ok"
        if _accepts(reply):
            envelope.mail_from = address
        return reply

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        reply = await self._play(self._server.action_for("rcpt", address)) or "250 2.1.5 Ok"
        if _accepts(reply):
            envelope.rcpt_tos.append(address)
        return reply

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        if (most := self._server.most_recipients) and len(envelope.rcpt_tos) > most:
            return f"554 Transaction failed: Recipient count exceeds {most}."
        action = self._server.action_for("dot", envelope.content)
        if not isinstance(action, str | bytes) or _accepts(action):
            sender = "" if envelope.mail_from == "<>" else envelope.mail_from
            self._server.messages.append(Received(sender, envelope.rcpt_tos, envelope.content))
        return await self._play(action) or "250 2.0.0 Ok: queued"


def _accepts(reply):
    return reply[:1] in ("2", b"2")
