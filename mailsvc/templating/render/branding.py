"""The brand that the built-in layout shows: the settings, overridden by a `brand` variable."""

import re
from typing import Any

from jinja2 import StrictUndefined, Undefined, UndefinedError
from msgspec import structs

from mailsvc.model.brand import DEFAULT_COLOR, Brand, palette

_COLOR = re.compile(r"#?([0-9a-f]{3}|[0-9a-f]{6})")
_IMAGE_URL = re.compile(r"https?://|cid:|data:image/", re.IGNORECASE)


class BrandError(UndefinedError):
    """The caller's brand can't be shown. The message never holds the value."""


def brand_and_colors(settings: Brand, given: Any) -> tuple[dict[str, Any], Any]:
    """What templates see as `mailsvc.brand` and `mailsvc.colors`."""
    brand: dict[str, Any] = structs.asdict(settings)
    fields = given if isinstance(given, dict) else {}
    name, logo, color = (fields.get(key) for key in ("name", "logo_url", "color"))
    if name is not None and name != settings.name:
        brand["name"] = name if type(name) in (str, int) else _unusable("name", "text")
        if name:  # the logo is shown in place of the name, and is another brand's
            brand["logo_url"] = ""
    if logo is not None:
        is_usable = isinstance(logo, str) and (not logo or _IMAGE_URL.match(logo))
        brand["logo_url"] = logo if is_usable else _unusable("logo_url", "an http or https URL")
    if color not in (None, ""):
        if not (isinstance(color, str) and (digits := _COLOR.fullmatch(color.strip().lower()))):
            brand["color"] = _unusable("color", f"a colour such as {DEFAULT_COLOR}")
            return brand, brand["color"]
        brand["color"] = "#" + "".join(digit * (6 // len(digits[1])) for digit in digits[1])
    return brand, structs.asdict(palette(brand["color"]))


def is_senders_brand(settings: Brand, given: Any) -> bool:
    """Whether `given` has only a brand's keys, and values that a layout can show."""
    if not isinstance(given, dict) or given.keys() - Brand.__struct_fields__:
        return False
    brand, _ = brand_and_colors(settings, given)
    return not any(isinstance(value, Undefined) for value in brand.values())


def _unusable(key: str, wanted: str) -> Undefined:
    """Fails only when it is read, so that the error has a place in the template."""
    return StrictUndefined(hint=f"variable 'brand.{key}' must be {wanted}", exc=BrandError)
