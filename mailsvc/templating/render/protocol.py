"""The messages between the service and a render process, in length-prefixed frames.

Requests are pickled, which keeps dates and decimals. Answers are MessagePack, so that nothing a
render process writes can run in the service.
"""

import struct
from typing import Any, NamedTuple, TypeAlias

from msgspec import Struct

from mailsvc.model import limits
from mailsvc.model.brand import Brand
from mailsvc.templating.catalog import Catalog
from mailsvc.templating.source import Rendered, TemplateSource

LENGTH = struct.Struct("!I")
#: A process hands back the rest of a batch after this long, so that others get their turn.
TURN_SECONDS = 0.02
#: Text is not derived from more characters than this, which could take more than a render may.
LONGEST_DERIVED = 512 * 1024
MEMORY_BYTES = 512 * 1024 * 1024

TOO_SLOW = f"rendering was stopped at the limit of {limits.RENDER_SECONDS} s"
TOO_MUCH_MEMORY = f"rendering was stopped at the limit of {MEMORY_BYTES >> 20} MB of memory"


class Render(NamedTuple):
    name: str
    variables: dict[str, Any]
    locale: str
    timezone: str
    brand: Brand
    draft: TemplateSource | None


class Check(NamedTuple):
    name: str
    source: TemplateSource
    #: Also refuse leftovers of editors and other template languages (see `leftovers`).
    leftovers: bool = True


class Derive(NamedTuple):
    """Asks only for the text of some HTML."""

    html: str
    #: Its lane, which no template can be called.
    name: str = "*text"


Work: TypeAlias = Render | Check | Derive


class Batch(NamedTuple):
    #: Given only when the process does not have it yet.
    catalog: Catalog | None
    work: list[Work]


class Answer(Struct, array_like=True):
    rendered: Rendered = Rendered()
    error: str | None = None
    not_found: bool = False
    #: No more answers follow for this batch.
    last: bool = False


def frame(payload: bytes) -> bytes:
    return LENGTH.pack(len(payload)) + payload
