"""Adding and editing providers. The form's fields are the settings that the kind declares."""

import re
from typing import Any

from litestar import Controller, get, post
from litestar.params import FromPath, URLEncodedBody
from litestar.response import Redirect, Template

from mailsvc.model.emails import TestMailResult
from mailsvc.model.errors import ConflictError, quoted
from mailsvc.providers.contract import EventHook, ProviderKind, Setting
from mailsvc.providers.kinds import find_kind
from mailsvc.providers.spec import message_settings
from mailsvc.providers.values import flatten, nest
from mailsvc.service.mail_service import MailService
from mailsvc.web.console.forms import split_list
from mailsvc.web.console.requests import ConsoleRequest, Mail
from mailsvc.web.console.responses import done, on_error, page, url
from mailsvc.web.console.tokens import seal_secret, unseal_secret
from mailsvc.web.forms import Form

#: Settings that few people need, which the form folds away.
_ADVANCED = ("base_url", "timeout", "ca_file", "tls_name", "auth", "ehlo", "pipelining")


class ProviderForm(Form):
    """The fields that every kind has. The kind's own are read from `request.posted`."""

    name: str = ""
    #: Where the test mail goes.
    to: str = ""
    test_from: str = ""
    enabled: str = ""


async def _new_provider_page(
    request: ConsoleRequest, mail: MailService, kind: str, tested: TestMailResult | None = None
) -> Template:
    taken = await _names(mail)
    numbered = (f"{kind}-{number}" for number in range(2, len(taken) + 3))
    values = {"name": next(name for name in (kind, *numbered) if name not in taken)}
    fields = _form_fields(request, mail, find_kind(kind))
    path = url("new-provider", kind)
    return page(request, "provider", path, saved=None, values=values, tested=tested, **fields)


async def _provider_page(
    request: ConsoleRequest, mail: MailService, name: str, tested: TestMailResult | None = None
) -> Template:
    saved, path = await mail.providers.get(name), url("providers", name)
    if saved["health"]["state"] == "broken":
        return page(
            request,
            "provider_broken",
            path,
            saved=saved,
            delete_warning=await _delete_warning(mail, name),
        )
    kind = find_kind(saved["kind"])
    values = flatten(kind, saved) | {"from_domains": ", ".join(saved["from_domains"])}
    fields = _form_fields(request, mail, kind)
    fields["delete_warning"] = await _delete_warning(mail, name)
    fields["events"] = kind.events and await _events(mail, saved, kind.events)
    return page(request, "provider", path, saved=saved, values=values, tested=tested, **fields)


async def _delete_warning(mail: MailService, name: str) -> str:
    """What follows from deleting the provider."""
    providers = (await mail.providers.list()).data
    if any(p["name"] != name and p["enabled"] and p["delivers"] for p in providers):
        effect = "Waiting mail goes through the other providers, unless it is limited to this one."
    else:
        effect = "No other provider sends, so no mail goes out until you add one."
    for noun, users in (("Topics", mail.topics), ("Tenants", mail.tenants)):
        if names := users.using_provider(name):
            more = f" and {len(names) - 10:,} more" if names[10:] else ""
            effect += f" {noun} that name it: {', '.join(names[:10])}{more}."
    return f"Its settings and secrets are erased. {effect}"


async def _events(mail: MailService, saved: dict[str, Any], hook: EventHook) -> dict[str, Any]:
    """The events URL or the reason that there is none, and the warnings that apply."""
    values = flatten(find_kind(saved["kind"]), saved)
    unset = (name for name in hook.warnings if not values.get(name))
    shown = {"warnings": [hook.warnings[n] for n in unset if n not in saved["secrets_set"]]}
    try:
        return shown | {"url": (await mail.provider_events.url(saved["name"])).url}
    except ConflictError as error:
        return shown | {"url": None, "problem": error.message}


class NewProviderController(Controller):
    path = "/new-provider/{kind:str}"

    @get()
    async def new(self, request: ConsoleRequest, mail: Mail, kind: FromPath[str]) -> Template:
        return await _new_provider_page(request, mail, kind)

    @post()
    @on_error(_new_provider_page)
    async def create(
        self,
        request: ConsoleRequest,
        mail: Mail,
        kind: FromPath[str],
        data: URLEncodedBody[ProviderForm],
    ) -> Redirect:
        fields = await _new_fields(request, mail, kind, data.name)
        await mail.providers.put(data.name, fields, caller=request.user)
        # Its events are the next thing to set up.
        has_events = find_kind(kind).events is not None
        path = f"{url('providers', data.name)}#events" if has_events else url("settings")
        return done(mail, f"Added the provider {data.name}.", path)

    @post("/test")
    @on_error(_new_provider_page)
    async def send_test(
        self,
        request: ConsoleRequest,
        mail: Mail,
        kind: FromPath[str],
        data: URLEncodedBody[ProviderForm],
    ) -> Template:
        fields = await _new_fields(request, mail, kind, data.name)
        tested = await mail.send_test(
            to=data.to, from_=data.test_from or None, provider=data.name, overrides=fields
        )
        return await _new_provider_page(request, mail, kind, tested)


