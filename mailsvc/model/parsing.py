"""Turns callers' JSON into typed requests, or into an error that names the field."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import islice
from typing import (
    Any,
    NoReturn,
    TypeVar,
)

import msgspec
from msgspec import inspect

from mailsvc.model import limits
from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.json_size import check_value_count, has_many_values, levels
from mailsvc.model.text import clean_all, one_line
from mailsvc.model.times import format_duration, parse_duration

T = TypeVar("T")

_PLACE = re.compile(r"(.*) - at (?:`key` in )?`\$\.?(.*)`", re.DOTALL)
_FIELD = re.compile(r"Object (missing required|contains unknown) field `(.*)`", re.DOTALL)


class Shape(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Base of everything that a caller writes: an unknown field is an error."""


def decode_json(body: bytes | bytearray | str, *, byte_lists: bool = False) -> Any:
    """`byte_lists` allows for attachments that come as lists of numbers."""
    if isinstance(body, bytes):
        check_value_count(body, byte_lists=byte_lists)
    try:
        try:
            data = msgspec.json.decode(body)
        except (msgspec.DecodeError, UnicodeEncodeError):
            # msgspec refuses a lone surrogate or a BOM, which real clients do send.
            data = json.loads(body, parse_constant=_refuse_constant)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        problem = "it is not UTF-8" if isinstance(error, UnicodeError) else error
        raise InvalidRequestError(f"the body is not valid JSON: {problem}", status=400) from None
    _check_depth(data)
    return data


def as_json(data: Any) -> Any:
    """A `data` field as it will be stored: Python callers may give dates and decimals."""
    try:
        return decode_json(msgspec.json.encode(data))
    except UnicodeEncodeError:
        # A lone surrogate, which parsing the request replaces.
        return data
    except (TypeError, RecursionError, OverflowError, ValueError) as error:
        raise InvalidRequestError(f"data: it cannot be stored as JSON: {error}") from None


def parse(data: Any, shape: type[T], *, within: str = "") -> T:
    """Checks `data` against `shape`, with its text cleaned. `within` prefixes field names."""
    return convert(_cleaned(data), shape, within=within)


def from_keywords(shape: type[T], unknown: Mapping[str, Any], /, **keywords: Any) -> T:
    """The request that a method's keywords stand for. One that is `UNSET` was left out.

    `unknown` holds those that the signature lacks: they are refused by name, but for `from`.
    """
    given = {name: value for name, value in keywords.items() if value is not msgspec.UNSET}
    if "from" in unknown and given.get("from_") is None:
        given.pop("from_", None)
    return parse(as_written({**given, **unknown}), shape)


def convert(data: Any, shape: type[T], *, within: str = "") -> T:
    """Like `parse`, for a caller that cleans or refuses odd text itself, field by field."""
    try:
        try:
            return msgspec.convert(data, shape)
        except UnicodeEncodeError:
            return msgspec.convert(clean_all(data), shape)
    except msgspec.ValidationError as error:
        raise _explain(str(error), within, shape) from None


def _cleaned(data: Any) -> Any:
    """Spares many values a walk in Python if none of them needs cleaning."""
    if has_many_values(data):
        with suppress(UnicodeEncodeError, TypeError, RecursionError, OverflowError, ValueError):
            if b"\\u0000" not in msgspec.json.encode(data):
                return data
    return clean_all(data)


def _explain(complaint: str, within: str, shape: Any) -> InvalidRequestError:
    place = _PLACE.fullmatch(complaint)
    cause, path = (place[1], place[2]) if place else (complaint, "")
    parts, name = [within, path], None
    if field := _FIELD.fullmatch(cause):
        parts.append(field[2][:100])
        missing = field[1] == "missing required"
        cause = "this field is required" if missing else "unknown field"
        name = "missing_required_field" if missing else None
    where = ".".join(filter(None, parts)).replace(".[", "[") or "body"
    choices = _choices(inspect.type_info(shape), path) if "enum value" in cause else []
    cause = cause.replace("`", "").replace("Invalid enum value", "Invalid value")
    message = f"{where}: {cause[0].lower()}{cause[1:200]}"
    if choices:
        message += f"; use {', '.join(map(str, choices))}"
    return InvalidRequestError(one_line(message), name=name)


def _choices(kind: inspect.Type, path: str) -> list[Any]:
    """The values that the field at `path` allows."""
    path = re.sub(r"^(\[\d+\])*\.?", "", path)
    name = re.split(r"[.\[]", path)[0]
    match kind:
        case inspect.LiteralType():
            return list(kind.values)
        case inspect.UnionType():
            return [choice for member in kind.types for choice in _choices(member, path)]
        case inspect.CollectionType():
            return _choices(kind.item_type, path)
        case inspect.StructType():
            named = (field.type for field in kind.fields if field.encode_name == name)
            return [choice for found in named for choice in _choices(found, path[len(name) :])]
    return []


def _check_depth(data: Any) -> None:
    if any(islice(levels(data), limits.JSON_DEPTH, None)):
        raise _too_deep()


def _too_deep() -> InvalidRequestError:
    return InvalidRequestError(f"the body's JSON is nested more than {limits.JSON_DEPTH} deep")


def _refuse_constant(word: str) -> NoReturn:
    raise ValueError(f"{word} is not a JSON value")


def as_written(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Python keyword arguments as the JSON that says the same."""
    written = {}
    for name, value in arguments.items():
        if isinstance(value, datetime):
            value = value.isoformat()
        elif isinstance(value, timedelta):
            value = format_duration(parse_duration(value, name))
        if name == "from_" and "from" in arguments:
            raise InvalidRequestError("from: give from or from_, not both")
        written["from" if name == "from_" else name] = value
    return written
