"""Readers for settings, which come as text from the environment and typed from anywhere else."""

import ipaddress
import math
import re
from collections.abc import Callable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any, NoReturn, TypeAlias
from urllib.parse import urlsplit

from mailsvc.model.brand import DEFAULT_COLOR
from mailsvc.model.errors import InvalidRequestError, quoted
from mailsvc.model.text import one_line
from mailsvc.model.times import format_duration, parse_duration, parse_timezone

Network: TypeAlias = ipaddress.IPv4Network | ipaddress.IPv6Network
#: Takes a value and the name to blame, and returns the value checked.
Reader: TypeAlias = Callable[[Any, str], Any]

LARGEST_COUNT = 1_000_000
_LONGEST_URL = 2000
MOST_ORIGINS = 100
_ORIGINS_CHARACTERS = 300 * MOST_ORIGINS
COLOR = "#[0-9a-fA-F]{6}"

_TRUTHS = dict.fromkeys(("true", "yes", "on", "1"), True)
_TRUTHS |= dict.fromkeys(("false", "no", "off", "0"), False)
_SHORTEST_KEY = 32
_ORIGIN = re.compile(r"(https?)://([a-z0-9_.-]{1,253}|\[[0-9a-f:]{2,39}\])(?::([0-9]{1,5}))?/?")


def refuse(field: str, value: object, expected: str) -> NoReturn:
    raise InvalidRequestError(f"{field}: {quoted(value)} is not {expected}")


def text(value: Any, field: str) -> str:
    if not isinstance(value, str):
        raise InvalidRequestError(f"{field}: expected text, got {type(value).__name__}")
    return one_line(value).strip()


def text_up_to(longest: int) -> Reader:
    """None is read as empty."""

    def read(value: Any, field: str) -> str:
        written = "" if value is None else text(value, field)
        if len(written) > longest:
            raise InvalidRequestError(f"{field}: at most {longest} characters are allowed")
        return written

    return read


def boolean(value: Any, field: str) -> bool:
    if isinstance(value, str):
        value = _TRUTHS.get(value.strip().lower(), value)
    if not isinstance(value, bool):
        refuse(field, value, "true or false")
    return value


def count(value: Any, field: str) -> int:
    if isinstance(value, str) and re.fullmatch(r"\s*[0-9]{1,9}\s*", value):
        value = int(value)
    if type(value) is not int or not 0 <= value <= LARGEST_COUNT:
        refuse(field, value, f"a whole number from 0 to {LARGEST_COUNT}")
    return value


def seconds(value: Any, field: str) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not 0.05 <= number <= 86400:
        refuse(field, value, "a number of seconds from 0.05 to 86400")
    return number


def duration(value: Any, field: str) -> str:
    if not isinstance(value, str | timedelta):
        refuse(field, value, "a duration such as 90s, 10m, 2h or 5d")
    return format_duration(parse_duration(value, field))


def timezone(value: Any, field: str) -> str:
    return parse_timezone(text(value, field), field).key


def color(value: Any, field: str) -> str:
    written = text(value, field).lower()
    if not re.fullmatch(COLOR, written):
        refuse(field, value, f"a colour such as {DEFAULT_COLOR}")
    return written


def path(value: Any, field: str) -> Path:
    try:
        return (value if isinstance(value, Path) else Path(text(value, field))).expanduser()
    except RuntimeError:
        refuse(field, str(value), "in a home folder that exists")


def key(value: Any, field: str) -> str:
    secret = text(value, field)
    if len(secret) < _SHORTEST_KEY:
        raise InvalidRequestError(f"{field}: must have at least {_SHORTEST_KEY} characters")
    return secret


def words(value: Any, field: str) -> tuple[str, ...]:
    """A list, or one string separated by commas, semicolons or spaces."""
    items = value if isinstance(value, list | tuple) else [value]
    return tuple(word for item in items for word in re.findall(r"[^\s,;]+", text(item, field)))


def words_or_all(value: Any, field: str) -> tuple[str, ...] | None:
    """None for `all` or `*`."""
    entries = words(value, field)
    return None if [entry.lower() for entry in entries] in (["all"], ["*"]) else entries


def urls(value: Any, field: str) -> tuple[str, ...]:
    """A list, or one string separated by spaces only, since a password may hold a comma."""
    items = value if isinstance(value, list | tuple) else [value]
    return tuple(url for item in items for url in text(item, field).split())


def networks(value: Any, field: str) -> tuple[Network, ...]:
    found = []
    for word in words(value, field):
        try:
            found.append(ipaddress.ip_network(word, strict=False))
        except ValueError:
            refuse(field, word, "a network such as 10.0.0.0/8")
    return tuple(found)


def web_url(value: Any, field: str) -> str:
    if isinstance(value, str) and len(value) > _LONGEST_URL:
        raise InvalidRequestError(f"{field}: at most {_LONGEST_URL} characters are allowed")
    url = text(value, field)
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r'[\x00-\x20"<>]', url):
        # What is before an @ may be a password.
        refuse(field, re.sub(r"^(\w+://)?.*@", r"\1…@", url), "an http or https URL")
    return url


def web_url_or_empty(value: Any, field: str) -> str:
    return "" if value in (None, "") else web_url(value, field)


def base_url(value: Any, field: str) -> str:
    return web_url(value, field).rstrip("/")


def origins(value: Any, field: str) -> tuple[str, ...]:
    """Each as a browser writes it in `Origin` (RFC 6454 §6.2), or `*`. None is read as empty."""
    items = value if isinstance(value, list | tuple) else [value]
    if sum(len(item) for item in items if isinstance(item, str)) > _ORIGINS_CHARACTERS:
        raise InvalidRequestError(f"{field}: at most {_ORIGINS_CHARACTERS} characters are allowed")
    written = () if value is None else words(value, field)
    if len(written) > MOST_ORIGINS:
        raise InvalidRequestError(f"{field}: at most {MOST_ORIGINS} origins are allowed")
    return tuple(dict.fromkeys(word if word == "*" else _origin(word, field) for word in written))


def _origin(word: str, field: str) -> str:
    match = _ORIGIN.fullmatch(word.lower())
    if not match or not 0 < int(match[3] or 1) <= 65535:
        expected = "an origin such as https://app.example.com, in ASCII and with no path or *"
        refuse(field, re.sub(r"^(\w+://)?.*@", r"\1…@", word), expected)
    scheme, host, port = match.groups()
    is_default = port is None or int(port) == {"http": 80, "https": 443}[scheme]
    return f"{scheme}://{host}" if is_default else f"{scheme}://{host}:{int(port)}"


def host_and_port(value: Any, field: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[(.+)\]|([^\s:]+)):([0-9]{1,5})", text(value, field))
    if not match or int(match[3]) > 65535:
        refuse(field, value, "host:port, such as 127.0.0.1:2525")
    return match[1] or match[2], int(match[3])


def host_and_port_or_off(value: Any, field: str) -> tuple[str, int] | None:
    is_off = str(value).strip().lower() in ("off", "false")
    return None if is_off else host_and_port(value, field)


def tables(section: str) -> Reader:
    def read(value: Any, field: str) -> Mapping[str, Mapping[str, Any]]:
        if isinstance(value, Mapping) and all(isinstance(t, Mapping) for t in value.values()):
            return value
        raise InvalidRequestError(f"{field}: write one table for each, as [{section}.NAME]")

    return read


def one_of(*choices: str) -> Reader:
    def read(value: Any, field: str) -> str:
        choice = text(value, field).lower()
        if choice not in choices:
            refuse(field, value, f"one of {', '.join(choices)}")
        return choice

    return read
