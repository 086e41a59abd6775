"""One Dovecot for all these tests, with an account for each."""

import time

import pytest

from tests.support import dovecot
from tests.support.clock import ManualClock


@pytest.fixture
def clock():
    """Dovecot gives no message a date in its own future."""
    return ManualClock(int(time.time()) * 1000)


@pytest.fixture(scope="session")
def imap_server():
    if not dovecot.program():
        pytest.skip(dovecot.INSTALL)
    with dovecot.Dovecot() as server:
        yield server


@pytest.fixture
def account(imap_server):
    with imap_server.new_account() as account:
        yield account


@pytest.fixture
def start_reading(start, account):
    """`await start_reading(**fields)` gives a service with the account as its mailbox `main`.

    With no worker, it reads only when it is told to.
    """

    async def start_reading(worker=False, **fields):
        return await start(worker=worker, bounce_mailboxes={"main": account.fields(**fields)})

    return start_reading
