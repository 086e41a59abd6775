"""A recipient's own opt-outs as they are stored: for every tenant, or for one.

One that names no tenant holds for them all, so that starting to use tenants subscribes nobody
again. What a recipient switches on or off under a tenant changes nothing for any other.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

import msgspec
from msgspec import Struct
from sqlalchemy import Connection

from mailsvc.model.clock import optional_datetime, to_datetime
from mailsvc.router.recipients.preferences import TenantSwitch, Unsubscribe
from mailsvc.router.recipients.store import load_preferences, switches_in, unsubscribes_in
from mailsvc.store.tables.base import AnyRow


class UnsubscribeRecord(Struct, frozen=True):
    #: Either may be `*`.
    topic: str
    channel: str
    #: None if it was made before times were recorded.
    created_at: datetime | None = None
    #: None if it holds for every tenant.
    tenant: str | None = None


@dataclass(slots=True)
class Unsubscribes:
    #: Each with its time, if that was recorded.
    everywhere: dict[Unsubscribe, int | None] = field(default_factory=dict)
    by_tenant: list[TenantSwitch] = field(default_factory=list)

    @classmethod
    def of_row(cls, row: AnyRow) -> Self:
        """`row` is from `load_preferences`."""
        timed = msgspec.json.decode(row.unsubscribe_times or "[]")
        times = {Unsubscribe(topic, channel): at for topic, channel, at in timed}
        return cls({name: times.get(name) for name in unsubscribes_in(row)}, switches_in(row))

    @classmethod
    def load(cls, conn: Connection, recipient_id: str) -> Self:
        return next(map(cls.of_row, load_preferences(conn, [recipient_id])), cls())

    def has(self, name: Unsubscribe, tenant: str) -> bool:
        """Whether exactly this opt-out is stored. `tenant` is empty for every tenant."""
        own = ((each.tenant, each.name) for each in self.by_tenant if not each.is_on)
        return (tenant, name) in own if tenant else name in self.everywhere

    def switch(self, name: Unsubscribe, tenant: str, instant: int, *, on: bool) -> None:
        if tenant:
            self.by_tenant = [s for s in self.by_tenant if (s.tenant, s.name) != (tenant, name)]
            if not on or name in self.everywhere:
                self.by_tenant.append(TenantSwitch(tenant, *name, on, instant))
            return
        # Switching for every tenant, on or off, clears the tenants' exceptions to this opt-out.
        self.by_tenant = [s for s in self.by_tenant if not (s.is_on and s.name == name)]
        if on:
            self.everywhere.pop(name, None)
        else:
            self.everywhere[name] = instant

    def records(self) -> list[UnsubscribeRecord]:
        shared = [UnsubscribeRecord(*n, optional_datetime(at)) for n, at in self.everywhere.items()]
        own = sorted(each for each in self.by_tenant if not each.is_on)
        return shared + [UnsubscribeRecord(*s.name, to_datetime(s.at), s.tenant) for s in own]

    def columns(self) -> dict[str, str | None]:
        timed = [(*name, at) for name, at in self.everywhere.items() if at is not None]
        switches = msgspec.json.encode(self.by_tenant).decode() if self.by_tenant else None
        return {
            "unsubscribes": msgspec.json.encode(sorted(self.everywhere)).decode(),
            "unsubscribe_times": msgspec.json.encode(timed).decode(),
            "tenant_switches": switches,
        }
