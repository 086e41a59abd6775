"""Seeded random steps, rules, reads, cancels and instants, through a running service.

`play` makes a history, and each check states one thing that must be true of it.
Set SEEDS to try more histories.
"""

import os
import random
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import pytest

from mailsvc.model.clock import DAY, HOUR, MINUTE, to_datetime, to_instant
from tests.support.endpoint import Endpoint
from tests.support.mail import sql
from tests.support.routing import add, at, move_to, notify, settled, text_of

pytestmark = pytest.mark.both_databases
#: Times fall on a coarse grid, so that steps, closes and quiet hours often coincide.
GRID = 30 * MINUTE
DELAYS = [None, "30m", "1h", "3h", "1d"]
DIGESTS = ["off", "off", "daily", {"cron": "0 */3 * * *"}, {"every": "90m"}]
ZONES = ["UTC", "America/New_York", "Asia/Kolkata"]
LIMITS = {"1/h": (1, HOUR), "2/h": (2, HOUR), "1/d": (1, DAY), "3/d": (3, DAY)}
TOPICS = ["a", "b", "c"]
SHOWN = """
SELECT title, recipient_id, step, deliver_at
FROM mailsvc_deliveries d JOIN mailsvc_notifications n ON n.id = notification_id
WHERE d.status = 'waiting' AND deliver_at IS NOT NULL
"""


class Message(NamedTuple):
    to: str
    channel: str
    titles: list[str]
    at: int
    #: Its `Message-ID` or `webhook-id`.
    id: str


@dataclass
class History:
    rules: dict = field(default_factory=dict)
    #: By title: the request, its topic's steps, and the deliveries as previewed and as they ended.
    requests: dict = field(default_factory=dict)
    steps: dict = field(default_factory=dict)
    previews: dict = field(default_factory=dict)
    endings: dict = field(default_factory=dict)
    #: By title and recipient: the first instant at which it was read, or canceled.
    reads: dict = field(default_factory=dict)
    cancels: dict = field(default_factory=dict)
    #: By title, recipient and step: the last `deliver_at` that it showed while it waited.
    shown: dict = field(default_factory=dict)
    #: What the SMTP server and the endpoint received.
    messages: list = field(default_factory=list)

    def arrivals(self):
        return [(title, m.to, m.channel, m.at) for m in self.messages for title in m.titles]

    def promised(self, title, plan):
        """When it is to go. Other notifications may move a digest that it has not joined yet."""
        previewed = plan.deliver_at and to_instant(plan.deliver_at)
        is_ahead = plan.decision == "delay" or "scheduled_at" in self.requests[title]
        if previewed and is_ahead and "digest" in plan.reason:
            return self.shown.get((title, plan.recipient, plan.step), previewed)
        return previewed

    def expected(self):
        """The arrivals that the previews promise, less those that a read, cancel or send stops.

        A read or a cancel is made after all that was due at its instant has gone.
        """
        found = set()
        for title, planned in self.previews.items():
            went = {}
            for plan in planned:
                step, to = self.steps[title][plan.step], plan.recipient
                if plan.deliver_at is None or plan.channel == "inbox":
                    continue
                when = self.promised(title, plan)
                stops = [self.cancels.get((title, to))]
                stops += [self.reads.get((title, to))] if step.get("unless") == "read" else []
                stops += went.get(to, []) if step.get("unless") == "sent" else []
                if not any(stop is not None and stop < when for stop in stops):
                    went.setdefault(to, []).append(when)
                    found.add((title, to, plan.channel, when))
        return found

    def is_raced(self, title, to):
        """Whether an `unless: sent` step goes at the same instant as an earlier one."""
        own = [p for p in self.previews[title] if p.recipient == to and p.channel != "inbox"]
        return any(
            self.steps[title][late.step].get("unless") == "sent"
            and early.step < late.step
            and late.deliver_at
            and self.promised(title, early) == self.promised(title, late)
            for early in own
            for late in own
        )


