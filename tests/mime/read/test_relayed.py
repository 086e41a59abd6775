"""Mail from the SMTP ingress: what changes, what is read, and what is refused."""

import random
import re

import pytest

from mailsvc.mime.read.relayed import prepare_relayed
from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.message import Address

RECEIVED = b"Received: from a by b\r\n"
HEAD = b"From: a@example.com\r\nMessage-ID: <m@example.com>\r\nDate: 2 Jan 1970 01:00 +0100\r\n"
NOW = 1_799_053_200_000


def relay(data, received="from a by b", sender="envelope@example.org"):
    return prepare_relayed(data, received=received, email_id="id", envelope_sender=sender, now=NOW)


@pytest.mark.parametrize(
    "rest",
    [
        b"",
        b"\r\n",
        b"X-Odd :\t\xe9 \r\n\t \r\n\r\n\r\nBcc: in the body\r\n.\r\n\0\xff" + b"x" * 2000 + b"\r\n",
    ],
    ids=range(3),
)
def test_a_whole_message_only_gains_a_received_line(rest):
    relayed = relay(HEAD + rest)
    assert relayed.data == RECEIVED + HEAD + rest
    assert (relayed.message.message_id, relayed.message.date) == ("<m@example.com>", 86_400_000)


@pytest.mark.parametrize("blank", [b"", b"Message-ID: <>\r\nDate: \r\n"])
def test_a_missing_id_and_date_are_added(blank):
    relayed = relay(b"From: a@example.com\r\n" + blank + b"\r\nHi\r\n")
    assert relayed.data == RECEIVED + (
        b"Message-ID: <id@example.com>\r\nDate: Mon, 04 Jan 2027 09:00:00 +0000\r\n"
        b"From: a@example.com\r\n\r\nHi\r\n"
    )
    assert (relayed.message.message_id, relayed.message.date) == ("<id@example.com>", NOW)


def test_bcc_and_options_are_removed_with_their_folds():
    private = (
        b"BCC : x@example.com,\r\n y@example.com\r\nResent-Bcc: z@example.com\r\n"
        b"X-Mailsvc-Priority: high\r\nx-mailsvc-session-id:\r\n =?utf-8?q?=C3=A9?=\r\n"
    )
    relayed = relay(private + HEAD + b"\r\nHi\r\n")
    assert relayed.data == RECEIVED + HEAD + b"\r\nHi\r\n"
    assert relayed.options == {"x-mailsvc-priority": "high", "x-mailsvc-session-id": "é"}


def test_hops_are_the_received_headers_that_came_with_it():
    assert relay(RECEIVED * 3 + HEAD + b"Received-SPF: x\r\n\r\n" + RECEIVED).hops == 3


@pytest.mark.parametrize("end", [b"\n", b"\r", b"\r\r\n"])
def test_other_line_ends_become_crlf(end):
    data = HEAD + b"\r\nHi\r\n"
    assert relay((b"Bcc: x@y.test\r\n" + data).replace(b"\r\n", end)).data == RECEIVED + data


@pytest.mark.parametrize("dot", [b"\n.\n", b"\r.\r", b"\n.\r\n", b"\r\n.\n", b"\r.\r\n"])
def test_a_smuggled_end_of_data_becomes_a_line_that_gets_dot_stuffed(dot):
    relayed = relay(HEAD + b"\r\nHi" + dot + b"MAIL FROM:<x@example.com>\r\n")
    assert relayed.data.endswith(b"\r\nHi\r\n.\r\nMAIL FROM:<x@example.com>\r\n")


def test_a_stray_cr_in_a_header_starts_no_other():
    assert b"\r\nSubject: a To: x\r\n" in relay(HEAD + b"Subject: a\rTo: x\r\n\r\n").data


def test_a_forgotten_empty_line_is_put_in():
    assert relay(HEAD + b"Toner is low\r\n").data == RECEIVED + HEAD + b"\r\nToner is low\r\n"


@pytest.mark.parametrize("received", ["from a\r\nBcc: é\r\n\r\n", "from " + "x" * 2000], ids=[0, 1])
def test_the_received_text_stays_in_its_header(received):
    added = relay(HEAD, received).data.removesuffix(HEAD)
    assert re.fullmatch(rb"Received:(?: [ -~]{1,980}\r\n)+", added)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"Just some words\r\n", "no sender"),
        (b"\r\nBcc: x@example.com\r\n" + HEAD, "line 2"),
        (b" folded\r\nBcc: x@example.com\r\n" + HEAD, "line 1"),
        (HEAD + b"broken fold\r\nBcc: x@example.com\r\n\r\nHi\r\n", "line 4"),
        (HEAD + b"X-A: 1\r\n" * 40_000 + b"Bcc: x@example.com\r\n\r\n", "over 256 KiB"),
        (HEAD + b"X-A: " + b"x" * 300_000 + b"\r\n\r\n", "over 256 KiB"),
        (b"Subject: Hi\r\n\r\n", "no sender"),
    ],
    ids=range(7),
)
def test_a_malformed_message_is_refused_with_the_cause(data, cause):
    with pytest.raises(InvalidRequestError, match=rf"^message: .*{cause}"):
        relay(data, sender="")


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (b"root (Cron Daemon)", Address("envelope@example.org")),
        (b"Scanner <scan@OFFICE_3>", Address("scan@OFFICE_3", "Scanner")),
        (b"J\xf6rg <j@example.com>", Address("j@example.com", "Jörg")),
        (b'"=?iso-8859-1?Q?J=F6rg?=" <j@example.com>', Address("j@example.com", "Jörg")),
        (b"Doe, Jane <j@example.com>;", Address("j@example.com", "Doe, Jane")),
        (b"Jo <j@example.com", Address("j@example.com", "Jo")),
    ],
)
def test_the_sender_is_made_out_of_what_old_clients_write(written, expected):
    assert relay(b"From: " + written + b"\r\n\r\n").message.sender == expected


def test_groups_and_bad_entries_hide_no_recipient():
    message = relay(
        HEAD + b"To: Team: a@x.test, b@x.test;, root, c@x.test\r\nTo: d@x.test\r\n"
        b"Cc: undisclosed-recipients:;\r\nSubject: =?utf-8?b?ww==?=\r\n =?utf-8?b?qQ==?= \0!\r\n"
    ).message
    assert [address.mailbox[0] for address in message.to] == list("abcd")
    assert (message.cc, message.subject) == ((), "é !")


@pytest.mark.parametrize("date", [b"yesterday", b"1 Jan 99999 00:00 +0000", b"1 Jan 1960 00:00 Z"])
def test_an_unreadable_date_is_relayed_but_not_believed(date):
    relayed = relay(b"Date: " + date + b"\r\n\r\n")
    assert (relayed.message.date, relayed.data.count(b"Date:")) == (NOW, 1)


def test_any_bytes_are_refused_or_relayed_with_clean_lines_and_no_bcc():
    pieces = (b"\r", b"\n", b"\r\n", b"\r\n", b" ", b".", b"\xff", b"Bcc: x", b"To: <", b"Date:")
    rng, relayed = random.Random(1), 0
    for _ in range(3000):
        try:
            data = relay(b"A: b" + b"".join(rng.choices(pieces, k=rng.randrange(10)))).data
        except InvalidRequestError:
            continue
        relayed += 1
        assert data.endswith(b"\r\n")
        assert not re.search(rb"\r(?!\n)|(?<!\r)\n", data)
        assert b"\nBcc:" not in data.partition(b"\r\n\r\n")[0]
    assert relayed > 2000
