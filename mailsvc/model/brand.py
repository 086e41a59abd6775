"""The sender's brand, and legible colours derived from it by the contrast ratio of WCAG 2."""

import re
from functools import lru_cache

from msgspec import Struct

DEFAULT_COLOR = "#4f46e5"
LIGHT_CARD = "#ffffff"
DARK_CARD = "#1c1d22"
_BLACK = "#000000"
_WHITE = "#ffffff"
_LEGIBLE = 4.5  # WCAG 2.2 §1.4.3
#: A button with less contrast than this against the card seems to have no shape.
_VISIBLE = 1.6


class Brand(Struct, frozen=True):
    name: str = ""
    logo_url: str = ""
    #: `#rrggbb`.
    color: str = DEFAULT_COLOR


class Palette(Struct, frozen=True):
    button: str
    button_text: str
    button_border: str
    link: str
    dark_button: str
    dark_button_text: str
    dark_link: str


@lru_cache(maxsize=1024)
def palette(color: str) -> Palette:
    if not re.fullmatch("#[0-9a-fA-F]{6}", color):
        color = DEFAULT_COLOR
    dark_button = _shifted(color, _WHITE, DARK_CARD, 2.5)
    return Palette(
        button=color,
        button_text=_text_on(color),
        button_border=_shifted(color, _BLACK, LIGHT_CARD, _VISIBLE),
        link=_shifted(color, _BLACK, LIGHT_CARD, _LEGIBLE),
        dark_button=dark_button,
        dark_button_text=_text_on(dark_button),
        dark_link=_shifted(color, _WHITE, DARK_CARD, 7),
    )


def contrast(one: str, other: str) -> float:
    darker, lighter = sorted((_luminance(one), _luminance(other)))
    return (lighter + 0.05) / (darker + 0.05)


def _text_on(color: str) -> str:
    return _WHITE if contrast(color, _WHITE) >= _LEGIBLE else _BLACK


def _shifted(color: str, towards: str, background: str, ratio: float) -> str:
    """The nearest mix of `color` and `towards` that stands out from `background` by `ratio`."""
    pairs = list(zip(_channels(color), _channels(towards), strict=True))
    for step in range(20):
        mix = "#" + bytes(round(start + (end - start) * step / 20) for start, end in pairs).hex()
        if contrast(mix, background) >= ratio:
            return mix
    return towards


def _luminance(color: str) -> float:
    red, green, blue = (
        value / 12.92 if value <= 0.04045 else ((value + 0.055) / 1.055) ** 2.4
        for value in (channel / 255 for channel in _channels(color))
    )
    return float(0.2126 * red + 0.7152 * green + 0.0722 * blue)


def _channels(color: str) -> bytes:
    return bytes.fromhex(color[1:])
