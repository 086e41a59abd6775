"""JSON answers, and every error in the API's one shape."""

import logging
from typing import Any

import msgspec
from litestar import Request, Response
from litestar.exceptions import HTTPException
from litestar.response.base import ASGIResponse

from mailsvc.model.errors import DeliveryError, MailError, RateLimitError, quoted
from mailsvc.model.logs import log
from mailsvc.model.text import clean
from mailsvc.web.api.resend_gaps import explain_gap

_NO_ROUTE = {404: "not_found", 405: "method_not_allowed"}
_ENCODER = msgspec.json.Encoder()


def json_reply(value: Any) -> ASGIResponse:
    return ASGIResponse(body=_ENCODER.encode(value), media_type="application/json")


def as_mail_error(request: Request[Any, Any, Any], error: Exception) -> MailError:
    if isinstance(error, MailError):
        return error
    asked = f"{request.scope.get('method')} {quoted(request.scope['path'])}"
    if not isinstance(error, HTTPException) or error.status_code >= 500:
        log(logging.ERROR, "request raised", method=request.scope.get("method"), trace=True)
        return MailError("an internal error occurred; see the service's log")
    if name := _NO_ROUTE.get(error.status_code):
        why = explain_gap(request.scope["path"]) or "/docs lists the routes"
        return MailError(f"no route {asked}: {why}", name=name, status=error.status_code)
    return MailError(error.detail, name="validation_error", status=error.status_code)


def error_reply(request: Request[Any, Any, Any], raised: Exception) -> Response[Any]:
    error = as_mail_error(request, raised)
    body = {"statusCode": error.status, "name": error.name, "message": clean(error.message)}
    headers = dict(raised.headers or {}) if isinstance(raised, HTTPException) else {}
    if isinstance(error, DeliveryError):
        body["id"] = error.id
    if isinstance(error, RateLimitError):
        headers["Retry-After"] = str(error.retry_after)
    if error.name == "missing_api_key":
        headers["WWW-Authenticate"] = "Bearer"
    return Response(body, status_code=error.status, headers=headers, media_type="application/json")
