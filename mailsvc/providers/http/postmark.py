"""Postmark, by `POST /email`: fields, from which it builds the message."""

import re
from collections.abc import Mapping, Sequence

from mailsvc.mime.addresses import display
from mailsvc.mime.write.message import with_placement
from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.message import Address, Attachment
from mailsvc.providers.contract import Fault, Outgoing, ProviderKind, Result, Setting, Setup, Stage
from mailsvc.providers.events.vendors import ID_NAME, POSTMARK, with_events
from mailsvc.providers.http.content import (
    base64_json,
    check_expressible_as_fields,
    split_recipients,
)
from mailsvc.providers.http.pool import Request, Response
from mailsvc.providers.http.provider import (
    MEGABYTE,
    SETTINGS,
    HttpProvider,
    Rule,
    is_named,
    joined,
    json_object,
    json_request,
    read_key,
)

_STREAM = re.compile(r"[A-Za-z0-9_-]{1,100}")
_INACTIVE = "Postmark has suppressed the address. Reactivate it in the stream's suppressions."
# fmt: off
_RULES = (
    Rule(r"^\d+ ErrorCode 10:", Fault.PROVIDER, Stage.AUTH,
         "Check `server_token`: it is the server's API token, not the account's."),
    Rule(r"^\d+ ErrorCode 100:", Fault.PROVIDER, Stage.CONNECT, "Postmark is under maintenance."),
    Rule(r"^\d+ ErrorCode (40[01]:|300: (invalid|error parsing) 'From')", Fault.SENDER,
         Stage.SENDER, "Confirm a sender signature for the `from` address, or verify its domain."),
    Rule(r"^\d+ ErrorCode 405:", Fault.QUOTA, hint="The account has run out of credits."),
    Rule(r"^\d+ ErrorCode 406:", Fault.RECIPIENT_FOR_GOOD, Stage.RECIPIENT, _INACTIVE),
    Rule(r"^\d+ ErrorCode 411:", Fault.UNSUPPORTED, hint="Postmark forbids this type of file."),
    Rule(r"^\d+ ErrorCode 41[23]:", Fault.PROVIDER, Stage.AUTH,
         "Postmark has not approved the account, or has stopped its sending."),
    Rule(r"^\d+ ErrorCode 12\d\d:", Fault.PROVIDER, Stage.AUTH, "Check `message_stream`."),
    Rule(r"^\d+ ErrorCode 1480:", Fault.PROVIDER, Stage.AUTH,
         "Add this host's IP address to those that the Postmark server allows."),
    Rule(r"^\d+ ErrorCode 300: (invalid|error parsing) '(To|Cc|Bcc)'", Fault.RECIPIENT_FOR_GOOD,
         Stage.RECIPIENT),
    Rule(r"^\d+ ErrorCode 300: .*(maximum|too many).* recipients", Fault.TOO_MANY_RECIPIENTS),
    Rule(r"^\d+ ErrorCode 300: .*(too (large|long)|exceed)", Fault.TOO_LARGE,
         hint="Postmark takes 10 MB in all, and 5 MB for each body."),
)
# fmt: on


class PostmarkProvider(HttpProvider):
    vendor = "Postmark"
    rules = _RULES
    credentials_hint = "Check `server_token`."

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, "https://api.postmarkapp.com")
        self._token = read_key(setup.settings, "server_token")
        self._stream = setup.settings["message_stream"]
        if not _STREAM.fullmatch(self._stream):
            raise InvalidRequestError("message_stream: must be a stream's id, such as outbound")

    def build(self, mail: Outgoing) -> Request:
        check_expressible_as_fields(mail)
        message, named = mail.message, split_recipients(mail)
        headers = [*message.headers, ("Message-ID", message.message_id)]
        if all(name.lower() != "x-pm-keepid" for name, _ in headers):
            headers.append(("X-PM-KeepID", "true"))
        fields = {
            "From": display(message.sender),
            "To": _listed(named.to),
            "Cc": _listed(named.cc),
            "Bcc": _listed(named.bcc),
            "ReplyTo": _listed(message.reply_to),
            "Subject": message.subject,
            "TextBody": message.text or None,
            "HtmlBody": message.html or None,
            "Headers": [{"Name": name, "Value": value} for name, value in headers],
            "Attachments": [_attachment(*placed) for placed in with_placement(message)],
            "Metadata": {ID_NAME: mail.id},
            "MessageStream": self._stream,
        }
        return json_request("/email", fields)

    async def credentials(self, request: Request) -> Mapping[str, str]:
        return {"x-postmark-server-token": self._token}

    def secrets(self) -> Sequence[str]:
        return (self._token,)

    def read_success(self, response: Response, mail: Outgoing) -> dict[str, Result] | None:
        answer = json_object(response)
        if response.status != 200 or answer.get("ErrorCode") or not answer.get("MessageID"):
            return None
        taken = self.accepted(response, answer["MessageID"])
        # Only this sentence tells of recipients whom it skipped.
        inactive = str(answer.get("Message")).partition("inactive addresses")[2]
        reply = "Postmark did not send to this address, which it has marked as inactive"
        skipped = Result(reply, Fault.RECIPIENT_FOR_GOOD, Stage.RECIPIENT, _INACTIVE)
        return {to: skipped if is_named(to, inactive) else taken for to in mail.recipients}

    def read_error(self, response: Response) -> str | None:
        answer = json_object(response)
        code = answer.get("ErrorCode")
        return joined(isinstance(code, int) and f"ErrorCode {code}", answer.get("Message"))

    async def sign_in(self) -> Result:
        response = await self.call(Request("GET", "/server"))
        server = json_object(response)
        if response.status != 200 or "ID" not in server:
            return self.refusal(response)
        if server.get("DeliveryType") == "Sandbox":
            return self.signed_in("The token is that of a sandbox server, which delivers nothing")
        return self.signed_in("Postmark accepts the token")


def _listed(addresses: Sequence[Address]) -> str | None:
    return ", ".join(map(display, addresses)) or None


def _attachment(file: Attachment, inline: bool) -> dict[str, object]:
    return {
        "Name": file.filename,
        "ContentType": file.content_type,
        "Content": base64_json(file.content),
        **({"ContentID": f"cid:{file.content_id}"} if inline else {}),
    }


_SENDING = ProviderKind(
    title="Postmark (HTTPS)",
    description="Sends through Postmark's API, with a server's API token.",
    settings=(
        Setting("server_token", "Server token", required=True, secret=True),
        Setting(
            "message_stream",
            "Message stream",
            default="outbound",
            help="The stream's id. Bulk mail belongs in a broadcast stream.",
        ),
        *SETTINGS,
    ),
    create=PostmarkProvider,
    max_recipients=50,
    max_bytes=10 * MEGABYTE,
    dkim=False,
)
KIND = with_events(_SENDING, POSTMARK)
