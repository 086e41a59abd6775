"""Amazon SNS's envelope: its signature, its topic, and the confirmation of a subscription."""

import base64
import re

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from mailsvc.providers.contract import EventRequest, SignatureError
from mailsvc.providers.events.reading import Json

TOPIC_ARN = re.compile(
    r"arn:(?P<partition>aws(?:-[a-z]{2,10}){0,2}):sns:"
    r"(?P<region>[a-z]{2,4}(?:-[a-z]{1,20}){1,2}-[0-9]{1,2}):[0-9]{12}:[A-Za-z0-9_-]{1,256}"
)
_CONFIRMATION = ("Message", "MessageId", "SubscribeURL", "Timestamp", "Token", "TopicArn", "Type")
#: The fields that are signed, in order, for each type of message.
_SIGNED = {
    "Notification": ("Message", "MessageId", "Subject", "Timestamp", "TopicArn", "Type"),
    "SubscriptionConfirmation": _CONFIRMATION,
    "UnsubscribeConfirmation": _CONFIRMATION,
}
_HASHES: dict[str, hashes.HashAlgorithm] = {"1": hashes.SHA1(), "2": hashes.SHA256()}
_MOST_CERTIFICATES = 8


async def open_envelope(request: EventRequest) -> str | None:
    """The verified notification's text. None for a handshake, which is then complete."""
    topic = TOPIC_ARN.fullmatch(request.settings["topic_arn"] or "")
    if topic is None:
        raise SignatureError(
            "the provider has no topic_arn; set it, then request confirmation again"
        )
    try:
        envelope = Json.parse(request.body)
    except ValueError:
        envelope = Json(None)
    type = envelope["Type"].text
    if type not in _SIGNED:
        raise SignatureError("this is not a signed SNS message; switch raw message delivery off")
    # Anyone can make a topic, and SNS signs its messages too.
    if envelope["TopicArn"].text != topic[0]:
        raise SignatureError("the message is not from the provider's topic_arn")
    suffix = ".cn" if topic["partition"] == "aws-cn" else ""
    origin = f"https://sns.{topic['region']}.amazonaws.com{suffix}/"
    await _verify(request, envelope, origin)
    if type == "SubscriptionConfirmation":
        if not (url := envelope["SubscribeURL"].text).startswith(origin):
            raise SignatureError(f"SubscribeURL is not at {origin}")
        await request.fetch(url)
    return envelope["Message"].text if type == "Notification" else None


async def _verify(request: EventRequest, envelope: Json, origin: str) -> None:
    if (algorithm := _HASHES.get(envelope["SignatureVersion"].text)) is None:
        raise SignatureError("SignatureVersion must be 1 or 2")
    key = await _public_key(request, envelope["SigningCertURL"].text, origin)
    present = (name for name in _SIGNED[envelope["Type"].text] if envelope[name].value is not None)
    signed = "".join(f"{name}\n{envelope[name].text}\n" for name in present)
    try:
        signature = base64.b64decode(envelope["Signature"].text)
        key.verify(signature, signed.encode(), padding.PKCS1v15(), algorithm)
    except (InvalidSignature, ValueError):
        raise SignatureError("the signature does not match") from None


async def _public_key(request: EventRequest, url: str, origin: str) -> rsa.RSAPublicKey:
    """The certificate is trusted because it comes by TLS from the region's own SNS host."""
    # With a query, the URL would be a call to SNS's API, whose answer may repeat a caller's text.
    if not re.fullmatch(re.escape(origin) + r"[A-Za-z0-9_-]{1,200}\.pem", url):
        raise SignatureError(f"SigningCertURL is not a certificate at {origin}")
    keys: dict[str, rsa.RSAPublicKey] = request.cache
    if url not in keys:
        pem = await request.fetch(url)
        try:
            key = x509.load_pem_x509_certificate(pem).public_key()
        except ValueError:
            key = None
        if not isinstance(key, rsa.RSAPublicKey):
            raise SignatureError("SigningCertURL holds no RSA certificate")
        if len(keys) >= _MOST_CERTIFICATES:
            keys.clear()
        keys[url] = key
    return keys[url]
