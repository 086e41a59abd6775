"""The errors that callers see. Each carries the status and name that the REST API answers with."""

from collections.abc import Callable
from typing import Any


class MailError(Exception):
    """Base of every error that mailsvc raises on purpose. Its message is safe to show."""

    status = 500
    name = "application_error"

    def __init__(self, message: str, *, name: str | None = None, status: int | None = None) -> None:
        super().__init__(message)
        self.message = message
        if name is not None:
            self.name = name
        if status is not None:
            self.status = status


class InvalidRequestError(MailError, ValueError):
    """The request is wrong, and nothing was stored. The message names the field and the cause."""

    status = 422
    name = "validation_error"


class SeveralMistakesError(InvalidRequestError):
    """The message is that of the first mistake. A form can show them all."""

    def __init__(self, messages: list[str]) -> None:
        super().__init__(messages[0])
        self.messages = messages


class Mistakes:
    """Collects the `InvalidRequestError` of each `with mistakes:` block, to raise them together."""

    def __init__(self) -> None:
        self._errors: list[InvalidRequestError] = []

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, InvalidRequestError):
            self._errors.append(error)
        return isinstance(error, InvalidRequestError)

    def raise_if_any(self) -> None:
        if len(self._errors) > 1:
            raise SeveralMistakesError([m for error in self._errors for m in messages_of(error)])
        if self._errors:
            raise self._errors[0]


def check_all(*checks: Callable[[], object]) -> list[Any]:
    """Runs every check and returns their results, or raises all of their mistakes together."""
    mistakes, results = Mistakes(), []
    for check in checks:
        with mistakes:
            results.append(check())
    mistakes.raise_if_any()
    return results


class NotFoundError(MailError, LookupError):
    """There is no such thing, or it belongs to another key."""

    status = 404
    name = "not_found"


class ConflictError(MailError):
    """The request is well formed, but the thing is not in a state that allows it."""

    status = 409
    name = "validation_error"


class AccessError(MailError):
    """The API key is missing, unknown, or lacks the permission."""

    status = 403
    name = "invalid_api_key"


class RateLimitError(MailError):
    """The API key has made too many requests."""

    status = 429
    name = "rate_limit_exceeded"

    def __init__(self, message: str, *, retry_after: int) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class UnavailableError(MailError):
    """The service cannot take the request now: no provider, or the database is away."""

    status = 503


class StoreError(UnavailableError):
    """The database cannot be read or written now. The request is not at fault."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"the database is unavailable: {cause}")
        self.cause = cause


class DeliveryError(MailError):
    """An inline send ended `failed`. The email is stored under `id` and can be replayed."""

    status = 502

    def __init__(self, message: str, *, id: str) -> None:
        super().__init__(message)
        self.id = id


class ConfigError(MailError):
    """The service cannot start. The message is one line that says what to change."""


def messages_of(error: MailError) -> list[str]:
    return error.messages if isinstance(error, SeveralMistakesError) else [error.message]


def quoted(value: object, limit: int = 80) -> str:
    """Shows a caller's value in an error message: short, on one line, and encodable."""
    text = repr(value[: limit + 1] if isinstance(value, str) else value)
    return text if len(text) <= limit + 2 else text[:limit] + "…"
