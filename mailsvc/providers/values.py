"""Checks the values that users write for a provider, and turns nested names to dotted and back."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mailsvc.model.clock import SECOND
from mailsvc.model.errors import InvalidRequestError, quoted
from mailsvc.model.text import clean
from mailsvc.model.times import parse_duration
from mailsvc.providers.contract import ProviderKind, Setting

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_LONGEST_TEXT = 16_384
_EXPECTED = {
    "text": (str, "text"),
    "integer": (int, "a whole number"),
    "boolean": (bool, "true or false"),
    "duration": (str, "a duration such as 90s or 10m"),
}


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise InvalidRequestError(
            f"name: {quoted(name)} must be 1 to 64 letters, digits, dots, dashes or underscores, "
            "starting with a letter or digit"
        )


def read_value(setting: Setting, value: Any) -> Any:
    """The value as a provider gets it. Null and empty text stand for the default."""
    if value is None or value == "":
        value = setting.default
        if value is None or (setting.type == "duration" and not isinstance(value, str)):
            return value
    name = setting.name
    expected, words = _EXPECTED[setting.type]
    if not isinstance(value, expected) or (isinstance(value, bool) and expected is int):
        raise InvalidRequestError(f"{name}: must be {words}")
    if not isinstance(value, str):
        return value
    if len(value) > _LONGEST_TEXT:
        raise InvalidRequestError(f"{name}: must be at most {_LONGEST_TEXT} characters")
    if clean(value) != value:
        raise InvalidRequestError(f"{name}: holds a NUL or a broken character")
    if setting.choices and value not in setting.choices:
        raise InvalidRequestError(f"{name}: must be one of {', '.join(setting.choices)}")
    return parse_duration(value, name) / SECOND if setting.type == "duration" else value


def with_secrets_fetched(
    flat: Mapping[str, Any], secrets: Iterable[str], environ: Mapping[str, str]
) -> dict[str, Any]:
    """In a TOML table, a secret `X` may be given as `X_env` or `X_file`."""
    fetched = dict(flat)
    for secret in secrets:
        given = [key for key in (secret, f"{secret}_env", f"{secret}_file") if key in flat]
        if len(given) > 1:
            raise InvalidRequestError(f"{secret}: give only one of {' and '.join(given)}")
        if given and given[0] != secret:
            fetched[secret] = _fetch_secret(given[0], fetched.pop(given[0]), environ)
    return fetched


def _fetch_secret(key: str, source: Any, environ: Mapping[str, str]) -> str:
    # The errors leave out `source`: a secret pasted here by mistake must not reach a log.
    if not isinstance(source, str):
        raise InvalidRequestError(f"{key}: must be text")
    if key.endswith("_env"):
        if not environ.get(source):
            named = source if re.fullmatch(r"[A-Z]+(_[A-Z0-9]+)+", source) else "that it names"
            raise InvalidRequestError(f"{key}: the environment variable {named} is not set")
        return environ[source]
    try:
        secret = Path(source).read_text(encoding="utf-8-sig").rstrip("\r\n")
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise InvalidRequestError(f"{key}: the file cannot be read: {cause}") from None
    if not secret:
        raise InvalidRequestError(f"{key}: the file is empty")
    return secret


def flatten(kind: ProviderKind, fields: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """`fields` by dotted name. A null for a whole object is a null for each setting in it."""
    flat: dict[str, Any] = {}
    for key, value in fields.items():
        name = f"{prefix}{key}"
        members = [s.name for s in kind.settings if s.name.startswith(f"{name}.")]
        if not members:
            flat[name] = value
        elif value is None:
            flat |= dict.fromkeys(members)
        elif isinstance(value, Mapping):
            flat |= flatten(kind, value, f"{name}.")
        else:
            raise InvalidRequestError(f"{name}: must be an object")
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for name, value in flat.items():
        *parents, leaf = name.split(".")
        place = nested
        for parent in parents:
            place = place.setdefault(parent, {})
        place[leaf] = value
    return nested
