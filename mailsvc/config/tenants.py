"""Tenants, which are the application's customers: their fields, validation and cache.

A tenant is a label with defaults, not a separate database. `operations/tenants.py` manages them.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import asdict, replace
from sqlalchemy import Connection, Table, select, text

from mailsvc.config.cache import ConfigCache, Section
from mailsvc.mime.addresses import ascii_domain, display, parse_address, parse_addresses
from mailsvc.model import values
from mailsvc.model.brand import Brand
from mailsvc.model.errors import ConfigError, InvalidRequestError, Mistakes, quoted
from mailsvc.model.parsing import Shape, as_json, parse
from mailsvc.model.rates import Rate
from mailsvc.model.text import one_line
from mailsvc.store.tables.tenants import tenants

DATA_BYTES = 16 * 1024
#: An id is part of an unsubscribe link, which must fit on one line of a header.
_ID_BYTES = 128
_BRAND_READERS = {
    "name": values.text_up_to(100),
    "logo_url": values.web_url_or_empty,
    "color": values.color,
}


class TenantBrand(Shape, frozen=True, omit_defaults=True):
    """What is left out is the service's. An empty `logo_url` asks for no logo."""

    name: str | None = None
    logo_url: str | None = None
    color: str | None = None


class TenantRequest(Shape, frozen=True):
    brand: TenantBrand | None = None
    from_: str | None = field(default=None, name="from")
    reply_to: str | list[str] | None = None
    providers: Annotated[list[str], Meta(max_length=20)] | None = None
    domains: Annotated[list[str], Meta(max_length=100)] | None = None
    rate: str | None = None
    data: dict[str, Any] | None = None


class Tenant(Struct, frozen=True, kw_only=True):
    """It is stored as JSON: add fields with defaults, and rename none."""

    object: Literal["tenant"] = "tenant"
    id: str
    brand: TenantBrand = field(default_factory=TenantBrand)
    from_: str | None = field(default=None, name="from")
    reply_to: tuple[str, ...] = ()
    providers: tuple[str, ...] = ()
    domains: tuple[str, ...] = ()
    rate: str | None = None
    data: dict[str, Any] = {}
    #: `boot` for one in the config file, which can be changed only there.
    source: str = "saved"

    def brand_over(self, default: Brand) -> Brand:
        own = {name: value for name, value in asdict(self.brand).items() if value is not None}
        return replace(default, **own)


class TenantCache(Mapping[str, Tenant]):
    """The tenants by id. One in the config file hides a saved one."""

    def __init__(self, cache: ConfigCache, declared: Mapping[str, Mapping[str, Any]]) -> None:
        self.declared = {id: _declared(id, table) for id, table in declared.items()}
        self._all = self.declared
        self._by_definition: dict[str, Tenant] = {}
        cache.keep(Section.TENANTS, _read_definitions, self._use)

    def __getitem__(self, id: str) -> Tenant:
        return self._all[id]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def named(self, id: str, field: str = "tenant") -> Tenant:
        """The tenant that a request names, or a 422."""
        if id not in self._all:
            raise InvalidRequestError(f"{field}: there is no tenant {quoted(id)}")
        return self._all[id]

    def require_stored(self, conn: Connection, id: str) -> None:
        """Like `named`, but asks the database, so that it cannot race with a deletion."""
        if id not in self.declared and not conn.scalar(
            select(tenants.c.id).where(tenants.c.id == id)
        ):
            raise InvalidRequestError(f"tenant: there is no tenant {quoted(id)}")

    def check_filter(self, conn: Connection, id: str | None, table: Table) -> None:
        """Refuses an unknown tenant. A deleted one is known for as long as `table` names it."""
        if id is not None and id not in self._all:
            its_rows = select(table.c.tenant).where(table.c.tenant == id, text("tenant <> ''"))
            if conn.scalar(its_rows.limit(1)) is None:
                self.named(id)

    def _use(self, definitions: Sequence[str]) -> None:
        # Saving one of thousands must not decode them all again.
        known = self._by_definition
        self._by_definition = {
            each: known.get(each) or msgspec.json.decode(each, type=Tenant) for each in definitions
        }
        self._all = {each.id: each for each in self._by_definition.values()} | self.declared


def with_tenant(variables: Mapping[str, Any], tenant: Tenant | None) -> Mapping[str, Any]:
    """A template's variables, with `tenant` unless they have one of that name."""
    return {"tenant": {"id": tenant.id, "data": tenant.data}, **variables} if tenant else variables


def check_tenant(id: str, given: TenantRequest) -> Tenant:
    """Validates a tenant, and reports every mistake. The caller checks its providers."""
    mistakes, found = Mistakes(), dict[str, Any]()
    with mistakes:
        _check_id(id)
    brand = {}
    for name, read in _BRAND_READERS.items():
        if given.brand and (value := getattr(given.brand, name)) is not None:
            with mistakes:
                brand[name] = read(value, f"brand.{name}")
    domains = set()
    for number, domain in enumerate(given.domains or ()):
        with mistakes:
            domains.add(ascii_domain(domain.strip().removeprefix("@"), f"domains[{number}]"))
    if given.from_:
        with mistakes:
            sender = parse_address(given.from_, "from")
            if domains and sender.domain not in domains:
                raise InvalidRequestError(f"from: {quoted(sender.domain)} is not in its domains")
            found["from_"] = display(sender)
    with mistakes:
        found["reply_to"] = tuple(map(display, parse_addresses(given.reply_to or (), "reply_to")))
    if given.rate not in (None, "", "off", "none"):
        with mistakes:
            found["rate"] = str(Rate.parse(given.rate))
    with mistakes:
        if len(msgspec.json.encode(given.data)) > DATA_BYTES:
            raise InvalidRequestError(f"data: at most {DATA_BYTES >> 10} kB are allowed")
    mistakes.raise_if_any()
    return Tenant(
        id=id,
        brand=TenantBrand(**brand),
        providers=tuple(sorted(set(given.providers or ()))),
        domains=tuple(sorted(domains)),
        data=given.data or {},
        **found,
    )


def _check_id(id: str) -> None:
    is_plain = id.isprintable() and id == id.strip() and "/" not in id and "*" not in id
    if not is_plain or id in ("", ".", "..") or len(id.encode()) > _ID_BYTES:
        raise InvalidRequestError(
            f"id: {quoted(id)} is not a tenant's id; use up to {_ID_BYTES} bytes of printable "
            "text, with no / or *"
        )


def _declared(id: str, table: Mapping[str, Any]) -> Tenant:
    try:
        request = parse({**table, "data": as_json(table.get("data"))}, TenantRequest)
        return replace(check_tenant(id, request), source="boot")
    except InvalidRequestError as error:
        raise ConfigError(f"[tenants.{one_line(id)}] {error.message}") from None


def _read_definitions(conn: Connection) -> Sequence[str]:
    return conn.scalars(select(tenants.c.definition)).all()
