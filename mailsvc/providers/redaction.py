"""Makes a server's reply safe to store and show: one short line, with secrets hidden."""

import re
from collections.abc import Collection

HIDDEN = "[hidden]"
_LONGEST = 1000
#: A secret shorter than this is hidden only as a whole word, since it may be part of others.
_SHORT = 6
_TOKEN = re.compile(r"[A-Za-z0-9+/_-]{16,}")


def redact(text: str, secrets: Collection[str]) -> str:
    """`secrets` holds each form in which a secret was sent, such as base64."""
    # Longest first, or a secret that contains another would be only partly hidden.
    for secret in sorted(secrets, key=len, reverse=True):
        if secret in text:
            if len(secret) >= _SHORT:
                text = text.replace(secret, HIDDEN)
            elif secret:
                text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", HIDDEN, text)
    if secrets:
        # Servers that echo a command often cut it short.
        text = _TOKEN.sub(lambda m: HIDDEN if any(m[0] in s for s in secrets) else m[0], text)
    if not text.isprintable():
        text = "".join(c if c.isprintable() else _stand_in(c) for c in text[: _LONGEST + 1])
    return text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"


def _stand_in(character: str) -> str:
    return " " if character.isspace() else "\ufffd"
