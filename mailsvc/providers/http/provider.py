"""What every HTTPS provider does: builds a request, posts it once, and reads the reply.

A vendor's file subclasses `HttpProvider` with its request, its replies and its table of refusals.
"""

import asyncio
import dataclasses
import re
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import msgspec

from mailsvc.mime.addresses import address_key
from mailsvc.model import limits
from mailsvc.model.clock import SECOND
from mailsvc.model.errors import InvalidRequestError
from mailsvc.outbound.reply import reply_for_status
from mailsvc.providers.contract import Fault, Outgoing, Provider, Result, Setting, Setup, Stage
from mailsvc.providers.http.content import UnsupportedError
from mailsvc.providers.http.pool import NoResponseError, Pool, Request, Response
from mailsvc.providers.oauth2 import is_safe_url
from mailsvc.providers.redaction import redact

MEGABYTE = 1024 * 1024
SETTINGS = (
    Setting(
        "base_url",
        "Base URL",
        directs_secrets=True,
        help="Only for a gateway or a stand-in. By default the vendor's own.",
    ),
    Setting("timeout", "Timeout", "duration", default="60s", help="For each reply."),
)

_LONGEST_TIMEOUT = 600
#: A whole send may take this many timeouts, for a slow upload.
_TIMEOUTS_PER_SEND = 15
#: More of a reply than is shown, and little enough to search quickly.
_REPLY_CHARACTERS = 16_000
_KEY = re.compile(r"[!-~]+")
_VENDOR_ID = re.compile(r"[!-~]{1,255}")
_MAILBOX = re.compile(r"(?<![^\s<,;:(])[^\s<,;:(@]++@[\w.-]*+")


@dataclass(frozen=True, slots=True)
class Rule:
    """What a refusal means. `pattern` is searched for in `STATUS WORDS`, ignoring case."""

    pattern: str
    fault: Fault
    stage: Stage = Stage.DATA
    hint: str | None = None


_NOT_THE_API = Rule(
    "",
    Fault.PROVIDER,
    Stage.CONNECT,
    "Check `base_url` and `region`, and the vendor's status page.",
)
#: Tried after the vendor's own rules.
_BY_STATUS = (
    Rule("^402", Fault.PROVIDER, Stage.AUTH, "Check the account's plan and billing."),
    Rule("^413", Fault.TOO_LARGE, hint="Send smaller `attachments`, or lower `max_bytes`."),
    Rule("^429", Fault.THROTTLED, hint="Lower `rate` or `connections`."),
    Rule("^(5|408)", Fault.PROVIDER, Stage.CONNECT, "Check the vendor's status page."),
    dataclasses.replace(_NOT_THE_API, pattern="^([123]|40[4-7]|41[01457]|42[16]|431)"),
)


