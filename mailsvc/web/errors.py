"""The application's exception handler, which answers every error in the API's one JSON shape."""

import logging
import re
from typing import Annotated, Any

from litestar import Request, Response
from litestar.exceptions import HTTPException
from msgspec import UNSET, Meta, Struct, UnsetType, field

from mailsvc.model.errors import (
    DeliveryError,
    InvalidRequestError,
    MailError,
    RateLimitError,
    quoted,
)
from mailsvc.model.logs import log
from mailsvc.model.text import clean
from mailsvc.web.api.resend_gaps import explain_gap

_NO_ROUTE = {404: "not_found", 405: "method_not_allowed"}
_EVENTS_TOKEN = re.compile(r"(/providers/[^/]+/+events/).+", re.DOTALL)
_NEEDS_BEARER = {"missing_api_key", "missing_token", "invalid_token", "expired_token"}


class ErrorBody(Struct, frozen=True):
    status_code: int = field(name="statusCode")
    name: Annotated[str, Meta(description="Such as `validation_error` or `not_found`.")]
    message: Annotated[str, Meta(description="Names the field and the cause.")]
    id: Annotated[str, Meta(description="With a 502: the email that failed.")] | UnsetType = UNSET


def error_reply(request: Request[Any, Any, Any], raised: Exception) -> Response[ErrorBody]:
    error = _as_mail_error(request, raised)
    if isinstance(raised, InvalidRequestError):
        _drop_tracebacks(raised)
    email_id = error.id if isinstance(error, DeliveryError) else UNSET
    body = ErrorBody(error.status, error.name, clean(error.message), email_id)
    headers = dict(raised.headers or {}) if isinstance(raised, HTTPException) else {}
    if isinstance(error, RateLimitError):
        headers["Retry-After"] = str(error.retry_after)
    if error.name in _NEEDS_BEARER:
        headers["WWW-Authenticate"] = "Bearer"
    return Response(body, status_code=error.status, headers=headers, media_type="application/json")


def _as_mail_error(request: Request[Any, Any, Any], error: Exception) -> MailError:
    """What to tell the caller. An unexpected exception is logged, and its text is not shown."""
    if isinstance(error, MailError):
        return error
    method, path = request.scope.get("method"), request.scope["path"]
    if not isinstance(error, HTTPException) or error.status_code >= 500:
        log(logging.ERROR, "request raised", method=method, trace=True)
        return MailError("an internal error occurred; see the service's log")
    if name := _NO_ROUTE.get(error.status_code):
        why = explain_gap(path) or "/docs lists the routes"
        shown = _EVENTS_TOKEN.sub(r"\1{token}", path)
        message = f"no route {method} {quoted(shown)}: {why}"
        return MailError(message, name=name, status=error.status_code)
    return MailError(error.detail, name="validation_error", status=error.status_code)


def _drop_tracebacks(error: BaseException | None) -> None:
    """A traceback's frames hold the refused body, in a cycle that may not be collected for long."""
    while error:
        error.__traceback__ = None
        error = error.__context__
