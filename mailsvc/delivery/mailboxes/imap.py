"""One IMAP connection (RFC 3501), through IMAPClient, to a folder that is opened read-only.

The library blocks, so each call runs in a thread, and has a time limit as a whole.
"""

import asyncio
import socket
import ssl
from base64 import b64encode
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from datetime import date
from typing import Any, TypeVar

from imapclient import IMAPClient

from mailsvc.delivery.mailboxes.errors import MailboxError, RefusedError
from mailsvc.delivery.mailboxes.spec import MailboxSpec
from mailsvc.model.errors import quoted
from mailsvc.model.logs import muted
from mailsvc.model.tls import client_context
from mailsvc.outbound.threads import in_own_thread
from mailsvc.providers.oauth2 import TokenError, Tokens
from mailsvc.providers.redaction import redact

T = TypeVar("T")

CALL_SECONDS = 60
#: A report comes before the original that it returns, so the start of a message is enough.
MESSAGE_BYTES = 1024 * 1024
#: The most messages that one search may find, since imaplib refuses a line of over 1 MB.
SEARCH_WIDTH = 50_000
_LOGOUT_SECONDS = 2
_ADDRESS_HINT = "Check `host`, `port` and `tls`, and any firewall."
_CERTIFICATE_HINT = (
    "Set `host` to a name that is on the server's certificate, or `ca_file` to a PEM file with "
    "the authority that signed it."
)
_PASSWORD_HINT = (
    "Check `username` and `password`, and that IMAP is on for the mailbox. Gmail needs an app "
    "password or `oauth2`, and Microsoft 365 needs `oauth2`."
)
_ACCESS_HINT = (
    "Check `username` and `oauth2.scope`, that IMAP is on for the mailbox, and that the "
    "application has access to it."
)
_TOKEN_HINT = "Check the `oauth2` settings, and that the secret has not expired."
_FOLDER_HINT = "Check `folder`, and that this account may read it."


@asynccontextmanager
async def open_folder(spec: MailboxSpec, tokens: Tokens | None) -> AsyncIterator["Folder"]:
    folder = Folder(spec)
    try:
        await folder.open(tokens)
        yield folder
        await folder.log_out()
    finally:
        folder.hang_up()


