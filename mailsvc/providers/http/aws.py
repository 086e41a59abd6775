"""Finds AWS credentials and signs requests with them (Signature Version 4), through botocore.

botocore's client is not used, because it would repeat a send whose reply was lost.
"""

import asyncio
import importlib
import importlib.util
from collections import deque
from collections.abc import Mapping
from typing import Any

from mailsvc.model import limits
from mailsvc.model.clock import MINUTE
from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.logs import muted
from mailsvc.outbound.threads import in_own_thread
from mailsvc.providers.contract import Fault, Result, Setting, Setup, Stage
from mailsvc.providers.http.pool import NoResponseError, Request
from mailsvc.providers.http.provider import read_key
from mailsvc.providers.redaction import redact

SETTINGS = (
    Setting("access_key_id", "Access key id"),
    Setting("secret_access_key", "Secret access key", secret=True),
    Setting(
        "ambient_credentials",
        "Use this host's role",
        "boolean",
        default=False,
        help="Instead of an access key: the AWS_* variables, a profile, or the role of the "
        "container or instance.",
    ),
)

#: botocore renews temporary credentials at least ten minutes before they end.
_ASK_AGAIN = MINUTE
#: At the level DEBUG, these write session tokens and whole replies of STS.
_LOGGERS = tuple(
    f"botocore.{name}" for name in ("auth", "credentials", "endpoint", "hooks", "parsers", "utils")
)
_NO_CREDENTIALS = (
    "Give this host a role that allows ses:SendEmail and ses:SendRawEmail, or set `access_key_id` "
    "and `secret_access_key` instead of `ambient_credentials`."
)


class RequestSigner:
    def __init__(self, setup: Setup, service: str, region: str) -> None:
        if importlib.util.find_spec("botocore") is None:
            raise InvalidRequestError(
                "kind: ses_api needs botocore; install mailsvc with the extra aws, "
                "as in pip install '.[aws]' in its checkout"
            )
        self._key = _read_access_key(setup.settings)
        self._service = service
        self._region = region
        self._clock = setup.clock
        self._timeout: float = setup.settings["timeout"]
        #: botocore's credentials, which renew themselves, and their values when last asked.
        self._source: Any = None
        self._current: Any = None
        self._ask_at = 0
        self._asking: asyncio.Future[Any] | None = None
        self.secrets: deque[str] = deque(self._key[1:] if self._key else (), maxlen=8)

    async def headers(self, base_url: str, request: Request) -> dict[str, str]:
        credentials = await self._credentials()
        if len(request.body) >= limits.LARGE_BYTES:
            return await asyncio.to_thread(self._sign, credentials, base_url, request)
        return self._sign(credentials, base_url, request)

    async def _credentials(self) -> Any:
        if self._current and (self._key or self._clock.monotonic() < self._ask_at):
            return self._current
        if self._asking is None or self._asking.done():
            self._asking = in_own_thread(self._find)
            self._asking.add_done_callback(lambda asked: asked.cancelled() or asked.exception())
        try:
            async with asyncio.timeout(self._timeout):
                found = await asyncio.shield(self._asking)
        except Exception as error:
            cause = str(error) or f"none came within {self._timeout:g}s"
            reply = redact(f"No AWS credentials: {cause}", self.secrets)
            raise NoResponseError(
                Result(reply, Fault.PROVIDER, Stage.AUTH, _NO_CREDENTIALS)
            ) from None
        self._current, self._ask_at = found, self._clock.monotonic() + _ASK_AGAIN
        self.secrets += [s for s in (found.secret_key, found.token) if s and s not in self.secrets]
        return found

    def _find(self) -> Any:
        """It blocks: botocore is slow to import, and may ask STS or the instance's metadata."""
        from botocore.credentials import Credentials

        importlib.import_module("botocore.auth")
        if self._key:
            return Credentials(*self._key).get_frozen_credentials()
        from botocore.session import Session

        with muted(*_LOGGERS):
            if self._source is None:
                session = Session()
                session.set_config_variable("region", self._region)
                self._source = session.get_credentials()
            if self._source is None:
                raise LookupError("this host has none")
            return self._source.get_frozen_credentials()

    def _sign(self, credentials: Any, base_url: str, request: Request) -> dict[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        signed = AWSRequest(request.method, base_url + request.path, request.headers, request.body)
        with muted("botocore.auth"):
            SigV4Auth(credentials, self._service, self._region).add_auth(signed)
        return dict(signed.headers)


def _read_access_key(settings: Mapping[str, Any]) -> tuple[str, str] | None:
    """None for the host's own credentials."""
    for name in ("access_key_id", "secret_access_key"):
        if settings["ambient_credentials"] and settings[name]:
            raise InvalidRequestError(f"{name}: must be null when ambient_credentials is true")
        if not settings["ambient_credentials"] and not settings[name]:
            raise InvalidRequestError(
                f"{name}: this field is required, unless ambient_credentials is true"
            )
    if settings["ambient_credentials"]:
        return None
    return read_key(settings, "access_key_id"), read_key(settings, "secret_access_key")
