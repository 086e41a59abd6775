"""What the clients send. Message number n is the same in every run with one seed."""

import asyncio
import random
from typing import Any

from faults.clients import Client
from faults.evidence import LIMIT, Ledger
from faults.mail_server import MailServer
from faults.plan import Plan

#: The share of messages that are notifications rather than emails.
_NOTIFICATIONS = 0.1
#: The shares of emails whose address the server refuses, and whose content it refuses.
_NO_SUCH_USER, _REFUSED_CONTENT = 0.005, 0.005
#: The share of requests that are sent again though answered, as if the answer had been lost.
_ANSWER_LOST = 0.03
#: The built-in digest lists 50 items, so nobody may get more than that in one window.
_NOTES_EACH = 25
_BODY = "Your order is on its way.\n.\n" * 30
#: The share of emails that go through the HTTPS provider.
_BY_API = 0.15
#: The share of `single` and `stepped` notifications that are canceled at once.
_CANCELED = 0.3
_RELEASED_TOPICS: dict[str, Any] = {
    "single": {"channels": ["email"]},
    "folded": {"channels": ["email"], "digest": {"every": "1s"}},
}
_TOPICS = _RELEASED_TOPICS | {
    "stepped": {"steps": [{"channel": "inbox"}, {"channel": "email", "after": "1s"}]},
    "limited": {"channels": ["email"], "limit": f"{LIMIT}/h"},
}


class Traffic:
    """During an upgrade it keeps to the features that the old nodes have."""

    def __init__(self, plan: Plan, ledger: Ledger, server: MailServer) -> None:
        self._seed = plan.seed
        self._ledger = ledger
        self._server = server
        self._uses_new_features = plan.upgrade_from is None
        self._topics = _TOPICS if self._uses_new_features else _RELEASED_TOPICS
        rng = random.Random(f"notifications {plan.seed}")
        numbers = sorted(rng.sample(range(plan.messages), int(plan.messages * _NOTIFICATIONS)))
        # Each person's come close together, so that digests have several items.
        self._people = {
            number: f"person{place // _NOTES_EACH}" for place, number in enumerate(numbers)
        }

    async def prepare(self, client: Client) -> None:
        for name, topic in self._topics.items():
            await client.call("PUT", f"/topics/{name}", topic)

    async def lift_limit(self, client: Client) -> None:
        """Removes the topic's limit, since what is over it would wait for an hour."""
        await client.call("PUT", "/topics/limited", {"channels": ["email"]})

    async def send(self, client: Client, number: int) -> None:
        rng = random.Random(f"message {self._seed} {number}")
        if person := self._people.get(number):
            await self._notify(client, number, person, rng)
            return
        weights = (_NO_SUCH_USER, _REFUSED_CONTENT, 1 - _NO_SUCH_USER - _REFUSED_CONTENT)
        address = f"{rng.choices(['nobody', 'spam', 'user'], weights)[0]}{number}@example.com"
        body: dict[str, Any] = {"to": address, "subject": f"Order {number}", "text": _BODY}
        if self._uses_new_features and address.startswith("user") and rng.random() < _BY_API:
            body |= {"from": "shop@example.org", "providers": ["api"]}
        self._ledger.emails[address] = await _post(client, "/emails", body, number, rng)

    async def send_heavy(self, client: Client, rng: random.Random) -> None:
        """A batch of each kind of mail that is slow to prepare, and a request that is too much."""
        name = f"heavy{rng.getrandbits(64)}"
        contents: list[dict[str, Any]] = [{"html": "<a><b>" * 2700}] * 30
        contents += [{"text": "Hi", "reply_to": "é, " * 32_000 + "<ada@example.com>"}] * 4
        contents += [{"attachments": [{"content": "AAAA" * 500_000}]}, {"html": "<p>a" * 64_000}]
        batch = [{"to": f"{name}-{n}@example.com", **each} for n, each in enumerate(contents)]
        answer = await client.call("POST", "/emails/batch", batch, name)
        for message, sent in zip(batch, answer["data"], strict=True):
            self._ledger.emails[message["to"]] = {sent["id"]}
        too_much = {"topic": "single", "to": "ada", "title": "Hi", "data": {"a": [{}] * 975_000}}
        await client.call("POST", "/notifications", too_much, refusal=413)

    async def _notify(self, client: Client, number: int, person: str, rng: random.Random) -> None:
        note, address = f"note-{number}-end", f"{person}@example.com"
        topic = rng.choice([*self._topics, "folded"])
        body = {
            "topic": topic,
            "to": [{"id": person, "email": address}],
            "title": note,
            "body": note,
        }
        cancels = (
            self._uses_new_features and topic in ("single", "stepped") and rng.random() < _CANCELED
        )
        key = {"cancel_key": note} if cancels else {}
        await _post(client, "/notifications", body | key, number, rng)
        self._ledger.notes[note] = address
        if cancels:
            # Vary the delay, so that cancels meet notifications at every stage.
            await asyncio.sleep(rng.choice([0, 0.01, 0.05, 0.2]))
            answer = await client.call("POST", "/notifications/cancel", key)
            was_offered = any(note in offer.notes for offer in self._server.offers[address])
            self._ledger.canceled[note] = not (answer["in_flight"] or was_offered)


async def _post(
    client: Client, path: str, body: object, number: int, rng: random.Random
) -> set[str]:
    ids = {(await client.call("POST", path, body, f"message-{number}"))["id"]}
    if rng.random() < _ANSWER_LOST:
        client.next_node()
        ids.add((await client.call("POST", path, body, f"message-{number}"))["id"])
    return ids
