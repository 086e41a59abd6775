"""Resend, by `POST /emails`: fields, from which it builds the message."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence

from mailsvc.mime.addresses import display
from mailsvc.mime.media_types import UNKNOWN, guess_type
from mailsvc.mime.write.message import with_placement
from mailsvc.model.errors import quoted
from mailsvc.model.message import Attachment
from mailsvc.providers.contract import Fault, Outgoing, ProviderKind, Result, Setting, Setup, Stage
from mailsvc.providers.events.vendors import ID_NAME, RESEND, with_events
from mailsvc.providers.http.content import (
    UnsupportedError,
    base64_json,
    check_expressible_as_fields,
    single_headers,
    split_recipients,
)
from mailsvc.providers.http.pool import Request, Response
from mailsvc.providers.http.provider import (
    MEGABYTE,
    SETTINGS,
    HttpProvider,
    Rule,
    joined,
    json_object,
    json_request,
    read_key,
)

#: Outcomes that apply to one blind copy only, so the other copies are still offered.
_OF_ONE_COPY = (None, Fault.RECIPIENT_FOR_GOOD, Fault.MESSAGE_FOR_NOW, Fault.UNCONFIRMED)
# fmt: off
_RULES = (
    Rule(r"^\d+ (daily|monthly)_quota_exceeded", Fault.QUOTA, hint="Raise the plan's quota."),
    Rule(r"api key is invalid|^\d+ \w+_api_key", Fault.PROVIDER, Stage.AUTH, "Check `api_key`."),
    Rule(r"only send testing emails", Fault.PROVIDER, Stage.AUTH,
         "Until a domain is verified, Resend mails only the account's owner."),
    Rule(r"domain is not verified|not authorized to send emails from|^\d+ invalid_from_address"
         r"|invalid `from` field", Fault.SENDER, Stage.SENDER,
         "Verify the domain of the `from` address with Resend."),
    Rule(r"^4\d\d \w+: invalid `(to|cc|bcc)` field", Fault.RECIPIENT_FOR_GOOD, Stage.RECIPIENT),
    Rule(r"^4\d\d invalid_attachment", Fault.UNSUPPORTED),
    # Both mean that an earlier attempt reached Resend.
    Rule(r"^409 concurrent_idempotent_requests", Fault.MESSAGE_FOR_NOW),
    Rule(r"^409 invalid_idempotent_request", Fault.UNCONFIRMED),
)
# fmt: on


class ResendProvider(HttpProvider):
    vendor = "Resend"
    rules = _RULES
    credentials_hint = "Check `api_key`, and the account's state in Resend's dashboard."

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, "https://api.resend.com")
        self._key = read_key(setup.settings, "api_key")

    async def offer(self, mail: Outgoing) -> dict[str, Result]:
        named = split_recipients(mail)
        if named.to or named.cc or len(named.bcc) == 1:
            return await super().offer(mail)
        # A request needs a `to`, which all its recipients see, so blind copies go one by one.
        first = named.bcc[0].mailbox
        results = await super().offer(dataclasses.replace(mail, recipients=(first,)))
        later = Result("Resend takes blind copies one at a time", Fault.TOO_MANY_RECIPIENTS)
        return (
            mail.for_all(later if results[first].fault in _OF_ONE_COPY else results[first])
            | results
        )

    def build(self, mail: Outgoing) -> Request:
        check_expressible_as_fields(mail)
        message, named = mail.message, split_recipients(mail)
        if not message.subject:
            raise UnsupportedError("a message with no subject")
        to, cc, bcc = ([display(one) for one in g] for g in (named.to, named.cc, named.bcc))
        fields = {
            "from": display(message.sender),
            "to": to or cc or bcc,
            "cc": to and cc,
            "bcc": (to or cc) and bcc,
            "reply_to": list(map(display, message.reply_to)),
            "subject": message.subject,
            # Given no text at all, Resend would write one from the HTML.
            "text": message.text or "",
            "html": message.html or None,
            "headers": single_headers(mail),
            "attachments": [_attachment(*placed) for placed in with_placement(message)],
            "tags": [{"name": ID_NAME, "value": mail.id}],
        }
        # A retry to fewer recipients is another request, so it needs another key.
        group = hashlib.sha256("\n".join(sorted(mail.recipients)).encode()).hexdigest()
        return json_request("/emails", fields, **{"idempotency-key": f"{mail.id}/{group}"})

    async def credentials(self, request: Request) -> Mapping[str, str]:
        return {"authorization": f"Bearer {self._key}"}

    def secrets(self) -> Sequence[str]:
        return (self._key,)

    def read_success(self, response: Response, mail: Outgoing) -> dict[str, Result] | None:
        if 200 <= response.status < 300 and (vendor_id := json_object(response).get("id")):
            return mail.for_all(self.accepted(response, vendor_id))
        return None

    def read_error(self, response: Response) -> str | None:
        answer = json_object(response)
        return joined(answer.get("name"), answer.get("message"))

    async def sign_in(self) -> Result:
        response = await self.call(Request("GET", "/domains"))
        answer = json_object(response)
        if response.status == 401 and answer.get("name") == "restricted_api_key":
            return self.signed_in("Resend accepts the key, which may only send")
        if response.status != 200 or "data" not in answer:
            return self.refusal(response)
        return self.signed_in("Resend accepts the key")


def _attachment(file: Attachment, inline: bool) -> dict[str, object]:
    expected = guess_type(file.filename, b"").partition(";")[0]
    stated = file.content_type.partition(";")[0].strip().lower()
    if expected not in (UNKNOWN, stated):
        # Resend would accept the mail, and then drop it.
        raise UnsupportedError(
            f"the attachment {quoted(file.filename)} as {stated}, since its name says {expected}"
        )
    return {
        "filename": file.filename,
        "content_type": file.content_type,
        "content": base64_json(file.content),
        **({"content_id": file.content_id} if inline else {}),
    }


_SENDING = ProviderKind(
    title="Resend (HTTPS)",
    description="Sends through Resend's API. Set rate to the team's API rate limit.",
    settings=(Setting("api_key", "API key", required=True, secret=True), *SETTINGS),
    create=ResendProvider,
    rate="10/s",
    max_recipients=50,
    max_bytes=40 * MEGABYTE,
    dkim=False,
)
KIND = with_events(_SENDING, RESEND)
