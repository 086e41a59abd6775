"""Real mail: a designer's receipt of about 12 kB, in tables, with other goods for each reader."""

import random
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment

from benchmarks.harness.messages import SENDER, Message, recipient
from mailsvc.mime.text.derive import text_from_html
from mailsvc.mime.write.message import compose
from mailsvc.model import message as model

HTML = Path(__file__).with_name("receipt.html").read_text()
SUBJECT = "Your receipt for order {{ order }}"

_TEMPLATE = Environment(autoescape=True).from_string(HTML)
_KINDS = ("Green", "Smoked black", "Jasmine", "Breakfast", "Mint & lemon", "Roasted oolong")
_GOODS = ("tea, 100 g", "tea, 250 g", "tea bags, box of 40", "gift tin")
_LINES, _LONG_LINES = 8, 90


def variables(number: int, lines: int = _LINES) -> dict[str, Any]:
    chance = random.Random(number)
    cents = [chance.randrange(250, 4000) for _ in range(lines + chance.randrange(-2, 3))]
    return {
        "order": 100_000 + number,
        "token": chance.randbytes(8).hex(),
        "name": f"Customer {number}",
        "street": f"{chance.randrange(1, 200)} Harbour Road",
        "city": chance.choice(("Dublin", "Köln", "Lyon", "Málaga")),
        "card": chance.randrange(1000, 10_000),
        "total": f"{sum(cents) / 100:.2f}",
        "lines": [
            {
                "code": chance.randrange(10_000, 100_000),
                "title": f"{chance.choice(_KINDS)} {chance.choice(_GOODS)}",
                "count": chance.randrange(1, 4),
                "price": f"{each / 100:.2f}",
            }
            for each in cents
        ],
    }


@cache
def html_only(number: int, lines: int = _LINES) -> Message:
    """The body of a `POST /emails` that leaves the text part to mailsvc."""
    given = variables(number, lines)
    subject = f"Your receipt for order {given['order']}"
    return {**_addresses(number), "subject": subject, "html": _TEMPLATE.render(given)}


def by_template(number: int) -> Message:
    return {**_addresses(number), "template": {"id": "receipt", "variables": variables(number)}}


def long(number: int) -> Message:
    """The same with more goods, so that the whole message is about 100 kB."""
    return html_only(number, _LONG_LINES)


@cache
def long_with_text(number: int) -> Message:
    return {**long(number), "text": text_from_html(long(number)["html"])}


@cache
def mime(number: int, is_long: bool = False) -> bytes:
    """What mailsvc makes of it, text part and all, so that a relay carries the same bytes."""
    fields = long_with_text(number) if is_long else html_only(number)
    return compose(
        model.Message(
            sender=model.Address(SENDER),
            to=(model.Address(recipient(number)),),
            subject=fields["subject"],
            text=fields.get("text") or text_from_html(fields["html"]),
            html=fields["html"],
            message_id=f"<{number}@example.com>",
            date=0,
        )
    )


def _addresses(number: int) -> Message:
    return {"from": SENDER, "to": [recipient(number)]}
