"""Finding emails by tag and by text."""

import pytest

from tests.support.mail import hello


async def found(mail, **filters):
    return [email.id for email in (await mail.emails.list(**filters)).data]


async def test_an_email_with_several_tags_of_one_name_is_listed_once(mail):
    tags = [{"name": "b"}, {"name": "a", "value": "1"}, {"name": "a", "value": "2"}]
    first, second = [(await mail.send(**hello(tags=tags))).id for _ in range(2)]
    assert await found(mail, tag="a") == await found(mail, tag="a:2") == [second, first]
    assert await found(mail, tag="a", limit=1, after=second) == [first]


@pytest.mark.parametrize(
    ("words", "address"),
    [
        ("mail", "bob@gmail.com"),
        ("MAILBOX", "mailbox@example.com"),
        ("to", "tom@example.com"),
        ("name", "Surname <ada@example.com>"),
        ("cc", "accounts@example.com"),
        ("sender", "sender@example.com"),
        ('"Bo"', r'"Bob \"Bo\" Lee" <bob@example.com>'),
    ],
)
async def test_text_is_found_in_addresses_and_not_in_how_they_are_stored(mail, words, address):
    await mail.send(**hello(cc="Ada <ada@example.org>", bcc="b@example.org"))
    wanted = await mail.send(**hello(to=address))
    assert await found(mail, q=words) == [wanted.id]
    assert await found(mail, q="{") == await found(mail, q='":') == []
