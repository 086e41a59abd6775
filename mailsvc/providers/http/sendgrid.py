"""SendGrid, by `POST /v3/mail/send`: fields, from which it builds the message."""

import re
from collections.abc import Mapping, Sequence

from mailsvc.mime.media_types import UNKNOWN, split_type
from mailsvc.mime.write.message import with_placement
from mailsvc.model.clock import SECOND
from mailsvc.model.errors import quoted
from mailsvc.model.message import Address, Attachment
from mailsvc.providers.contract import Fault, Outgoing, ProviderKind, Result, Setting, Setup, Stage
from mailsvc.providers.events.vendors import ID_NAME, SENDGRID, with_events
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

_URLS = {"us": "https://api.sendgrid.com", "eu": "https://api.eu.sendgrid.com"}
#: The API reserves the first three, and the last can name other recipients.
_REFUSED_HEADERS = ("received", "x-sg-eid", "x-sg-id", "x-smtpapi")
_ASCII_SUPERSET = re.compile(r"utf-?8|(us-)?ascii|iso-8859-\d+|windows-125\d", re.IGNORECASE)
_PERMISSION = "Check `api_key` and `region`. The key needs the Mail Send permission."
# fmt: off
_RULES = (
    Rule(r"credits exceeded|exceeded your messaging limits", Fault.QUOTA,
         hint="The plan's credits are spent."),
    Rule(r"verified sender identity|^400 from(\.email)?:", Fault.SENDER, Stage.SENDER,
         "Verify the `from` address or authenticate its domain with SendGrid."),
    Rule(r"^400 personalizations\.\d+\.(to|cc|bcc)\.\d+\.email:", Fault.RECIPIENT_FOR_GOOD,
         Stage.RECIPIENT),
    Rule(r"^400 (attachments|headers|reply_to\w*)[.:]", Fault.UNSUPPORTED),
)
# fmt: on


class SendGridProvider(HttpProvider):
    vendor = "SendGrid"
    rules = _RULES
    credentials_hint = _PERMISSION

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, _URLS[setup.settings["region"]])
        self._key = read_key(setup.settings, "api_key")

    def build(self, mail: Outgoing) -> Request:
        check_expressible_as_fields(mail)
        message, headers = mail.message, single_headers(mail)
        if not message.subject:
            raise UnsupportedError("a message with no subject")
        if refused := next((name for name in headers if name.lower() in _REFUSED_HEADERS), None):
            raise UnsupportedError(f"the header {refused}")
        bodies = (("text/plain", message.text), ("text/html", message.html))
        fields = {
            "personalizations": _personalizations(mail),
            "from": _address(message.sender),
            "reply_to_list": [_address(one) for one in dict.fromkeys(message.reply_to)],
            "subject": message.subject,
            "content": [{"type": kind, "value": body} for kind, body in bodies if body],
            "attachments": [_attachment(*placed) for placed in with_placement(message)],
            "headers": headers | {"Message-ID": message.message_id},
            "custom_args": {ID_NAME: mail.id},
        }
        return json_request("/v3/mail/send", fields)

    async def credentials(self, request: Request) -> Mapping[str, str]:
        return {"authorization": f"Bearer {self._key}"}

    def secrets(self) -> Sequence[str]:
        return (self._key,)

    def read_success(self, response: Response, mail: Outgoing) -> dict[str, Result] | None:
        if response.status == 202 and not response.body.lstrip().startswith(b"<"):
            return mail.for_all(self.accepted(response, response.headers.get("x-message-id")))
        return None

    def read_error(self, response: Response) -> str | None:
        errors = json_object(response).get("errors")
        found = [e for e in errors if isinstance(e, dict)] if isinstance(errors, list) else []
        sentences = (joined(error.get("field"), error.get("message")) for error in found)
        return "; ".join(filter(None, sentences)) or None

    def retry_after(self, response: Response) -> float | None:
        reset = response.headers.get("x-ratelimit-reset", "")
        if response.status == 429 and re.fullmatch(r"[0-9]{10}", reset):
            return self.seconds_until(str(max(int(reset) - self.clock.now() // SECOND, 0)))
        return super().retry_after(response)

    async def sign_in(self) -> Result:
        response = await self.call(Request("GET", "/v3/scopes"))
        scopes = json_object(response).get("scopes")
        if response.status != 200 or not isinstance(scopes, list):
            return self.refusal(response)
        if "mail.send" not in scopes:
            return Result("The key may not send mail", Fault.PROVIDER, Stage.AUTH, _PERMISSION)
        return self.signed_in("SendGrid accepts the key, which may send mail")


def _personalizations(mail: Outgoing) -> list[dict[str, list[dict[str, str]]]]:
    """Each needs a `to`. Cc stands in for a missing one, and blind copies alone go one by one."""
    named = split_recipients(mail)
    if not named.to and not named.cc:
        return [{"to": [_address(one)]} for one in named.bcc]
    groups = {"to": named.to or named.cc, "cc": named.to and named.cc, "bcc": named.bcc}
    return [{name: list(map(_address, group)) for name, group in groups.items() if group}]


def _address(address: Address) -> dict[str, str]:
    return {"email": address.mailbox, **({"name": address.name} if address.name else {})}


def _attachment(file: Attachment, inline: bool) -> dict[str, object]:
    name = quoted(file.filename)
    if not file.filename.isascii():
        raise UnsupportedError(f"the file name {name}, which is not all ASCII")
    if not file.content:
        raise UnsupportedError(f"the empty attachment {name}")
    # The API refuses a type with parameters, and labels text with a character set of its choice.
    media_type, parameters = split_type(file.content_type) or (UNKNOWN, [])
    if media_type.startswith("text/") and not file.content.isascii():
        raise UnsupportedError(f"the text attachment {name}, which is not all ASCII")
    for key, value in parameters:
        if not (key == "charset" and _ASCII_SUPERSET.fullmatch(value)):
            raise UnsupportedError(f"the parameter {key} in the content type of {name}")
    return {
        "filename": file.filename,
        "type": media_type,
        "content": base64_json(file.content),
        "disposition": "inline" if inline else "attachment",
        **({"content_id": file.content_id} if inline else {}),
    }


_SENDING = ProviderKind(
    title="SendGrid (HTTPS)",
    description="Sends through SendGrid's API, with an API key that has the Mail Send permission.",
    settings=(
        Setting("api_key", "API key", required=True, secret=True),
        Setting("region", "Region", default="us", choices=tuple(_URLS), directs_secrets=True),
        *SETTINGS,
    ),
    create=SendGridProvider,
    max_recipients=1000,
    max_bytes=30 * MEGABYTE,
    dkim=False,
)
KIND = with_events(_SENDING, SENDGRID)
