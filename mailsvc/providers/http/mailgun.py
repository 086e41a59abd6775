"""Mailgun, by `messages.mime`: raw MIME, with the recipients given apart."""

import base64
import re
from collections.abc import Mapping, Sequence
from secrets import token_hex

from mailsvc.mime.addresses import ascii_domain
from mailsvc.mime.read.parts import split_header
from mailsvc.providers.contract import Fault, Outgoing, ProviderKind, Result, Setting, Setup, Stage
from mailsvc.providers.events.vendors import ID_NAME, MAILGUN, with_events
from mailsvc.providers.http.pool import Request, Response
from mailsvc.providers.http.provider import (
    MEGABYTE,
    SETTINGS,
    HttpProvider,
    Rule,
    joined,
    json_object,
    read_key,
)

_URLS = {"us": "https://api.mailgun.net", "eu": "https://api.eu.mailgun.net"}
_TRY_AGAIN = re.compile(r"try again after (\d+(?= sec)|\w{3}, [\w :]{20} \w{3})")
_ACCOUNT = "See the state of the account and of `domain` in Mailgun's dashboard."
# fmt: off
_RULES = (
    Rule(r"large batches|too many recipients", Fault.TOO_MANY_RECIPIENTS),
    Rule(r"daily \w+ limit|(per|a|/) (day|month)|monthly", Fault.QUOTA,
         hint="Raise the plan's limit."),
    Rule(r"^42[09]|try again after|probation", Fault.THROTTLED,
         hint="Lower `rate`, or ask Mailgun to lift the account's limit."),
    Rule(r"sandbox|test purposes|authorized recipients", Fault.PROVIDER, Stage.AUTH,
         "A sandbox domain or a free account may mail only its authorized recipients."),
    Rule(r"not allowed to send|activate your|unverified|not verified|disabled|suspended",
         Fault.PROVIDER, Stage.AUTH, _ACCOUNT),
    Rule(r"^404|domain not found", Fault.PROVIDER, Stage.AUTH, "Check `domain` and `region`."),
    Rule(r"^400 '?to'? parameter is not a valid", Fault.RECIPIENT_FOR_GOOD, Stage.RECIPIENT),
    Rule(r"^400 '?from'? parameter", Fault.SENDER, Stage.SENDER, "Check the `from` address."),
    Rule(r"^400 .*(too (large|big)|size exceeds)", Fault.TOO_LARGE,
         hint="Send smaller `attachments`."),
)
# fmt: on


class MailgunProvider(HttpProvider):
    vendor = "Mailgun"
    rules = _RULES
    credentials_hint = "Check `api_key`, and that `domain` belongs to this `region`."
    takes_utf8_mailboxes = True
    reads_message = False

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, _URLS[setup.settings["region"]])
        self._domain = ascii_domain(setup.settings["domain"].strip(), "domain")
        self._path = f"/v3/{self._domain}/messages.mime"
        self._key = read_key(setup.settings, "api_key")
        self._login = base64.b64encode(f"api:{self._key}".encode()).decode()

    def build(self, mail: Outgoing) -> Request:
        data = mail.data
        if not mail.message.to and all(name != b"to" for name, _ in split_header(data)[0]):
            # Mailgun may fill in a missing To from `to`, which holds the blind copies too.
            data = b"To: undisclosed-recipients:;\r\n" + data
        parts = {
            'name="to"': ",".join(mail.recipients).encode(),
            f'name="v:{ID_NAME}"': mail.id.encode(),
            'name="message"; filename="mail.eml"\r\nContent-Type: application/octet-stream': data,
        }
        boundary, pieces = token_hex(16), []
        for names, value in parts.items():  # RFC 7578
            head = f"--{boundary}\r\nContent-Disposition: form-data; {names}\r\n\r\n"
            pieces += [head.encode(), value, b"\r\n"]
        body = b"".join([*pieces, f"--{boundary}--\r\n".encode()])
        headers = {"content-type": f"multipart/form-data; boundary={boundary}"}
        return Request("POST", self._path, body, headers)

    async def credentials(self, request: Request) -> Mapping[str, str]:
        return {"authorization": f"Basic {self._login}"}

    def secrets(self) -> Sequence[str]:
        return self._key, self._login

    def read_success(self, response: Response, mail: Outgoing) -> dict[str, Result] | None:
        # A wrong path gets a 200 too, with a slogan. Events give the id without its brackets.
        if response.status == 200 and isinstance(given := json_object(response).get("id"), str):
            return mail.for_all(self.accepted(response, given.strip("<>"), "Queued"))
        return None

    def read_error(self, response: Response) -> str | None:
        if response.status in (401, 403) and response.body.strip() == b"Forbidden":
            return "Forbidden"
        return joined(json_object(response).get("message"))

    def retry_after(self, response: Response) -> float | None:
        stated = _TRY_AGAIN.search(self.read_error(response) or "")
        return self.seconds_until(stated[1]) if stated else super().retry_after(response)

    async def sign_in(self) -> Result:
        response = await self.call(Request("GET", f"/v3/domains/{self._domain}"))
        if response.status == 200 and isinstance(
            found := json_object(response).get("domain"), dict
        ):
            state = "disabled" if found.get("is_disabled") else found.get("state", "active")
            if state == "active":
                return self.signed_in("Mailgun accepts the key, and the domain is active")
            return Result(self.hide(f"The domain is {state}"), Fault.PROVIDER, Stage.AUTH, _ACCOUNT)
        if response.status in (401, 403):
            # A domain's sending key can only send, so post an empty request: a 400 shows that the
            # key was accepted.
            response = await self.call(Request("POST", self._path))
            if response.status == 400 and self.refusal(response).fault is not Fault.PROVIDER:
                return self.signed_in("Mailgun accepts the key, which may only send")
        return self.refusal(response)


_SENDING = ProviderKind(
    title="Mailgun (HTTPS)",
    description="Sends through Mailgun's API, with the account's API key or the domain's sending "
    "key.",
    settings=(
        Setting("domain", "Sending domain", required=True, help="Such as mg.example.com."),
        Setting("api_key", "API key", required=True, secret=True),
        Setting("region", "Region", default="us", choices=tuple(_URLS), directs_secrets=True),
        *SETTINGS,
    ),
    create=MailgunProvider,
    max_recipients=1000,
    max_bytes=25 * MEGABYTE,
)
KIND = with_events(_SENDING, MAILGUN)
