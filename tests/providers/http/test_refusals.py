"""Whose fault each vendor's refusals are, and what `check` makes of an account."""

from email.utils import formatdate

import pytest

from mailsvc.providers.contract import Fault
from mailsvc.testing.conformance import outgoing
from tests.support.vendors import VENDORS, Answer, Graph, Postmark, Resend, SendGrid, Ses

ADA, BO = "ada@example.com", "bo@example.com"
UNVERIFIED = "Email address is not verified. These identities failed the check in region X: "


def mailgun(status, message):
    return Answer(status, {"message": message})


def barred(status, cause):
    return mailgun(status, f"Domain mg.example.com is not allowed to send: {cause}")


# fmt: off
#: A refusal, its fault, and a word of its hint.
REFUSALS = {
    "ses_api": [
        (Ses.error(429, "TooManyRequestsException", "Daily message quota exceeded."), "quota", ""),
        (Ses.error(400, "ThrottlingException", "Rate exceeded"), "throttled", "`rate`"),
        (Ses.error(400, "AccountSuspendedException", ""), "provider", "stopped"),
        (Ses.error(400, "SendingPausedException", "Paused."), "provider", "stopped"),
        (Ses.error(400, "MessageRejected", "Sending suspended for this account."), "provider", ""),
        (Ses.error(404, "NotFoundException", "No such set."), "provider", "configuration_set"),
        (Ses.error(403, "InvalidSignatureException", "Signature expired: 1"), "provider", "clock"),
        (Ses.error(403, "AccessDeniedException", "Not authorized"), "provider", "ses:SendEmail"),
        (Answer(400, {"__type": "a.b#ExpiredTokenException"}), "provider", "access_key_id"),
        (Ses.error(400, "MessageRejected", UNVERIFIED + ADA), "provider", "sandbox"),
        (Ses.error(400, "MessageRejected", f"{UNVERIFIED}{ADA}, S <shop@example.com>"),
         "sender", "Verify"),
        (Ses.error(400, "MailFromDomainNotVerifiedException", "No."), "sender", "MAIL FROM"),
        (Ses.error(400, "BadRequestException", "Recipient count exceeds 50."),
         "too_many_recipients", ""),
        (Ses.error(400, "BadRequestException", "Message length is more than 41943040 bytes long"),
         "too_large", "attachments"),
        (Ses.error(400, "BadRequestException", "Illegal filename 'a.exe'."), "unsupported", ""),
        (Ses.error(400, "MessageRejected", "Message contains a virus."), "message_for_good", ""),
        (Ses.error(400, "MessageRejected", "Rejected."), "unknown", ""),
    ],
    "microsoft_graph": [
        (Graph.error(403, "ErrorAccessDenied", "Access is denied."), "provider", "Mail.Send"),
        (Graph.error(403, "ErrorSendAsDenied"), "sender", "Send As"),
        (Graph.error(404, "MailboxNotEnabledForRESTAPI"), "provider", "`mailbox`"),
        (Graph.error(404, "ErrorInvalidUser"), "provider", "`mailbox`"),
        (Graph.error(400, "ErrorQuotaExceeded"), "provider", "full"),
        (Graph.error(403, "ErrorMessageSubmissionBlocked"), "provider", "blocked"),
        (Graph.error(429, "ErrorExceededMessageLimit"), "quota", "a day"),
        (Graph.error(503, "ErrorServerBusy"), "throttled", "`rate`"),
        (Graph.error(400, "ErrorMessageSizeExceeded"), "too_large", ""),
        (Graph.error(400, "ErrorInvalidRecipients"), "recipient_for_good", ""),
        (Graph.error(400, "ErrorMimeContentInvalid"), "unsupported", ""),
        (Graph.error(400, "ErrorOfAnotherKind"), "unknown", ""),
    ],
    "mailgun_api": [
        (Answer(401, b"Forbidden"), "provider", "`region`"),
        (mailgun(404, "Domain not found: mg.example.com"), "provider", "`domain`"),
        (barred(400, "Account disabled"), "provider", "dashboard"),
        (mailgun(400, "Please activate your Mailgun account."), "provider", "dashboard"),
        (barred(403, "Free accounts are for test purposes only."), "provider", "sandbox"),
        (barred(403, "Your account is on probation."), "throttled", "`rate`"),
        (barred(420, "recipient limit (26) exceeded"), "throttled", "`rate`"),
        (barred(429, "daily request limit (100) exceeded"), "quota", "plan"),
        (mailgun(403, "Domain a is not allowed to send large batches yet"),
         "too_many_recipients", ""),
        (mailgun(400, "'to' parameter is not a valid address."), "recipient_for_good", ""),
        (mailgun(400, "Something about suspended@example.com"), "unknown", ""),
    ],
    "postmark_api": [
        (Postmark.error(10, "Bad token"), "provider", "server_token"),
        (Postmark.error(400, "No sender signature"), "sender", "signature"),
        (Postmark.error(401, "Not confirmed"), "sender", "signature"),
        (Postmark.error(405, "Not allowed to send"), "quota", "credits"),
        (Postmark.error(412, "Pending approval"), "provider", "approved"),
        (Postmark.error(413, "May not send"), "provider", "approved"),
        (Postmark.error(1235, "No such stream"), "provider", "message_stream"),
        (Postmark.error(1480, "Not from this address"), "provider", "IP address"),
        (Postmark.error(411, "Forbidden type"), "unsupported", ""),
        (Postmark.error(300, f"Invalid 'To' address: '{ADA}'."), "recipient_for_good", ""),
        (Postmark.error(300, "Invalid 'From' address: 'x'."), "sender", ""),
        (Postmark.error(300, "Invalid metadata content."), "unknown", ""),
    ],
    "sendgrid_api": [
        (SendGrid.error(401, "Maximum credits exceeded"), "quota", "credits"),
        (SendGrid.error(403, "access forbidden"), "provider", "Mail Send"),
        (SendGrid.error(403, "It does not match a verified Sender Identity.", "from"),
         "sender", "Verify"),
        (SendGrid.error(400, "Not valid.", "personalizations.0.to.0.email"),
         "recipient_for_good", ""),
        (SendGrid.error(400, "Not valid.", "attachments.0.type"), "unsupported", ""),
        (SendGrid.error(400, "Bad Request"), "unknown", ""),
    ],
    "resend_api": [
        (Resend.error(400, "validation_error", "API key is invalid"), "provider", "api_key"),
        (Resend.error(429, "daily_quota_exceeded"), "quota", "quota"),
        (Resend.error(429, "monthly_quota_exceeded"), "quota", "quota"),
        (Resend.error(403, "validation_error", "You can only send testing emails to yourself."),
         "provider", "owner"),
        (Resend.error(403, "validation_error", "The example.com domain is not verified."),
         "sender", "Verify"),
        (Resend.error(422, "validation_error", "Invalid `to` field."), "recipient_for_good", ""),
        (Resend.error(422, "invalid_attachment"), "unsupported", ""),
        (Resend.error(409, "concurrent_idempotent_requests"), "message_for_now", ""),
        (Resend.error(409, "invalid_idempotent_request"), "unconfirmed", ""),
        (Resend.error(451, "security_error", "We found an issue."), "unknown", ""),
    ],
}
ANYONES = [
    (Answer(413, b"<h1>Too large</h1>"), "too_large", "max_bytes"),
    (Answer(429, b"<h1>Slow down</h1>"), "throttled", "`rate`"),
    (Answer(402, {"message": "Pay"}), "provider", "billing"),
    (Answer(500, {"message": "Oops"}), "provider", "status page"),
]
# fmt: on


