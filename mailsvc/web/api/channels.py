"""Named channels: SMS, push and the like, each with its credentials in one Apprise URL."""

from litestar import delete, get, put
from litestar.params import FromPath, JSONBody

from mailsvc.model.paging import Page, Paging
from mailsvc.router.channels.admin import ChannelRecord, ChannelRequest, DeletedChannel
from mailsvc.web.api.base import ApiController, CurrentCaller, Mail
from mailsvc.web.api.bodies import keywords
from mailsvc.web.api.query import Query, query


class ChannelController(ApiController):
    path = "/channels"
    tags = ("Notifications",)

    @get(dependencies={"paging": query(Paging)})
    async def list_channels(self, mail: Mail, paging: Query[Paging]) -> Page[ChannelRecord]:
        """List the named channels, by name."""
        return await mail.channels.list(**keywords(paging))

    @get("/{name:str}")
    async def get_channel(self, mail: Mail, name: FromPath[str]) -> ChannelRecord:
        """Read a named channel. Its URL is never shown."""
        return await mail.channels.get(name)

    @put("/{name:str}", example={"url": "clickatell://API_KEY/{address}", "title": "Text message"})
    async def put_channel(
        self, mail: Mail, caller: CurrentCaller, name: FromPath[str], data: JSONBody[ChannelRequest]
    ) -> ChannelRecord:
        """Add or replace a named channel. What is waiting for it goes by the new URL."""
        return await mail.channels.put(name, caller=caller, **keywords(data))

    @delete("/{name:str}", status_code=200)
    async def delete_channel(
        self, mail: Mail, caller: CurrentCaller, name: FromPath[str]
    ) -> DeletedChannel:
        """Delete a named channel, and skip what waits for it. It is a 409 if a topic uses it."""
        return await mail.channels.delete(name, caller=caller)

    field_descriptions = {
        ChannelRequest: {
            "url": "An Apprise URL with `{address}` in it. Required for a new channel.",
            "title": "What recipients see on their preference page, in place of the name.",
        }
    }