class ProviderController(Controller):
    path = "/providers/{name:str}"

    @get()
    async def show(self, request: ConsoleRequest, mail: Mail, name: FromPath[str]) -> Template:
        return await _provider_page(request, mail, name)

    @post()
    @on_error(_provider_page)
    async def update(self, request: ConsoleRequest, mail: Mail, name: FromPath[str]) -> Redirect:
        if not (changes := await _changes(request, mail, name)):
            return done(mail, "Nothing had changed.", url("providers", name))
        await mail.providers.update(name, changes, caller=request.user)
        return done(mail, f"Saved the provider {name}.", url("providers", name))

    @post("/test")
    @on_error(_provider_page)
    async def send_test(
        self,
        request: ConsoleRequest,
        mail: Mail,
        name: FromPath[str],
        data: URLEncodedBody[ProviderForm],
    ) -> Template:
        changes = await _changes(request, mail, name)
        tested = await mail.send_test(
            to=data.to, from_=data.test_from or None, provider=name, overrides=changes
        )
        return await _provider_page(request, mail, name, tested)

    @post("/switch")
    @on_error(_provider_page)
    async def switch(
        self,
        request: ConsoleRequest,
        mail: Mail,
        name: FromPath[str],
        data: URLEncodedBody[ProviderForm],
    ) -> Redirect:
        enabled = data.enabled == "true"
        await mail.providers.update(name, {"enabled": enabled}, caller=request.user)
        notice = f"The provider {name} is {'on' if enabled else 'off'}."
        return done(mail, notice, url("providers", name))

    @post("/rotate")
    @on_error(_provider_page)
    async def rotate(self, request: ConsoleRequest, mail: Mail, name: FromPath[str]) -> Redirect:
        await mail.provider_events.rotate(name, caller=request.user)
        notice = "The events URL has changed. Give the vendor the new one."
        return done(mail, notice, f"{url('providers', name)}#events")

    @post("/delete")
    @on_error(_provider_page)
    async def delete(self, request: ConsoleRequest, mail: Mail, name: FromPath[str]) -> Redirect:
        await mail.providers.delete(name, caller=request.user)
        return done(mail, f"Deleted the provider {name}.", url("settings"))


def _form_fields(request: ConsoleRequest, mail: MailService, kind: ProviderKind) -> dict[str, Any]:
    """What the template needs to draw a kind's settings, with the secrets typed so far."""
    groups: dict[str, list[Setting]] = {"main": [], "oauth2": [], "advanced": []}
    sealed = {}
    # OAuth2 is folded away only where it is not the one way to sign in.
    has_password = any(setting.name == "password" for setting in kind.settings)
    for setting in kind.settings:
        is_advanced = setting.name in _ADVANCED and not setting.required
        group = "oauth2" if has_password and setting.name.startswith("oauth2.") else "main"
        groups["advanced" if is_advanced else group].append(setting)
        if setting.secret and (secret := _typed_secret(request, mail, setting.name)):
            sealed[setting.name] = seal_secret(mail, request.session, setting.name, secret)
    return {"kind": kind, "groups": groups, "routing": _common_settings(kind), "sealed": sealed}


def _common_settings(kind: ProviderKind) -> list[Setting]:
    """The settings that every provider has, whatever its kind."""
    return [
        Setting("order", "Failover order", "integer", default=0, help="The lowest is tried first."),
        Setting("connections", "Connections", "integer", default=kind.connections),
        Setting("rate", "Rate limit", default=kind.rate, help="Such as 14/s or 2000/d, or off."),
        Setting("from_domains", "Sender domains", help="Empty means every domain."),
        *message_settings(kind),
    ]


async def _names(mail: MailService) -> set[str]:
    return {provider["name"] for provider in (await mail.providers.list()).data}


async def _new_fields(
    request: ConsoleRequest, mail: MailService, kind: str, name: str
) -> dict[str, Any]:
    if name in await _names(mail):
        raise ConflictError(f"name: there is already a provider {quoted(name)}")
    return {"kind": kind, **_changed_settings(request, mail, find_kind(kind))}


async def _changes(request: ConsoleRequest, mail: MailService, name: str) -> dict[str, Any]:
    saved = await mail.providers.get(name)
    return _changed_settings(request, mail, find_kind(saved["kind"]))


def _changed_settings(
    request: ConsoleRequest, mail: MailService, kind: ProviderKind
) -> dict[str, Any]:
    form = request.posted
    flat: dict[str, Any] = {}
    for setting in (*kind.settings, *_common_settings(kind)):
        name = setting.name
        if setting.secret:
            if form[f"remove.{name}"]:
                flat[name] = None
            elif secret := _typed_secret(request, mail, name):
                flat[name] = secret
        # Left out, the port would follow the encryption, whatever the form shows.
        elif not (form.changed(name) or (name == "port" and form.changed("tls"))):
            continue
        elif name == "from_domains":
            flat[name] = split_list(form[name])
        elif setting.type == "integer":
            flat[name] = _integer(form[name])
        else:
            flat[name] = bool(form[name]) if setting.type == "boolean" else form[name] or None
    return nest(flat)


def _typed_secret(request: ConsoleRequest, mail: MailService, name: str) -> str:
    """The secret that was typed just now, or before the form was last shown."""
    form = request.posted
    if form[f"remove.{name}"]:
        return ""
    sealed = form[f"sealed.{name}"]
    return form.verbatim(name) or (sealed and unseal_secret(mail, request.session, name, sealed))


def _integer(text: str) -> int | str | None:
    """Other text is passed on, for the service to refuse along with any other mistakes."""
    return int(text) if re.fullmatch(r"-?[0-9]{1,18}", text) else text or None
