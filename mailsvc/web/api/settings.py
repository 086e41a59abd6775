"""Live settings and providers."""

from typing import Any

from mailsvc.config.live import SettingState
from mailsvc.model.paging import Deleted, Page
from mailsvc.web.access import Access
from mailsvc.web.api.route import Call, Routes

routes = Routes("Settings")
_FIELDS = dict[str, Any]


@routes.add("GET /settings", Access.ADMIN)
async def get_settings(call: Call) -> dict[str, SettingState]:
    """Each live setting, with where its value comes from."""
    return call.mail.settings.get()


@routes.add("PATCH /settings", Access.ADMIN, body=_FIELDS)
async def update_settings(call: Call) -> dict[str, SettingState]:
    """Save settings, such as `{"queue_delivery": false}`. They apply with no restart."""
    return await call.mail.settings.update(await call.fields(), caller=call.caller)


@routes.add("DELETE /settings/{name}", Access.ADMIN)
async def reset_setting(call: Call) -> Deleted:
    """Forget a saved value, so that the boot value applies again."""
    await call.mail.settings.reset(call["name"], caller=call.caller)
    return Deleted("setting", call["name"])


@routes.add("GET /providers", Access.ADMIN)
async def list_providers(call: Call) -> Page[dict[str, Any]]:
    """List providers in failover order, with their health and without their secrets."""
    return await call.mail.providers.list()


@routes.add("GET /providers/{name}", Access.ADMIN)
async def get_provider(call: Call) -> dict[str, Any]:
    """Read a provider."""
    return await call.mail.providers.get(call["name"])


@routes.add("PUT /providers/{name}", Access.ADMIN, body=_FIELDS)
async def put_provider(call: Call) -> dict[str, Any]:
    """Create or replace a provider. A secret left out is kept, unless the host changes."""
    return await call.mail.providers.put(call["name"], await call.fields(), caller=call.caller)


@routes.add("PATCH /providers/{name}", Access.ADMIN, body=_FIELDS)
async def update_provider(call: Call) -> dict[str, Any]:
    """Change some of a provider's fields, such as `{"enabled": false}`."""
    return await call.mail.providers.update(call["name"], await call.fields(), caller=call.caller)


@routes.add("DELETE /providers/{name}", Access.ADMIN)
async def delete_provider(call: Call) -> Deleted:
    """Delete a provider that was saved live."""
    return await call.mail.providers.delete(call["name"], caller=call.caller)
