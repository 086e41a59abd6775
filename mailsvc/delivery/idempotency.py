"""Idempotency keys: the first request to commit wins, and a repeat gets its answer."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import msgspec
from sqlalchemy import Connection, bindparam, select, text

from mailsvc.config.secrets import Vault
from mailsvc.model import limits
from mailsvc.model.callers import Caller
from mailsvc.model.clock import DAY
from mailsvc.model.emails import UNFINISHED, Status
from mailsvc.model.errors import ConflictError, InvalidRequestError
from mailsvc.model.text import clean, clean_all
from mailsvc.store.tables.emails import emails
from mailsvc.store.tables.sending import idempotency
from mailsvc.store.transaction import now

# Requests omit their defaults, so a field added in a later release changes no fingerprint.
_CANONICAL = msgspec.json.Encoder(order="sorted", enc_hook=str)


@dataclass(frozen=True, slots=True)
class IdempotencyKey:
    scope: str
    key: str
    #: Of the request. Empty where any request under the key counts as the same.
    fingerprint: str
    #: Milliseconds; None for ever.
    lasts: int | None = DAY


@dataclass(frozen=True, slots=True)
class EarlierRequest:
    fingerprint: str
    answer: str

    def answer_for(self, used: IdempotencyKey) -> str:
        if self.fingerprint != used.fingerprint:
            raise ConflictError(
                "Idempotency-Key: this key was already used for a different request",
                name="invalid_idempotent_request",
            )
        return self.answer


#: The scope of notes on deleted emails that were not sent. No API key has this id.
_UNSENT = "\nunsent"
_RECALL = select(idempotency).where(
    idempotency.c.scope == bindparam("scope"), idempotency.c.key == bindparam("key")
)
# Plain SQL: both databases accept it, and SQLAlchemy would recompile an upsert on every call.
_CLAIM = text("""
INSERT INTO mailsvc_idempotency (scope, key, fingerprint, answer, expires_at)
VALUES (:scope, :key, :fingerprint, :answer, :expires_at)
ON CONFLICT (scope, key) DO UPDATE
SET fingerprint = excluded.fingerprint, answer = excluded.answer, expires_at = excluded.expires_at
WHERE mailsvc_idempotency.expires_at <= :now
""")


def recall(conn: Connection, used: IdempotencyKey) -> EarlierRequest | None:
    row = conn.execute(_RECALL, {"scope": used.scope, "key": used.key}).first()
    if row is None or (row.expires_at is not None and row.expires_at <= now(conn)):
        return None
    return EarlierRequest(row.fingerprint, row.answer)


def claim(conn: Connection, used: IdempotencyKey, answer: str) -> EarlierRequest | None:
    """Stores `answer` under the key, or returns the earlier request that already has the key."""
    values = {
        "scope": used.scope,
        "key": used.key,
        "fingerprint": used.fingerprint,
        "answer": answer,
        "expires_at": None if used.lasts is None else now(conn) + used.lasts,
        "now": now(conn),
    }
    return None if conn.execute(_CLAIM, values).rowcount else recall(conn, used)


def remember_unsent(conn: Connection, email_ids: Collection[str]) -> None:
    """Call before deleting emails, so that a repeated request is never told that they went."""
    unsent = select(emails.c.id, emails.c.status).where(
        emails.c.id.in_(email_ids),
        emails.c.status != Status.SENT,
        # Keys last a day from their commit, which comes a little after the email is made.
        emails.c.created_at > now(conn) - 2 * DAY,
    )
    for id, status in conn.execute(unsent).all():
        claim(
            conn,
            IdempotencyKey(_UNSENT, id, ""),
            Status.CANCELED if status in UNFINISHED else status,
        )


def statuses_when_deleted(conn: Connection, email_ids: Collection[str]) -> dict[str, Status]:
    """For emails that a key still in force stands for."""
    found = {id: recall(conn, IdempotencyKey(_UNSENT, id, "")) for id in email_ids}
    return {id: Status(note.answer) if note else Status.SENT for id, note in found.items()}


def key_for(
    key: str | None, what: str, request: Any, caller: Caller, vault: Vault
) -> IdempotencyKey | None:
    """`what` names the operation, so that one key can't stand for a send and a batch."""
    if key is None:
        return None
    if not 0 < len(key) <= limits.LABEL_CHARACTERS or clean(key) != key:
        raise InvalidRequestError(
            f"Idempotency-Key: must be text of 1 to {limits.LABEL_CHARACTERS} characters",
            name="invalid_idempotency_key",
            status=400,
        )
    try:
        canonical = _CANONICAL.encode(request)
    except (UnicodeEncodeError, TypeError):
        plain = msgspec.to_builtins(request, str_keys=True, enc_hook=str)
        canonical = _CANONICAL.encode(clean_all(plain))
    # Signed with the secret key, so that a one-time code cannot be guessed from the fingerprint.
    fingerprint = vault.sign(f"idempotency {what}", hashlib.sha256(canonical).digest())
    return IdempotencyKey(caller.key_id or "", key, fingerprint)
