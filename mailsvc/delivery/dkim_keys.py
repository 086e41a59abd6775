"""The DKIM key of each sender domain, kept encrypted in the database so that every node signs."""

import asyncio
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, Never

from msgspec import Meta, Struct
from sqlalchemy import Connection, delete, select

from mailsvc.config.audit import record_change
from mailsvc.config.cache import ConfigCache, Section
from mailsvc.config.secrets import Vault
from mailsvc.mime.addresses import ascii_domain
from mailsvc.model.callers import LOCAL, Caller
from mailsvc.model.clock import to_datetime
from mailsvc.model.errors import ConflictError, NotFoundError, check_all
from mailsvc.model.paging import Deleted, Page, Paging
from mailsvc.model.parsing import Shape, from_keywords
from mailsvc.store.dialect import upsert
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.settings import dkim_keys
from mailsvc.store.transaction import now

# `mime.dkim` is imported late, so that a service with no key doesn't pay for RSA in memory.
if TYPE_CHECKING:
    from mailsvc.mime.dkim import Signer

DEFAULT_SELECTOR = "mailsvc"
#: RFC 1035 §3.3: the longest string in a TXT record. Readers join them (RFC 6376 §3.6.2.2).
_TXT_STRING = 255


class DkimRequest(Shape, frozen=True):
    selector: str | None = None
    private_key: Annotated[str, Meta(min_length=1, max_length=16_384)] | None = None
    replace: bool = False


class DkimRecord(Struct, frozen=True, kw_only=True):
    object: Literal["dkim_key"] = "dkim_key"
    id: str
    domain: str
    selector: str
    #: The TXT record to publish.
    dns_name: str
    dns_value: str
    #: The same record as a line of a zone file.
    zone_line: str
    created_at: datetime


