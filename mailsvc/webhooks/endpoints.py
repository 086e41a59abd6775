"""This process's copy of the webhook endpoints, and how their URLs are shown."""

import re
from dataclasses import dataclass, field

from mailsvc.config.cache import ConfigCache, Section
from mailsvc.config.secrets import Vault
from mailsvc.store.tables.base import AnyRow
from mailsvc.webhooks import queries

MOST_ENDPOINTS = 50
#: A login with no password is a token, so it is hidden whole.
_LOGIN = re.compile(r"^(\w+://(?:[^/?#:]*:(?=[^/?#]+@))?)[^/?#]*@")


@dataclass(frozen=True, slots=True)
class Endpoint:
    id: str
    enabled: bool
    events: frozenset[str]
    url: str = field(repr=False)
    secret: str = field(repr=False)


class Endpoints:
    def __init__(self, cache: ConfigCache, vault: Vault) -> None:
        self._vault = vault
        self.by_id: dict[str, Endpoint] = {}
        #: For each event type that has any, the ids of the enabled endpoints that want it.
        self.subscribers: dict[str, list[str]] = {}
        cache.keep(Section.WEBHOOKS, queries.read_webhooks, self._use)

    def _use(self, rows: list[AnyRow]) -> None:
        by_id: dict[str, Endpoint] = {}
        subscribers: dict[str, list[str]] = {}
        for row in rows:
            by_id[row.id] = endpoint = Endpoint(
                row.id,
                row.status == "enabled",
                frozenset(row.events.split(",")),
                self._vault.unseal(row.sealed_url).decode(),
                self._vault.unseal(row.sealed_secret).decode(),
            )
            for type in endpoint.events if endpoint.enabled else ():
                subscribers.setdefault(type, []).append(row.id)
        # Replaced whole, since a transaction in a thread may be reading them.
        self.by_id, self.subscribers = by_id, subscribers


def without_password(url: str) -> str:
    return _LOGIN.sub(r"\1***@", url)
