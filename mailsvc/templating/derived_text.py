"""Decides where a text part is derived from its HTML, which is much of a send's cost.

A little is done on the spot. Much goes to the render processes, which can use another core.
"""

import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from mailsvc.mime.text.derive import text_from_html
from mailsvc.model.errors import MailError
from mailsvc.model.sharing import off_loop
from mailsvc.templating.render.protocol import LONGEST_DERIVED, Derive
from mailsvc.templating.source import Rendered

#: The most characters, and tags, of HTML that is read on the event loop.
_SHORT, _FEW_TAGS = 16 * 1024, 1000
#: Characters in a second, from which on a render process is worth its memory.
BUSY_CHARACTERS = 500_000
#: Below this, handing HTML over costs as much as reading it.
_TRIVIAL = 2000


class TextDeriver:
    def __init__(self, in_process: Callable[[Derive], Awaitable[Rendered]]) -> None:
        self._in_process = in_process
        #: The characters of about the last second, and when that was last worked out.
        self._load = self._load_at = 0.0

    async def text_of(self, html: str, *, urgent: bool = False) -> str:
        if not urgent and _TRIVIAL < len(html) <= LONGEST_DERIVED and self._is_busy(len(html)):
            # A process is only a faster way, so mail does not fail for want of one.
            with suppress(MailError):
                return (await self._in_process(Derive(html))).derived_text or ""
        if len(html) <= _SHORT and html.count("<") <= _FEW_TAGS:
            return text_from_html(html)
        # Megabytes of tags take seconds, for which other heavy work should not wait.
        return await off_loop(text_from_html, html, line="text", urgent=urgent)

    def _is_busy(self, characters: int) -> bool:
        now = time.monotonic()
        before = self._load * math.exp(self._load_at - now)
        self._load, self._load_at = before + characters, now
        return before > BUSY_CHARACTERS
