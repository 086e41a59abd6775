"""Shows how a bounce message would be judged, and stores nothing."""

from litestar import Controller, get, post
from litestar.params import URLEncodedBody
from litestar.response import Template

from mailsvc.delivery.feedback import BouncePreview
from mailsvc.model.errors import InvalidRequestError
from mailsvc.service.mail_service import MailService
from mailsvc.web.console.requests import ConsoleRequest, Mail
from mailsvc.web.console.responses import on_error, page, url
from mailsvc.web.forms import Form


class BounceForm(Form):
    message: str = ""


async def _bounces_page(
    request: ConsoleRequest, mail: MailService, preview: BouncePreview | None = None
) -> Template:
    return page(request, "bounces", url("bounces"), preview=preview)


class BouncesController(Controller):
    path = "/bounces"

    @get()
    async def show(self, request: ConsoleRequest, mail: Mail) -> Template:
        return await _bounces_page(request, mail)

    @post()
    @on_error(_bounces_page)
    async def preview(
        self, request: ConsoleRequest, mail: Mail, data: URLEncodedBody[BounceForm]
    ) -> Template:
        if not data.message:
            raise InvalidRequestError("message: paste the whole message, with its headers")
        preview = await mail.feedback.preview_bounce(data.message.encode())
        return await _bounces_page(request, mail, preview)
