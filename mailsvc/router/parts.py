"""The parts of the router, put together."""

import asyncio
from functools import partial

from sqlalchemy import Connection

from mailsvc.config.core import Core
from mailsvc.delivery.parts import Delivery
from mailsvc.outbound import GuardedClient
from mailsvc.queue.runner import Runner
from mailsvc.router.channel import Context, RemoteChannel, StoredChannel
from mailsvc.router.channels.installed import load_channels
from mailsvc.router.dispatch import StoredHandler
from mailsvc.router.gate import ask_gate, follow_emails
from mailsvc.router.inbox import Inbox
from mailsvc.router.notifications import Notifications
from mailsvc.router.planning import Planner
from mailsvc.router.queries import removal
from mailsvc.router.recipients.admin import Recipients
from mailsvc.router.recipients.recipient import RecipientStore
from mailsvc.router.recipients.subscriptions import Subscriptions
from mailsvc.router.remote import RemoteHandler
from mailsvc.router.replanning import Replanner
from mailsvc.router.routing import RoutingHandler
from mailsvc.router.topics import Topics


class Router:
    def __init__(
        self, core: Core, runner: Runner, delivery: Delivery, client: GuardedClient
    ) -> None:
        #: By name.
        self.channels = load_channels(Context(client, core.config.environ, core, delivery))
        self.people = people = RecipientStore(core)
        self.topics = Topics(core.cache, delivery, self.channels)
        planner = Planner(core, people, self.topics, self.channels)
        replanner = Replanner(core, planner, delivery.lifecycle)
        self.recipients = Recipients(core, people, self.channels, replanner)
        self.notifications = Notifications(core, planner, self.recipients, replanner)
        self.inbox = Inbox(core.database, people)
        self.subscriptions = Subscriptions(core, people, self.topics)

        runner.register(RoutingHandler(core.database, planner))
        runner.register(replanner)
        core.settings.observers.append(replanner.follow_settings)
        for name, channel in self.channels.items():
            if isinstance(channel, StoredChannel):
                runner.register(StoredHandler(name, channel, core, planner))
            elif isinstance(channel, RemoteChannel):
                runner.register(RemoteHandler(name, channel, core, planner))
        delivery.starter.gate = partial(ask_gate, planner)
        delivery.lifecycle.observers.append(follow_emails)

    def prune(self, conn: Connection, before: int, most: int) -> int:
        """Deletes up to about `most` rows of finished work older than `before`; counts them."""
        return removal.prune(conn, before, most)

    def erase(self, conn: Connection, recipient_id: str | None, address: str | None) -> set[str]:
        """Deletes all on that recipient, or on those with that address. Returns their addresses."""
        return removal.erase(conn, recipient_id, address)

    async def close(self) -> None:
        closing = (channel.close() for channel in self.channels.values())
        await asyncio.gather(*closing, return_exceptions=True)
