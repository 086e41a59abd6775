"""A service that may reach loopback, and an endpoint there."""

import pytest

from mailsvc.webhooks.admin import EVENT_TYPES
from tests.support.endpoint import Endpoint


@pytest.fixture
def settings(settings):
    return settings | {"webhook_allow": "127.0.0.1/32"}


@pytest.fixture
def endpoint():
    with Endpoint() as endpoint:
        yield endpoint


@pytest.fixture
async def hook(mail, endpoint):
    """Subscribes `endpoint` to every event."""
    return await mail.webhooks.create(endpoint=endpoint.url, events=EVENT_TYPES)
