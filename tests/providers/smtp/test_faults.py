"""Whose fault each reply is. The replies follow the wording of real servers."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mailsvc.providers.contract import Fault, Stage
from mailsvc.providers.smtp.faults import judge_reply

REPLIES = {
    Fault.PROVIDER: """
        connect 554 5.7.1 No SMTP service here
        connect 421 4.3.2 Service not available
        tls 454 4.7.0 TLS not available due to local problem
        auth 535 5.7.8 Username and Password not accepted.
        auth 534 5.7.9 Application-specific password required.
        auth 535 5.7.139 Authentication unsuccessful, SmtpClientAuthentication is disabled
        sender 530 5.7.0 Must issue a STARTTLS command first
        sender 530 5.7.57 Client not authenticated to send mail.
        sender 550 Unauthenticated senders not allowed
        sender 502 5.7.0 Please authenticate first
        sender 550 5.2.253 Sender throttled due to continuous invalid license errors.
        recipient 554 5.7.1 <ada@example.com>: Relay access denied
        recipient 454 4.7.1 <ada@example.com>: Relay access denied
        recipient 550 relay not permitted
        recipient 550 5.7.1 Relaying denied
        recipient 550 5.7.54 SMTP; Unable to relay recipient in non-accepted domain
        recipient 553 sorry, that domain isn't in my list of allowed rcpthosts
        recipient 554 5.7.1 <unknown[192.0.2.1]>: Client host rejected: Access denied
        recipient 504 5.5.2 <box>: Helo command rejected: need fully-qualified hostname
        recipient 550 Your account has been suspended
        recipient 550 5.1.8 Access denied, bad outbound sender AS(42004)
        recipient 550 5.7.501 Access denied, spam abuse detected
        data 554 5.2.0 STOREDRV.Submission.Exception:OutboundSpamException; verdict is HipNotify
        data 550 5.4.6 Unusual sending activity detected. Please try after sometime.
        recipient 421 4.3.0 Closing
        recipient 354 Go ahead
        data 554 Message rejected: Sending paused for this account.
        data 502 5.7.0 Your SMTP account is not yet activated.
        data 554 Access denied: User 'x' is not authorized to perform 'ses:SendRawEmail'
        data 554 5.2.2 mailbox full; STOREDRV.Submission.Exception:QuotaExceededException
        data 550 5.7.708 Service unavailable. Access denied, traffic not accepted from this IP.
    """,
    Fault.THROTTLED: """
        connect 421 4.7.0 Error: too many connections from 192.0.2.1
        sender 450 4.7.1 Error: too much mail from 192.0.2.1
        sender 421 4.4.2 Message submission rate for this client has exceeded the configured limit
        recipient 451 4.7.1 Rate limit exceeded
        recipient 450 4.7.1 <a@example.com>: Sender address rejected: rate limit exceeded
        recipient 554 5.7.1 <a@example.com>: Sender address rejected: rate limit exceeded
        data 454 Throttling failure: Maximum sending rate exceeded
        data 432 4.3.2 Concurrent connections limit exceeded.
        data 432 4.3.2 STOREDRV.ClientSubmit; sender thread limit exceeded
        data 421 4.7.28 Our system has detected an unusual rate of unsolicited mail
        data 550 Too many requests.
        recipient 452 Too many recipients received this hour
        auth 454 4.7.0 Too many login attempts, please try again later.
        auth 535 Too many failed login requests from 192.0.2.1. Try again later.
        auth 535 5.7.0 Your account is on probation and domains are limited to 100 messages / hour
        recipient 451 4.7.500 Server busy. Please try again later from [192.0.2.1].
        recipient 451 4.7.650 The mail server [192.0.2.1] has been temporarily limited
        data 554 5.2.0 STOREDRV.Submission.Exception:OutboundSpamException; verdict is Throttle
    """,
    Fault.QUOTA: """
        auth 451 Authentication failed: Maximum credits exceeded
        sender 550 Quota exceeded
        recipient 550 5.7.1 Daily SMTP relay limit exceeded for customer.
        recipient 550 5.4.5 Daily user sending limit exceeded.
        recipient 554 5.7.1 <a@example.com>: Sender address rejected: daily quota exceeded
        data 454 Throttling failure: Daily message quota exceeded
        data 554 5.2.0 STOREDRV.Submission.Exception:SubmissionQuotaExceededException
        data 550 You have reached your daily email sending quota.
        data 550 5.7.1 Quota exceeded
        data 550 Daily message size quota exceeded
    """,
    Fault.SENDER: """
        sender 553 5.7.1 Not yours
        sender 501 5.1.7 Bad sender address syntax
        sender 550 5.1.1 Unknown user
        recipient 550 5.1.8 <shop@example.com>: Sender address rejected: Domain not found
        recipient 553 5.7.1 <shop@example.com>: Sender address rejected: not owned by user a
        recipient 550 5.1.1 <shop@example.com>: Sender address rejected: User unknown
        recipient 550 Sender verify failed
        data 554 5.2.0 STOREDRV.Submission.Exception:SendAsDeniedException
        data 554 5.2.252 SendAsDenied; a@example.com not allowed to send as b@example.com
        data 550 5.2.252 Sender throttled due to continuous send as denied errors.
        data 550 5.7.60 SMTP; Client does not have permissions to send as this sender
        data 554 Message rejected: Email address is not verified.
        data 550 The from address does not match a verified Sender Identity.
        data 550 The example.com domain is not verified.
    """,
    Fault.TOO_LARGE: """
        sender 552 5.3.4 Message size exceeds fixed limit
        sender 552 Refused
        recipient 552 5.3.4 Message too big for system
        data 552 Error: Too much mail data
        data 552 Message is too long.
        data 552 Message size exceeds your sending limit
        data 552 5.2.3 Message exceeds the administrative limit
        data 552 Requested mail action aborted: exceeded storage allocation
    """,
    Fault.TOO_MANY_RECIPIENTS: """
        recipient 452 4.5.3 Too many recipients
        recipient 452 4.5.3 Domain policy size per transaction exceeded
        recipient 552 Too many recipients
        recipient 550 5.5.3 Too many recipients
        data 554 Transaction failed: Recipient count exceeds 50.
    """,
    Fault.MESSAGE_FOR_NOW: """
        sender 452 4.3.1 Insufficient system storage
        recipient 450 4.1.8 <shop@example.com>: Sender address rejected: Domain not found
        data 451 4.3.0 Error: queue file write error
        data 454 Temporary service failure
    """,
    Fault.MESSAGE_FOR_GOOD: """
        data 554 5.6.0 Refused
        data 550 Virus found
        data 550 This message was classified as SPAM
        data 554 5.7.1 Spam message rejected
        data 550 5.1.1 Unknown user
        data 552 5.7.0 This message was blocked because its content presents a security issue.
        data 554 Transaction failed: Illegal header
    """,
    Fault.UNKNOWN: """
        sender 550 5.7.1 Refused
        data 554 Transaction failed
        data 552 5.2.2 Mailbox over quota
        data 554 5.7.1 Rejected under suspicion of SPAM
        data 554 5.6.0 This account may not send such content
    """,
    Fault.RECIPIENT_FOR_NOW: """
        recipient 451 4.3.0 Try later
        recipient 451 4.7.1 Access denied, please try again later
        recipient 450 4.2.1 <refusequota@example.com>: Mailbox busy
        recipient 450 4.2.0 <ada@example.com>: Recipient address rejected: Greylisted
        recipient 452 4.2.2 The email account that you tried to reach is over quota.
        recipient 450 4.2.1 The user you are trying to contact is receiving mail too quickly.
        recipient 450 4.1.1 <ada@example.com>: Recipient address rejected: unverified address
    """,
    Fault.RECIPIENT_FOR_GOOD: """
        recipient 550 5.7.1 Refused by policy
        recipient 550 No such user
        recipient 550 5.1.2 Bad destination system
        recipient 550 5.1.11 Not a code that we know
        recipient 550 5.1.1.2 refused this
        recipient 550 5.2.1 The email account that you tried to reach is disabled.
        recipient 552 5.2.2 Daily quota of this mailbox exceeded
        recipient 550 Mailbox quota exceeded
        recipient 550 The recipient's account is suspended
        recipient 550 5.7.1 <throttle@starttls.example.com>: refused, see https://a.test/rate-limit
    """,
    Fault.NO_SUCH_MAILBOX: """
        recipient 550 5.1.1 <ada@example.com>: Recipient address rejected: User unknown
        recipient 550 #5.1.1 Address rejected
        recipient 551 5.1.6 Recipient no longer on server
        recipient 550 5.1.10 RESOLVER.ADR.RecipientNotFound
        recipient 550 5.1.1 <ada@example.com>: User unknown in relay recipient table
    """,
}


@pytest.mark.parametrize("fault", REPLIES)
def test_a_reply_is_put_down_to_whoever_is_at_fault(fault):
    misjudged = {}
    for line in REPLIES[fault].strip().splitlines():
        stage, code, text = line.split(maxsplit=2)
        result = judge_reply(Stage(stage), int(code), text)
        assert (result.stage, result.reply) == (stage, f"{code} {text}")
        if result.fault is not fault:
            misjudged[line.strip()] = result.fault
    assert misjudged == {}


STAGES = st.sampled_from([stage for stage in Stage if stage is not Stage.DNS])
WORDS = st.sampled_from(sorted({word for text in REPLIES.values() for word in text.split()}))


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(STAGES, st.integers(400, 599), st.lists(WORDS, max_size=6).map(" ".join))
def test_no_wording_makes_a_passing_or_early_refusal_final(stage, code, text):
    result = judge_reply(stage, code, text)
    assert result.hint
    if code < 500:
        assert not result.fault.endswith(("for_good", "mailbox", "sender", "too_large"))
    if stage in (Stage.CONNECT, Stage.TLS, Stage.AUTH):
        assert result.fault in (Fault.PROVIDER, Fault.THROTTLED, Fault.QUOTA)
    if result.fault is Fault.NO_SUCH_MAILBOX:
        assert stage is Stage.RECIPIENT


def test_a_secret_is_hidden_after_the_reply_is_judged():
    result = judge_reply(Stage.DATA, 454, "Throttling failure", ["Throttling"])
    assert (result.fault, result.reply) == (Fault.THROTTLED, "454 [hidden] failure")


def test_a_short_secret_is_hidden_only_as_a_word():
    assert (
        judge_reply(Stage.AUTH, 535, "bad password a", ["a"]).reply == "535 bad password [hidden]"
    )
