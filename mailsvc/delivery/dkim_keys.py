"""The DKIM key of each sender domain, kept encrypted in the database so that every node signs."""

import asyncio
import re
from datetime import datetime
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection, delete, select

from mailsvc.config.audit import record_change
from mailsvc.config.cache import ConfigCache, Section
from mailsvc.config.secrets import Vault
from mailsvc.mime.addresses import ascii_domain
from mailsvc.mime.dkim import Signer, generate_key, load_signer
from mailsvc.model.callers import LOCAL, Caller
from mailsvc.model.clock import to_datetime
from mailsvc.model.errors import ConflictError, NotFoundError
from mailsvc.model.paging import Deleted
from mailsvc.store.dialect import upsert
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.settings import dkim_keys
from mailsvc.store.transaction import now


class DkimRecord(Struct, frozen=True):
    domain: str
    selector: str
    #: The TXT record to publish.
    dns_name: str
    dns_value: str
    created_at: datetime


class DkimKeys:
    def __init__(self, cache: ConfigCache, vault: Vault) -> None:
        self._cache = cache
        self._vault = vault
        self._rows: dict[str, AnyRow] = {}
        self._signers: dict[bytes, Signer] = {}
        cache.keep(Section.DKIM_KEYS, lambda conn: conn.execute(select(dkim_keys)).all(), self._use)

    def signer_for(self, domain: str) -> Signer | None:
        """The domain's own key, else that of the nearest parent, which DMARC aligns with it."""
        while self._rows and domain:
            if row := self._rows.get(domain):
                return self._signer(row)
            domain = domain.partition(".")[2]
        return None

    async def create(
        self,
        domain: str,
        selector: str = "mailsvc",
        *,
        private_key: str | None = None,
        replace: bool = False,
        caller: Caller = LOCAL,
    ) -> DkimRecord:
        """Makes a key, or takes one in PEM form. Mail is signed with it from now on."""
        domain = ascii_domain(re.sub(r"^.*@", "", domain.strip()), "domain")
        pem = private_key or await asyncio.to_thread(generate_key)
        selector = load_signer(domain, selector, pem).selector

        def save(conn: Connection) -> None:
            exists = conn.scalar(select(dkim_keys.c.domain).where(dkim_keys.c.domain == domain))
            if exists and not replace:
                raise ConflictError(f"{domain} already has a DKIM key; replace it, or keep it")
            key = {"selector": selector, "sealed_key": self._vault.seal(pem.encode())}
            upsert(conn, dkim_keys, {"domain": domain, "created_at": now(conn), **key})
            record_change(conn, caller, "dkim.saved", domain, selector)

        await self._cache.change(Section.DKIM_KEYS, save)
        return self._record(self._rows[domain])

    async def delete(self, domain: str, *, caller: Caller = LOCAL) -> Deleted:
        domain = ascii_domain(domain, "domain")

        def remove(conn: Connection) -> None:
            if not conn.execute(delete(dkim_keys).where(dkim_keys.c.domain == domain)).rowcount:
                raise NotFoundError(f"{domain} has no DKIM key")
            record_change(conn, caller, "dkim.deleted", domain)

        await self._cache.change(Section.DKIM_KEYS, remove)
        return Deleted("dkim_key", domain)

    def list(self) -> list[DkimRecord]:
        return [self._record(self._rows[domain]) for domain in sorted(self._rows)]

    def _use(self, rows: Any) -> None:
        self._rows = {row.domain: row for row in rows}
        self._signers = {r.sealed_key: s for r in rows if (s := self._signers.get(r.sealed_key))}

    def _signer(self, row: AnyRow) -> Signer:
        # Loading a key takes tens of milliseconds, so it is done once, when first needed.
        if (signer := self._signers.get(row.sealed_key)) is None:
            pem = self._vault.unseal(row.sealed_key).decode()
            signer = self._signers[row.sealed_key] = load_signer(row.domain, row.selector, pem)
        return signer

    def _record(self, row: AnyRow) -> DkimRecord:
        signer, created_at = self._signer(row), to_datetime(row.created_at)
        return DkimRecord(row.domain, row.selector, signer.dns_name, signer.dns_value, created_at)
