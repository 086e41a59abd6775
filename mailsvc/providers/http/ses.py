"""Amazon SES, by `SendEmail` of its v2 API: raw MIME, with the recipients given apart."""

import re
from collections.abc import Mapping, Sequence

from mailsvc.mime.read.parts import split_header
from mailsvc.mime.transfer_encodings import line_chunks
from mailsvc.mime.write.headers import LINE_OCTETS
from mailsvc.model.errors import InvalidRequestError
from mailsvc.providers.contract import Fault, Outgoing, ProviderKind, Result, Setting, Setup, Stage
from mailsvc.providers.events.vendors import ID_NAME, SES, with_events
from mailsvc.providers.http import aws
from mailsvc.providers.http.content import UnsupportedError, base64_json, split_recipients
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
)
from mailsvc.providers.smtp.settings import AWS_REGION

_CONFIGURATION_SET = re.compile(r"[A-Za-z0-9_-]{1,64}")
_VERIFY = "Verify the `from` address or its domain with SES, in this `region`."
_SANDBOX = (
    "The account is in the SES sandbox in this `region`, and may mail only verified addresses. "
    "Request production access."
)
# fmt: off
_RULES = (
    Rule(r"daily (message|sending) quota", Fault.QUOTA,
         hint="Ask AWS to raise the account's sending quota."),
    Rule(r"^\d+ (TooManyRequests|Throttling)|maximum sending rate", Fault.THROTTLED,
         hint="Set `rate` to the account's maximum send rate, which counts recipients."),
    Rule(r"^\d+ (AccountSuspended|\w*SendingPaused|LimitExceeded)|sending (is )?(paused|suspended)",
         Fault.PROVIDER, Stage.AUTH, "SES has stopped the account's sending. See its dashboard."),
    Rule(r"^\d+ NotFound|configuration ?set.* does not exist", Fault.PROVIDER, Stage.AUTH,
         "Check that `configuration_set` exists in this `region`."),
    Rule(r"signature (expired|not yet current)|^\d+ RequestExpired", Fault.PROVIDER, Stage.AUTH,
         "Set this host's clock."),
    Rule(r"^\d+ AccessDenied", Fault.PROVIDER, Stage.AUTH,
         "Allow ses:SendEmail and ses:SendRawEmail on the identity and the configuration set."),
    Rule(r"^\d+ (ExpiredToken|IncompleteSignature|InvalidSignature|UnrecognizedClient)",
         Fault.PROVIDER, Stage.AUTH,
         "Check `access_key_id` and `secret_access_key`. SMTP credentials don't work here."),
    Rule(r"^400 MailFromDomainNotVerified", Fault.SENDER, Stage.SENDER,
         "Publish the MX record of the identity's custom MAIL FROM domain."),
    Rule(r"^400 .*(not verified|not have authority)", Fault.SENDER, Stage.SENDER, _VERIFY),
    Rule(r"^400 .*(recipient count exceeds|too many recipients)", Fault.TOO_MANY_RECIPIENTS),
    Rule(r"^400 .*message (length is more|is too long|too large)", Fault.TOO_LARGE,
         hint="Send smaller `attachments`."),
    Rule(r"^400 .*(illegal (file ?name|header)|duplicate header)", Fault.UNSUPPORTED,
         hint="SES refuses some types of attachment, and some headers that occur twice."),
    Rule(r"^400 .*contains a virus", Fault.MESSAGE_FOR_GOOD),
)
# fmt: on


