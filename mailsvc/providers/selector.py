"""Picks the provider for a message, by sender domain, the caller's choice and failover order."""

import zlib
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from sqlalchemy import Connection

from mailsvc.model.clock import SECOND, earliest
from mailsvc.model.errors import InvalidRequestError, StoreError, UnavailableError, quoted
from mailsvc.providers.active import ActiveProvider, Permit
from mailsvc.queue.handler import Capacity
from mailsvc.store.database import Database

#: How long an attempt that has failed over waits for its turn at the next provider.
_FAILOVER_WAIT = 30 * SECOND
#: Starts the name of each lane of held mail. The first release takes such a lane for an outdated
#: one, and moves its mail back.
HELD_LANES = "*held "
NO_PROVIDER = (
    "no email provider is set up: set MAILSVC_SMTP_URL, or add one in the console or with "
    "PUT /providers/{name}"
)


class Route(NamedTuple):
    """All that decides which providers may carry a message. Each route is a lane of the queue."""

    #: The sender's domain. Domains that are in no `from_domains` share a value that starts with
    #: `*`.
    domain: str
    #: The providers that the caller chose, comma-separated; empty for any.
    chosen: str = ""
    #: Whether this is the route's mail that was kept back from a suspected provider.
    held: bool = False

    @property
    def lane(self) -> str:
        return f"{HELD_LANES if self.held else ''}{self.domain} {self.chosen}"

    @property
    def held_lane(self) -> str:
        return self._replace(held=True).lane

    @classmethod
    def of_lane(cls, lane: str) -> "Route":
        domain, _, chosen = lane.removeprefix(HELD_LANES).partition(" ")
        return cls(domain, chosen, lane.startswith(HELD_LANES))


class ProviderSelector:
    def __init__(self, database: Database) -> None:
        self._database = database
        #: In failover order, those switched off included.
        self.active_providers: dict[str, ActiveProvider] = {}
        self.use([], some_broken=False)

    def use(self, providers: list[ActiveProvider], *, some_broken: bool) -> None:
        self.active_providers = {provider.name: provider for provider in providers}
        self._some_broken = some_broken
        # Each message asks this several times, and the answer changes only here.
        self._matching = lru_cache(maxsize=4096)(self._find_matching)
        self._named = {domain for provider in providers for domain in provider.spec.from_domains}
        # The checksum changes with `from_domains`, which tells `is_outdated` to route a job again.
        self._others = f"*{zlib.crc32(' '.join(sorted(self._named)).encode()):x}"

    def resolve(self, route: Route) -> Route:
        """The route to queue a message under. Domains that are treated alike share one."""
        chosen, matching = route.chosen, self._matching(route)
        # A log-only provider is pinned to the route at accept. It gets no other mail, so it never
        # swallows mail that a real provider would have sent.
        if matching and not matching[0].delivers and (chosen or not self._some_broken):
            chosen = matching[0].name if matching[0].spec.enabled else chosen
        is_shared = matching and route.domain not in self._named
        return Route(self._others if is_shared else route.domain, chosen)

    def is_outdated(self, route: Route) -> bool:
        return route.domain.startswith("*") and route.domain != self._others

    def eligible(self, route: Route) -> list[ActiveProvider]:
        return [
            provider
            for provider in self._matching(route)
            if provider.spec.enabled and (provider.delivers or route.chosen == provider.name)
        ]

    def existing(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """A saved choice of providers, less any that are deleted. It never widens to them all."""
        return tuple(name for name in names if name in self.active_providers) or names

    def check_names(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.active_providers:
                raise InvalidRequestError(f"providers: there is no provider {quoted(name)}")

    def require(self, route: Route) -> None:
        """Refuses mail that no provider would carry."""
        if not self.active_providers:
            raise UnavailableError(NO_PROVIDER)
        self.check_names(filter(None, route.chosen.split(",")))
        if self.eligible(self.resolve(route)):
            return
        if matching := self._matching(route):
            names = ", ".join(provider.name for provider in matching if not provider.spec.enabled)
            cause = f"off: {names}" if names else "one is broken; see GET /providers"
            raise UnavailableError(f"no email provider is switched on for this mail ({cause})")
        raise InvalidRequestError(
            f"from: no provider sends for {quoted(route.domain)}; see the providers' from_domains"
        )

    def why_stranded(self, route: Route) -> str | None:
        """Why no provider may carry mail that is waiting on this route, if none may."""
        if self.eligible(route):
            return None
        if off := [
            provider.name for provider in self._matching(route) if not provider.spec.enabled
        ]:
            return f"every provider for it is switched off: {', '.join(off)}"
        if gone := [
            name for name in route.chosen.split(",") if name and name not in self.active_providers
        ]:
            return f"it is limited to providers that are deleted or unusable: {', '.join(gone)}"
        if not any(provider.delivers for provider in self.active_providers.values()):
            return "no provider that sends mail is set up"
        return "no provider sends for its sender's domain; see the providers' from_domains"

    def first_with_capacity(
        self, conn: Connection, route: Route, priority: int
    ) -> tuple[ActiveProvider | None, Capacity]:
        until = None
        for provider in self.eligible(route):
            capacity = provider.capacity(conn, priority, held=route.held)
            if capacity.slots:
                return provider, capacity
            until = earliest(until, capacity.until)
            if capacity.busy:
                return None, Capacity(0, until, busy=True)
        return None, Capacity(0, until)

    def take(self, conn: Connection, route: Route, priority: int, most: int) -> list[Permit]:
        provider, capacity = self.first_with_capacity(conn, route, priority)
        count = min(most, capacity.slots)
        return provider.take(conn, priority, count, held=route.held) if provider else []

    async def wait_for(self, provider: ActiveProvider, priority: int) -> Permit | None:
        """A permit for an attempt that is failing over; None if the provider has none soon."""
        clock = self._database.clock
        give_up_at = clock.monotonic() + _FAILOVER_WAIT
        provider.waiters += 1
        try:
            while True:
                freed = provider.freed
                found = await self._database.write(partial(_take_one, provider, priority))
                if isinstance(found, Permit):
                    return found
                left = give_up_at - clock.monotonic()
                until_capacity = max(found.until - clock.now(), 0) if found.until else 0
                if not found.busy or until_capacity >= left:
                    return None
                await clock.wait_for(freed, until_capacity if found.until else left)
        except StoreError:
            return None
        finally:
            provider.waiters -= 1

    def _find_matching(self, route: Route) -> Sequence[ActiveProvider]:
        chosen = route.chosen.split(",") if route.chosen else self.active_providers
        return [
            provider
            for name, provider in self.active_providers.items()
            if name in chosen
            and (not provider.spec.from_domains or route.domain in provider.spec.from_domains)
        ]


def _take_one(provider: ActiveProvider, priority: int, conn: Connection) -> Permit | Capacity:
    capacity = provider.capacity(conn, priority, is_waiter=True)
    return provider.take(conn, priority, 1)[0] if capacity.slots else capacity
