"""The filters that write dates, numbers and money the way that the reader expects."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal, InvalidOperation
from functools import lru_cache, wraps
from typing import TYPE_CHECKING, Any

from jinja2 import StrictUndefined, Undefined, UndefinedError, pass_context, pass_eval_context
from jinja2.filters import do_float, do_int
from jinja2.nodes import EvalContext
from jinja2.runtime import Context
from markupsafe import Markup, escape

from mailsvc.model.errors import InvalidRequestError
from mailsvc.templating.locales import fallbacks, normalize_locale, time_zone
from mailsvc.templating.render.dates import (
    STYLES,
    UnclearDateError,
    cldr_pattern,
    has_hours,
    has_zone,
    read_moment,
)

if TYPE_CHECKING:
    from babel import Locale

_NO_DEFAULT: Any = object()
_SECONDS_IN_A_DAY = 86400
#: Everyday names of the yuan, the shekel and the Taiwan dollar, which ISO 4217 does not list.
_INFORMAL_CURRENCIES = ("RMB", "NIS", "NTD")
_LINE_BREAK = re.compile(r"\r\n?|\n")


class FilterError(Exception):
    """A filter was given the wrong thing. The message never holds the value."""


class NotANumberError(UndefinedError):
    """What `int` or `float` could not read was printed, or used in arithmetic."""


class _NotANumber(StrictUndefined):
    """What `int` and `float` make of `1,234.50`: it compares as Jinja's 0, but can't be shown."""

    __slots__ = ()

    def __bool__(self) -> bool:  # type: ignore[override]
        return False

    def __eq__(self, other: object) -> bool:  # type: ignore[override]
        return other == 0

    def __ne__(self, other: object) -> bool:  # type: ignore[override]
        return other != 0

    def __lt__(self, other: Any) -> Any:
        return other > 0

    def __le__(self, other: Any) -> Any:
        return other >= 0

    def __gt__(self, other: Any) -> Any:
        return other < 0

    def __ge__(self, other: Any) -> Any:
        return other <= 0

    def __hash__(self) -> int:  # type: ignore[override]
        return 0

    def __repr__(self) -> str:  # or a printed list would show "Undefined"
        return str(self)


# Each takes the context, which also keeps Jinja from folding a call into a compiled template.
@pass_context
def _date(
    context: Context,
    value: Any,
    format: str = "medium",
    *,
    locale: str | None = None,
    timezone: str | None = None,
) -> str:
    from babel.dates import format_date, format_datetime

    moment = _moment(context, value, timezone, "date", format)
    if isinstance(moment, time):
        raise FilterError("the date filter was given a time with no date")
    if isinstance(moment, datetime) and has_hours(format):
        return format_datetime(moment, cldr_pattern(format), locale=_locale(context, locale))
    return format_date(moment, cldr_pattern(format), _locale(context, locale))


@pass_context
def _time(
    context: Context,
    value: Any,
    format: str = "short",
    *,
    locale: str | None = None,
    timezone: str | None = None,
) -> str:
    from babel.dates import format_time

    if timezone == "UTC" and type(value) in (int, float) and 0 <= value < _SECONDS_IN_A_DAY:
        value = datetime.fromtimestamp(value, UTC)  # the usual way to write seconds as a clock
    moment = _moment(context, value, timezone, "time", format)
    if not isinstance(moment, datetime | time):
        raise FilterError("the time filter was given a date with no time")
    return format_time(moment, cldr_pattern(format), locale=_locale(context, locale))


@pass_context
def _datetime(
    context: Context,
    value: Any,
    format: str | None = None,
    *,
    locale: str | None = None,
    timezone: str | None = None,
) -> str:
    from babel import dates

    moment = _moment(context, value, timezone, "datetime", format or "medium")
    if isinstance(moment, time):
        raise FilterError("the datetime filter was given a time with no date")
    reader = _locale(context, locale)
    if isinstance(moment, datetime) and format is None:
        return _to_the_minute(moment.replace(second=0, microsecond=0, tzinfo=None), reader)
    if not isinstance(moment, datetime) and (format is None or format in STYLES):
        return dates.format_date(moment, format or "medium", reader)
    return dates.format_datetime(moment, cldr_pattern(format or "medium"), locale=reader)


@lru_cache(maxsize=4096)  # a digest has many times, and each is in both parts
def _to_the_minute(moment: datetime, reader: "Locale") -> str:
    """Babel's medium style without the seconds, which mail seldom wants."""
    from babel import dates

    pattern = str(dates.get_datetime_format("medium", reader)).replace("'", "")
    clock = dates.format_time(moment, "short", locale=reader)
    return pattern.format(clock, dates.format_date(moment, "medium", reader))


@pass_context
def _duration(context: Context, value: Any, *, locale: str | None = None) -> str:
    seconds = value.total_seconds() if isinstance(value, timedelta) else _decimal(value, "duration")
    return _in_words(round(seconds), _locale(context, locale))


