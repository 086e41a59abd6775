"""The live settings, with the providers and the test mail beside them."""

from collections.abc import Mapping, Sequence
from functools import partial

from litestar import Controller, get, post
from litestar.params import FromPath, URLEncodedBody
from litestar.response import Redirect, Template

from mailsvc.config.settings import LIVE, Group, LiveSetting
from mailsvc.model.emails import TestMailResult
from mailsvc.model.errors import UnavailableError, check_all
from mailsvc.model.text import counted
from mailsvc.providers.kinds import all_kinds
from mailsvc.service.mail_service import MailService
from mailsvc.web.console.requests import ConsoleRequest, Mail, filled
from mailsvc.web.console.responses import done, on_error, page, url
from mailsvc.web.forms import Form

#: What a setting goes back to when it is reset, by its source.
_SOURCES = {
    "default": "its default",
    "environment": "its value in the environment",
    "file": "its value in the config file",
    "argument": "the value that the service was started with",
}
_RETENTION_WARNINGS = {
    "keep_jobs": "Finished jobs older than {age} are deleted.",
    "keep_content": "Bodies and attachments older than {age} are deleted, and their dead letters "
    "with them: {emails} now.",
    "keep_emails": "Emails, notifications and inbox items older than {age} are deleted: "
    "{emails} now.",
}


class ResetForm(Form):
    setting: str = ""


class TestMailForm(Form):
    to: str = ""
    test_from: str = ""
    provider: str = ""


async def _settings_page(
    request: ConsoleRequest,
    mail: MailService,
    tested: TestMailResult | None = None,
    losses: Sequence[str] = (),
) -> Template:
    groups: dict[Group, dict[str, LiveSetting]] = {}
    for name, entry in LIVE.items():
        # Queued delivery has a card of its own, which says what the current mode does.
        if name != "queue_delivery":
            groups.setdefault(entry.group, {})[name] = entry
    kinds = all_kinds().items()
    return page(
        request,
        "settings",
        url("settings"),
        groups=groups,
        settings=mail.settings.get(),
        providers=(await mail.providers.list()).data,
        mailboxes=(await mail.bounce_mailboxes.list(limit=100)).data,
        kinds=sorted(kinds, key=lambda k: (k[0] != "smtp", not k[1].delivers, k[1].title)),
        tested=tested,
        losses=losses,
    )


class SettingsController(Controller):
    """The form's fields come from the table in `config/settings.py`."""

    path = "/settings"

    @get()
    async def show(self, request: ConsoleRequest, mail: Mail) -> Template:
        return await _settings_page(request, mail)

    @post()
    @on_error(_settings_page)
    async def save(self, request: ConsoleRequest, mail: Mail) -> Redirect | Template:
        """A field left alone is not saved, so it keeps its source and anyone else's change."""
        changes = {name: request.posted[name] for name in LIVE if request.posted.changed(name)}
        if not changes:
            return done(mail, "Nothing had changed.", url("settings"))
        losses = await _retention_warnings(mail, changes)
        if losses and request.posted["agreed"] != " ".join(losses):
            return await _settings_page(request, mail, losses=losses)
        await mail.settings.update(changes, caller=request.user)
        if "queue_delivery" in changes:
            mode = "queued" if mail.settings.current.queue_delivery else "delivered inline"
            return done(mail, f"New mail is {mode}.", url("settings"))
        return done(mail, f"Saved {counted(len(changes), 'setting')}.", url("settings"))

    @post("/reset")
    @on_error(_settings_page)
    async def reset(
        self, request: ConsoleRequest, mail: Mail, data: URLEncodedBody[ResetForm]
    ) -> Redirect:
        await mail.settings.reset(data.setting, caller=request.user)
        setting = mail.settings.get()[data.setting]
        source = _SOURCES.get(setting.source, "its saved value")
        notice = f"{LIVE[data.setting].label} is back to {source}: {_in_words(setting.value)}."
        return done(mail, notice, url("settings"))

    @post("/test")
    @on_error(_settings_page)
    async def send_test(
        self, request: ConsoleRequest, mail: Mail, data: URLEncodedBody[TestMailForm]
    ) -> Template:
        tested = await mail.send_test(
            to=data.to, **filled(provider=data.provider, from_=data.test_from)
        )
        return await _settings_page(request, mail, tested)

    @post("/bounce-mailboxes/{name:str}/read")
    @on_error(lambda request, mail, **_: _settings_page(request, mail))
    async def read_mailbox(
        self, request: ConsoleRequest, mail: Mail, name: FromPath[str]
    ) -> Redirect:
        before = await mail.bounce_mailboxes.get(name)
        after = await mail.bounce_mailboxes.read(name)
        if after.last_error:
            raise UnavailableError(f"the mailbox {name} failed: {after.last_error}")
        count = counted(after.messages - before.messages, "new message")
        return done(mail, f"Read {count} in {name}.", url("settings"))


async def _retention_warnings(mail: MailService, changes: Mapping[str, object]) -> list[str]:
    """For each retention period that is shortened, a sentence on what would be deleted."""
    values = check_all(*(partial(LIVE[name].read, new, name) for name, new in changes.items()))
    losses = []
    for name, value in zip(changes, values, strict=True):
        if name not in _RETENTION_WARNINGS:
            continue
        if (age := LIVE[name].convert(value, name)) < getattr(mail.settings.current, name):
            count = 0
            if name != "keep_jobs":
                count = await mail.retention.count_older(age, with_content=name == "keep_content")
            losses.append(
                _RETENTION_WARNINGS[name].format(age=value, emails=counted(count, "email"))
            )
    return losses


def _in_words(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, list | tuple):
        value = ", ".join(value)
    return "not set" if value in (None, "") else str(value)
