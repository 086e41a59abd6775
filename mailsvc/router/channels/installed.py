"""Finds channels, built-in or not, through the `mailsvc.channels` entry point."""

import logging
import re
from importlib.metadata import EntryPoint, entry_points

from mailsvc.model.errors import InvalidRequestError, quoted
from mailsvc.model.logs import log
from mailsvc.router.channel import Channel, Context, RemoteChannel, StoredChannel

GROUP = "mailsvc.channels"

_BUILT_IN = "mailsvc.router.channels."
#: A channel's jobs are of the kind `notification.NAME`, and routing has taken `route`.
_NAME = re.compile(r"(?!route$)[a-z][a-z0-9_-]{0,39}")


def load_channels(context: Context) -> dict[str, Channel]:
    """By name. A plug-in that fails to load is logged and left out, and harms no other."""
    # Built-in channels come last and so win: a plug-in with their name would get their addresses.
    entries = sorted(entry_points(group=GROUP), key=lambda e: e.value.startswith(_BUILT_IN))
    channels = {}
    for name, entry in sorted({entry.name: entry for entry in entries}.items()):
        try:
            channels[name] = _load(entry, context)
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}"[:300]
            log(logging.WARNING, "a channel failed to load", channel=name, error=cause)
    return channels


def check_free_name(name: str, field: str) -> None:
    """Raises a 422 unless a named channel may be called this."""
    if name == "route" or name in entry_points(group=GROUP).names:
        raise InvalidRequestError(
            f"{field}: {quoted(name)} belongs to mailsvc or to a plug-in; choose another"
        )
    if not _NAME.fullmatch(name):
        raise InvalidRequestError(
            f"{field}: use up to 40 lower-case letters, digits, - and _, starting with a letter"
        )


def _load(entry: EntryPoint, context: Context) -> Channel:
    if not _NAME.fullmatch(entry.name):
        raise ValueError("name it with lower-case letters, digits, - and _, and not `route`")
    channel = entry.load()(context)
    if not isinstance(channel, RemoteChannel | StoredChannel):
        raise TypeError(f"{entry.value} is not a RemoteChannel")
    return channel