class SesProvider(HttpProvider):
    vendor = "Amazon SES"
    rules = _RULES
    credentials_hint = "Check `access_key_id`, `secret_access_key` and `region`."
    reads_message = False

    def __init__(self, setup: Setup) -> None:
        region = setup.settings["region"]
        if not re.fullmatch(AWS_REGION, region):
            raise InvalidRequestError("region: must be a region's code, such as eu-west-1")
        super().__init__(setup, f"https://email.{region}.amazonaws.com")
        self._signer = aws.RequestSigner(setup, "ses", region)
        self._configuration_set = name = setup.settings["configuration_set"]
        if name and not _CONFIGURATION_SET.fullmatch(name):
            raise InvalidRequestError(
                "configuration_set: must be a name of up to 64 letters, digits, dashes or "
                "underscores, not an ARN"
            )

    def build(self, mail: Outgoing) -> Request:
        data = mail.ascii_data or mail.data
        if not data[: split_header(data)[1]].isascii():
            raise UnsupportedError("headers with unencoded characters other than ASCII")
        if any(max(map(len, chunk.split(b"\r\n"))) > LINE_OCTETS for chunk in line_chunks(data)):
            raise UnsupportedError(f"a line of over {LINE_OCTETS} characters")
        named = split_recipients(mail)
        groups = {"ToAddresses": named.to, "CcAddresses": named.cc, "BccAddresses": named.bcc}
        # `FromEmailAddress` is left out, because SES would write it over the From header.
        fields = {
            "Destination": {k: [one.mailbox for one in v] for k, v in groups.items() if v},
            "Content": {"Raw": {"Data": base64_json(data)}},
            "EmailTags": [{"Name": ID_NAME, "Value": mail.id}],
            "ConfigurationSetName": self._configuration_set,
        }
        return json_request("/v2/email/outbound-emails", fields)

    async def credentials(self, request: Request) -> Mapping[str, str]:
        return await self._signer.headers(self.pool.base_url, request)

    def secrets(self) -> Sequence[str]:
        return self._signer.secrets

    def read_success(self, response: Response, mail: Outgoing) -> dict[str, Result] | None:
        if response.status == 200 and (vendor_id := json_object(response).get("MessageId")):
            return mail.for_all(self.accepted(response, vendor_id))
        return None

    def read_error(self, response: Response) -> str | None:
        answer = json_object(response)
        # The name may come as `namespace#Name:URL`.
        written = response.headers.get("x-amzn-errortype") or answer.get("__type") or ""
        name = str(written).partition(":")[0].rpartition("#")[2]
        return joined(name, answer.get("message") or answer.get("Message"))

    def read_refusals(self, response: Response, mail: Outgoing) -> dict[str, Result]:
        results = super().read_refusals(response, mail)
        result, words = results[mail.recipients[0]], self.read_error(response) or ""
        # The same sentence refuses a sender and, in the sandbox, a recipient.
        is_in_sandbox = result.hint == _VERIFY and any(is_named(to, words) for to in results)
        if is_in_sandbox and not is_named(mail.message.sender.mailbox, words):
            return mail.for_all(Result(result.reply, Fault.PROVIDER, Stage.RECIPIENT, _SANDBOX))
        return results

    async def sign_in(self) -> Result:
        response = await self.call(Request("GET", "/v2/email/account"))
        account = json_object(response)
        if response.status == 403 and "ses:GetAccount" in (self.read_error(response) or ""):
            return self.signed_in("SES knows the key, which may not read the account's state")
        if response.status != 200 or "SendingEnabled" not in account:
            return self.refusal(response)
        if not account["SendingEnabled"]:
            reply, hint = "Sending is switched off for the account", "See the SES dashboard."
            return Result(reply, Fault.PROVIDER, Stage.AUTH, hint)
        is_in_sandbox = account.get("ProductionAccessEnabled") is False
        return self.signed_in(_SANDBOX if is_in_sandbox else "SES accepts the credentials")


_SENDING = ProviderKind(
    title="Amazon SES (HTTPS)",
    description="Sends through the SES API with an IAM access key or this host's role, so it needs "
    "no SMTP port. Set rate to the account's maximum send rate.",
    settings=(
        Setting("region", "Region", required=True, directs_secrets=True, help="Such as eu-west-1."),
        *aws.SETTINGS,
        Setting(
            "configuration_set",
            "Configuration set",
            help="The one whose destination publishes deliveries, bounces and complaints.",
        ),
        *SETTINGS,
    ),
    create=SesProvider,
    max_recipients=50,
    max_bytes=40 * MEGABYTE,
    dkim=False,
)
KIND = with_events(_SENDING, SES)
