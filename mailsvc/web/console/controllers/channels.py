"""Named channels, such as SMS or push."""

from litestar import Controller, get, post
from litestar.params import FromPath, URLEncodedBody
from litestar.response import Redirect, Template

from mailsvc.model.callers import Caller
from mailsvc.model.errors import ConflictError, NotFoundError, quoted
from mailsvc.model.text import counted
from mailsvc.service.mail_service import MailService
from mailsvc.web.console.requests import ConsoleRequest, Mail, Paging, filled
from mailsvc.web.console.responses import done, on_error, page, url
from mailsvc.web.forms import Form


class ChannelForm(Form):
    #: Only the form for a new channel has this field.
    name: str = ""
    title: str = ""
    url: str = ""


async def _channel_page(
    request: ConsoleRequest, mail: MailService, name: str | None = None
) -> Template:
    return page(
        request,
        "channel",
        url("channels", name) if name else url("new-channel"),
        channel=await mail.channels.get(name) if name else None,
    )


class ChannelsController(Controller):
    @get("/channels")
    async def index(self, request: ConsoleRequest, mail: Mail, paging: Paging) -> Template:
        found = await mail.channels.list(**paging)
        return page(request, "channels", url("channels"), channels=found)

    @get("/new-channel")
    async def new(self, request: ConsoleRequest, mail: Mail) -> Template:
        return await _channel_page(request, mail)

    @post("/new-channel")
    @on_error(_channel_page)
    async def create(
        self, request: ConsoleRequest, mail: Mail, data: URLEncodedBody[ChannelForm]
    ) -> Redirect:
        try:
            await mail.channels.get(data.name)
        except NotFoundError:
            return await _save(mail, request.user, data.name, data)
        raise ConflictError(f"name: there is already a channel {quoted(data.name)}")

    @get("/channels/{name:str}")
    async def show(self, request: ConsoleRequest, mail: Mail, name: FromPath[str]) -> Template:
        return await _channel_page(request, mail, name)

    @post("/channels/{name:str}")
    @on_error(_channel_page)
    async def update(
        self,
        request: ConsoleRequest,
        mail: Mail,
        name: FromPath[str],
        data: URLEncodedBody[ChannelForm],
    ) -> Redirect:
        return await _save(mail, request.user, name, data)

    @post("/channels/{name:str}/delete")
    @on_error(_channel_page)
    async def delete(self, request: ConsoleRequest, mail: Mail, name: FromPath[str]) -> Redirect:
        waiting = (await mail.channels.delete(name, caller=request.user)).waiting
        skipped = f" {counted(waiting, 'waiting message')} will be skipped." if waiting else ""
        return done(mail, f"Deleted the channel {name}.{skipped}", url("channels"))


async def _save(mail: MailService, caller: Caller, name: str, form: ChannelForm) -> Redirect:
    await mail.channels.put(name, caller=caller, **filled(url=form.url, title=form.title))
    return done(mail, f"Saved the channel {name}.", url("channels"))