class Folder:
    """Every method raises `MailboxError`, whose words hold no secret."""

    uid_validity: int
    #: How many messages it had when it was opened, and a UID that none of them is above.
    count: int
    top_uid: int

    def __init__(self, spec: MailboxSpec) -> None:
        self._spec = spec
        self._client: Any = None
        self._secrets: set[str] = set()

    async def open(self, tokens: Tokens | None) -> None:
        spec = self._spec
        place = f"connect to {spec.host} on port {spec.port}"
        self._client = await self._call(place, _ADDRESS_HINT, self._connect)
        if tokens is None:
            await self._call("sign in", _PASSWORD_HINT, self._send_password)
        else:
            await self._sign_in_by_token(tokens)
        await self._call(f"open the folder {quoted(spec.folder)}", _FOLDER_HINT, self._examine)

    async def last_uid_before(self, day: date) -> int:
        """The UID to go on from, so as to start at the first message of `day` or later."""
        for low in range(1, self.count + 1, SEARCH_WIDTH):
            high = min(low + SEARCH_WIDTH - 1, self.count)
            if found := await self._search(f"{low}:{high}", "SINCE", day):
                return found[0] - 1
        return self.top_uid

    async def uids_after(self, uid: int) -> tuple[list[int], int]:
        """The next UIDs in order, and the UID up to which that list is complete."""
        if uid >= self.top_uid:
            return [], uid
        high = self.top_uid
        if self.count > SEARCH_WIDTH:
            high = min(high, uid + SEARCH_WIDTH)
        return [n for n in await self._search("UID", f"{uid + 1}:{high}") if uid < n <= high], high

    async def fetch(self, uid: int) -> bytes:
        """The start of a message. It is empty if the message has been deleted."""

        def fetch() -> bytes:
            found = self._client.fetch([uid], [f"BODY.PEEK[]<0.{MESSAGE_BYTES}>"]).get(uid, {})
            bodies = (data for name, data in found.items() if name.startswith(b"BODY["))
            return bytes(next(bodies, None) or b"")[:MESSAGE_BYTES]

        return await self._call(f"fetch the message with UID {uid}", None, fetch)

    async def log_out(self) -> None:
        with suppress(MailboxError, TimeoutError):
            async with asyncio.timeout(_LOGOUT_SECONDS):
                await self._call("log out", None, self._client.logout)

    def hang_up(self) -> None:
        """Also ends a call that is still waiting in its thread."""
        if client := self._client:
            with suppress(OSError):
                client.socket().shutdown(socket.SHUT_RDWR)
            # Closing waits for that call to return.
            in_own_thread(lambda: _close(client))

    def _connect(self) -> Any:
        spec = self._spec
        context = None if spec.tls == "none" else client_context(spec.ca_file)
        client = IMAPClient(
            spec.host, spec.port, ssl=spec.tls == "tls", ssl_context=context, timeout=CALL_SECONDS
        )
        try:
            if spec.tls == "starttls":
                client.starttls(context)
        except BaseException:
            _close(client)
            raise
        return client

    def _send_password(self) -> None:
        username, password = self._spec.username, self._spec.password or ""
        escaped = password.replace("\\", "\\\\").replace('"', '\\"')
        self._hide(password, escaped, _base64(f"\0{username}\0{password}"))
        # The LOGIN command can't carry a backslash or a space in the name, or anything but ASCII.
        if self._client.has_capability("AUTH=PLAIN"):
            self._client.plain_login(username, password)
        else:
            self._client.login(username, password)

    async def _sign_in_by_token(self, tokens: Tokens) -> None:
        async def send(token: str) -> None:
            username = self._spec.username
            self._hide(token, _base64(f"user={username}\1auth=Bearer {token}\1\1"))
            await self._call(
                "sign in", _ACCESS_HINT, lambda: self._client.oauth2_login(username, token)
            )

        try:
            token = await tokens.get()
            try:
                await send(token)
            except RefusedError:
                # The token may have been revoked, or be from before access was granted.
                await send(await tokens.get(refused=token))
        except TokenError as error:
            raise MailboxError(str(error), _TOKEN_HINT) from None

    def _examine(self) -> None:
        # EXAMINE (RFC 3501 §6.3.2): the server changes nothing, not even \Recent.
        state = self._client.select_folder(self._spec.folder, readonly=True)
        self.uid_validity, self.count = state[b"UIDVALIDITY"], state[b"EXISTS"]
        if b"UIDNEXT" in state:
            self.top_uid = state[b"UIDNEXT"] - 1
        else:
            self.top_uid = max(self._client.search(["UID", "*"]) if self.count else [], default=0)

    async def _search(self, *criteria: object) -> list[int]:
        return sorted(await self._call("search", None, lambda: self._client.search(list(criteria))))

    def _hide(self, *forms: str) -> None:
        # The library's errors hold the `repr` of a reply, in which a quote may be escaped.
        shown = [repr(form.encode())[2:-1] for form in forms]
        shown += [form.replace("'", "\\'") for form in shown]
        self._secrets.update(forms, shown)

    async def _call(self, what: str, hint: str | None, call: Callable[[], T]) -> T:
        def quietly() -> T:
            # At debug level the library logs every line of the session.
            with muted("imapclient.imaplib", "imapclient.imapclient"):
                return call()

        kind = MailboxError
        try:
            async with asyncio.timeout(CALL_SECONDS):
                return await in_own_thread(quietly)
        except TimeoutError:
            cause, hint = f"no answer within {CALL_SECONDS:g}s", _ADDRESS_HINT
        except ssl.SSLCertVerificationError as error:
            cause, hint = f"its certificate is refused: {error.verify_message}", _CERTIFICATE_HINT
        except (OSError, IMAPClient.AbortError) as error:
            cause = str(error)
        except IMAPClient.Error as error:
            kind, cause = RefusedError, str(error)
        except UnicodeEncodeError:
            cause = "this server takes only ASCII there"
        except Exception as error:
            cause = f"the answer is not understood ({type(error).__name__})"
        raise kind(redact(f"could not {what}: {_unwrapped(cause)}", self._secrets), hint)


def _close(client: Any) -> None:
    with suppress(Exception), muted("imapclient.imapclient"):
        client.shutdown()


def _base64(text: str) -> str:
    return b64encode(text.encode()).decode()


def _unwrapped(cause: str) -> str:
    """The library gives some of a server's replies as the `repr` of bytes."""
    return cause[2:-1] if cause.startswith(("b'", 'b"')) else cause
