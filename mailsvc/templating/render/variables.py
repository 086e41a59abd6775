"""Copies a caller's variables into plain data, so that no live object reaches a template."""

import dataclasses
from collections.abc import Mapping, Set
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from msgspec import Struct, structs

from mailsvc.model import limits
from mailsvc.model.errors import InvalidRequestError, quoted

_PLAIN = frozenset({str, int, float, bool, type(None), Decimal, date, timedelta})


def plain_variables(template: str, variables: Mapping[str, Any]) -> dict[str, Any]:
    copy = {}
    for name, value in variables.items():
        try:
            copy[str(name)] = value if type(value) in _PLAIN else _plain(value, limits.JSON_DEPTH)
        except TypeError as error:
            raise InvalidRequestError(
                f"template {template!r}: variable {quoted(name)} {error}"
            ) from None
    return copy


def missing_variables(required: tuple[str, ...], variables: dict[str, Any]) -> list[str]:
    """Those of `required`, such as `url` or `user.name`, that are absent or null."""
    missing = []
    for name in required:
        value: Any = variables
        for key in [name] if name in variables else name.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value is None:
            missing.append(name)
    return missing


def _plain(value: Any, depth: int) -> Any:
    if type(value) in _PLAIN:
        return value
    if depth == 0:
        raise TypeError(f"is nested more than {limits.JSON_DEPTH} deep")
    depth -= 1
    if isinstance(value, dict | Mapping):
        return {
            key if type(key) is str or type(key) is int else str(_plain(key, depth)): (
                item if type(item) in _PLAIN else _plain(item, depth)
            )
            for key, item in value.items()
        }
    if isinstance(value, list | tuple | Set):
        return [item if type(item) in _PLAIN else _plain(item, depth) for item in value]
    if isinstance(value, datetime):
        offset = value.utcoffset()
        zone = None if offset is None else timezone(offset)
        return datetime.combine(value.date(), value.time(), zone)
    if isinstance(value, time):
        return value.replace(tzinfo=None)
    if isinstance(value, Enum):
        return _plain(value.value, depth)
    if isinstance(value, str | UUID):
        return "".join([str(value), ""])  # `str()` alone may keep a subclass
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, Struct):
        return _plain(structs.asdict(value), depth)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = (field.name for field in dataclasses.fields(value))
        return {name: _plain(getattr(value, name), depth) for name in names}
    raise TypeError(
        f"holds a value of type {type(value).__name__}; pass text, numbers, dates, lists and dicts"
    )
