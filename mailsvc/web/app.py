"""The ASGI application. It has no middleware, so that a send pays for nothing it doesn't use."""

from litestar import Litestar

from mailsvc.model.limits import ByteBudget
from mailsvc.service.mail_service import MailService
from mailsvc.web import docs
from mailsvc.web.api.route import handler_for
from mailsvc.web.api.table import ROUTES
from mailsvc.web.bodies import BYTES_IN_HAND
from mailsvc.web.console import routes as admin
from mailsvc.web.errors import error_reply
from mailsvc.web.public import preferences


def create_app(mail: MailService) -> Litestar:
    """The caller starts and stops `mail`."""
    budget = ByteBudget(BYTES_IN_HAND)
    return Litestar(
        route_handlers=[
            *(handler_for(route, mail, budget) for route in ROUTES),
            *admin.handlers(mail),
            *preferences.handlers(mail),
            *docs.handlers(mail),
        ],
        exception_handlers={Exception: error_reply},
        openapi_config=None,
        logging_config=None,
    )
