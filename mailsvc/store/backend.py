"""The contract between the store and a kind of database."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import TypeVar

from sqlalchemy import Connection, Engine

from mailsvc.store.signals import AnySignal

T = TypeVar("T")


class DatabaseBackend(ABC):
    """`read` and `write` raise `StoreError` when the database fails, as opposed to the query."""

    #: False for an in-memory database.
    durable = True
    #: Where the database is, with no password.
    location: str

    @property
    @abstractmethod
    def engines(self) -> list[Engine]:
        """The engines that statements run on, so that tests can observe the statements."""

    @property
    @abstractmethod
    def misses_signals(self) -> bool:
        """Whether other processes may write, and their signals have no way to arrive."""

    @abstractmethod
    async def open(self, on_signal: Callable[[AnySignal], None]) -> None:
        """Connects, and starts passing on other processes' signals."""

    @abstractmethod
    async def read(self, work: Callable[[Connection], T]) -> T:
        """Runs `work` on one consistent snapshot."""

    @abstractmethod
    async def write(
        self, work: Callable[[Connection], Collection[AnySignal]], *, heavy: bool
    ) -> None:
        """Runs `work`, commits durably, and sends other processes the signals that it returns.

        Calls come one at a time. `heavy` work may take long enough to stall the event loop.
        """

    async def find_damage(self) -> str | None:
        """The first corruption in the database's files. None if there is none, or no check."""
        return None

    @abstractmethod
    async def close(self) -> None: ...


class CollisionError(Exception):
    """The transaction was rolled back by a deadlock or a lost connection, and can be retried."""
