"""Reading whole messages that other programs wrote."""

import random
from email.message import EmailMessage

import msgspec
import pytest

from mailsvc.mime.read.message import read_message
from mailsvc.model.message import Address, Attachment

INNER = b"Subject:  inner\r\n\r\nIts own  bytes\r\n"


def rich_message():
    mail = EmailMessage()
    mail["From"], mail["To"], mail["Subject"] = "Jörg <j@example.com>", "a@example.com", "Grüße"
    mail["Date"], mail["Received"], mail["X-Note"] = "2 Jan 1970 00:00 +0000", "by x", "é"
    mail.set_content("Grüße\n", charset="iso-8859-1", cte="quoted-printable")
    mail.add_alternative("<p>語</p>\n", subtype="html", charset="shift_jis", cte="base64")
    mail.get_payload()[1].add_related(b"\x89PNG", "image", "png", cid="<logo>")
    mail.add_attachment(b"a;b\r\n", "text", "plain", filename="Übersicht " * 9 + ".txt")
    for number, part in enumerate(mail.walk()):
        if part.is_multipart():
            part.set_boundary(f"part{number}")
    return mail.as_bytes()


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_bodies_files_and_custom_headers_are_read(line_end):
    message = read_message(rich_message().replace(b"\n", line_end))
    assert (message.sender, message.subject) == (Address("j@example.com", "Jörg"), "Grüße")
    assert (message.text, message.html) == ("Grüße\n", "<p>語</p>\n")
    assert message.headers == (("X-Note", "é"),)
    assert message.attachments == (
        Attachment("attachment.png", "image/png", b"\x89PNG", "logo"),
        Attachment("Übersicht " * 9 + ".txt", "text/plain", b"a;b\r\n"),
    )


def test_a_forwarded_message_keeps_its_bytes_though_the_last_delimiter_is_missing():
    message = read_message(
        b"Content-Type: multipart/mixed; boundary=b\r\n\r\n--b\r\n\r\nSee\r\n--bb\r\n"
        b"--b \r\nContent-Type: message/rfc822\r\n\r\n" + INNER
    )
    assert message.text == "See\n--bb"
    assert message.attachments == (Attachment("attachment.eml", "message/rfc822", INNER),)


def test_a_file_name_in_an_encoded_word_is_read():
    data = b'Content-Type: text/calendar; method=REQUEST; name="=?utf-8?q?=C3=A9.ics?="\n\nx'
    expected = Attachment("é.ics", "text/calendar; method=REQUEST", b"x")
    assert read_message(data).attachments == (expected,)


@pytest.mark.parametrize(
    "data",
    [
        b"caf\xc3\xa9",
        b"A: b\n\ncaf\xe9",
        b"Content-Type: text/plain; charset=nonsense\n\ncaf\xc3\xa9",
        b"Content-Type: text/plain; charset=us-ascii\n\ncaf\xe9",
        b"Content-Type: multipart/mixed; boundary=absent\n\ncaf\xc3\xa9",
        b"Content-Transfer-Encoding: BASE64\n\nY2E=\nZs!Op\n",
    ],
)
def test_mislabelled_text_is_still_read(data):
    assert read_message(data).text == "café"


def test_endless_nesting_is_left_as_text():
    level = b"Content-Type: multipart/mixed; boundary=%d\n\n--%d\n"
    assert read_message(b"".join(level % (n, n) for n in range(2000)) + b"\nHi").text.endswith("Hi")


def test_a_damaged_message_is_read_into_storable_text():
    rng, whole = random.Random(1), rich_message()
    pieces = (
        b"",
        b"\0",
        b"\xff",
        b"\n",
        b'"',
        b";",
        b"*",
        b"*0*=",
        b"=?utf-7?q?+2D0-?=",
        b"'",
        b"%",
    )
    for _ in range(400):
        data = bytearray(whole)
        for _ in range(12):
            start = rng.randrange(len(data))
            data[start : start + rng.randrange(4)] = rng.choice(pieces)
        assert b"\\u0000" not in msgspec.json.encode(read_message(bytes(data)))
