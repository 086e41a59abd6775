"""Small things that most tests of the router need."""

from mailsvc.model.times import parse_instant
from tests.support.mail import sql
from tests.support.waiting import at_rest, eventually

NIGHT = {"start": "22:00", "end": "07:00"}


def at(text):
    """The instant of a UTC time such as `2027-01-15T22:00`."""
    return parse_instant(f"{text}Z", "at")


async def add(mail, id="ada", *rules, **fields):
    """Saves a recipient who has an address at example.com, and these rules."""
    await mail.recipients.put(id, **{"email": f"{id}@example.com"} | fields)
    if rules:
        await mail.recipients.set_preferences(id, rules)


async def add_group(mail, group, size):
    ids = [f"{group}-{number:05}" for number in range(size)]
    changes = [
        await mail.recipients.check(id, {"email": f"{id}@example.com", "groups": [group]})
        for id in ids
    ]
    await mail.core.database.write_heavy(mail.parts.recipient_store.save, changes)
    return ids


async def settled(mail):
    """Returns once no job is running or due, parked ones aside."""

    async def is_calm():
        await at_rest(mail)
        busy = "status = 'processing' OR (status = 'pending' AND due_at <= :now AND lane < '~')"
        query = f"SELECT id FROM mailsvc_jobs WHERE {busy} LIMIT 1"
        return not await sql(mail, query, now=mail.core.clock.now())

    await eventually(is_calm)


async def move_to(mail, instant):
    mail.core.clock.set(instant)
    await settled(mail)


async def notify(mail, **fields):
    """The notification's id, once all that can be done for it now has been."""
    accepted = await mail.notify(**{"topic": "news", "to": ["ada"], "title": "Hello"} | fields)
    await settled(mail)
    return accepted.id


async def delivery(mail, id, channel="email", recipient="ada"):
    [found] = (await mail.notifications.deliveries(id, channel=channel, recipient=recipient)).data
    return found


def subjects(smtp):
    return [str(message.parsed["Subject"]) for message in smtp.messages]


def text_of(message, kind="plain"):
    return message.parsed.get_body((kind,)).get_content()