@pytest.mark.parametrize("kind", VENDORS)
async def test_a_refusal_says_whose_fault_it_is(stand_in, provide, kind):
    vendor = stand_in(kind)
    provider = provide(vendor.fields())
    for answer, fault, hint in REFUSALS[kind] + ANYONES:
        vendor.answers.append(answer)
        result = (await provider.send(outgoing()))[ADA]
        assert (result.fault, hint in (result.hint or "")) == (fault, True), result
        assert result.reply.startswith(f"{answer.status} ")


async def test_a_wait_that_the_vendor_states_is_passed_on(stand_in, provide, clock):
    soon = clock.now() // 1000 + 7
    for kind, answer in [
        ("resend_api", Resend.throttled),
        ("sendgrid_api", SendGrid.error(429, "slow down", **{"X-RateLimit-Reset": soon})),
        ("mailgun_api", barred(429, "limit exceeded, try again after 7 seconds")),
        ("mailgun_api", barred(429, f"limit exceeded, try again after {formatdate(soon)[:-5]}UTC")),
    ]:
        vendor = stand_in(kind)
        vendor.answers.append(answer)
        result = (await provide(vendor.fields(), clock).send(outgoing()))[ADA]
        assert (result.fault, result.retry_after) == (Fault.THROTTLED, pytest.approx(6.5, abs=0.5))


