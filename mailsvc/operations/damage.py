"""Lets retention and erasure carry on past an email whose content is on a damaged page."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import TypeVar

from mailsvc.store.transaction import DamagedError

T = TypeVar("T")

_MOST_LISTED = 10


async def skipping_damaged(
    write: Callable[[Sequence[str]], Awaitable[T]], email_ids: Sequence[str]
) -> tuple[list[T], list[str]]:
    """Returns the results of the writes that were committed, and the emails that were skipped.

    Damage rolls back the whole transaction without naming a row. So a batch that fails is halved
    until each damaged email fails alone.
    """
    try:
        return [await write(email_ids)], []
    except DamagedError:
        if len(email_ids) <= 1:
            return [], list(email_ids)
    middle = len(email_ids) // 2
    results, damaged = await skipping_damaged(write, email_ids[:middle])
    more_results, more_damaged = await skipping_damaged(write, email_ids[middle:])
    return results + more_results, damaged + more_damaged


def listed(email_ids: Collection[str]) -> str:
    """The first few ids, for an error or a log line."""
    rest = len(email_ids) - _MOST_LISTED
    return ", ".join(sorted(email_ids)[:_MOST_LISTED]) + (f" and {rest} more" if rest > 0 else "")
