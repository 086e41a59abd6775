"""Formats times, sizes, counts and text for pages. Most of these are Jinja filters."""

import re
from datetime import datetime
from typing import Any
from urllib.parse import quote
from zoneinfo import ZoneInfo

import msgspec
from markupsafe import Markup, escape

from mailsvc.model.clock import DAY, HOUR, MINUTE, SECOND, to_datetime, to_instant


def span(milliseconds: float) -> str:
    """Rounded to what matters at a glance: `340 ms`, `1.2 s`, `5 min`, `1 h 58 min`, `3 days`."""
    if milliseconds < SECOND:
        return f"{milliseconds:.0f} ms"
    if milliseconds < 10 * SECOND:
        return f"{round(milliseconds / SECOND, 1):g} s"
    if milliseconds < MINUTE:
        return f"{milliseconds // SECOND:.0f} s"
    if milliseconds < HOUR:
        return f"{milliseconds // MINUTE:.0f} min"
    if milliseconds < 2 * DAY:
        hours, minutes = divmod(int(milliseconds // MINUTE), 60)
        return f"{hours} h {minutes} min" if minutes else f"{hours} h"
    return f"{round(milliseconds / DAY)} days"


def relative(moment: datetime | int, now: int) -> str:
    ahead = instant(moment) - now
    if abs(ahead) < 10 * SECOND:
        return "shortly" if ahead > SECOND else "just now"
    return f"in {span(ahead)}" if ahead > 0 else f"{span(-ahead)} ago"


def absolute(moment: datetime | int, zone: str, form: str = "%d %b %Y, %H:%M:%S %Z") -> str:
    return to_datetime(instant(moment)).astimezone(ZoneInfo(zone)).strftime(form)


def when(moment: datetime | int, now: int, zone: str) -> str:
    """How long ago, within the last hour. Otherwise the time itself."""
    if -HOUR < instant(moment) - now < MINUTE:
        return relative(moment, now)
    is_this_year = absolute(moment, zone, "%Y") == absolute(now, zone, "%Y")
    return absolute(moment, zone, "%d %b, %H:%M %Z" if is_this_year else "%d %b %Y, %H:%M %Z")


def instant(moment: datetime | int) -> int:
    return moment if isinstance(moment, int) else to_instant(moment)


def size(count: int) -> str:
    if count < 1000:
        return f"{count} B"
    return f"{count / 1000:.0f} kB" if count < 1_000_000 else f"{count / 1_000_000:.1f} MB"


def percent(share: float) -> str:
    """With enough digits to tell 0.08% from 0.1%."""
    return f"{round(share * 100, 2 if share < 0.01 else 1):g}%"


def sentence(text: str) -> str:
    """Leaves the case of a leading field name alone, since it is spelt as the API spells it."""
    first = text.partition(" ")[0]
    opened = text[:1].upper() + text[1:] if first.isalpha() else text
    return opened if opened.endswith((".", "?", "!")) else f"{opened}."


def with_code(hint: str) -> Markup:
    """Escapes the text, and puts what stands between backticks in `<code>`."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(hint))))


def gist(source: str) -> str:
    """A template's subject at a glance: its words, with a gap for each value."""
    worded = re.sub(r"\{%[^%]*%\}", "", source[:1000])
    return re.sub(r"(\{\{[^{}]*\}\}\s*)+", "… ", worded).strip()


def pretty_json(value: Any) -> str:
    return msgspec.json.format(msgspec.json.encode(value)).decode()


def segment(value: object) -> str:
    """Percent-encodes an id or a name, slashes included, for use in a URL's path."""
    return quote(str(value), safe="@")


def digest_schedule(digest: str | dict[str, str] | None) -> str:
    """As it is typed into a form: `daily`, `every 10m`, `cron 0 9 * * 1`."""
    if isinstance(digest, dict):
        return " ".join(f"{form} {text}" for form, text in digest.items())
    return digest or ""
