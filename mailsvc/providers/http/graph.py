"""Microsoft Graph, by `sendMail`: raw MIME, which goes to whomever its headers name."""

import re
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from urllib.parse import quote

from mailsvc.mime.read.parts import split_header
from mailsvc.mime.write.headers import address_header
from mailsvc.model.errors import InvalidRequestError
from mailsvc.providers import oauth2
from mailsvc.providers.contract import Fault, Outgoing, ProviderKind, Result, Setting, Setup, Stage
from mailsvc.providers.http.content import (
    UnsupportedError,
    base64_pieces,
    has_senders_signature,
    split_recipients,
)
from mailsvc.providers.http.pool import NoResponseError, Request, Response
from mailsvc.providers.http.provider import SETTINGS, HttpProvider, Rule, joined, json_object

_APP_SCOPE = "https://graph.microsoft.com/.default"
_USER_SCOPE = "https://graph.microsoft.com/Mail.Send offline_access"
_MAILBOX = re.compile(r"[^\s@/]{1,200}@[\w.-]{1,253}|[0-9A-Fa-f-]{36}")
_TOKEN_HINT = "Check the `oauth2` settings. A client secret lasts at most two years."
# fmt: off
_RULES = (
    Rule(r"^\d+ ErrorSendAsDenied", Fault.SENDER, Stage.SENDER,
         "Send from `mailbox`, or give it the Send As permission for the `from` address."),
    Rule(r"^\d+ Error(ExceededMessageLimit|SubmissionQuotaExceeded)", Fault.QUOTA,
         hint="A mailbox may send to 10,000 recipients a day."),
    Rule(r"^\d+ (\w*Throttled|MailboxConcurrency|Error(ServerBusy|ExceededHourlyMessageLimit))",
         Fault.THROTTLED, hint="A mailbox takes 4 `connections`, and a `rate` of 30/m."),
    Rule(r"^\d+ Error(Send)?QuotaExceeded", Fault.PROVIDER,
         hint="The mailbox is full. Graph keeps a copy of each message in Sent Items."),
    Rule(r"^\d+ Error(AccountSuspend|AccountDisabled|MessageSubmissionBlocked)", Fault.PROVIDER,
         Stage.AUTH, "Microsoft has blocked the mailbox. See Restricted entities in Defender."),
    Rule(r"^\d+ (MailboxNot\w+|Error(InvalidUser|NonExistentMailbox)|\w*ResourceNotFound)",
         Fault.PROVIDER, Stage.AUTH, "Check that `mailbox` exists and has an Exchange licence."),
    Rule(r"^\d+ ErrorExceededMaxRecipientLimit", Fault.TOO_MANY_RECIPIENTS),
    Rule(r"^\d+ ErrorMessageSizeExceeded", Fault.TOO_LARGE, hint="Send smaller `attachments`."),
    Rule(r"^400 ErrorInvalidRecipients", Fault.RECIPIENT_FOR_GOOD, Stage.RECIPIENT),
    Rule(r"^400 ErrorMimeContent", Fault.UNSUPPORTED, hint="Exchange cannot read this MIME."),
)
# fmt: on


class GraphProvider(HttpProvider):
    vendor = "Microsoft Graph"
    rules = _RULES
    credentials_hint = (
        "Give the application the Mail.Send permission for `mailbox`, with an admin's consent."
    )
    reads_message = False

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, "https://graph.microsoft.com")
        settings = setup.settings
        mailbox = settings["mailbox"].strip()
        if not _MAILBOX.fullmatch(mailbox):
            raise InvalidRequestError("mailbox: must be a user's sign-in address or object id")
        self._path = f"/v1.0/users/{quote(mailbox, safe='@')}/sendMail"
        scope = _USER_SCOPE if settings["oauth2.refresh_token"] else _APP_SCOPE
        grant = oauth2.read_grant({**settings, "oauth2.scope": settings["oauth2.scope"] or scope})
        assert grant
        self._tokens = oauth2.Tokens(grant, setup, timeout=settings["timeout"], ca_file=None)
        self._secrets = [secret for secret in (grant.client_secret, grant.refresh_token) if secret]
        self._used: deque[str] = deque(maxlen=8)

    def build(self, mail: Outgoing) -> Request:
        body = b"".join(base64_pieces(_readdressed(mail)))
        return Request("POST", self._path, body, {"content-type": "text/plain"})

    async def credentials(self, request: Request) -> Mapping[str, str]:
        return {"authorization": f"Bearer {await self._token()}"}

    async def call(
        self, request: Request, handing_over: Callable[[], None] = lambda: None
    ) -> Response:
        token = await self._token()
        response = await super().call(request, handing_over)
        # A token can be revoked before its time. Nothing was sent, so sign in again, once.
        if response.status == 401 and await self._token(refused=token) != token:
            return await super().call(request, handing_over)
        return response

    def secrets(self) -> Sequence[str]:
        return [*self._secrets, *self._used]

    def read_success(self, response: Response, mail: Outgoing) -> dict[str, Result] | None:
        is_taken = response.status == 202 and not response.body.lstrip().startswith(b"<")
        return mail.for_all(self.accepted(response, None)) if is_taken else None

    def read_error(self, response: Response) -> str | None:
        error = json_object(response).get("error")
        return joined(error.get("code"), error.get("message")) if isinstance(error, dict) else None

    async def sign_in(self) -> Result:
        await self._token()
        # Mail.Send permits no other request than a send.
        return self.signed_in("Got an access token; only a test mail shows that it may send")

    async def close(self) -> None:
        await super().close()
        await self._tokens.close()

    async def _token(self, refused: str | None = None) -> str:
        try:
            token = await self._tokens.get(refused=refused)
        except oauth2.TokenError as error:
            result = Result(str(error), Fault.PROVIDER, Stage.AUTH, _TOKEN_HINT)
            raise NoResponseError(result) from None
        if token not in self._used:
            self._used.append(token)
        return token


def _readdressed(mail: Outgoing) -> bytes:
    """The message with To, Cc and Bcc naming exactly those who are to get this attempt.

    The headers are always rewritten, so that Exchange can't parse an extra recipient out of them.
    Exchange removes Bcc before it delivers.
    """
    data = mail.ascii_data or mail.data
    fields, _ = split_header(data)
    if any(name in (b"resent-to", b"resent-cc", b"resent-bcc") for name, _ in fields):
        raise UnsupportedError("Resent-To or Resent-Cc, which Exchange might deliver to")
    if has_senders_signature(fields):
        raise UnsupportedError("a message that its sender has signed with DKIM")
    named = split_recipients(mail)
    groups = (("To", named.to), ("Cc", named.cc), ("Bcc", named.bcc))
    written = "".join(address_header(name, group) for name, group in groups if group)
    kept = b"".join(raw for name, raw in fields if name not in (b"to", b"cc", b"bcc"))
    rest = memoryview(data)[sum(len(raw) for _, raw in fields) :]
    return b"".join([kept, written.encode(), rest])


KIND = ProviderKind(
    title="Microsoft 365 (Graph)",
    description="Sends as one mailbox through Microsoft Graph, where SMTP AUTH is turned off. The "
    "application needs the Mail.Send permission.",
    settings=(
        Setting("mailbox", "Mailbox", required=True, help="The sender's sign-in address or id."),
        *oauth2.SETTINGS,
        *SETTINGS,
    ),
    create=GraphProvider,
    connections=4,
    rate="30/m",
    max_recipients=500,
    # In base64, with a Bcc header, this fits the 4 MB of a request.
    max_bytes=3_000_000,
    dkim=False,
)
