"""Addresses as people type and paste them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mailsvc.mime.addresses import address_key, display, parse_address, parse_addresses
from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.message import Address
from tests.support.waiting import reaches

LONG_NAME = "Department of Long Names, Records and Correspondence, Northern Regional Office"


@pytest.mark.parametrize(
    ("typed", "mailbox", "name"),
    [
        ("Doe, Jane <jane@example.com>", "jane@example.com", "Doe, Jane"),
        (f'"{LONG_NAME}" <d@example.com>', "d@example.com", LONG_NAME),
        ("J. Doe <j@example.com>", "j@example.com", "J. Doe"),
        (r'"Jo \"JJ\" Doe" <j@example.com>', "j@example.com", 'Jo "JJ" Doe'),
        ("Acme (Billing) <b@example.com>", "b@example.com", "Acme (Billing)"),
        ("j@example.com (Jo Doe)", "j@example.com", "Jo Doe"),
        ("j@example.com <j@example.com>", "j@example.com", "j@example.com"),
        ("=?utf-8?q?J=C3=B6rg?= <j@example.com>", "j@example.com", "Jörg"),
        ("Hi\r\nBcc: x@example.com <j@example.com>", "j@example.com", "Hi Bcc: x@example.com"),
        (" Ada@Example.COM ", "Ada@example.com", ""),
        ("\u200bAda@Example.COM\ufeff", "Ada@example.com", ""),
        ("\xa0Ada@Example.COM\xa0", "Ada@example.com", ""),
        ("mailto:Ada@Example.COM", "Ada@example.com", ""),
        ("<ada@example.com>", "ada@example.com", ""),
        ("o'brien+tag@example.com", "o'brien+tag@example.com", ""),
        ('"a, b"@example.com', '"a, b"@example.com', ""),
        ("info@straße.example.com", "info@xn--strae-oqa.example.com", ""),
        ("用户@example.com", "用户@example.com", ""),
        ("a/b=?c@example.com", "a/b=?c@example.com", ""),
        ("SRS0=?x?=TT=a.test=b@example.com", "SRS0=?x?=TT=a.test=b@example.com", ""),
        ("=?a?=@example.com", "=?a?=@example.com", ""),
        ("root@localhost", "root@localhost", ""),
        ("ops@corp.local", "ops@corp.local", ""),
        ("a@shop.test", "a@shop.test", ""),
        ("a@[192.0.2.1]", "a@[192.0.2.1]", ""),
        ("a@[ipv6:2001:DB8::1]", "a@[IPv6:2001:db8::1]", ""),
    ],
)
def test_one_address_is_read_as_it_was_meant(typed, mailbox, name):
    assert parse_address(typed, "from") == Address(mailbox, name)


@pytest.mark.parametrize(
    "typed",
    [
        "a@example.com; b@example.com,",
        "a@example.com\r\nb@example.com\n",
        "Doe, Ann <a@example.com>, Roe, Bo <b@example.com>",
        "Team: a@example.com, b@example.com;",
        '27" Screens <a@example.com>, b@example.com',
        ["a@example.com", "", "b@example.com"],
    ],
)
def test_a_list_is_parted_however_it_is_written(typed):
    assert [a.mailbox for a in parse_addresses(typed, "to")] == ["a@example.com", "b@example.com"]


@pytest.mark.parametrize(
    "typed",
    [
        "ada@",
        "@example.com",
        "ada example.com",
        "a@b@example.com",
        "a..b@example.com",
        "a@example..com",
        "a@-example.com",
        "a@example.com b@example.com",
        "A <a@example.com> B <b@example.com>",
        "Ada <ada@example.com",
        "=?utf-8?q?a?=@example.com",
        "a.=?UTF-8?B?YQ==?=.b@example.com",
        '"=?unknown?q?a b?="@example.com',
        "=?utf-8?q?a@example.com",
        "a@[999.0.0.1]",
    ],
)
def test_a_bad_address_is_refused_by_field_and_value(typed):
    with pytest.raises(InvalidRequestError) as error:
        parse_addresses(typed, "to")
    assert error.value.message.startswith(f"to: {typed!r} is not an email address: ")


@pytest.mark.parametrize(
    "typed",
    [
        "a\0@example.com",
        "a\u200bb@example.com",
        "\ud83d@example.com",
        "a@\ud83d.example",
        "<a@example.com\r\nRCPT TO:x@example.com>",
        "a@example.com\r\nBcc: x@example.com",
        "a" * 250 + "@example.com",
        "ada example.com, Bo <b@example.com>",
        "a@example.com," * 101,
        ["a@example.com"] * 101,
        "x" * 200_000,
    ],
    ids=range(11),
)
def test_what_could_not_be_sent_is_refused_in_a_short_line(typed):
    with pytest.raises(InvalidRequestError, match=r"^cc: ") as error:
        parse_addresses(typed, "cc")
    assert error.value.message.isprintable()
    assert len(error.value.message) < 250


def test_a_sender_is_exactly_one_address():
    with pytest.raises(InvalidRequestError, match="exactly one"):
        parse_address("a@example.com, b@example.com", "from")


def test_spellings_of_one_mailbox_share_a_key():
    assert address_key("Jose\u0301@example.com") == address_key("josé@example.com")
    assert address_key("maße@example.com") != address_key("masse@example.com")


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.lists(
        st.sampled_from([*"<>()\"\\,;:@ .'\r\n\0é\u200b", "a", "=?", "a@b.c", " <x@y.z>"]),
        max_size=9,
    ).map("".join)
)
def test_any_text_is_refused_or_gives_addresses_that_read_back_the_same(typed):
    try:
        addresses = parse_addresses(typed, "to")
    except InvalidRequestError:
        return
    assert all(address.mailbox.isprintable() for address in addresses)
    assert parse_addresses(", ".join(map(display, addresses)), "to") == addresses


@pytest.mark.parametrize("mailbox", ["a/b=?c@example.com", "=?a?=@example.com"])
async def test_an_address_that_only_resembles_an_encoded_word_gets_its_mail(
    api, mail, smtp, mailbox
):
    to = [mailbox, "Jörg <j@example.com>"]
    sent = await api.post("/emails", json={"to": to, "subject": "Hi", "text": "Hi"})
    await reaches(mail, sent.json()["id"], "sent")
    (message,) = smtp.messages
    assert message.recipients == [mailbox, "j@example.com"]
    assert [one.addr_spec for one in message.parsed["To"].addresses] == message.recipients