class HttpProvider(Provider):
    vendor: ClassVar[str]
    #: The first that matches decides.
    rules: ClassVar[Sequence[Rule]]
    #: For a 401 or 403 that no rule explains.
    credentials_hint: ClassVar[str]
    #: Whether the part of an address before the @ may hold other characters than ASCII.
    takes_utf8_mailboxes: ClassVar[bool] = False

    def __init__(self, setup: Setup, vendor_url: str) -> None:
        timeout = setup.settings["timeout"]
        if timeout > _LONGEST_TIMEOUT:
            raise InvalidRequestError("timeout: must be at most 10m")
        self.time_limit = _TIMEOUTS_PER_SEND * timeout
        self.clock = setup.clock
        self.pool = Pool(_read_base_url(setup.settings["base_url"] or vendor_url), timeout)

    @abstractmethod
    def build(self, mail: Outgoing) -> Request:
        """The request that sends the mail. It may run in a thread, or raise `UnsupportedError`."""

    @abstractmethod
    async def credentials(self, request: Request) -> Mapping[str, str]:
        """The headers that authorize the request. It may raise `NoResponseError`."""

    @abstractmethod
    def secrets(self) -> Sequence[str]:
        """Each form of each secret that a reply might quote."""

    @abstractmethod
    def read_success(self, response: Response, mail: Outgoing) -> dict[str, Result] | None:
        """None unless the response is the one by which the vendor accepts a message."""

    @abstractmethod
    def read_error(self, response: Response) -> str | None:
        """The vendor's code and words. None unless the response has the form of its errors."""

    async def send(self, mail: Outgoing) -> dict[str, Result]:
        refused = self._non_ascii_refusals(mail)
        if len(refused) == len(mail.recipients):
            return refused
        if refused:
            others = tuple(to for to in mail.recipients if to not in refused)
            mail = dataclasses.replace(mail, recipients=others)
        return refused | await self.offer(mail)

    async def offer(self, mail: Outgoing) -> dict[str, Result]:
        try:
            is_large = len(mail.data) >= limits.LARGE_BYTES
            request = await asyncio.to_thread(self.build, mail) if is_large else self.build(mail)
            response = await self.call(request, mail.handing_over)
        except UnsupportedError as error:
            return mail.for_all(self._unsupported(str(error)))
        except NoResponseError as error:
            return mail.for_all(error.result)
        taken = None if response.flaw else self.read_success(response, mail)
        return taken or self.read_refusals(response, mail)

    async def check(self) -> Result:
        try:
            result = await self.sign_in()
        except NoResponseError as error:
            result = error.result
        # With no message in it, a refusal can only be about the account.
        is_account = result.fault in (None, Fault.THROTTLED, Fault.QUOTA)
        return result if is_account else dataclasses.replace(result, fault=Fault.PROVIDER)

    @abstractmethod
    async def sign_in(self) -> Result:
        """Tries the credentials with a request that sends nothing."""

    async def close(self) -> None:
        await self.pool.close()

    async def call(
        self, request: Request, handing_over: Callable[[], None] = lambda: None
    ) -> Response:
        headers = {**request.headers, **await self.credentials(request)}
        return await self.pool.request(dataclasses.replace(request, headers=headers), handing_over)

    def accepted(self, response: Response, vendor_id: object, words: str = "") -> Result:
        given = self.hide(vendor_id) if isinstance(vendor_id, str) else ""
        known = given if _VENDOR_ID.fullmatch(given) else None
        reply = " ".join(filter(None, (str(response.status), words or "Accepted", known)))
        return Result(self.hide(reply), provider_message_id=known)

    def signed_in(self, words: str) -> Result:
        return Result(self.hide(words), stage=Stage.AUTH)

    def refusal(self, response: Response) -> Result:
        words = None if response.flaw else self.read_error(response)
        reply = f"{response.status} {words or _describe(response)}"[:_REPLY_CHARACTERS]
        # An address such as quota@example.com must not match a rule.
        searched = _MAILBOX.sub("@", reply) if words else str(response.status)
        rules = (
            *(self.rules if words else ()),
            Rule("^40[13]", Fault.PROVIDER, Stage.AUTH, self.credentials_hint),
            *_BY_STATUS,
            Rule("", Fault.UNKNOWN) if words else _NOT_THE_API,
        )
        rule = next(r for r in rules if re.search(r.pattern, searched, re.IGNORECASE | re.DOTALL))
        is_asked_to_wait = rule.fault in (Fault.THROTTLED, Fault.QUOTA)
        wait = self.retry_after(response) if is_asked_to_wait else None
        return Result(self.hide(reply), rule.fault, rule.stage, rule.hint, wait)

    def retry_after(self, response: Response) -> float | None:
        return self.seconds_until(response.headers.get("retry-after", ""))

    def seconds_until(self, when: str) -> float | None:
        """`when` is a number of seconds or an HTTP date."""
        wait = reply_for_status(429, when[:100], self.clock.now()).retry_after
        return wait and wait / SECOND

    def hide(self, text: str) -> str:
        return redact(text[:_REPLY_CHARACTERS], self.secrets())

    def read_refusals(self, response: Response, mail: Outgoing) -> dict[str, Result]:
        result = self.refusal(response)
        if result.fault is not Fault.RECIPIENT_FOR_GOOD or len(mail.recipients) == 1:
            return mail.for_all(result)
        # One bad address fails the whole request, so the others are offered again. If the reply
        # does not name it, TOO_MANY_RECIPIENTS splits the group until that address is alone.
        words = self.read_error(response) or ""
        again = dataclasses.replace(result, fault=Fault.TOO_MANY_RECIPIENTS, hint=None)
        return {to: result if is_named(to, words) else again for to in mail.recipients}

    def _non_ascii_refusals(self, mail: Outgoing) -> dict[str, Result]:
        if self.takes_utf8_mailboxes:
            return {}
        cause = "an address with other characters than ASCII before the @"
        for address in (mail.message.sender, *mail.message.reply_to):
            if not address.mailbox.isascii():
                return mail.for_all(self._unsupported(f"{cause} ({address.mailbox})"))
        return {to: self._unsupported(cause) for to in mail.recipients if not to.isascii()}

    def _unsupported(self, what: str) -> Result:
        hint = "Change the message, or add a provider that can carry it, such as an SMTP one."
        return Result(self.hide(f"{self.vendor} cannot carry {what}"), Fault.UNSUPPORTED, hint=hint)


def json_request(path: str, fields: Mapping[str, Any], **headers: str) -> Request:
    """A POST of the fields that are neither None nor an empty list or object."""
    body = {name: value for name, value in fields.items() if value not in (None, [], {})}
    return Request(
        "POST", path, msgspec.json.encode(body), {"content-type": "application/json", **headers}
    )


def json_object(response: Response) -> dict[str, Any]:
    """The body, or an empty dict if it is not a JSON object."""
    try:
        return msgspec.json.decode(response.body, type=dict)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return {}


def joined(*words: object) -> str | None:
    """Joins the non-empty strings with colons, and ignores other values."""
    return ": ".join(word for word in words if word and isinstance(word, str)) or None


def is_named(mailbox: str, words: str) -> bool:
    """Whether a vendor's sentence has this address in it, and not only as a part of another."""
    key, text = address_key(mailbox), address_key(words[:_REPLY_CHARACTERS])
    whole = rf"""(?:^|[\s<,;:(\[])['"`]?{re.escape(key)}(?!\.?[\w-])"""
    return key in text and bool(re.search(whole, text))


def read_key(settings: Mapping[str, Any], name: str) -> str:
    """A setting that goes in a header, without the blanks that pasting leaves round it."""
    key: str = settings[name].strip()
    if not _KEY.fullmatch(key):
        raise InvalidRequestError(f"{name}: must be printable ASCII, with no spaces")
    return key


def _read_base_url(url: str) -> str:
    url = url.strip()
    if not (is_safe_url(url) and url.isascii()) or "?" in url or "#" in url:
        raise InvalidRequestError(
            "base_url: must be an https:// URL in ASCII, with no password or query "
            "(http:// is allowed on loopback only)"
        )
    return url


def _describe(response: Response) -> str:
    """Describes a response that is not in the API's error format, such as a proxy's page."""
    if 300 <= response.status < 400:
        return "The reply is a redirect, which is not followed"
    if response.flaw:
        return f"The reply {response.flaw}"
    text = " ".join(response.body[:_REPLY_CHARACTERS].decode(errors="replace").split())
    if text.startswith("<"):
        return "The reply is a web page, not an answer of the API"
    return f"The reply is not an answer of the API: {text}" if text else "The reply is empty"
