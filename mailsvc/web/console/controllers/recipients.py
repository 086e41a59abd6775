"""Recipients, with their preference rules and waiting digests; and erasing someone's data."""

import json
from typing import Any

from litestar import Controller, get, post
from litestar.params import FromPath, FromQuery, URLEncodedBody
from litestar.response import Redirect, Template
from msgspec.structs import asdict

from mailsvc.model.errors import ConflictError, Mistakes, NotFoundError, quoted
from mailsvc.model.text import counted
from mailsvc.operations.erasure.erase import Erasure
from mailsvc.router.decision import INBOX
from mailsvc.router.recipients.admin import ADDRESS_FIELDS
from mailsvc.router.recipients.quiet_hours import DAYS
from mailsvc.service.mail_service import MailService
from mailsvc.web.console.auth import SUPPORT
from mailsvc.web.console.forms import DIGEST_HELP, read_json, reworded_errors
from mailsvc.web.console.requests import FIRST_PAGE, ConsoleRequest, Mail, Paging, filled
from mailsvc.web.console.responses import done, on_error, page, url
from mailsvc.web.console.rule_form import RuleForm, rules_by_scope
from mailsvc.web.forms import Form


class NewRecipientForm(Form):
    id: str = ""
    email: str = ""
    name: str = ""


class RecipientForm(Form):
    email: str = ""
    name: str = ""
    locale: str = ""
    timezone: str = ""
    groups: str = ""
    data: str = ""


class AddressesForm(Form):
    address_channel: str = ""
    addresses: str = ""


class RemoveRuleForm(Form):
    verbatim = ("of_topic",)

    of_topic: str = ""
    of_channel: str = ""
    of_tenant: str = ""


class EraseForm(Form):
    address: str = ""


async def _recipients_page(
    request: ConsoleRequest, mail: MailService, paging: dict[str, Any] = FIRST_PAGE, **filters: Any
) -> Template:
    found = await mail.recipients.list(**filters, **paging)
    return page(request, "recipients", url("recipients"), recipients=found, filters=filters)


async def _recipient_page(request: ConsoleRequest, mail: MailService, id: str) -> Template:
    recipient = await mail.recipients.get(id)
    return page(
        request,
        "recipient",
        url("recipients", id),
        recipient=recipient,
        data=json.dumps(recipient.data, indent=2, ensure_ascii=False) if recipient.data else "",
        address_channels=[
            name for name in mail.channel_names if name not in (INBOX, *ADDRESS_FIELDS)
        ],
        rules=rules_by_scope((await mail.recipients.preferences(id)).rules),
        own=await mail.choices.get(id),
        unsubscribes=(await mail.recipients.unsubscribes(id)).data,
        digests=(await mail.recipients.digests(id)).data,
        channels=mail.channel_names,
        days=DAYS,
        digest_help=DIGEST_HELP,
    )


