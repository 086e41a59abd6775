"""The ASGI application: the REST API, its `/docs`, the console and the public pages."""

from litestar import Litestar
from litestar.datastructures import State

from mailsvc.model.limits import ByteBudget
from mailsvc.service.mail_service import MailService
from mailsvc.web.api.controllers import CONTROLLERS
from mailsvc.web.api.request import BODY_BUDGET_BYTES
from mailsvc.web.console import routes as admin
from mailsvc.web.docs import DocsController
from mailsvc.web.errors import error_reply
from mailsvc.web.public import preferences


def create_app(mail: MailService) -> Litestar:
    """The application for one service. The caller starts and stops `mail`."""
    return Litestar(
        route_handlers=[
            *CONTROLLERS,
            DocsController,
            *admin.handlers(mail),
            *preferences.handlers(mail),
        ],
        exception_handlers={Exception: error_reply},
        state=State({"mail": mail, "body_budget": ByteBudget(BODY_BUDGET_BYTES)}),
        # `DocsController` serves the document, and builds it only when it is asked for.
        openapi_config=None,
        logging_config=None,
    )
