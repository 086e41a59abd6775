"""Builds the console's Litestar application.

A request passes the session middleware, `Authentication`, `refuse_other_sites`, Litestar's CSRF
middleware and the `authorize` guard, in that order, before it reaches a controller.
"""

from typing import Any

from litestar import Litestar, Request, Router, get
from litestar.datastructures import CacheControlHeader, State
from litestar.di import Provide
from litestar.exceptions import NotAuthorizedException, NotFoundException
from litestar.plugins.jinja import JinjaTemplateEngine
from litestar.static_files import create_static_files_router
from litestar.template import TemplateConfig

from mailsvc.service.mail_service import MailService
from mailsvc.web.console import auth, errors, sessions
from mailsvc.web.console.controllers.activity import ActivityController
from mailsvc.web.console.controllers.bounces import BouncesController
from mailsvc.web.console.controllers.channels import ChannelsController
from mailsvc.web.console.controllers.dkim import DkimController
from mailsvc.web.console.controllers.emails import EmailsController
from mailsvc.web.console.controllers.inbox import InboxController
from mailsvc.web.console.controllers.keys import AuditController, KeysController
from mailsvc.web.console.controllers.notifications import NotificationsController
from mailsvc.web.console.controllers.overview import OverviewController
from mailsvc.web.console.controllers.providers import NewProviderController, ProviderController
from mailsvc.web.console.controllers.queue import QueueController
from mailsvc.web.console.controllers.recipients import RecipientsController
from mailsvc.web.console.controllers.settings import SettingsController
from mailsvc.web.console.controllers.sign_in import SignInController
from mailsvc.web.console.controllers.stats import StatsController
from mailsvc.web.console.controllers.suppressions import SuppressionsController
from mailsvc.web.console.controllers.templates import TemplatesController
from mailsvc.web.console.controllers.tenants import TenantsController
from mailsvc.web.console.controllers.topics import TopicsController
from mailsvc.web.console.controllers.webhooks import WebhooksController
from mailsvc.web.console.headers import add_security_headers
from mailsvc.web.console.requests import ConsoleRequest, prepare_request, provide_paging
from mailsvc.web.console.responses import STATIC_FOLDER, static_file_hashes
from mailsvc.web.console.throttle import Throttle
from mailsvc.web.pages import environment

#: Enough for a template of the largest size, percent-encoded.
_FORM_BYTES = 16 * 1024 * 1024
_YEAR_SECONDS = 365 * 24 * 3600


def create_console(mail: MailService) -> Litestar:
    """`mail` must have started, since the cookies' names come from its secret key."""
    # Litestar types these hooks as taking its own `Request`, though it passes `request_class`.
    before_request: Any = prepare_request
    exception_handlers: Any = {
        NotAuthorizedException: errors.to_sign_in,
        Exception: errors.error_page,
    }
    pages = Router(
        "/admin",
        route_handlers=[
            SignInController,
            OverviewController,
            StatsController,
            ActivityController,
            TenantsController,
            EmailsController,
            QueueController,
            TemplatesController,
            NotificationsController,
            RecipientsController,
            InboxController,
            TopicsController,
            ChannelsController,
            SuppressionsController,
            BouncesController,
            SettingsController,
            NewProviderController,
            ProviderController,
            DkimController,
            WebhooksController,
            KeysController,
            AuditController,
            _no_such_page,
        ],
        middleware=[sessions.middleware(mail), auth.Authentication, auth.refuse_other_sites],
        guards=[auth.authorize],
        before_request=before_request,
    )
    static_files = create_static_files_router(
        "/admin/static",
        [STATIC_FOLDER],
        # Pages link to each file with a hash of its content, so a cached copy is never stale.
        cache_control=CacheControlHeader(public=True, max_age=_YEAR_SECONDS, immutable=True),
        opt={"exclude_from_csrf": True},
        before_request=_refuse_unknown_file,
    )
    throttle = Throttle(mail.clock)
    return Litestar(
        [pages, static_files],
        state=State({"mail": mail}),
        dependencies={
            "mail": Provide(lambda: mail, sync_to_thread=False),
            "throttle": Provide(lambda: throttle, sync_to_thread=False),
            "paging": Provide(provide_paging),
        },
        stores={"sessions": sessions.DatabaseStore(mail)},
        csrf_config=auth.csrf_config(mail),
        request_class=ConsoleRequest,
        request_max_body_size=_FORM_BYTES,
        template_config=TemplateConfig(instance=JinjaTemplateEngine.from_environment(environment)),
        exception_handlers=exception_handlers,
        before_send=[add_security_headers],
        openapi_config=None,
        logging_config=None,
    )


async def _refuse_unknown_file(request: Request[Any, Any, Any]) -> None:
    """Litestar would pass any name to the file system, where a very long one is an error."""
    if request.scope["path"].removeprefix("/admin/static/") not in static_file_hashes():
        raise NotFoundException


@get("/{rest:path}", opt=auth.PUBLIC)
async def _no_such_page() -> None:
    """The router's own 404 skips the middleware, so its page would lack the signed-in menu."""
    raise NotFoundException
