"""A provider's form, drawn from the settings that its kind declares."""

from typing import Any

from litestar.response.base import ASGIResponse

from mailsvc.model.emails import TestMailResult
from mailsvc.model.errors import ConflictError, quoted
from mailsvc.providers.contract import ProviderKind, Setting
from mailsvc.providers.kinds import find_kind
from mailsvc.providers.values import flatten, nest
from mailsvc.web.console.page import Pages, url_of
from mailsvc.web.console.visit import Visit

pages = Pages()
_SAVED, _NEW = "/providers/{name}", "/new-provider/{kind}"


@pages.get(_NEW)
async def new_provider(visit: Visit, tested: TestMailResult | None = None) -> ASGIResponse:
    taken = await _names(visit)
    numbered = (f"{visit['kind']}-{number}" for number in range(2, len(taken) + 3))
    name = next(name for name in (visit["kind"], *numbered) if name not in taken)
    return _form(visit, find_kind(visit["kind"]), None, {"name": name}, tested)


@pages.post(_NEW, origin=_NEW)
async def create(visit: Visit) -> ASGIResponse:
    name, fields = await _new_fields(visit)
    await visit.mail.providers.put(name, fields, caller=visit.caller)
    return visit.done(f"Added the provider {name}.", "/admin/settings")


@pages.post(f"{_NEW}/test", origin=_NEW)
async def test_new(visit: Visit) -> ASGIResponse:
    name, fields = await _new_fields(visit)
    return await new_provider(visit, await _test(visit, name, fields))


@pages.get(_SAVED)
async def provider(visit: Visit, tested: TestMailResult | None = None) -> ASGIResponse:
    saved = await visit.mail.providers.get(visit["name"])
    if saved["health"]["state"] == "broken":
        return visit.show("provider_broken", saved=saved)
    kind = find_kind(saved["kind"])
    values = flatten(kind, saved) | {"from_domains": ", ".join(saved["from_domains"])}
    return _form(visit, kind, saved, values, tested)


@pages.post(_SAVED, origin=_SAVED)
async def save(visit: Visit) -> ASGIResponse:
    if not (changes := await _changes(visit)):
        return visit.done("Nothing had changed.")
    await visit.mail.providers.update(visit["name"], changes, caller=visit.caller)
    return visit.done(f"Saved the provider {visit['name']}.")


@pages.post(f"{_SAVED}/test", origin=_SAVED)
async def test_saved(visit: Visit) -> ASGIResponse:
    return await provider(visit, await _test(visit, visit["name"], await _changes(visit)))


@pages.post(f"{_SAVED}/switch", origin=_SAVED)
async def switch(visit: Visit) -> ASGIResponse:
    enabled = visit.form["enabled"] == "true"
    await visit.mail.providers.update(visit["name"], {"enabled": enabled}, caller=visit.caller)
    return visit.done(f"The provider {visit['name']} is {'on' if enabled else 'off'}.")


@pages.post(f"{_SAVED}/delete", origin=_SAVED)
async def delete(visit: Visit) -> ASGIResponse:
    await visit.mail.providers.delete(visit["name"], caller=visit.caller)
    return visit.done(f"Deleted the provider {visit['name']}.", url_of("/settings", {}))


def _form(
    visit: Visit,
    kind: ProviderKind,
    saved: dict[str, Any] | None,
    values: dict[str, Any],
    tested: TestMailResult | None,
) -> ASGIResponse:
    # What it takes to connect and sign in is in view; the rest is folded away.
    groups: dict[str, list[Setting]] = {"main": [], "oauth2": [], "advanced": []}
    for setting in kind.settings:
        is_rare = setting.name in ("timeout", "ca_file", "ehlo", "pipelining")
        group = "oauth2" if setting.name.startswith("oauth2.") else "main"
        groups["advanced" if is_rare and not setting.required else group].append(setting)
    typed = {s.name: _secret(visit, s.name) for s in kind.settings if s.secret}
    sealed = {n: visit.sessions.seal(visit.session, n, v) for n, v in typed.items() if v}
    return visit.show(
        "provider",
        kind=kind,
        saved=saved,
        values=values,
        groups=groups,
        routing=_routing(kind),
        sealed=sealed,
        tested=tested,
    )


def _routing(kind: ProviderKind) -> list[Setting]:
    """What every provider has, whatever its kind."""
    return [
        Setting("order", "Failover order", "integer", default=0, help="The lowest is tried first."),
        Setting("connections", "Connections", "integer", default=kind.connections),
        Setting("rate", "Rate limit", default=kind.rate, help="Such as 14/s or 2000/d, or off."),
        Setting("from_domains", "Sender domains", help="Empty means every domain."),
    ]


async def _names(visit: Visit) -> set[str]:
    return {shown["name"] for shown in (await visit.mail.providers.list()).data}


async def _new_fields(visit: Visit) -> tuple[str, dict[str, Any]]:
    name = visit.form["name"]
    if name in await _names(visit):
        raise ConflictError(f"name: there is already a provider {quoted(name)}")
    fields = _typed_changes(visit, find_kind(visit["kind"]))
    return name, {"kind": visit["kind"], **fields}


async def _changes(visit: Visit) -> dict[str, Any]:
    saved = await visit.mail.providers.get(visit["name"])
    return _typed_changes(visit, find_kind(saved["kind"]))


def _typed_changes(visit: Visit, kind: ProviderKind) -> dict[str, Any]:
    form = visit.form
    flat: dict[str, Any] = {}
    for setting in (*kind.settings, *_routing(kind)):
        name = setting.name
        if setting.secret:
            if form[f"remove.{name}"]:
                flat[name] = None
            elif secret := _secret(visit, name):
                flat[name] = secret
        elif not form.changed(name):
            continue
        elif name == "from_domains":
            flat[name] = form.words(name)
        elif setting.type == "integer":
            flat[name] = form.integer(name)
        else:
            flat[name] = bool(form[name]) if setting.type == "boolean" else form[name] or None
    return nest(flat)


def _secret(visit: Visit, name: str) -> str:
    """As typed now, or before the form was last drawn."""
    if visit.form[f"remove.{name}"]:
        return ""
    sealed = visit.form[f"sealed.{name}"]
    return visit.form.exact(name) or (sealed and visit.sessions.unseal(visit.session, name, sealed))


async def _test(visit: Visit, name: str, overrides: dict[str, Any]) -> TestMailResult:
    return await visit.mail.send_test(to=visit.form["to"], provider=name, overrides=overrides)
