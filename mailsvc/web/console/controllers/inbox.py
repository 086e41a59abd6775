"""A recipient's inbox, in the widget that their browser shows. `serve --dev` links to it."""

from litestar import Controller, get, post
from litestar.params import FromPath, URLEncodedBody
from litestar.response import Redirect, Template

from mailsvc.service.mail_service import MailService
from mailsvc.web.console.requests import ConsoleRequest, Mail, filled
from mailsvc.web.console.responses import done, on_error, page, url
from mailsvc.web.forms import Form
from mailsvc.web.sub_path import SUB_PATH

#: Short, since the page's token outlives a sign-out.
_TOKEN_LIFETIME = "15m"
_TOPIC = "test"


class TestNotificationForm(Form):
    title: str = ""
    body: str = ""
    url: str = ""
    severity: str = ""


async def _inbox_page(request: ConsoleRequest, mail: MailService, id: str) -> Template:
    return page(
        request,
        "inbox",
        url("recipients", id, "inbox"),
        recipient=await mail.recipients.get(id),
        token=(await mail.recipient_tokens.create(id, expires_in=_TOKEN_LIFETIME)).token,
        server=mail.config.public_url or str(request.base_url).rstrip("/") + SUB_PATH.get(),
        origins=mail.settings.current.cors_origins,
        topic=_TOPIC,
    )


class InboxController(Controller):
    path = "/recipients/{id:str}/inbox"

    @get()
    async def show(self, request: ConsoleRequest, mail: Mail, id: FromPath[str]) -> Template:
        return await _inbox_page(request, mail, id)

    @post()
    @on_error(_inbox_page)
    async def send(
        self,
        request: ConsoleRequest,
        mail: Mail,
        id: FromPath[str],
        data: URLEncodedBody[TestNotificationForm],
    ) -> Redirect:
        await mail.recipients.get(id)
        optional = filled(body=data.body, url=data.url, severity=data.severity)
        await mail.notify(topic=_TOPIC, to=[id], channels=["inbox"], title=data.title, **optional)
        return done(mail, "The notification is queued.", url("recipients", id, "inbox"))