async def test_those_whom_postmark_skips_are_not_called_sent(stand_in, provide):
    vendor = stand_in("postmark_api")
    provider = provide(vendor.fields())
    skipped = ["O'Brien@example.com", '"a b"@example.com', "ada@example.com.au"]
    vendor.inactive = {address.lower() for address in skipped}
    faults = dict.fromkeys(skipped, Fault.RECIPIENT_FOR_GOOD)
    for wanted in (faults, faults | {ADA: None, "brien@example.com": None}):
        results = await provider.send(outgoing(*wanted))
        assert {to: result.fault for to, result in results.items()} == wanted


async def test_graph_signs_in_again_once_when_its_token_is_revoked(stand_in, provide):
    vendor = stand_in("microsoft_graph")
    provider = provide(vendor.fields())
    await provider.send(outgoing())
    vendor.tokens.clear()
    assert (await provider.send(outgoing(BO)))[BO].fault is None
    assert [taken.recipients for taken in vendor.taken] == [[ADA], [BO]]
    assert [form["scope"] for form in vendor.token_forms] == 2 * [
        "https://graph.microsoft.com/.default"
    ]
    vendor.authorize = lambda call: (vendor.tokens.clear(), Graph.authorize(vendor, call))
    result = (await provider.send(outgoing()))[ADA]
    assert result.reply == "401 InvalidAuthenticationToken: [hidden]"
    assert (result.fault, len(vendor.token_forms)) == (Fault.PROVIDER, 3)


# fmt: off
ACCOUNTS = [
    ("ses_api", [Ses.error(403, "AccessDeniedException", "may not ses:GetAccount")], None, "key"),
    ("ses_api", [Answer(200, {"SendingEnabled": False})], "provider", "switched off"),
    ("ses_api", [Answer(200, {"SendingEnabled": True, "ProductionAccessEnabled": False})],
     None, "sandbox"),
    ("mailgun_api", [Answer(200, {"domain": {"state": "unverified"}})], "provider", "unverified"),
    ("mailgun_api", [Answer(401, b"Forbidden")], None, "may only send"),
    ("mailgun_api", [Answer(401), barred(400, "Account disabled")], "provider", "disabled"),
    ("postmark_api", [Answer(200, {"ID": 1, "DeliveryType": "Sandbox"})], None, "delivers nothing"),
    ("postmark_api", [Postmark.error(999, "Odd")], "provider", "Odd"),
    ("sendgrid_api", [Answer(200, {"scopes": ["stats.read"]})], "provider", "may not send"),
    ("resend_api", [Resend.error(401, "restricted_api_key")], None, "may only send"),
    ("resend_api", [Answer(200, b"<h1>Welcome</h1>")], "provider", "web page"),
]
# fmt: on


@pytest.mark.parametrize(("kind", "answers", "fault", "words"), ACCOUNTS)
async def test_check_tells_the_accounts_state(stand_in, provide, kind, answers, fault, words):
    vendor = stand_in(kind)
    vendor.answers += answers
    result = await provide(vendor.fields()).check()
    assert (result.fault, words in result.reply, vendor.taken) == (fault, True, []), result
