"""What the routes under `/me` share. A recipient's token opens them, and an API key does not."""

from typing import Any, TypeAlias

from litestar.connection import ASGIConnection
from litestar.datastructures import CacheControlHeader
from litestar.di import NamedDependency, Provide
from litestar.handlers import BaseRouteHandler
from litestar.params import SkipValidation

from mailsvc.model.errors import AccessError, InvalidRequestError
from mailsvc.router.recipients.tokens import TokenHolder
from mailsvc.service.mail_service import MailService
from mailsvc.web.api.base import ApiController, Mail, bearer_token, provide_mail
from mailsvc.web.api.request import ApiRequest

#: A handler asks for it as `holder: Holder`.
Holder: TypeAlias = NamedDependency[SkipValidation[TokenHolder]]

_BODY_BYTES = 64 * 1024


class _SmallRequest(ApiRequest):
    """A recipient's body is small, and never takes the budget that large emails wait for."""

    __slots__ = ()

    def check_size(self, size: int) -> None:
        if size > _BODY_BYTES:
            raise InvalidRequestError(
                f"body: a request under /me may be at most {_BODY_BYTES >> 10} kB", status=413
            )


async def require_token(
    connection: ASGIConnection[Any, Any, Any, Any], handler: BaseRouteHandler
) -> None:
    """Checks the token's signature and time, before the body is read."""
    method = connection.scope.get("method")
    if method == "OPTIONS":
        return
    if not (token := bearer_token(connection)):
        raise AccessError(
            "send a recipient's token in the header `Authorization: Bearer TOKEN`",
            name="missing_token",
            status=401,
        )
    mail: MailService = connection.app.state.mail
    holder = connection.scope["auth"] = mail.recipient_tokens.read(token)
    if method != "GET":
        mail.recipient_tokens.charge_change(holder)


async def provide_holder(request: ApiRequest, mail: Mail) -> TokenHolder:
    """Checks the recipient after the body is read, so that a slow upload cannot outlast them."""
    holder: TokenHolder = request.scope["auth"]
    await mail.recipient_tokens.confirm(holder)
    return holder


class MeController(ApiController):
    """Base of the controllers under `/me`. Handlers have no `access` option and no `caller`."""

    tags = ("In the browser",)
    opt = {}
    guards = (require_token,)
    dependencies = {"mail": Provide(provide_mail), "holder": Provide(provide_holder)}
    request_class = _SmallRequest
    cache_control = CacheControlHeader(no_store=True)
