"""The ASGI application: the REST API, its `/docs`, the console and the public pages."""

from litestar import Litestar
from litestar.datastructures import State

from mailsvc.model.limits import ByteBudget
from mailsvc.service.mail_service import MailService
from mailsvc.web.api.controllers import CONTROLLERS
from mailsvc.web.api.request import BODY_BUDGET_BYTES
from mailsvc.web.docs import DocsController
from mailsvc.web.errors import error_reply
from mailsvc.web.mounts import page_mounts


def create_app(mail: MailService) -> Litestar:
    """The application for one service. The caller starts and stops `mail`."""
    return Litestar(
        route_handlers=[
            *CONTROLLERS,
            DocsController,
            *page_mounts(mail),
        ],
        exception_handlers={Exception: error_reply},
        state=State({"mail": mail, "body_budget": ByteBudget(BODY_BUDGET_BYTES)}),
        # `DocsController` serves the document, and builds it only when it is asked for.
        openapi_config=None,
        logging_config=None,
    )
