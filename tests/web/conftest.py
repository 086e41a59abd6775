"""One Chromium for the tests of the console, the recipients' pages and the widget."""

import pytest


@pytest.fixture(scope="session")
def browser():
    from tests.support import browser as chromium

    if not chromium.program():
        pytest.skip(chromium.INSTALL)
    with chromium.Browser() as running:
        yield running
