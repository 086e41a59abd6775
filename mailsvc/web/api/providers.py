"""Providers. Their fields depend on the kinds that are installed, plug-ins included."""

from typing import Any

from litestar import delete, get, patch, put
from litestar.params import FromPath, JSONBody

from mailsvc.model.paging import Deleted, Page
from mailsvc.providers.contract import Setting
from mailsvc.providers.kinds import all_kinds
from mailsvc.providers.spec import message_settings
from mailsvc.web.api.base import ApiController, CurrentCaller, Mail
from mailsvc.web.api.bodies import DynamicObject

_JSON_TYPES = {"text": "string", "duration": "string", "integer": "integer", "boolean": "boolean"}
_TEXT = {"type": "string"}
_OPTIONAL_TEXT = {"type": ["string", "null"]}
_TEXTS = {"type": "array", "items": _TEXT}
_COMMON_FIELDS = {
    "connections": {
        "type": "integer",
        "minimum": 1,
        "maximum": 256,
        "description": "For each process.",
    },
    "rate": _OPTIONAL_TEXT
    | {"description": "Such as `14/s`, `30/m`, `500/h`, `2000/d`, or `off`."},
    "order": {"type": "integer", "description": "The lowest is tried first."},
    "from_domains": _TEXTS | {"description": "The only sender domains that it carries."},
    "enabled": {"type": "boolean"},
}


class ProviderFields(DynamicObject):
    """A provider as it is written."""

    @staticmethod
    def json_schema() -> dict[str, Any]:
        kind = {"enum": list(all_kinds()), "description": "`smtp`, a preset or a plug-in."}
        return {
            "description": "A kind takes only its own settings.",
            "properties": {"kind": kind, **_settings_of_all_kinds(secrets=True), **_COMMON_FIELDS},
        }


class Provider(DynamicObject):
    """A provider as it is read: with its health, and without its secrets."""

    @staticmethod
    def json_schema() -> dict[str, Any]:
        health = {
            "state": _TEXT,
            "since": _OPTIONAL_TEXT | {"format": "date-time"},
            "error": _OPTIONAL_TEXT,
            "hint": _OPTIONAL_TEXT,
            "last_event_at": _OPTIONAL_TEXT | {"format": "date-time"},
        }
        return {
            "required": ["object", "id", "name", "source", "kind", "enabled", "health"],
            "properties": {
                "object": {"enum": ["provider"]},
                "id": _TEXT,
                "name": _TEXT,
                "source": _TEXT | {"description": "`boot` if the configuration declares it."},
                "kind": _TEXT,
                "title": _TEXT,
                **_settings_of_all_kinds(secrets=False),
                **_COMMON_FIELDS,
                "secrets_set": _TEXTS | {"description": "The names of the secrets that it has."},
                "delivers": {"type": "boolean", "description": "False if it only records mail."},
                "health": {"type": "object", "properties": health},
            },
        }


class ProviderController(ApiController):
    path = "/providers"
    tags = ("Settings",)

    @get()
    async def list_providers(self, mail: Mail) -> Page[Provider]:
        """List providers in failover order, with their health and without their secrets."""
        return (await mail.providers.list()).map(Provider)

    @get("/{name:str}")
    async def get_provider(self, mail: Mail, name: FromPath[str]) -> Provider:
        """Read a provider."""
        return Provider(await mail.providers.get(name))

    @put(
        "/{name:str}",
        example={
            "kind": "smtp",
            "host": "smtp.example.com",
            "username": "shop",
            "password": "correct horse",
        },
    )
    async def put_provider(
        self, mail: Mail, caller: CurrentCaller, name: FromPath[str], data: JSONBody[ProviderFields]
    ) -> Provider:
        """Create or replace a provider. A secret left out is kept, unless the host changes."""
        return Provider(await mail.providers.put(name, data, caller=caller))

    @patch("/{name:str}", example={"enabled": False})
    async def update(
        self, mail: Mail, caller: CurrentCaller, name: FromPath[str], data: JSONBody[ProviderFields]
    ) -> Provider:
        """Change some of a provider's fields, such as `{"enabled": false}`."""
        return Provider(await mail.providers.update(name, data, caller=caller))

    @delete("/{name:str}", status_code=200)
    async def delete_provider(
        self, mail: Mail, caller: CurrentCaller, name: FromPath[str]
    ) -> Deleted:
        """Delete a provider that was saved live."""
        return await mail.providers.delete(name, caller=caller)


def _settings_of_all_kinds(*, secrets: bool) -> dict[str, Any]:
    """JSON Schema properties. A setting named `oauth2.scope` is a field of the object `oauth2`."""
    kinds = all_kinds()
    properties: dict[str, Any] = {}
    # Where several kinds have a setting, the first one describes it, so plain SMTP goes first.
    for name in sorted(kinds, key=lambda name: name != "smtp"):
        for setting in (*kinds[name].settings, *message_settings(kinds[name])):
            if secrets or not setting.secret:
                *parents, leaf = setting.name.split(".")
                siblings = properties
                for parent in parents:
                    nested = {"type": ["object", "null"], "properties": {}}
                    siblings = siblings.setdefault(parent, nested).setdefault("properties", {})
                schema = _schema_of(setting)
                if siblings.setdefault(leaf, schema).get("enum") != schema.get("enum"):
                    siblings[leaf].pop("enum", None)  # Another kind takes other values.
    return properties


def _schema_of(setting: Setting) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": [_JSON_TYPES[setting.type], "null"]}
    if setting.help:
        schema["description"] = setting.help
    if setting.choices:
        schema["enum"] = [*setting.choices, None]
    if setting.secret:
        schema["writeOnly"] = True
    return schema
