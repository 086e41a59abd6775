"""Whole messages, judged by the stdlib's parser."""

import email
import email.policy
import random

import pytest

from mailsvc.mime.transfer_encodings import CHUNK
from mailsvc.mime.write.message import compose, needs_smtputf8
from mailsvc.model.message import Address, Attachment, Message

ADA = Address("ada@example.com")
LOGO = Attachment("logo.png", "image/png", b"\x89PNG", "logo")
PDF = Attachment("a.pdf", "application/pdf", b"%PDF")


def message(**fields):
    defaults = {"sender": ADA, "to": (ADA,), "message_id": "<1@example.com>", "date": 0}
    return Message(**defaults | fields)


def parse(data):
    return email.message_from_bytes(data, policy=email.policy.default)


def arrive(**fields):
    return parse(compose(message(**fields)))


def shape(part):
    if part.get_content_maintype() != "multipart":
        return part.get_content_subtype()
    return f"{part.get_content_subtype()}({' '.join(map(shape, part.iter_parts()))})"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "plain"),
        ({"html": "h"}, "html"),
        ({"text": "t", "html": "h"}, "alternative(plain html)"),
        ({"attachments": (PDF,)}, "mixed(plain pdf)"),
        ({"html": "<img src=CID:logo>", "attachments": (LOGO,)}, "related(html png)"),
        ({"html": "url(cid:logo)", "attachments": (LOGO,)}, "related(html png)"),
        ({"html": '<img src="cid:logo2"> see:logo', "attachments": (LOGO,)}, "mixed(html png)"),
        (
            {"text": "t", "html": '<img src="cid:logo">', "attachments": (PDF, LOGO)},
            "mixed(alternative(plain related(html png)) pdf)",
        ),
    ],
)
def test_parts_nest_as_clients_expect(fields, expected):
    assert shape(arrive(**fields)) == expected


def test_an_image_in_the_html_is_inline_under_its_id():
    _, image = arrive(html='<img src="cid:logo">', attachments=(LOGO,)).iter_parts()
    assert (image["Content-ID"], image.get_content_disposition()) == ("<logo>", "inline")


@pytest.mark.parametrize(
    "name",
    [
        "Doe, Jane",
        "山田\u3000太郎",
        "Department of Long Names, Records and Correspondence, Northern Regional Office",
        "株式会社サンプル東日本カスタマーサポートセンター第二営業部",
        "Abteilung für außergewöhnlich lange Namen, Übersetzungen und Schriftverkehr",
        "=?utf-8?q?x?=",
    ],
)
def test_a_name_arrives_whole(name):
    (sender,) = arrive(sender=Address("d@example.com", name))["From"].addresses
    assert (sender.display_name, sender.addr_spec) == (name, "d@example.com")


@pytest.mark.parametrize(
    "subject",
    ["", "=?utf-8?q?hello?=", " a  b\t", "x" * 2000, "😀" * 2000, "ab " * 600],
    ids=range(6),
)
def test_a_subject_arrives_as_its_very_characters(subject):
    data = compose(message(subject=subject))
    assert parse(data)["Subject"] == subject
    assert max(map(len, data.split(b"\r\n"))) <= 78


def test_bcc_is_in_no_header():
    data = compose(message(to=(), bcc=(Address("hidden@example.com"),)))
    assert b"hidden" not in data
    assert b"To: undisclosed-recipients:;\r\n" in data


def test_a_long_unsubscribe_url_stays_whole():
    url = f"<https://example.com/u/{'x' * 200}>"
    data = compose(message(headers=(("List-Unsubscribe", f"{url}, <mailto:u@example.com>"),)))
    assert f"\r\nList-Unsubscribe: {url},\r\n <mailto:u@example.com>\r\n".encode() in data


def test_a_given_date_replaces_ours():
    date = "Mon, 04 Jan 2027 09:00:00 +0100"
    assert arrive(headers=(("date", date),)).get_all("Date") == [date]
    assert arrive(date=86_400_999)["Date"] == "Fri, 02 Jan 1970 00:00:00 +0000"


def test_an_international_mailbox_needs_smtputf8_or_is_rewritten():
    mail = message(to=(ADA, Address("用户@example.com")))
    assert needs_smtputf8(mail)
    assert "To: ada@example.com, 用户@example.com\r\n".encode() in compose(mail)
    assert compose(mail, ascii_only=True).isascii()
    groups = parse(compose(mail, ascii_only=True))["To"].groups
    assert [group.display_name for group in groups] == [None, "用户@example.com"]
    assert not needs_smtputf8(message(sender=Address("a@example.com", "用户"), subject="é"))


@pytest.mark.parametrize(
    "text",
    ["a\n.\n..\n.b", "From here\n", "end ", "a\rb", "x" * 998 + "\n", "x" * 999 + "\n"],
    ids=range(6),
)
def test_text_arrives_the_same(text):
    assert arrive(text=text).get_content().replace("\r\n", "\n") == text


def test_a_nul_is_dropped_and_half_an_emoji_replaced():
    mail = arrive(subject="a\0b\ud83d", text="a\0b\ud83d")
    assert mail["Subject"] == mail.get_content() == "ab\ufffd"


@pytest.mark.parametrize(
    "unit", ["x", "x\r\n", "é" + "x" * 9 + " ", "語", " ", "x" * 997 + "\r\n"], ids=range(6)
)
def test_text_is_intact_where_chunks_meet(unit):
    for lead in range(3):
        text = "y" * lead + unit * (CHUNK * 5 // 4 // len(unit))
        data = compose(message(text=text))
        assert parse(data).get_content() == text
        assert max(map(len, data.split(b"\r\n"))) <= 998


def test_a_line_end_is_not_cut_in_two_where_a_long_line_meets_a_chunks_end():
    for length in range(CHUNK + 1993, CHUNK + 1999):
        text = "x" * length + "\r\nend"
        assert arrive(text=text).get_content() == text


@pytest.mark.parametrize("size", [0, 1, 57, CHUNK, 2 * CHUNK + 1])
def test_a_file_keeps_its_name_and_bytes(size):
    name = "Übersicht 2026 – sehr langer Dateiname für die Jahresabschlussprüfung (endgültig).pdf"
    content = random.Random(size).randbytes(size)
    (part,) = arrive(attachments=(Attachment(name, "application/pdf", content),)).iter_attachments()
    assert (part.get_filename(), part.get_content()) == (name, content)


def test_an_invitation_keeps_its_parameters():
    invitation = Attachment("a.ics", 'text/calendar; method=REQUEST; charset="utf-8"', b"BEGIN\n")
    (part,) = arrive(attachments=(invitation,)).iter_attachments()
    assert part["Content-Type"].params == {"method": "REQUEST", "charset": "utf-8"}
    assert part.get_payload(decode=True) == b"BEGIN\n"


def test_a_forwarded_message_stays_a_message_even_with_our_own_boundary_in_it():
    inner = compose(message(subject="inner", attachments=(PDF,)))
    data = compose(message(attachments=(Attachment("a.eml", "message/rfc822", inner),)))
    (part,) = parse(data).iter_attachments()
    assert inner in data
    assert shape(part.get_content()) == "mixed(plain pdf)"


def test_a_forwarded_message_that_is_not_seven_bit_goes_as_a_file():
    inner = "Subject: é\r\n\r\né\r\n".encode()
    (part,) = arrive(attachments=(Attachment("a.eml", "message/rfc822", inner),)).iter_attachments()
    assert (part.get_filename(), part.get_content()) == ("a.eml", inner)
