"""This process's channels by name: the installed ones, and the named ones as they are now."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from sqlalchemy import Connection, select

from mailsvc.config.cache import Section
from mailsvc.router.channel import Channel, Context
from mailsvc.router.channels.installed import load_channels
from mailsvc.router.channels.named import NamedChannel
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.channels import channels


class ChannelRegistry(Mapping[str, Channel]):
    def __init__(self, context: Context, on_change: Callable[[], object]) -> None:
        self._context = context
        self._on_change = on_change
        self._installed = self._usable = load_channels(context)
        #: Named channels that have been deleted. Their jobs are still run, and skip what they hold.
        self.deleted: Mapping[str, Channel] = {}
        context.core.cache.keep(Section.CHANNELS, _read_channels, self._use)

    def __getitem__(self, name: str) -> Channel:
        return self._usable[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._usable)

    def __len__(self) -> int:
        return len(self._usable)

    def title_of(self, name: str) -> str | None:
        """What recipients see in place of a named channel's name, if it was given a title."""
        channel = self.get(name)
        return channel.title if isinstance(channel, NamedChannel) else None

    def _use(self, rows: Sequence[AnyRow]) -> None:
        vault, usable, deleted = self._context.core.vault, dict(self._installed), {}
        for row in rows:
            if row.sealed_url:
                # It wins over a plug-in that is installed later, which would get its addresses.
                url = vault.unseal(row.sealed_url).decode()
                usable[row.name] = NamedChannel(self._context, row.title, url)
            elif row.name not in usable:
                deleted[row.name] = NamedChannel(self._context, row.title, None)
        # Replaced whole, since a transaction in a thread may be reading them.
        self._usable, self.deleted = usable, deleted
        self._on_change()


def _read_channels(conn: Connection) -> Sequence[AnyRow]:
    return conn.execute(select(channels).order_by(channels.c.name)).all()
