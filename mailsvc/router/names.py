"""Checks the names of recipients, groups, topics and channels."""

from collections.abc import Collection, Iterable

from mailsvc.model import limits
from mailsvc.model.errors import InvalidRequestError, quoted


def check_name(name: object, field: str) -> str:
    """Raises a 422 unless the name can be a segment of a URL, and fits in an unsubscribe link."""
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise InvalidRequestError(f"{field}: {quoted(name)} is not a name; use printable text")
    if len(name.encode()) > limits.LABEL_CHARACTERS:
        raise InvalidRequestError(f"{field}: a name may be at most {limits.LABEL_CHARACTERS} bytes")
    if "/" in name or name in (".", ".."):
        raise InvalidRequestError(f"{field}: {quoted(name)} cannot be a segment of a URL's path")
    return name


def check_topic_name(name: object, field: str) -> str:
    if "*" in (checked := check_name(name, field)):
        raise InvalidRequestError(f"{field}: a topic's name cannot hold *, which means every topic")
    return checked


def check_channels(names: Iterable[str], known: Collection[str], field: str) -> list[str]:
    """Returns the names without repeats, or raises a 422 if one is unknown or there are none."""
    unique = list(dict.fromkeys(names))
    if not unique:
        raise InvalidRequestError(f"{field}: name at least one channel, or leave it out")
    for name in unique:
        if name not in known:
            raise InvalidRequestError(
                f"{field}: unknown channel {quoted(name)}; use {', '.join(sorted(known))}"
            )
    return unique
