"""An example mailsvc provider that posts each message to an HTTP API, and reads its events."""

import base64
import hashlib
import hmac
import json
from urllib.parse import urlsplit

import httpx

from mailsvc.providers.contract import (
    Event,
    EventHook,
    EventRequest,
    Events,
    Fault,
    Outgoing,
    Provider,
    ProviderKind,
    Result,
    Setting,
    Setup,
    SignatureError,
    Stage,
)

_REFUSALS = {
    400: (Fault.UNKNOWN, Stage.DATA, None),
    401: (Fault.PROVIDER, Stage.AUTH, "Check `api_key`."),
    402: (Fault.QUOTA, Stage.DATA, "Raise the account's quota."),
    403: (Fault.SENDER, Stage.SENDER, "Verify the `from` address with the service."),
    413: (Fault.TOO_LARGE, Stage.DATA, "Send smaller `attachments`."),
    422: (Fault.MESSAGE_FOR_GOOD, Stage.DATA, None),
    429: (Fault.THROTTLED, Stage.DATA, "Lower `rate`."),
}
_OTHERWISE = (Fault.PROVIDER, Stage.CONNECT, "Check `url`.")


class HttpProvider(Provider):
    def __init__(self, setup: Setup) -> None:
        self._url: str = setup.settings["url"]
        self._key: str = setup.settings["api_key"]
        self._timeout: float = setup.settings["timeout"]
        if urlsplit(self._url).scheme not in ("http", "https"):
            raise ValueError("url: must start with https:// or http://")
        if not (self._key.isascii() and self._key.isprintable()):
            raise ValueError("api_key: must be printable ASCII")
        self.time_limit = 4 * self._timeout
        # Made on first use, because a provider is also created just to check its settings.
        self._client: httpx.AsyncClient | None = None

    async def send(self, mail: Outgoing) -> dict[str, Result]:
        if not "".join(mail.recipients).isascii():
            return mail.for_all(Result("The API takes only ASCII addresses", Fault.UNSUPPORTED))
        raw = base64.b64encode(mail.data).decode()
        body = {"from": mail.sender, "recipients": mail.recipients, "raw": raw}
        # A retry to fewer recipients is another request, so it needs another key.
        key = hashlib.sha256(" ".join([mail.id, *mail.recipients]).encode()).hexdigest()
        client = self._connect()
        mail.handing_over()
        try:
            response = await client.post("/messages", json=body, headers={"Idempotency-Key": key})
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout) as error:
            return mail.for_all(Result(self._words(repr(error)), *_OTHERWISE))
        except httpx.HTTPError as error:
            return mail.for_all(Result(self._words(repr(error)), Fault.UNCONFIRMED))
        if not response.is_success:
            return mail.for_all(self._refusal(response))
        try:
            answer = response.json()
            id, unknown = self._words(str(answer["id"])), set(answer["unknown"])
        except (ValueError, KeyError, TypeError):
            return mail.for_all(Result("The answer cannot be read", Fault.UNCONFIRMED))
        accepted = Result(f"200 {id}", provider_message_id=id)
        refused = Result("No such mailbox", Fault.NO_SUCH_MAILBOX, Stage.RECIPIENT)
        return {to: refused if to in unknown else accepted for to in mail.recipients}

    async def check(self) -> Result:
        try:
            response = await self._connect().get("/account")
        except httpx.HTTPError as error:
            return Result(self._words(repr(error)), *_OTHERWISE)
        return Result("200", stage=Stage.AUTH) if response.is_success else self._refusal(response)

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()

    def _connect(self) -> httpx.AsyncClient:
        if self._client is None:
            self._client = httpx.AsyncClient(
                base_url=self._url,
                headers={"Authorization": f"Bearer {self._key}"},
                timeout=self._timeout,
                trust_env=False,
            )
        return self._client

    def _refusal(self, response: httpx.Response) -> Result:
        fault, stage, hint = _REFUSALS.get(response.status_code, _OTHERWISE)
        wait = response.headers.get("Retry-After", "")
        reply = self._words(f"{response.status_code} {response.text}")
        return Result(reply, fault, stage, hint, float(wait) if wait.isdecimal() else None)

    def _words(self, text: str) -> str:
        return " ".join(text.replace(self._key, "[hidden]").split())[:500]


async def read_events(request: EventRequest) -> Events:
    if secret := request.settings["webhook_secret"]:
        expected = hmac.digest(secret.encode(), request.body, "sha256").hex()
        given = request.headers.get("x-signature", "")
        if not hmac.compare_digest(expected.encode(), given.encode()):
            raise SignatureError("the signature does not match webhook_secret")
    try:
        return Events(
            [
                Event(
                    type=item["type"],
                    address=str(item["recipient"]),
                    provider_message_id=str(item["id"]),
                    reply=str(item.get("reply", "")),
                    permanent=item.get("hard") is True,
                )
                for item in json.loads(request.body)
                if item["type"] in ("delivered", "bounced", "complained")
            ]
        )
    except (KeyError, TypeError) as error:
        raise ValueError("the body is not a list of events") from error


KIND = ProviderKind(
    title="Example HTTP API",
    description="Posts each message to an HTTP API.",
    settings=(
        Setting("url", "Base URL", required=True, directs_secrets=True),
        Setting("api_key", "API key", required=True, secret=True),
        Setting("webhook_secret", "Webhook secret", secret=True),
        Setting("timeout", "Timeout", "duration", default="30s"),
    ),
    create=HttpProvider,
    connections=4,
    max_recipients=100,
    max_bytes=10_000_000,
    events=EventHook(
        read=read_events,
        steps=("Add this URL as a webhook at the service.", "Save the webhook's secret here."),
        warnings={"webhook_secret": "Signatures are not checked until the secret is set."},
    ),
)
