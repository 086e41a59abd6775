"""`mail.recipient_tokens`: short-lived tokens with which a browser acts for one recipient.

A token is signed, and is not stored. It names its recipient by id and by *stamp*, which a later
recipient with the same id does not share.
"""

import base64
import hmac
import math
from collections import Counter
from datetime import datetime, timedelta
from typing import Never

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, bindparam, select

from mailsvc.config.core import Core
from mailsvc.model.clock import HOUR, MINUTE, SECOND, to_datetime
from mailsvc.model.errors import AccessError, InvalidRequestError, RateLimitError, quoted
from mailsvc.model.parsing import Shape, from_keywords
from mailsvc.model.requests import Label
from mailsvc.model.text import clean
from mailsvc.model.times import parse_duration
from mailsvc.router.recipients.links import make_token
from mailsvc.router.recipients.preferences import ANY
from mailsvc.router.recipients.store import unknown_recipient
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.recipients import recipients

#: Any user of the application holds a token, and their changes share the writer with mail.
CHANGES_PER_MINUTE = 600
STAMP_COLUMNS = recipients.c["created_at", "link_salt"]
_LONGEST = 24 * HOUR
_PREFIX = "rt_"
_PURPOSE = "recipient token"
_STAMP = select(*STAMP_COLUMNS).where(recipients.c.id == bindparam("id"))


class TokenRequest(Shape, frozen=True):
    expires_in: str = "1h"
    tenant: Label | None = None


class RecipientToken(Struct, frozen=True):
    token: str
    expires_at: datetime
    #: None without `public_url`.
    preferences_url: str | None


class TokenHolder(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What a token says, as JSON. Add fields with defaults, and rename none.

    A field that this version does not know may narrow what the token opens, so it is refused.
    """

    recipient_id: str
    stamp: str
    expires_at: int
    #: The only tenant whose items it sees. None for all.
    tenant: str | None = None

    def tenant_for(self, asked: str | None) -> str | None:
        """The tenant that a request is about. A token that has one may name no other."""
        if self.tenant and asked not in (None, self.tenant):
            raise InvalidRequestError(f"tenant: this token is for {quoted(self.tenant)} only")
        return self.tenant or asked


class RecipientTokens:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._changes: Counter[str] = Counter()
        self._minute_ends = 0

    async def create(
        self,
        recipient_id: str,
        /,
        *,
        expires_in: str | timedelta = "1h",
        tenant: str | None = None,
        **unknown: Never,
    ) -> RecipientToken:
        """A token for the routes under `/me`, which lasts for up to 24 hours."""
        request = from_keywords(TokenRequest, unknown, expires_in=expires_in, tenant=tenant)
        if (lifetime := parse_duration(request.expires_in, "expires_in")) > _LONGEST:
            raise InvalidRequestError("expires_in: a token may last at most 24h")
        core, id = self._core, clean(recipient_id)
        tenant = request.tenant and core.tenants.named(request.tenant).id
        if (row := await core.database.read(_stamp_row, id)) is None:
            raise unknown_recipient(recipient_id)
        holder = TokenHolder(id, stamp_of(row), core.clock.now() + lifetime, tenant)
        claims = base64.urlsafe_b64encode(msgspec.json.encode(holder)).rstrip(b"=")
        token = f"{_PREFIX}{claims.decode()}.{core.vault.sign(_PURPOSE, claims)}"
        link = make_token(core.vault, id, ANY, salt=row.link_salt, tenant=tenant or "")
        base = core.config.public_url
        return RecipientToken(token, to_datetime(holder.expires_at), base and f"{base}/u/{link}")

    def read(self, token: str) -> TokenHolder:
        """Checks the signature and the time, without the database. `confirm` does the rest."""
        claims, _, signature = token.removeprefix(_PREFIX).encode(errors="replace").partition(b".")
        expected = self._core.vault.sign(_PURPOSE, claims).encode()
        if not (token.startswith(_PREFIX) and hmac.compare_digest(signature, expected)):
            raise _invalid(
                "this is not a recipient's token; POST /recipients/{id}/tokens makes one"
            )
        try:
            holder = msgspec.json.decode(base64.urlsafe_b64decode(claims + b"=="), type=TokenHolder)
        except msgspec.ValidationError:
            raise _invalid("the token was made by a newer version of mailsvc") from None
        self._require_unexpired(holder)
        return holder

    async def confirm(self, holder: TokenHolder) -> None:
        """Raises `AccessError` if the token has expired, or its recipient is gone."""
        row = await self._core.database.read(_stamp_row, holder.recipient_id)
        if row is None or stamp_of(row) != holder.stamp:
            raise recipient_gone()
        self._require_unexpired(holder)

    def charge_change(self, holder: TokenHolder) -> None:
        """Counts one change against the recipient's rate, or raises `RateLimitError`."""
        now = self._core.clock.monotonic()
        if now >= self._minute_ends:
            self._changes, self._minute_ends = Counter(), now + MINUTE
        self._changes[holder.recipient_id] += 1
        if self._changes[holder.recipient_id] > CHANGES_PER_MINUTE:
            seconds = math.ceil((self._minute_ends - now) / SECOND)
            raise RateLimitError(
                f"a recipient may make {CHANGES_PER_MINUTE} changes a minute; "
                f"try again in {seconds}s",
                retry_after=seconds,
            )

    def _require_unexpired(self, holder: TokenHolder) -> None:
        if self._core.clock.now() >= holder.expires_at:
            raise AccessError("the token has expired", name="expired_token", status=401)


def stamp_of(row: AnyRow) -> str:
    """Differs for a later recipient with the same id. Older rows have no salt, hence the time."""
    return f"{row.created_at}.{row.link_salt or ''}"


def recipient_gone() -> AccessError:
    return _invalid("the token's recipient has been deleted")


def _invalid(why: str) -> AccessError:
    return AccessError(why, name="invalid_token", status=401)


def _stamp_row(conn: Connection, id: str) -> AnyRow | None:
    return conn.execute(_STAMP, {"id": id}).first()
