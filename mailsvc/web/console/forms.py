"""What was typed into a form, and which of its fields an error blames."""

import asyncio
import re
from typing import Any
from urllib.parse import parse_qsl

from litestar import Request

from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.parsing import decode_json
from mailsvc.model.text import clean

_MOST_FIELDS = 10_000
_UPLOAD_SECONDS = 60
_BLAMED = re.compile(r"([\w.\[\]]+(?:, [\w.]+)*): (.+)", re.DOTALL)


class Form:
    """The fields of a posted form, or of a query string."""

    def __init__(self, encoded: bytes = b"") -> None:
        try:
            pairs = parse_qsl(
                encoded.decode(errors="replace"),
                keep_blank_values=True,
                max_num_fields=_MOST_FIELDS,
            )
        except ValueError:
            raise InvalidRequestError(f"a form may have at most {_MOST_FIELDS} fields") from None
        self._values: dict[str, list[str]] = {}
        for name, value in pairs:
            # Browsers send each line break of a text area as CRLF.
            self._values.setdefault(name, []).append(clean(value).replace("\r\n", "\n"))

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def __getitem__(self, name: str) -> str:
        return self.exact(name).strip()

    @property
    def names(self) -> list[str]:
        return list(self._values)

    def exact(self, name: str) -> str:
        """The last value, so that a ticked box overrides the empty hidden field before it."""
        return self._values.get(name, [""])[-1]

    def all(self, name: str) -> list[str]:
        return [value for value in self._values.get(name, []) if value]

    def filled(self, *names: str) -> dict[str, Any]:
        return {name: self[name] for name in names if self[name]}

    def changed(self, name: str) -> bool:
        """Whether it differs from what the page showed, which comes back as `was.NAME`."""
        was = f"was.{name}"
        return name in self and (was not in self or self[name] != self[was])

    def integer(self, name: str) -> int | None:
        if self[name] and not re.fullmatch(r"-?[0-9]{1,18}", self[name]):
            raise InvalidRequestError(f"{name}: must be a whole number")
        return int(self[name]) if self[name] else None

    def words(self, name: str) -> list[str]:
        return re.findall(r"[^\s,]+", self[name])

    def json_object(self, name: str) -> dict[str, Any]:
        try:
            value = decode_json(self[name] or "{}")
        except InvalidRequestError as error:
            cause = error.message.replace("the body is ", "").replace("the body's ", "")
            raise InvalidRequestError(f"{name}: {cause}") from None
        if not isinstance(value, dict):
            raise InvalidRequestError(f'{name}: must be a JSON object, such as {{"name": "Ada"}}')
        return value


async def read_form(request: Request[Any, Any, Any], most_bytes: int) -> Form:
    body, more = bytearray(), True
    try:
        async with asyncio.timeout(_UPLOAD_SECONDS):
            while more:
                event = await request.receive()
                if event["type"] != "http.request":
                    raise InvalidRequestError("the form did not arrive whole", status=400)
                body += event.get("body", b"")
                more = event.get("more_body", False)
                if len(body) > most_bytes:
                    raise InvalidRequestError(
                        f"this form may be at most {most_bytes >> 10} kB", status=413
                    )
    except TimeoutError:
        raise InvalidRequestError("the form took too long to arrive", status=408) from None
    return Form(bytes(body))


def blame(message: str, field: str) -> str | None:
    """The cause, if `message` is about `field` or a part of it, as in `to[0]: …`."""
    if match := _BLAMED.fullmatch(message):
        for named in match[1].split(", "):
            if named == field or named.startswith((f"{field}[", f"{field}.")):
                return match[2]
    return None
