"""Finds provider kinds, built-in or not, through the `mailsvc.providers` entry point."""

import contextlib
import logging
from importlib.metadata import EntryPoint, entry_points

from mailsvc.model.errors import InvalidRequestError, quoted
from mailsvc.model.logs import log
from mailsvc.model.text import one_line
from mailsvc.providers.contract import ProviderKind

GROUP = "mailsvc.providers"
#: The kinds of the first release. A plug-in may already use the name of a kind added since.
_RESERVED = frozenset(
    {
        "smtp",
        "log",
        "ses",
        "microsoft365",
        "gmail",
        "postmark",
        "sendgrid",
        "mailgun",
        "brevo",
        "resend",
    }
)

_loaded: dict[str, ProviderKind] = {}


def find_kind(name: str) -> ProviderKind:
    """Imports this kind alone, so that a broken plug-in harms no other."""
    if name in _loaded:
        return _loaded[name]
    installed = _installed()
    if name not in installed:
        known = ", ".join(installed)
        raise InvalidRequestError(f"kind: {quoted(name)} is not installed; use one of {known}")
    return _load(installed[name])


def all_kinds() -> dict[str, ProviderKind]:
    """Every kind that can be loaded, by name. The others are logged and left out."""
    kinds = {}
    for name, entry in _installed().items():
        with contextlib.suppress(InvalidRequestError):
            kinds[name] = _loaded.get(name) or _load(entry)
    return kinds


def _installed() -> dict[str, EntryPoint]:
    entries = sorted(entry_points(group=GROUP), key=_wins_name_clash)
    return dict(sorted({entry.name: entry for entry in entries}.items()))


def _wins_name_clash(entry: EntryPoint) -> bool:
    """Ours wins a reserved name, so that no plug-in gets its secrets. A plug-in wins any other."""
    return entry.value.startswith(f"{GROUP}.") == (entry.name in _RESERVED)


def _load(entry: EntryPoint) -> ProviderKind:
    try:
        kind = entry.load()
        if not isinstance(kind, ProviderKind):
            raise TypeError(f"{entry.value} is not a ProviderKind")
    except (Exception, SystemExit) as error:
        cause = one_line(f"{type(error).__name__}: {error}")[:300]
        log(logging.WARNING, "provider plug-in failed to load", kind=entry.name, error=cause)
        raise InvalidRequestError(
            f"kind: the plug-in {quoted(entry.name)} failed to load: {cause}"
        ) from error
    _loaded[entry.name] = kind
    return kind
