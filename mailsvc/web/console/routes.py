"""The console's one route. Its pages are in a table, which is loaded on the first visit."""

from typing import Any

from litestar import Request
from litestar.handlers import HTTPRouteHandler
from litestar.response.base import ASGIResponse
from litestar.types import ControllerRouterHandler

from mailsvc.service.mail_service import MailService
from mailsvc.web.console.throttle import Throttle


def handlers(mail: MailService) -> list[ControllerRouterHandler]:
    throttle = Throttle(mail.clock)

    async def console(request: Request[Any, Any, Any]) -> ASGIResponse:
        from mailsvc.web.console.dispatch import answer

        return await answer(mail, throttle, request)

    paths = ["/admin", "/admin/{page:path}"]
    return [HTTPRouteHandler(paths, http_method=["GET", "HEAD", "POST"], status_code=200)(console)]
