"""Bounces and complaints. The samples in reports/ are made up, in each server's layout."""

import random
from pathlib import Path

import pytest

from mailsvc.mime.bounces.reports import read_report

ADA, BO, CY = "ada@example.org", "bo@example.org", "cy@example.org"
#: As (type, permanent, dead_mailbox).
DEAD = ("bounced", True, True)
REFUSED = ("bounced", True, False)
EXPIRED = ("bounced", False, False)
DELAYED = ("delayed", False, False)
COMPLAINED = ("complained", False, False)
EXPECTED = {
    "postfix": {ADA: DEAD, BO: REFUSED},
    "gmail": {ADA: DEAD},
    "exchange": {ADA: DEAD},
    "ses": {ADA: EXPIRED},
    "exim": {ADA: DEAD, BO: REFUSED, CY: EXPIRED},
    "exim_delay": {ADA: DELAYED},
    "qmail": {ADA: DEAD, BO: REFUSED},
    "arf": {BO: COMPLAINED},
}


def sample(name):
    return (Path(__file__).parent / "reports" / f"{name}.eml").read_bytes().replace(b"\r", b"")


def verdicts(data):
    report = read_report(data)
    return report and {f.address: (f.type, f.permanent, f.dead_mailbox) for f in report.findings}


def dsn(fields):
    return (
        "Content-Type: multipart/report; boundary=b\n\n--b\n"
        f"Content-Type: message/delivery-status\n\nReporting-MTA: dns; x\n\n{fields}\n--b--\n"
    ).encode()


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
@pytest.mark.parametrize("name", EXPECTED)
def test_a_report_names_the_original_and_each_recipients_fate(name, line_end):
    data = sample(name).replace(b"\n", line_end)
    assert verdicts(data) == EXPECTED[name]
    assert read_report(data).message_ids == ("<original@example.com>",)


def test_a_notice_that_quotes_megabytes_is_read_from_its_start():
    assert verdicts(sample("qmail") + "Wörds, words\n".encode() * 400_000) == EXPECTED["qmail"]


def test_the_detail_is_the_servers_words_on_that_recipient():
    assert read_report(sample("postfix")).findings[1].detail == "552 5.2.2 Mailbox full"
    assert read_report(sample("exim")).findings[1].detail.endswith("550 Looks like spam")


@pytest.mark.parametrize(
    ("action", "status", "words", "expected"),
    [
        ("failed", "5.1.6 (moved)", "", DEAD),
        ("Failed", "5.0.0", "550 5.1.1 No such user", DEAD),
        ("failed", "5.0.0", "550 Refused by 10.5.1.1", REFUSED),
        ("failed", "5.1.11", "", REFUSED),
        ("failed", "5.1.8", "Bad sender", REFUSED),
        ("failed", "5.7.1", "550 5.7.1 User unknown, see 5.1.1", REFUSED),
        ("failed", "5.1.1", "550 5.1.1 <shop@example.com>: Sender address rejected", REFUSED),
        ("failed", "4.1.1", "450 User unknown", EXPIRED),
        ("delayed", "5.1.1", "", DELAYED),
        ("delivered", "2.0.0", "250 OK", ("delivered", False, False)),
        ("relayed", "2.0.0", "250 OK", None),
    ],
)
def test_the_action_and_the_status_decide_a_recipients_fate(action, status, words, expected):
    fields = f"Final-Recipient: rfc822; {ADA}\nAction: {action}\nStatus: {status}\n"
    found = verdicts(dsn(f"{fields}Diagnostic-Code: smtp; {words}\n"))
    assert found == (expected and {ADA: expected})


def test_recipients_are_told_apart_with_no_empty_line_between_them():
    block = "Original-Recipient: rfc822; {}\nFinal-Recipient: rfc822; x@y.test\n"
    block += "Action: failed\nStatus: {}\n"
    data = dsn(block.format(BO, "5.2.2") + block.format(ADA, "5.1.1"))
    assert verdicts(data) == {BO: REFUSED, ADA: DEAD}


def test_an_international_recipient_is_unescaped():
    data = dsn("Final-Recipient: utf-8; \\x{7528}@Example.org\nAction: delayed\n")
    assert verdicts(data.replace(b"message/", b"message/global-")) == {"用@example.org": DELAYED}


def test_a_complaint_that_names_nobody_falls_on_the_only_recipient_or_on_no_address():
    data = sample("arf").replace(b"Original-Rcpt-To: <bo@example.org>\n", b"")
    assert verdicts(data) == {ADA: COMPLAINED}
    assert verdicts(data.replace(b"\nTo:", b"\nCc: bo@example.org\nTo:")) == {None: COMPLAINED}


def test_outlooks_older_complaint_is_read():
    data = (
        b"Subject: complaint about message from 192.0.2.1\nContent-Type: message/rfc822\n\n"
        b"X-HmXmrOriginalRecipient: ada@example.org\nMessage-ID: <original@example.com>\n\nHi\n"
    )
    assert verdicts(data) == {ADA: COMPLAINED}


@pytest.mark.parametrize("kind", [b"not-spam", b"auth-failure"])
def test_feedback_that_is_no_complaint_is_no_report(kind):
    assert read_report(sample("arf").replace(b"abuse", kind)) is None


def test_a_notice_in_an_unknown_layout_condemns_no_mailbox():
    data = b"From: postmaster@example.org\nSubject: Undeliverable: Hi\n\nUser unknown.\n"
    assert verdicts(data) == {None: EXPIRED}


def test_the_originals_subject_does_not_turn_a_bounce_into_a_delay():
    data = sample("qmail").replace(b"failure notice", b"Undeliverable: Your flight is delayed")
    assert verdicts(data) == EXPECTED["qmail"]


@pytest.mark.parametrize(
    "header",
    [
        "From: ada@example.org\nSubject: Hello",
        "From: ada@example.org\nSubject: Undeliverable parcel",
        "From: ada@example.org\nSubject: Away\nReturn-Path: <>\nAuto-Submitted: auto-replied",
        "From: postmaster@example.org\nSubject: Automatic reply: Your order",
        "From: postmaster@example.org\nSubject: Re: failure notice",
    ],
)
def test_mail_from_a_person_is_no_report_whatever_it_quotes(header):
    assert read_report(header.encode() + b"\n\n" + sample("qmail").partition(b"\n\n")[2]) is None


def test_a_forwarded_bounce_is_no_report():
    assert read_report(b"Subject: Look\nContent-Type: message/rfc822\n\n" + sample("ses")) is None


def test_a_damaged_report_gives_nothing_or_storable_findings():
    rng, read = random.Random(1), 0
    pieces = (b"", b"\0", b"\xff", b"\n", b"\n\n", b";", b"<", b"@", b"\\x{D800}", b"(")
    for whole in [sample(name) for name in EXPECTED] * 50:
        data = bytearray(whole)
        for _ in range(8):
            start = rng.randrange(len(data))
            data[start : start + rng.randrange(4)] = rng.choice(pieces)
        if report := read_report(bytes(data)):
            read += 1
            assert all(b"\0" not in f"{f.address}{f.detail}".encode() for f in report.findings)
    assert read > 100


def test_a_findings_detail_holds_its_own_address_whole_and_nothing_of_the_next():
    first, _ = read_report(sample("qmail")).findings
    assert first.detail == f"<{ADA}>: Sorry, no mailbox here by that name. (#5.1.1)"