def what_happens_equals_the_preview(history):
    def decided(arrivals):
        return {each for each in arrivals if not history.is_raced(*each[:2])}

    assert decided(history.arrivals()) == decided(history.expected())
    assert len(decided(history.arrivals())) > 15


def each_step_goes_at_most_once(history):
    sent = Counter(
        (title, step.recipient, step.channel)
        for title, steps in history.endings.items()
        for step in steps
        if step.status == "sent" and step.channel != "inbox"
    )
    arrived = Counter(arrival[:3] for arrival in history.arrivals())
    # Two steps that share a digest arrive once.
    assert arrived <= sent and arrived.keys() == sent.keys()
    assert all(len(set(message.titles)) == len(message.titles) for message in history.messages)
    assert len({message.id for message in history.messages}) == len(history.messages)


def nothing_is_dropped_without_a_reason(history):
    endings = [step for steps in history.endings.values() for step in steps]
    assert {step.status for step in endings} == {"sent", "skipped", "canceled"}
    for step in endings:
        assert step.status == "sent" or (step.decision == "skip" and step.reason)


def each_goes_at_the_time_last_shown(history):
    """Or earlier, if an `unless: sent` step that was expected to use up a limit did not go."""
    ended = [(title, step) for title, steps in history.endings.items() for step in steps]
    freed = {
        (step.recipient, step.channel)
        for _, step in ended
        if "earlier step has been sent" in step.reason and step.status == "skipped"
        if "limit" in history.rules[step.recipient][0]
    }
    for title, step in ended:
        shown = history.shown.get((title, step.recipient, step.step))
        if shown and step.status == "sent" and step.channel != "inbox":
            owner, went = (step.recipient, step.channel), to_instant(step.deliver_at)
            assert (title, *owner, went) in history.arrivals()
            assert went == shown or (went < shown and owner in freed), step


def no_limit_is_passed(history):
    over = {
        (title, step.recipient, step.channel, to_instant(step.deliver_at))
        for title, steps in history.endings.items()
        for step in steps
        if step.status == "sent" and "over the limit" in step.reason
    }
    ends, counts, filled, overflows = {}, Counter(), Counter(), Counter()
    # At one instant, a notification may be both in the digest and, by another step, on its own.
    for message in sorted(history.messages, key=lambda each: (each.at, -len(each.titles))):
        owner = message.to, message.channel
        most, length = LIMITS[history.rules[message.to][0]["limit"]]
        if history.requests[message.titles[0]]["severity"] == "critical":
            continue
        if (items := {(title, *owner, message.at) for title in message.titles}) <= over:
            over -= items
            overflows[owner] += 1
            continue
        if message.at >= ends.get(owner, 0):
            ends[owner], counts[owner] = message.at + length, 0
        counts[owner] += 1
        filled[owner] += counts[owner] == most
        assert counts[owner] <= most, message
    # Only a period that was used up has a digest of what was over, and only one.
    assert overflows and overflows <= filled


def random_steps(rng):
    steps = [{"channel": "inbox"}]
    for _ in range(rng.randint(2, 3)):
        channel, unless = (
            rng.choice(["email", "webhook"]),
            rng.choice([None, "read", "read", "sent"]),
        )
        steps.append({"channel": channel, "after": rng.choice(DELAYS), "unless": unless})
    return steps


def random_rules(rng):
    start, end = (f"{hour:02}:00" for hour in rng.sample(range(24), 2))
    quiet = rng.choice(["off", {"start": start, "end": end}])
    return [
        {"quiet_hours": quiet, "digest": rng.choice(DIGESTS)},
        {"topic": "b", "channel": "webhook", "enabled": rng.random() > 0.3},
    ]


def random_rules_with_a_limit(rng):
    general, *others = random_rules(rng)
    digest = rng.choice(["off", general["digest"]])
    return [general | {"limit": rng.choice([*LIMITS]), "digest": digest}, *others]


