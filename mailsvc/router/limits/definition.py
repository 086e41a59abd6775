"""How users write a limit."""

from typing import Literal

from mailsvc.model.errors import InvalidRequestError, quoted
from mailsvc.providers.values import Rate


def parse_limit(value: object, field: str) -> Rate | Literal["off"]:
    """Reads the `limit` of a rule or a topic, or raises a 422 that names `field`."""
    if value == "off":
        return "off"
    try:
        return Rate.parse(value)
    except InvalidRequestError:
        raise InvalidRequestError(
            f'{field}: {quoted(value)} is not a limit; write it like "1/m", "5/h", "20/d" or "off"'
        ) from None
