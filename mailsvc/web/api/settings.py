"""The live settings, which apply with no restart."""

from typing import Any

import msgspec
from litestar import delete, get, patch
from litestar.params import FromPath, JSONBody

from mailsvc.config.live import SettingState
from mailsvc.config.settings import LIVE
from mailsvc.model.paging import Deleted
from mailsvc.web.api.base import ApiController, CurrentCaller, Mail
from mailsvc.web.api.bodies import DynamicObject


class SettingsChange(DynamicObject):
    @staticmethod
    def json_schema() -> dict[str, Any]:
        properties = {
            name: msgspec.json.schema(setting.type) | {"description": setting.help}
            for name, setting in LIVE.items()
        }
        return {"properties": properties, "additionalProperties": False}


class SettingController(ApiController):
    path = "/settings"
    tags = ("Settings",)

    @get()
    async def get_settings(self, mail: Mail) -> dict[str, SettingState]:
        """Each live setting, with where its value comes from."""
        return mail.settings.get()

    @patch(example={"queue_delivery": False})
    async def update(
        self, mail: Mail, caller: CurrentCaller, data: JSONBody[SettingsChange]
    ) -> dict[str, SettingState]:
        """Save settings, such as `{"queue_delivery": false}`. They apply with no restart."""
        return await mail.settings.update(data, caller=caller)

    @delete("/{name:str}", status_code=200)
    async def reset(self, mail: Mail, caller: CurrentCaller, name: FromPath[str]) -> Deleted:
        """Forget a saved value, so that the boot value applies again."""
        await mail.settings.reset(name, caller=caller)
        return Deleted("setting", name)