@lru_cache(maxsize=256)
def _in_words(whole: int, reader: "Locale") -> str:
    from babel.units import format_unit

    # The largest unit that is exact: "90 minutes" is a promise that "2 hours" would break.
    units = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))
    unit, size = next(((u, s) for u, s in units if whole and whole % s == 0), units[-1])
    return format_unit(whole // size, f"duration-{unit}", locale=reader)


@pass_context
def _number(
    context: Context, value: Any, decimals: int | None = None, *, locale: str | None = None
) -> str:
    from babel.numbers import format_decimal

    reader = _locale(context, locale)
    pattern = _with_decimals(reader.decimal_formats[None], decimals)
    return format_decimal(_decimal(value, "number"), pattern, reader)


@pass_context
def _percent(
    context: Context, value: Any, decimals: int | None = None, *, locale: str | None = None
) -> str:
    from babel.numbers import format_percent

    reader = _locale(context, locale)
    pattern = _with_decimals(reader.percent_formats[None], decimals)
    return format_percent(_decimal(value, "percent"), pattern, reader)


@pass_context
def _currency(context: Context, value: Any, code: Any = None, *, locale: str | None = None) -> str:
    from babel.numbers import format_currency

    if not re.fullmatch("[A-Za-z]{3}", str(code)):
        raise FilterError("the currency filter needs a three-letter code, as in currency('EUR')")
    amount, code = _decimal(value, "currency"), code.upper()
    # Babel gives two decimals to a currency that it doesn't know, which would hide 0.004 BTC.
    rounds = _is_known_currency(code)
    if not rounds and isinstance(value, float):
        amount = Decimal(f"{value:.15g}")
        # A float that fills all its digits comes from a division, such as 10 / 3.
        rounds = abs(amount) >= 1 and len(amount.as_tuple().digits) == 15
    return format_currency(
        amount, code, locale=_locale(context, locale), decimal_quantization=rounds
    )


@lru_cache(maxsize=256)
def _is_known_currency(code: str) -> bool:
    from babel.numbers import is_currency

    return is_currency(code) or code in _INFORMAL_CURRENCIES


def _int(value: Any, default: Any = _NO_DEFAULT, base: int = 10, *, variable: str = "") -> Any:
    return _or_not_a_number(do_int(value, default, base), value, "int", 0, variable)


def _float(value: Any, default: Any = _NO_DEFAULT, *, variable: str = "") -> Any:
    return _or_not_a_number(do_float(value, default), value, "float", 0.0, variable)


def _or_not_a_number(number: Any, value: Any, name: str, zero: float, variable: str) -> Any:
    """Jinja's own filters turn `1,234.50` into 0. Here only null and blank values are 0."""
    if number is not _NO_DEFAULT:
        return number
    if not value or not str(value).strip():
        return zero
    hint = f"the {name} filter needs a number, such as 1234.5, or a fallback, as in {name}(0)"
    return _NotANumber(hint=f"{variable}: {hint}" if variable else hint, exc=NotANumberError)


def _naming_variable(function: Callable[..., Any]) -> Callable[..., Any]:
    """Takes the `variable` argument that the sandbox adds to each use, and puts it in errors."""

    @wraps(function)
    def named(*args: Any, variable: str = "", **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except FilterError as error:
            raise FilterError(f"{variable}: {error}" if variable else str(error)) from None

    return named


@pass_eval_context
def _nl2br(evaluation: EvalContext, value: Any) -> str:
    if value is None:
        return ""
    if not evaluation.autoescape:
        return str(value)
    return Markup(_LINE_BREAK.sub("<br>\n", escape(value)))


#: The filters that refuse a value which they can't be sure of.
STRICT_FILTERS: dict[str, Callable[..., Any]] = {
    "date": _date,
    "time": _time,
    "datetime": _datetime,
    "duration": _duration,
    "number": _number,
    "percent": _percent,
    "currency": _currency,
    "int": _int,
    "float": _float,
}
FILTERS = {name: _naming_variable(each) for name, each in STRICT_FILTERS.items()}
FILTERS |= {"int": _int, "float": _float, "nl2br": _nl2br}  # the first two name it themselves


def _moment(
    context: Context, value: Any, timezone: str | None, name: str, format: str
) -> date | time:
    if "%" in format:
        raise FilterError(f"the {name} filter takes a pattern like 'd MMM y HH:mm', not % codes")
    try:
        zone = time_zone(str(timezone or context.environment.globals["timezone"]))
    except InvalidRequestError:
        raise FilterError(f"the {name} filter was given an unknown time zone") from None
    _fail_if_undefined(value)
    try:
        return read_moment(value, zone, shows_zone=has_zone(format))
    except UnclearDateError as error:
        raise FilterError(f"the {name} filter {error}") from None


def _decimal(value: Any, name: str) -> Decimal:
    try:
        number = Decimal(str(value))  # an undefined value reports itself here
    except InvalidOperation:
        number = None
    if number is None or not number.is_finite():
        raise FilterError(f"the {name} filter needs a number, such as 1234.5")
    return number


def _with_decimals(pattern: Any, decimals: int | None) -> Any:
    if decimals is None:
        return pattern
    if type(decimals) is not int or not 0 <= decimals <= 20:
        raise FilterError("the number of decimals must be from 0 to 20")
    return re.sub(r"0(\.#+)?", ("0." + "0" * decimals).rstrip("."), pattern.pattern)


def _fail_if_undefined(value: Any) -> None:
    if isinstance(value, Undefined):
        str(value)


def _locale(context: Context, locale: str | None) -> "Locale":
    try:
        return _nearest_locale(str(locale or context.environment.globals["locale"]))
    except InvalidRequestError:
        raise FilterError("a filter's locale must be written like en or es-MX") from None


@lru_cache(maxsize=256)
def _nearest_locale(name: str) -> "Locale":
    from babel import Locale, UnknownLocaleError

    for candidate in fallbacks(normalize_locale(name, "locale"))[:-1]:
        try:
            return Locale.parse(candidate, sep="-")
        except (UnknownLocaleError, ValueError):
            continue
    return Locale("en")
