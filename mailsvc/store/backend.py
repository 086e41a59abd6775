"""The contract between the store and a kind of database."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import TypeVar

from sqlalchemy import Connection, Engine

from mailsvc.store.transaction import Signal

T = TypeVar("T")


class DatabaseBackend(ABC):
    """`read` and `write` raise `StoreError` for trouble that is not the work's own fault."""

    #: False for an in-memory database.
    durable = True
    #: Where the database is, with no password.
    location: str

    @property
    @abstractmethod
    def engines(self) -> list[Engine]:
        """The engines that statements run on, for those who would count them."""

    @abstractmethod
    async def open(self, on_signal: Callable[[Signal], None]) -> None:
        """Connects, and starts passing on other processes' signals."""

    @abstractmethod
    async def read(self, work: Callable[[Connection], T]) -> T:
        """Runs `work` on one consistent snapshot."""

    @abstractmethod
    async def write(self, work: Callable[[Connection], Collection[Signal]], *, heavy: bool) -> None:
        """Runs `work`, commits durably, and sends other processes the signals that it returns.

        Calls come one at a time. `heavy` work may take long enough to stall the event loop.
        """

    async def find_damage(self) -> str | None:
        """The first fault in the database's files, where it has a way to look for one."""
        return None

    @abstractmethod
    async def close(self) -> None: ...


class CollisionError(Exception):
    """The transaction was rolled back through no fault of its own, and may simply run again."""
