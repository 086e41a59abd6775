"""Random messages come back equal through the stdlib's parser, a Rust one, and our own reader."""

import email
import email.policy
import os
import random
import re

import fast_mail_parser
import pytest
from msgspec.structs import replace

from mailsvc.mime.addresses import parse_address, quote
from mailsvc.mime.attachments import read_attachment
from mailsvc.mime.read.message import read_message
from mailsvc.mime.write.fields import check_headers, clean_subject
from mailsvc.mime.write.message import compose
from mailsvc.model.message import Message
from mailsvc.model.text import clean

#: Set MAILSVC_TEST_MESSAGES for a longer search.
COUNT = int(os.environ.get("MAILSVC_TEST_MESSAGES", "150"))
PIECES = (
    *"aZ09 \t\r\n\0\x01\x7f\x85\xa0\u2028\ud83d\"'\\()<>[],;:@.=?_%*-é語😀ש",
    *("word", " word ", "  ", "\r\n", "\r\n\r\n", "\n.\n", " \n", "From ", "=20", "--=_"),
    *("=?utf-8?q?x?=", "?=", "\r\nBcc: x@example.com", "\nX-Injected: 1\n", "x" * 70, "語" * 20),
)
OUR_HEADERS = ["From", "To", "Subject", "X-Note", "Date", "Message-ID", "MIME-Version"]


def some_text(rng, longest):
    """Drawn from a few pieces at a time, so that plain text turns up as well as wild text."""
    pieces = [*rng.sample(PIECES, rng.randint(1, 5)), "a", "word "]
    count = rng.choice((1, 3, 10, 40, 400))
    return "".join(rng.choices(pieces, k=count))[:longest]


def some_message(seed):
    rng = random.Random(seed)
    people = [
        parse_address(f"{quote(some_text(rng, 200))} <p{number}@example.com>", "to")
        for number in range(rng.randint(2, 4))
    ]
    files = [
        read_attachment(
            filename=some_text(rng, 1000),
            content=rng.randbytes(rng.choice((0, 1, 56, 57, 58, 500))),
            content_type="application/pdf",
            content_id=None,
            field="attachments",
        )
        for _ in range(rng.choice((0, 0, 1, 2)))
    ]
    return Message(
        sender=people[0],
        to=tuple(people[1:]),
        subject=clean_subject(some_text(rng, 2000)),
        text=clean(some_text(rng, 5000)) + rng.choice(("a", "\n", " ")),
        html=rng.choice((None, "<p>" + clean(some_text(rng, 5000)))),
        headers=check_headers({"X-Note": some_text(rng, 3000)})[0],
        attachments=tuple(files),
        message_id=f"<{seed}@example.com>",
        date=seed * 1000,
    )


@pytest.fixture(scope="module")
def samples():
    return [(message, compose(message)) for message in map(some_message, range(COUNT))]


def with_lf(text):
    return text and text.replace("\r\n", "\n")


def people(message):
    return [(person.name, person.mailbox) for person in (message.sender, *message.to)]


def files(message):
    return [(file.filename, file.content) for file in message.attachments]


def test_the_bytes_suit_any_server(samples):
    for message, data in samples:
        assert data.isascii()
        assert data.endswith(b"\r\n")
        assert not re.search(rb"\0|\r(?!\n)|(?<!\r)\n", data)
        assert max(map(len, data.split(b"\r\n"))) <= 998
        assert compose(message) == data


def test_the_stdlib_reads_what_was_written_and_no_other_header(samples):
    for message, data in samples:
        mail = email.message_from_bytes(data, policy=email.policy.default)
        assert [name for name, _ in mail.raw_items() if name[:8] != "Content-"] == OUR_HEADERS
        addresses = (*mail["From"].addresses, *mail["To"].addresses)
        assert [(a.display_name, a.addr_spec) for a in addresses] == people(message)
        assert mail["Subject"] == message.subject
        assert mail["X-Note"] == message.headers[0][1]
        bodies, attached = [], []
        for part in mail.walk():
            assert not part.defects
            if part.is_multipart():
                continue
            if disposition := part["Content-Disposition"]:
                assert len(part) == 3
                attached.append((disposition.params["filename"], part.get_payload(decode=True)))
                continue
            bodies.append(with_lf(part.get_payload(decode=True).decode()))
            if part["Content-Transfer-Encoding"] != "7bit":
                assert max(map(len, part.get_payload().split("\r\n"))) <= 76
        assert bodies == [with_lf(body) for body in (message.text, message.html) if body]
        assert attached == files(message)


def test_an_independent_parser_reads_what_was_written(samples):
    for message, data in samples:
        mail = fast_mail_parser.parse_email(data)
        assert [name for name in mail.headers if name[:8] != "Content-"] == OUR_HEADERS
        assert [(a.display_name or "", a.address) for a in (mail.from_, *mail.to)] == people(
            message
        )
        assert mail.subject == message.subject
        assert mail.headers["X-Note"] == [message.headers[0][1]]
        bodies = [with_lf(body) for body in (*mail.text_plain, *mail.text_html)]
        if data.endswith(b"=\r\n") and b"Encoding: quoted-printable\r\n" in data:
            # This parser takes a soft break that ends the message for a real one.
            bodies[0] = bodies[0].removesuffix("\n")
        assert bodies == [with_lf(body) for body in (message.text, message.html) if body]
        assert [(file.filename, file.content) for file in mail.attachments] == files(message)


def test_our_own_reader_reads_what_was_written(samples):
    for message, data in samples:
        mail = read_message(data)
        assert people(mail) == people(message)
        assert (mail.subject, mail.headers) == (message.subject, message.headers)
        assert (mail.text, mail.html) == (with_lf(message.text), with_lf(message.html))
        assert mail.attachments == message.attachments
        assert (mail.message_id, mail.date) == (message.message_id, message.date)


def test_a_part_gains_no_line_end_however_full_its_last_line_is():
    for length in range(60, 160):
        for last in ("x", " ", "é"):
            text = "é" + "x" * length + last
            data = compose(replace(some_message(0), text=text, html="<p>"))
            assert fast_mail_parser.parse_email(data).text_plain == [text]