class RecipientsController(Controller):
    @get("/recipients", opt=SUPPORT)
    async def index(
        self,
        request: ConsoleRequest,
        mail: Mail,
        paging: Paging,
        q: FromQuery[str | None] = None,
        group: FromQuery[str | None] = None,
    ) -> Template:
        return await _recipients_page(request, mail, paging, **filled(q=q, group=group))

    @post("/recipients")
    @on_error(_recipients_page)
    async def add(
        self, request: ConsoleRequest, mail: Mail, data: URLEncodedBody[NewRecipientForm]
    ) -> Redirect:
        try:
            await mail.recipients.get(data.id)
        except NotFoundError:
            await mail.recipients.put(data.id, **filled(email=data.email, name=data.name))
            return done(mail, "Added the recipient.", url("recipients", data.id))
        raise ConflictError(f"id: there is already a recipient {quoted(data.id)}")

    @get("/recipients/{id:str}", opt=SUPPORT)
    async def show(self, request: ConsoleRequest, mail: Mail, id: FromPath[str]) -> Template:
        return await _recipient_page(request, mail, id)

    @post("/recipients/{id:str}")
    @on_error(_recipient_page)
    async def update(
        self,
        request: ConsoleRequest,
        mail: Mail,
        id: FromPath[str],
        data: URLEncodedBody[RecipientForm],
    ) -> Redirect:
        changes: dict[str, Any] = {
            name: value or None
            for name, value in asdict(data).items()
            if request.posted.changed(name)
        }
        if "groups" in changes:
            changes["groups"] = [name.strip() for name in data.groups.split(",") if name.strip()]
        mistakes = Mistakes()
        with mistakes:
            if changes.pop("data", None):
                changes["data"] = read_json(data.data, "data")
            elif request.posted.changed("data"):
                changes["data"] = None
        with mistakes:
            await mail.recipients.check(id, changes)
        mistakes.raise_if_any()
        await mail.recipients.update(id, **changes)
        notice = "Saved the recipient." if changes else "Nothing had changed."
        return done(mail, notice, url("recipients", id))

    @post("/recipients/{id:str}/addresses")
    @on_error(_recipient_page)
    async def save_addresses(
        self,
        request: ConsoleRequest,
        mail: Mail,
        id: FromPath[str],
        data: URLEncodedBody[AddressesForm],
    ) -> Redirect:
        channel = data.address_channel
        addresses = [line for line in data.addresses.splitlines() if line.strip()]
        await mail.recipients.update(id, addresses={channel: addresses})
        notice = f"{'Saved' if addresses else 'Removed'} their addresses on {channel}."
        return done(mail, notice, url("recipients", id))

    @post("/recipients/{id:str}/rules")
    @on_error(_recipient_page)
    async def save_rule(
        self, request: ConsoleRequest, mail: Mail, id: FromPath[str], data: URLEncodedBody[RuleForm]
    ) -> Redirect:
        rules = (await mail.recipients.preferences(id)).rules
        with reworded_errors():
            await mail.recipients.set_preferences(id, data.applied_to(rules, request.posted))
        return done(mail, "Saved the rule.", url("recipients", id))

    @post("/recipients/{id:str}/rules/delete")
    @on_error(_recipient_page)
    async def remove_rule(
        self,
        request: ConsoleRequest,
        mail: Mail,
        id: FromPath[str],
        data: URLEncodedBody[RemoveRuleForm],
    ) -> Redirect:
        rules = rules_by_scope((await mail.recipients.preferences(id)).rules)
        rules.pop((data.of_topic, data.of_channel, data.of_tenant), None)
        await mail.recipients.set_preferences(id, [*rules.values()])
        return done(mail, "Removed the rule.", url("recipients", id))

    @post("/recipients/{id:str}/delete")
    @on_error(_recipient_page)
    async def delete(self, request: ConsoleRequest, mail: Mail, id: FromPath[str]) -> Redirect:
        await mail.recipients.delete(id)
        # The id is left out, because an erasure would not find it in the audit log.
        await mail.audit.record("recipient.deleted", "", caller=request.user)
        return done(mail, "Deleted the recipient.", url("recipients"))

    @post("/recipients/{id:str}/erase")
    @on_error(_recipient_page)
    async def erase(self, request: ConsoleRequest, mail: Mail, id: FromPath[str]) -> Redirect:
        erased = await mail.erasures.erase(caller=request.user, recipient_id=id)
        return done(mail, _erasure_notice(erased), url("recipients"))

    @post("/erase")
    @on_error(_recipients_page)
    async def erase_address(
        self, request: ConsoleRequest, mail: Mail, data: URLEncodedBody[EraseForm]
    ) -> Redirect:
        erased = await mail.erasures.erase(caller=request.user, address=data.address)
        return done(mail, _erasure_notice(erased), url("recipients"))


def _erasure_notice(erased: Erasure) -> str:
    notice = f"Erased: {counted(erased.emails_deleted, 'email')} deleted"
    notice += f", {erased.emails_redacted:,} redacted."
    if erased.emails_unfinished:
        notice += f" {erased.emails_unfinished:,} still being sent will be erased afterwards."
    if erased.recipients_deleted > 1:
        notice += f" The {erased.recipients_deleted:,} recipients who had the address are deleted."
    if kept := ", ".join(erased.addresses_kept):
        notice += f" Any other mail to {kept} stays, since it may be someone else's."
    return f"{notice} The address stays suppressed." if erased.suppression == "kept" else notice
