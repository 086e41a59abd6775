"""Recipients, with their preference rules and waiting digests; and erasing a person."""

import re
from typing import Any

from litestar.response.base import ASGIResponse

from mailsvc.model.errors import ConflictError, InvalidRequestError, NotFoundError, quoted
from mailsvc.operations.erasure.erase import Erasure
from mailsvc.router.recipients.quiet_hours import DAYS
from mailsvc.web.console.forms import Form
from mailsvc.web.console.page import Pages, url_of
from mailsvc.web.console.schedules import read_digest
from mailsvc.web.console.visit import Visit
from mailsvc.web.formatting import counted

pages = Pages()
_RECIPIENT = "/recipients/{id}"
#: Nothing else may stand round the times: a "pm" that was ignored would be twelve hours out.
_PERIOD = re.compile(r"([0-9:]+)\s*(?:to|[-\u2013])\s*([0-9:]+)", re.IGNORECASE)


@pages.get("/recipients")
async def recipients(visit: Visit) -> ASGIResponse:
    filters = visit.query.filled("q", "group")
    found = await visit.mail.recipients.list(**filters, **visit.paging())
    return visit.show("recipients", recipients=found, filters=filters)


@pages.post("/recipients", origin="/recipients")
async def add(visit: Visit) -> ASGIResponse:
    id = visit.form["id"]
    try:
        await visit.mail.recipients.get(id)
    except NotFoundError:
        await visit.mail.recipients.put(id, **visit.form.filled("email", "name"))
        return visit.done("Added the recipient.", url_of(_RECIPIENT, {"id": id}))
    raise ConflictError(f"id: there is already a recipient {quoted(id)}")


@pages.post("/erase", origin="/recipients")
async def erase_address(visit: Visit) -> ASGIResponse:
    erased = await visit.mail.erasures.erase(caller=visit.caller, address=visit.form["address"])
    return visit.done(_told(erased))


@pages.get(_RECIPIENT)
async def recipient(visit: Visit) -> ASGIResponse:
    people, id = visit.mail.recipients, visit["id"]
    return visit.show(
        "recipient",
        recipient=await people.get(id),
        rules=(await people.preferences(id)).rules,
        unsubscribes=(await people.unsubscribes(id)).data,
        digests=(await people.digests(id)).data,
        channels=visit.mail.channel_names,
        days=DAYS,
    )


@pages.post(_RECIPIENT, origin=_RECIPIENT)
async def update(visit: Visit) -> ASGIResponse:
    form = visit.form
    plain = ("email", "name", "locale", "timezone")
    changes: dict[str, Any] = {name: form[name] or None for name in plain if form.changed(name)}
    if form.changed("groups"):
        changes["groups"] = [group.strip() for group in form["groups"].split(",") if group.strip()]
    await visit.mail.recipients.update(visit["id"], **changes)
    return visit.done("Saved the recipient." if changes else "Nothing had changed.")


@pages.post(f"{_RECIPIENT}/rules", origin=_RECIPIENT)
async def save_rule(visit: Visit) -> ASGIResponse:
    rule = _rule(visit.form)
    others = await _other_rules(visit, rule["topic"], rule["channel"])
    try:
        await visit.mail.recipients.set_preferences(visit["id"], [*others, rule])
    except InvalidRequestError as error:
        # The form holds one rule, so its fields have no `rules[n].` before their names.
        raise InvalidRequestError(re.sub(r"^rules\[\d+\]\.", "", error.message)) from None
    return visit.done("Saved the rule.")


@pages.post(f"{_RECIPIENT}/rules/delete", origin=_RECIPIENT)
async def delete_rule(visit: Visit) -> ASGIResponse:
    others = await _other_rules(visit, visit.form.exact("of_topic"), visit.form["of_channel"])
    await visit.mail.recipients.set_preferences(visit["id"], others)
    return visit.done("Removed the rule.")


@pages.post(f"{_RECIPIENT}/delete", origin=_RECIPIENT)
async def delete(visit: Visit) -> ASGIResponse:
    await visit.mail.recipients.delete(visit["id"])
    return visit.done("Deleted the recipient.", "/admin/recipients")


@pages.post(f"{_RECIPIENT}/erase", origin=_RECIPIENT)
async def erase(visit: Visit) -> ASGIResponse:
    erased = await visit.mail.erasures.erase(caller=visit.caller, recipient_id=visit["id"])
    return visit.done(_told(erased), "/admin/recipients")


async def _other_rules(visit: Visit, topic: str, channel: str) -> list[dict[str, Any]]:
    rules = (await visit.mail.recipients.preferences(visit["id"])).rules
    return [rule for rule in rules if (rule["topic"], rule["channel"]) != (topic, channel)]


def _rule(form: Form) -> dict[str, Any]:
    quiet: str | dict[str, Any] | None = form["quiet_hours"].lower() or None
    if times := _PERIOD.fullmatch(form["quiet_hours"]):
        quiet = {"start": times[1], "end": times[2], "days": form.all("days")}
    elif quiet not in (None, "off"):
        raise InvalidRequestError("quiet_hours: write them like 22:00 to 07:00, or off")
    return {
        "topic": form["topic"] or "*",
        "channel": form["channel"] or "*",
        "enabled": {"true": True, "false": False}.get(form["enabled"]),
        "digest": read_digest(form["digest"]),
        "quiet_hours": quiet,
    }


def _told(erased: Erasure) -> str:
    told = f"Erased: {counted(erased.emails_deleted, 'email')} deleted"
    told += f", {erased.emails_redacted:,} redacted."
    if erased.emails_unfinished:
        told += f" {erased.emails_unfinished:,} under way will be erased on ending."
    if erased.recipients_deleted > 1:
        told += f" The {erased.recipients_deleted:,} recipients who had the address are deleted."
    if kept := ", ".join(erased.addresses_kept):
        told += f" Any other mail to {kept} stays, since it may be someone else's."
    return f"{told} The address stays suppressed." if erased.suppression == "kept" else told
