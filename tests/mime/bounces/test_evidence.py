"""When a bounce shows a dead mailbox. The samples are made up."""

import pytest

from mailsvc.mime.bounces.reports import read_report

ADA, BO = "ada@example.org", "bo@example.org"


def report(status, diagnostic="", text=""):
    return (
        f"Content-Type: multipart/report; boundary=b\n\n--b\n\n{text}\n--b\n"
        f"Content-Type: message/delivery-status\n\nFinal-Recipient: rfc822; {ADA}\n"
        f"Action: failed\nStatus: {status}\nDiagnostic-Code: {diagnostic}\n\n--b--\n"
    ).encode()


def notice(text, subject="Mail delivery failed"):
    return (
        "Return-Path: <>\nFrom: MAILER-DAEMON@mx.example\nTo: shop@example.com\n"
        f"Subject: {subject}\n\n{text}\n"
    ).encode()


def dead(data):
    return [finding.address for finding in read_report(data).findings if finding.dead_mailbox]


@pytest.mark.parametrize(
    ("status", "words"),
    [
        ("5.0.0", "550 User unknown"),
        ("5.0.0", "550 Empfänger unbekannt"),
        ("5.0.0", "550 Recipient address rejected."),
        ("5.0.0", "550 #5.1.0 Address rejected"),
        ("5.0.0", "552 Sorry, mailbox not found"),
        ("5.1.1", "550 Mailbox unavailable"),
        ("5.1.1", "550 User unknown in relay recipient table"),
        ("5.1.1", "550 No <spam@example.org> at spamwall.example, https://x.example/policy"),
        ("5.1.1", "550 5.1.1 Address is inactive"),
        ("5.1.351", "550 5.1.351 The next server said: 550 No such user"),
        ("5.2.1", "550 5.2.1 No such user"),
        ("5.5.0", "550 5.5.0 Requested action not taken: mailbox unavailable"),
        ("5.3.0", "553 5.3.0 No such user here"),
        ("5.4.1", f"550 5.4.1 [{ADA}]: Recipient address rejected: Access denied"),
    ],
)
def test_a_code_or_words_with_nothing_against_them_show_a_dead_mailbox(status, words):
    assert dead(report(status, f"smtp; {words}")) == [ADA]
    assert dead(notice(f"We could not deliver to {ADA} ({status})\n{words}")) == [ADA]


@pytest.mark.parametrize(
    ("status", "words"),
    [
        ("5.1.1", "550 5.7.1 IP address blocked"),
        ("5.1.1", "552 5.2.2 Over quota"),
        ("5.1.1", "550 5.7.1 No"),
        ("5.1.1", "550 Mailbox is full"),
        ("5.1.1", "550 Too many messages from you today"),
        ("5.1.1", "550 This account is suspended"),
        ("5.1.1", "450 User unknown"),
        ("5.1.1", "550 Domain not found"),
        ("5.0.0", "550 Rejected"),
        ("5.0.0", "550 Requested action not taken: mailbox unavailable"),
        ("5.0.350", "550 5.0.350 The next server said: 550 No"),
        ("5.0.0", "550 <user.unknown@example.org> refused"),
        ("5.0.0", "550 Invalid IP address"),
        ("5.0.0", "550 From address does not exist"),
        ("5.0.0", "550 Recipient address rejected: Access denied"),
        ("5.0.0", "535 Unknown user"),
        ("5.0.0", "554 Invalid username or password"),
        ("5.1.0", "Unknown address error 550-'Go away'"),
        ("5.2.1", "550 Mailbox disabled"),
        ("5.2.2", "550 User unknown"),
        ("5.4.1", "550 5.4.1 No answer from host"),
        ("5.7.1", "550 5.7.1 Recipient address rejected: Access denied"),
    ],
)
def test_a_disagreement_or_another_cause_shows_no_dead_mailbox(status, words):
    assert dead(report(status, f"smtp; {words}")) == []
    assert dead(notice(f"We could not deliver to {ADA} ({status})\n{words}")) == []


def test_a_report_that_quotes_no_reply_is_judged_by_its_text_for_people():
    assert dead(report("5.0.0", text=f"{ADA}: no such user")) == [ADA]
    assert dead(report("5.0.0", text=f"{ADA}: refused\n{BO}: no such user")) == []
    assert dead(report("5.0.0", "smtp; 550 No", f"{ADA}: maybe the user does not exist")) == []
    assert dead(report("5.1.1", text=f"{ADA} failed. Ask about our spam policy.")) == [ADA]


def test_an_unknown_user_in_reply_to_mail_from_is_the_sender():
    text = f"<{ADA}>: host mx said: 550 5.1.1 User unknown (in reply to MAIL\n    FROM command)"
    assert dead(report("5.1.1", "smtp; 550 5.1.1 User unknown", text)) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{ADA}: 550 5.1.1", [ADA]),
        (f"It failed with\n550 No such user\nfor these recipients:\n    {ADA}", [ADA]),
        (f"It failed with\n550 No such user\nfor some of:\n    {ADA}\n    {BO}", []),
        (f"{ADA}: 550 Refused\n{BO}: 550 User unknown", [BO]),
        (f"To: {BO}\nSubject: Hi\n\nIt did not reach the recipient {ADA}\nUser unknown", [ADA]),
        (f"Not delivered to {ADA}\nSubject: Error 5.1.1, user unknown", []),
        (f"Not delivered to {ADA}\nSubject: Your quota\n550 User unknown", [ADA]),
        (f"Not delivered to {ADA}\n\nMessage headers follow.\nX-Note: user unknown", []),
        (f"Returned to shop@example.com\nNot delivered to {ADA}\n550 User unknown", [ADA]),
        (f"Not delivered to {ADA}\n550 User unknown\nWe will keep trying.", []),
    ],
)
def test_a_notice_in_any_layout_is_judged_by_its_words_on_each_recipient(text, expected):
    assert dead(notice(text)) == expected


def test_a_notice_in_another_language_is_known_by_the_refusal_that_it_quotes():
    assert dead(notice(f"{ADA}\n550 5.1.1", "Nie dostarczono")) == [ADA]
    assert read_report(notice(f"{ADA}\nDzień dobry", "Witamy")) is None