class DkimKeys:
    def __init__(self, cache: ConfigCache, vault: Vault) -> None:
        self._cache = cache
        self._vault = vault
        self._rows: dict[str, AnyRow] = {}
        self._signers: dict[bytes, Signer] = {}
        cache.keep(Section.DKIM_KEYS, lambda conn: conn.execute(select(dkim_keys)).all(), self._use)

    def signer_for(self, domain: str) -> "Signer | None":
        """The domain's own key, else that of the nearest parent, which DMARC aligns with it."""
        while self._rows and domain:
            if row := self._rows.get(domain):
                return self._signer(row)
            domain = domain.partition(".")[2]
        return None

    async def create(
        self,
        domain: str,
        selector: str = DEFAULT_SELECTOR,
        *,
        private_key: str | None = None,
        replace: bool = False,
        caller: Caller = LOCAL,
    ) -> DkimRecord:
        """Makes a key, or takes one in PEM form. Mail is signed with it from now on."""
        from mailsvc.mime.dkim import generate_key, load_signer

        domain = _domain(domain)
        pem = private_key or await asyncio.to_thread(generate_key)
        signer = await asyncio.to_thread(load_signer, domain, selector, pem)

        def save(conn: Connection) -> int:
            exists = conn.scalar(select(dkim_keys.c.domain).where(dkim_keys.c.domain == domain))
            if exists and not replace:
                raise ConflictError(
                    f"replace: {domain} already has a DKIM key, whose record may be published; "
                    "to sign with another, set replace and give a new selector"
                )
            key = {"selector": selector, "sealed_key": self._vault.seal(pem.encode())}
            upsert(conn, dkim_keys, {"domain": domain, "created_at": now(conn), **key})
            record_change(conn, caller, "dkim.saved", domain, selector)
            return now(conn)

        return _record(signer, await self._cache.change(Section.DKIM_KEYS, save))

    async def put(
        self,
        domain: str,
        /,
        *,
        selector: str | None = None,
        private_key: str | None = None,
        replace: bool = False,
        caller: Caller = LOCAL,
        **unknown: Never,
    ) -> DkimRecord:
        """`create` that is safe to repeat: a key that is already as asked is kept and returned."""
        from mailsvc.mime.dkim import check_selector, load_signer

        from_keywords(
            DkimRequest, unknown, selector=selector, private_key=private_key, replace=replace
        )
        domain, _ = check_all(
            partial(_domain, domain), partial(check_selector, selector or DEFAULT_SELECTOR)
        )
        await self._cache.refresh()
        if domain not in self._rows:
            try:
                name = DEFAULT_SELECTOR if selector is None else selector
                return await self.create(domain, name, private_key=private_key, caller=caller)
            except ConflictError:
                await self._cache.refresh()  # Another request has just made it.
        current = await self.get(domain)
        selector = current.selector if selector is None else selector
        # DNS names have no case.
        if selector.lower() == current.selector.lower():
            if private_key:
                given = await asyncio.to_thread(load_signer, domain, selector, private_key)
                if given.dns_value == current.dns_value:
                    return current
            elif replace:
                raise ConflictError(
                    f"selector: a new key needs another selector than {current.selector}, "
                    "or it would not match the record that is published"
                )
            else:
                return current
        return await self.create(
            domain, selector, private_key=private_key, replace=replace, caller=caller
        )

    async def get(self, domain: str) -> DkimRecord:
        """The domain's own key, not a parent's."""
        domain = _domain(domain)
        if (row := self._rows.get(domain)) is None:
            raise NotFoundError(f"{domain} has no DKIM key")
        return await asyncio.to_thread(self._shown, row)

    async def page(
        self,
        *,
        limit: int = 20,
        after: str | None = None,
        before: str | None = None,
        **unknown: Never,
    ) -> Page[DkimRecord]:
        """One page of the keys, in order of domain."""
        wanted = from_keywords(Paging, unknown, limit=limit, after=after, before=before)
        rows = wanted.of_names(self._rows).map(self._rows.__getitem__)
        return await asyncio.to_thread(rows.map, self._shown)

    async def delete(self, domain: str, *, caller: Caller = LOCAL) -> Deleted:
        domain = _domain(domain)

        def remove(conn: Connection) -> None:
            if not conn.execute(delete(dkim_keys).where(dkim_keys.c.domain == domain)).rowcount:
                raise NotFoundError(f"{domain} has no DKIM key")
            record_change(conn, caller, "dkim.deleted", domain)

        await self._cache.change(Section.DKIM_KEYS, remove)
        return Deleted("dkim_key", domain)

    def list(self) -> list[DkimRecord]:
        return [self._shown(self._rows[domain]) for domain in sorted(self._rows)]

    def _use(self, rows: Any) -> None:
        self._rows = {row.domain: row for row in rows}
        self._signers = {r.sealed_key: s for r in rows if (s := self._signers.get(r.sealed_key))}

    def _signer(self, row: AnyRow) -> "Signer":
        # Loading a key takes tens of milliseconds, so it is done once, when first needed.
        if (signer := self._signers.get(row.sealed_key)) is None:
            from mailsvc.mime.dkim import load_signer

            pem = self._vault.unseal(row.sealed_key).decode()
            signer = self._signers[row.sealed_key] = load_signer(row.domain, row.selector, pem)
        return signer

    def _shown(self, row: AnyRow) -> DkimRecord:
        return _record(self._signer(row), row.created_at)


def _domain(written: str) -> str:
    return ascii_domain(written.strip().rpartition("@")[2], "domain")


def _record(signer: "Signer", created_at: int) -> DkimRecord:
    value = signer.dns_value
    strings = (f'"{value[n : n + _TXT_STRING]}"' for n in range(0, len(value), _TXT_STRING))
    return DkimRecord(
        id=signer.domain,
        domain=signer.domain,
        selector=signer.selector,
        dns_name=signer.dns_name,
        dns_value=value,
        zone_line=f"{signer.dns_name}. IN TXT ( {' '.join(strings)} )",
        created_at=to_datetime(created_at),
    )
