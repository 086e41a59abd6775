"""The pages' words in the reader's language, with the names of days, schedules and time zones."""

import tomllib
import unicodedata
from functools import cache
from importlib.resources import files
from typing import Any

from babel import Locale
from babel.dates import get_timezone_location
from babel.units import format_unit

from mailsvc.model.clock import DAY, HOUR, MINUTE, SECOND
from mailsvc.model.rates import Rate
from mailsvc.model.shipped import shipped
from mailsvc.model.times import parse_duration
from mailsvc.router.recipients.quiet_hours import DAYS
from mailsvc.web.formatting import digest_schedule

_UNITS = {"day": DAY, "hour": HOUR, "minute": MINUTE}


class Words:
    """A template reads a phrase of `words.toml` as `words.KEY`."""

    def __init__(self, language: str) -> None:
        self.language = language
        self._phrases = _phrases()[language]
        self._locale = Locale.parse(language, sep="-")

    def __getitem__(self, key: str) -> str:
        return self._phrases[key]

    def name_of_channel(self, channel: str, title: str | None) -> str:
        return title or self._phrases.get(f"channel_{channel}", channel)

    def name_of_day(self, day: str) -> str:
        return str(self._locale.days["stand-alone"]["abbreviated"][DAYS.index(day)])

    def describe_digest(self, digest: str | dict[str, str] | None) -> str:
        form, _, length = (digest_schedule(digest) or "off").partition(" ")
        if form != "every":
            return self[f"digest_{form}"]
        if (duration := parse_duration(length, "digest")) == HOUR:
            return self["digest_hourly"]
        return self["digest_every"].format(self._duration(duration))

    def describe_limit(self, limit: str) -> str:
        rate = Rate.parse(limit)
        return self["limit"].format(rate.count, self._duration(rate.period))

    def describe_quiet_hours(self, period: dict[str, Any] | None) -> str:
        if period is None:
            return self["quiet_off"]
        days = self["separator"].join(map(self.name_of_day, period.get("days", ())))
        return f"{days} {period['start']}\u2013{period['end']}".strip()

    def time_zones(self) -> dict[str, str]:
        return _time_zones(self._locale)

    def _duration(self, duration: int) -> str:
        count, unit = next(
            ((duration // size, unit) for unit, size in _UNITS.items() if duration % size == 0),
            (duration / SECOND, "second"),
        )
        return format_unit(count, f"duration-{unit}", locale=self._locale)


def words_for(locale: str | None, accepted: str) -> Words:
    """The recipient's language if there is a translation, else their browser's, else English."""
    known = {name[:2]: name for name in _phrases()}
    wanted = (tag.partition(";")[0].strip().lower() for tag in (locale or "", *accepted.split(",")))
    return Words(next(filter(None, (known.get(tag.partition("-")[0]) for tag in wanted)), "en"))


@cache
def _phrases() -> dict[str, dict[str, str]]:
    return tomllib.loads((shipped("templates") / "pages" / "words.toml").read_text("utf-8"))


@cache
def _time_zones(locale: Locale) -> dict[str, str]:
    """Each zone's label, in order. The country leads: people know it, and can type to find it."""
    # Unlike `available_timezones`, this table has no obsolete names.
    table = files("tzdata.zoneinfo").joinpath("zone.tab").read_text("utf-8")
    labels = {}
    for line in table.splitlines():
        if not line.startswith("#"):
            country, _, zone, *_ = line.split("\t")
            city = get_timezone_location(zone, locale, return_city=True)
            labels[zone] = f"{locale.territories.get(country, country)} \u2013 {city}"
    in_order = sorted(labels, key=lambda zone: unicodedata.normalize("NFKD", labels[zone]))
    return {"UTC": "UTC"} | {zone: labels[zone] for zone in in_order}
