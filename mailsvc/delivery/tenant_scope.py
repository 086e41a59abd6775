"""Keeps an email inside its tenant: whom it may be from, and which providers may carry it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from mailsvc.config.tenants import Tenant
from mailsvc.delivery.options import Options
from mailsvc.mime.addresses import address_key, parse_address, parse_addresses
from mailsvc.model.errors import InvalidRequestError, quoted
from mailsvc.model.message import Address
from mailsvc.providers.selector import ProviderSelector

#: The headers that say whom a message is from (RFC 5322 §3.6.2, §3.6.6).
_SENDER_HEADERS = frozenset({"from", "sender", "resent-from", "resent-sender"})


@dataclass(frozen=True, slots=True)
class TenantScope:
    tenant: Tenant
    #: Whether the caller's key is bound to the tenant. Only `domains` limits any other caller.
    is_bound: bool
    default_sender: str | None

    def check_sender(self, mailbox: str, field: str) -> None:
        tenant = self.tenant
        if tenant.domains:
            if mailbox.rpartition("@")[2].lower() not in tenant.domains:
                raise InvalidRequestError(
                    f"{field}: {quoted(mailbox)} is outside the domains of the tenant "
                    f"{quoted(tenant.id)}: {', '.join(tenant.domains[:10])}"
                )
        elif self.is_bound:
            written = tenant.from_ or self.default_sender
            own = parse_address(written, "from").mailbox if written else None
            if own is None or address_key(mailbox) != address_key(own):
                raise InvalidRequestError(
                    f"{field}: the tenant {quoted(tenant.id)} has no domains, so its key may send "
                    f"only as {own or 'its `from`, which is not set'}, not as {quoted(mailbox)}"
                )

    def check_headers(self, headers: Iterable[tuple[str, str]]) -> None:
        """A header that cannot be read is refused too, since a mail client may read it anyway."""
        if self.tenant.domains or self.is_bound:
            for name, value in headers:
                if name.lower() in _SENDER_HEADERS:
                    for address in parse_addresses(value, name) or [Address("")]:
                        self.check_sender(address.mailbox, name)

    def applied_to(self, options: Options, selector: ProviderSelector) -> Options:
        """The options with the tenant, and with its providers unless they name their own."""
        own = self.tenant.providers
        if self.is_bound and own and (others := [p for p in options.providers if p not in own]):
            raise InvalidRequestError(
                f"providers: {quoted(others[0])} is not one of the tenant's: {', '.join(own)}"
            )
        providers = options.providers or selector.existing(own)
        return replace(options, tenant=self.tenant.id, providers=providers)
