"""What every controller shares: the API key check, the dependencies and the reading of requests."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, TypeAlias

from litestar import Controller
from litestar.connection import ASGIConnection
from litestar.di import NamedDependency, Provide
from litestar.exceptions import MethodNotAllowedException
from litestar.handlers import BaseRouteHandler
from litestar.params import HeaderParameter, SkipValidation

from mailsvc.model import values
from mailsvc.model.callers import Caller
from mailsvc.model.errors import AccessError
from mailsvc.service.mail_service import MailService
from mailsvc.web.access import BOUND, Access
from mailsvc.web.api.bodies import JsonDTO
from mailsvc.web.api.request import ApiRequest, release_body_budget

#: A handler asks for these as `mail: Mail` and `caller: CurrentCaller`.
Mail: TypeAlias = NamedDependency[SkipValidation[MailService]]
CurrentCaller: TypeAlias = NamedDependency[SkipValidation[Caller]]

IdempotencyKey: TypeAlias = Annotated[
    str | None,
    HeaderParameter(
        name="Idempotency-Key",
        description="For 24 hours, the same request gets the same answer, and another a 409.",
        # Only documented here. The service checks the length, and has its own error for it.
        schema_extra={"minLength": 1, "maxLength": 256},
    ),
]


_VALIDATION_HEADER = "x-batch-validation"
_VALIDATION_MODES = ["strict", "permissive"]
BatchValidation: TypeAlias = Annotated[
    str,
    HeaderParameter(
        name=_VALIDATION_HEADER,
        description="With `permissive`, the good entries are taken and the bad ones listed.",
        enum=_VALIDATION_MODES,
    ),
]


def is_permissive(validation: str) -> bool:
    mode: str = values.one_of(*_VALIDATION_MODES)(validation or "strict", _VALIDATION_HEADER)
    return mode == "permissive"


def bearer_token(connection: ASGIConnection[Any, Any, Any, Any]) -> str:
    """Empty if the request has none."""
    scheme, _, token = connection.headers.get("authorization", "").strip().partition(" ")
    return token if scheme.lower() == "bearer" else ""


async def require_api_key(
    connection: ASGIConnection[Any, Any, Any, Any], handler: BaseRouteHandler
) -> None:
    """Checks the key against the handler's `access` option, and counts it against its rate.

    Litestar runs guards before it reads the body, so a request without a key takes no memory.
    """
    access, method = handler.opt["access"], connection.scope.get("method")
    if (only := handler.opt.get("only_id")) and connection.path_params["id"] != only:
        raise MethodNotAllowedException
    if access is Access.PUBLIC or method == "OPTIONS":
        return
    if not (token := bearer_token(connection)):
        raise AccessError(
            "send an API key in the header `Authorization: Bearer KEY`",
            name="missing_api_key",
            status=401,
        )
    mail: MailService = connection.app.state.mail
    # Headers are decoded as Latin-1, but a key that the operator chose may be UTF-8.
    caller = mail.keys.authenticate(token.encode("latin-1").decode(errors="replace").strip())
    if not access.allows(caller):
        key = f"key {BOUND}" if caller.tenant else f"{caller.permission} key"
        raise AccessError(
            f"a {key} may not call {method} {connection.scope['path_template']}",
            name="restricted_api_key",
            status=401,
        )
    mail.keys.charge(caller)
    connection.scope["user"] = caller


async def provide_mail(request: ApiRequest) -> MailService:
    mail: MailService = request.app.state.mail
    return mail


async def provide_caller(request: ApiRequest, mail: Mail) -> Caller:
    """The caller that `require_api_key` found.

    It asks for `mail` only to be resolved after it. Litestar starts a task for each of several
    independent dependencies, which costs more than they do.
    """
    return request.user


class ApiController(Controller):
    """Base of the API's controllers.

    A handler's docstring is its description in `/docs`. It takes four options of ours: `access`
    says which keys may call it, `example` is a request body for `/docs`, `most_bytes` raises the
    limit on its body, and `only_id` is the one `{id}` that it answers for. Success is always 200,
    so `@post` and `@delete` need `status_code=200`.
    """

    #: A route needs a full-access key unless its controller or its handler says otherwise.
    opt: Mapping[str, Any] = {"access": Access.ADMIN}
    guards = (require_api_key,)
    dependencies = {"mail": Provide(provide_mail), "caller": Provide(provide_caller)}
    request_class = ApiRequest
    middleware = (release_body_budget,)
    dto = JsonDTO
    return_dto = None

    #: For `/docs`: descriptions of fields, by the type that has them and their name in JSON.
    field_descriptions: ClassVar[Mapping[type, Mapping[str, str]]] = {}
