"""Which provider takes a message: routing by sender and by choice, in failover order."""

import zlib
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection

from mailsvc.model.clock import SECOND, earliest
from mailsvc.model.errors import InvalidRequestError, UnavailableError, quoted
from mailsvc.providers.active import Station, Ticket
from mailsvc.queue.handler import Room
from mailsvc.store.database import Database
from mailsvc.store.transaction import StoreError

#: How long an attempt that has failed over waits for its turn at the next provider.
_FAILOVER_PATIENCE = 30 * SECOND
NO_PROVIDER = (
    "no email provider is set up: set MAILSVC_SMTP_URL, or add one in the console or with "
    "PUT /providers/{name}"
)


class Route(NamedTuple):
    """All that decides which providers may carry a message. Each route is a lane of the queue."""

    #: The sender's; or, starting with `*`, any that no provider's `from_domains` names.
    domain: str
    #: The providers that the caller chose, parted by commas; empty for any.
    chosen: str = ""

    @property
    def lane(self) -> str:
        return f"{self.domain} {self.chosen}"

    @classmethod
    def of_lane(cls, lane: str) -> "Route":
        domain, _, chosen = lane.partition(" ")
        return cls(domain, chosen)


class Roster:
    def __init__(self, database: Database) -> None:
        self._database = database
        #: In failover order, those switched off included.
        self.stations: dict[str, Station] = {}
        self.use([], some_broken=False)

    def use(self, stations: list[Station], *, some_broken: bool) -> None:
        self.stations = {station.name: station for station in stations}
        self._some_broken = some_broken
        self._named = {domain for station in stations for domain in station.spec.from_domains}
        # It changes with the named domains, which shows the jobs whose lane must be chosen again.
        self._others = f"*{zlib.crc32(' '.join(sorted(self._named)).encode()):x}"

    def resolve(self, route: Route) -> Route:
        """The route to queue a message under. Domains that are treated alike share one."""
        chosen, matching = route.chosen, self._matching(route)
        # One that sends nothing gets only the mail that is accepted for it, so it never catches
        # what a real provider would have carried.
        if matching and not matching[0].delivers and (chosen or not self._some_broken):
            chosen = matching[0].name if matching[0].spec.enabled else chosen
        is_shared = matching and route.domain not in self._named
        return Route(self._others if is_shared else route.domain, chosen)

    def is_outdated(self, route: Route) -> bool:
        return route.domain.startswith("*") and route.domain != self._others

    def eligible(self, route: Route) -> list[Station]:
        return [
            station
            for station in self._matching(route)
            if station.spec.enabled and (station.delivers or route.chosen == station.name)
        ]

    def require(self, route: Route) -> None:
        """Refuses mail that no provider would carry."""
        if not self.stations:
            raise UnavailableError(NO_PROVIDER)
        for name in filter(None, route.chosen.split(",")):
            if name not in self.stations:
                raise InvalidRequestError(f"providers: there is no provider {quoted(name)}")
        if self.eligible(self.resolve(route)):
            return
        if matching := self._matching(route):
            names = ", ".join(station.name for station in matching if not station.spec.enabled)
            cause = f"off: {names}" if names else "one is broken; see GET /providers"
            raise UnavailableError(f"no email provider is switched on for this mail ({cause})")
        raise InvalidRequestError(
            f"from: no provider sends for {quoted(route.domain)}; see the providers' from_domains"
        )

    def why_stranded(self, route: Route) -> str | None:
        """Why no provider may carry mail that is waiting on this route, if none may."""
        if self.eligible(route):
            return None
        if off := [station.name for station in self._matching(route) if not station.spec.enabled]:
            return f"every provider for it is switched off: {', '.join(off)}"
        if gone := [name for name in route.chosen.split(",") if name and name not in self.stations]:
            return f"it is limited to providers that are deleted or unusable: {', '.join(gone)}"
        if not any(station.delivers for station in self.stations.values()):
            return "no provider that sends mail is set up"
        return "no provider sends for its sender's domain; see the providers' from_domains"

    def first_with_room(
        self, conn: Connection, route: Route, priority: int
    ) -> tuple[Station | None, Room]:
        until = None
        for station in self.eligible(route):
            room = station.room(conn, priority)
            if room.slots:
                return station, room
            until = earliest(until, room.until)
            if room.busy:
                return None, Room(0, until, busy=True)
        return None, Room(0, until)

    def take(self, conn: Connection, route: Route, priority: int, most: int) -> list[Ticket]:
        station, room = self.first_with_room(conn, route, priority)
        return station.take(conn, priority, min(most, room.slots)) if station else []

    async def wait_for(self, station: Station, priority: int) -> Ticket | None:
        """A ticket for an attempt that is failing over; None if the provider can't take it soon."""
        clock = self._database.clock
        give_up_at = clock.monotonic() + _FAILOVER_PATIENCE
        station.awaited += 1
        try:
            while True:
                freed = station.freed
                found = await self._database.write(partial(_take_one, station, priority))
                if isinstance(found, Ticket):
                    return found
                left = give_up_at - clock.monotonic()
                until_room = max(found.until - clock.now(), 0) if found.until else 0
                if not found.busy or until_room >= left:
                    return None
                await clock.wait_for(freed, until_room if found.until else left)
        except StoreError:
            return None
        finally:
            station.awaited -= 1

    def _matching(self, route: Route) -> Sequence[Station]:
        chosen = route.chosen.split(",") if route.chosen else self.stations
        return [
            station
            for name, station in self.stations.items()
            if name in chosen
            and (not station.spec.from_domains or route.domain in station.spec.from_domains)
        ]


def _take_one(station: Station, priority: int, conn: Connection) -> Ticket | Room:
    room = station.room(conn, priority, is_waiter=True)
    return station.take(conn, priority, 1)[0] if room.slots else room