async def play(rng, mail, smtp, endpoint, rules):
    history, clock, ids = History(), mail.core.clock, {}
    await mail.templates.put("notification", subject="x", text="{{ title }}")
    await mail.templates.put("digest", subject="x", text="{{ items | join(' ', 'title') }}")
    steps = {topic: random_steps(rng) for topic in TOPICS}
    for topic in TOPICS:
        await mail.topics.put(topic, steps=steps[topic])
    for to in (f"r{number}" for number in range(5)):
        history.rules[to] = rules(rng)
        await add(
            mail, to, *history.rules[to], timezone=rng.choice(ZONES), webhook_url=endpoint.url
        )

    def collect():
        while smtp.messages:
            got = smtp.messages.pop()
            to, id = got.recipients[0].partition("@")[0], got.parsed["Message-ID"]
            history.messages.append(Message(to, "email", text_of(got).split(), clock.now(), id))
        while endpoint.requests:
            got = endpoint.requests.pop()
            data, id = got.json()["data"], got.headers["webhook-id"]
            to, titles = data["recipient"]["id"], [i["title"] for i in data.get("items", [data])]
            history.messages.append(Message(to, "webhook", titles, clock.now(), id))

    async def run_until(end):
        """Stops at every instant at which a job is due."""
        await settled(mail)
        collect()
        while clock.now() < end:
            history.shown |= {tuple(row[:3]): row[3] for row in await sql(mail, SHOWN)}
            query = "SELECT min(due_at) FROM mailsvc_jobs WHERE status = 'pending'"
            [(due,)] = await sql(mail, query)
            await move_to(mail, min(due or end, end))
            collect()

    async def interfere():
        title = rng.choice([*ids][-3:])
        audience = history.requests[title]["to"]
        to = rng.choice(audience)
        if rng.random() < 0.65:
            if (await mail.inbox.mark_read(to, ids=[ids[title]])).marked:
                history.reads[title, to] = clock.now()
            return
        chosen = rng.choice([[to], [to], None])
        await mail.notifications.cancel_by_key(title, to=chosen)
        for each in chosen or audience:
            history.cancels.setdefault((title, each), clock.now())

    for title in map(str, range(12)):
        request = {
            "topic": rng.choice(TOPICS),
            "to": rng.sample([*history.rules], 3),
            "title": title,
            "cancel_key": title,
            "severity": rng.choices(["info", "critical"], [6, 1])[0],
        }
        if rng.random() < 0.25:
            request["scheduled_at"] = to_datetime(clock.now() + rng.randint(1, 4) * GRID + MINUTE)
        history.requests[title], history.steps[title] = request, steps[request["topic"]]
        history.previews[title] = (await mail.notifications.preview(**request)).deliveries
        ids[title] = await notify(mail, **request)
        for _ in range(2):
            await run_until(clock.now() + rng.randint(0, 2) * GRID)
            await interfere()
    await run_until(clock.now() + 4 * DAY)
    for title, id in ids.items():
        history.endings[title] = (await mail.notifications.deliveries(id)).data
    assert (await mail.queue.state()).queue.total_pending == 0
    return history


@pytest.fixture(params=range(int(os.environ.get("SEEDS", 1))))
def history_with(request, start, smtp, clock, dialect):
    async def make(rules):
        # The evening before the clocks change in New York.
        clock.set(at("2027-03-13T18:00"))
        mail = await start(webhook_allow="127.0.0.1/32")
        with Endpoint() as endpoint:
            rng = random.Random(f"{dialect} {request.param}")
            return await play(rng, mail, smtp, endpoint, rules)

    return make


async def test_steps_keep_their_promises_whatever_is_read_or_canceled(history_with):
    history = await history_with(random_rules)
    what_happens_equals_the_preview(history)
    each_goes_at_the_time_last_shown(history)
    each_step_goes_at_most_once(history)
    nothing_is_dropped_without_a_reason(history)


async def test_limits_hold_and_lose_nothing_whatever_is_read_or_canceled(history_with):
    history = await history_with(random_rules_with_a_limit)
    no_limit_is_passed(history)
    each_goes_at_the_time_last_shown(history)
    each_step_goes_at_most_once(history)
    nothing_is_dropped_without_a_reason(history)
