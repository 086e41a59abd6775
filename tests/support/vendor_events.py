"""Events as each vendor posts them, signed with keys of our own. No vendor is contacted."""

import base64
import hmac
import json
import uuid
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from svix.webhooks import Webhook

from tests.support.clock import START

TOPIC = "arn:aws:sns:eu-west-1:123456789012:mail-events"
SNS = "https://sns.eu-west-1.amazonaws.com"
CERTIFICATE_URL = f"{SNS}/SimpleNotificationService-0123abcd.pem"
MAILGUN_KEY = "mailgun-signing-key-0123456789"
RESEND_SECRET = "whsec_" + base64.b64encode(b"a secret for resend's hooks").decode()
SENDGRID_KEY = ec.derive_private_key(2027, ec.SECP256R1())
ADA = "ada@example.com"
NO_SUCH_USER = "550 5.1.1 No such user"


class Post(NamedTuple):
    body: bytes
    headers: dict


def public_key(key):
    form = serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    return base64.b64encode(key.public_key().public_bytes(*form)).decode()


#: The settings with which each vendor's events are verified.
SETTINGS = {
    "ses": {"region": "eu-west-1", "topic_arn": TOPIC},
    "mailgun": {"webhook_signing_key": MAILGUN_KEY},
    "postmark": {},
    "sendgrid": {"webhook_public_key": public_key(SENDGRID_KEY)},
    "resend": {"webhook_secret": RESEND_SECRET},
}


@cache
def sns_identity():
    """A private key, and its certificate in PEM."""
    key = rsa.generate_private_key(65537, 2048)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "stand-in for SNS")])
    span = datetime(2020, 1, 1, tzinfo=UTC), datetime(2040, 1, 1, tzinfo=UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *span)
    return key, builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


class Fetcher:
    """Stands in for the SNS host, and notes what it is asked for."""

    def __init__(self):
        self.urls = []

    async def __call__(self, url):
        self.urls.append(url)
        return sns_identity()[1] if url.endswith(".pem") else b"<ConfirmSubscriptionResponse/>"


def sns(message, version="1", **changes):
    """An envelope. `changes` are made before it is signed."""
    fields = {
        "Type": "Notification",
        "MessageId": str(uuid.uuid4()),
        "TopicArn": TOPIC,
        "Message": message if isinstance(message, str) else json.dumps(message),
        "Timestamp": "2027-01-15T08:00:00.000Z",
    } | changes
    url = fields.pop("SigningCertURL", CERTIFICATE_URL)
    signed = "".join(f"{k}\n{v}\n" for k, v in sorted(fields.items()) if v is not None)
    algorithm = hashes.SHA1() if version == "1" else hashes.SHA256()
    signature = sns_identity()[0].sign(signed.encode(), padding.PKCS1v15(), algorithm)
    fields |= {
        "SignatureVersion": version,
        "Signature": base64.b64encode(signature).decode(),
        "SigningCertURL": url,
    }
    headers = {
        "x-amz-sns-message-type": fields["Type"],
        "x-amz-sns-message-id": fields["MessageId"],
    }
    return Post(json.dumps(fields).encode(), {"content-type": "text/plain", **headers})


def sign(vendor, payload, now=START, token=None):
    """The request in which `vendor` would post `payload`."""
    if vendor == "ses":
        return sns(payload)
    seconds, token, headers = now // 1000, token or uuid.uuid4().hex, {}
    if vendor == "mailgun":
        digest = hmac.new(MAILGUN_KEY.encode(), f"{seconds}{token}".encode(), "sha256").hexdigest()
        signature = {"timestamp": str(seconds), "token": token, "signature": digest}
        payload = {"signature": signature, "event-data": payload}
    body = json.dumps([payload] if vendor == "sendgrid" and type(payload) is dict else payload)
    if vendor == "sendgrid":
        signature = SENDGRID_KEY.sign(f"{seconds}{body}".encode(), ec.ECDSA(hashes.SHA256()))
        headers["X-Twilio-Email-Event-Webhook-Timestamp"] = str(seconds)
        headers["X-Twilio-Email-Event-Webhook-Signature"] = base64.b64encode(signature).decode()
    elif vendor == "resend":
        signature = Webhook(RESEND_SECRET).sign(token, datetime.fromtimestamp(seconds, UTC), body)
        headers = {"svix-id": token, "svix-timestamp": str(seconds), "svix-signature": signature}
    return Post(body.encode(), {"content-type": "application/json", **headers})


def payload(vendor, type, to=ADA, *, words=NO_SUCH_USER, ours=None, theirs=None, header=None):
    """A `delivered`, `delayed`, `bounced` (hard) or `complained` event, with the ids given."""
    tags = {"mailsvc_id": ours} if ours else {}
    return _PAYLOADS[vendor](type, to, words, tags, theirs, header)


def _ses(type, to, words, tags, theirs, header):
    who = [{"emailAddress": to, "diagnosticCode": f"smtp; {words}"}]
    hard = {"bounceType": "Permanent", "bounceSubType": "General", "bouncedRecipients": who}
    name, member, details = {
        "delivered": ("Delivery", "delivery", {"recipients": [to], "smtpResponse": "250 Ok"}),
        "delayed": ("DeliveryDelay", "deliveryDelay", {"delayedRecipients": who}),
        "bounced": ("Bounce", "bounce", hard),
        "complained": ("Complaint", "complaint", {"complainedRecipients": [{"emailAddress": to}]}),
    }[type]
    mail = {
        "messageId": theirs,
        "destination": [to],
        "headers": [{"name": "Message-ID", "value": header}] if header else [],
        "tags": {name: [value] for name, value in tags.items()},
    }
    return {"eventType": name, "mail": mail, member: details}


def _mailgun(type, to, words, tags, theirs, header):
    event = {
        "delayed": {"event": "failed", "severity": "temporary", "reason": "generic"},
        "bounced": {"event": "failed", "severity": "permanent", "reason": "bounce"},
    }.get(type, {"event": type})
    return event | {
        "recipient": to,
        "user-variables": tags,
        "message": {"headers": {"message-id": (header or theirs or "").strip("<>")}},
        "delivery-status": {"message": words} if event["event"] == "failed" else None,
    }


def _postmark(type, to, words, tags, theirs, header):
    event = {
        "delivered": {"RecordType": "Delivery", "Recipient": to, "Details": "250 Ok"},
        "delayed": {"RecordType": "Bounce", "Type": "Transient", "Email": to, "Details": words},
        "bounced": {"RecordType": "Bounce", "Type": "HardBounce", "Email": to, "Details": words},
        "complained": {"RecordType": "SpamComplaint", "Type": "SpamComplaint", "Email": to},
    }[type]
    return event | {"MessageID": theirs, "Metadata": tags}


def _sendgrid(type, to, words, tags, theirs, header):
    event = {
        "delivered": {"event": "delivered", "response": "250 Ok"},
        "delayed": {"event": "deferred", "response": words},
        "bounced": {"event": "bounce", "type": "bounce", "reason": words},
        "complained": {"event": "spamreport"},
    }[type]
    ids = {"sg_message_id": theirs and f"{theirs}.filter0001.16648.0", "smtp-id": header}
    return event | {"email": to} | ids | tags


def _resend(type, to, words, tags, theirs, header):
    data = {"email_id": theirs, "message_id": header, "to": [to], "tags": tags}
    if type == "bounced":
        advice = "The provider sent a hard bounce message. More of them can harm your reputation."
        hard = {"type": "Permanent", "subType": "General", "message": advice}
        data["bounce"] = hard | {"diagnosticCode": [f"smtp; {words}"]}
    return {"type": f"email.{'delivery_delayed' if type == 'delayed' else type}", "data": data}


_PAYLOADS = {
    "ses": _ses,
    "mailgun": _mailgun,
    "postmark": _postmark,
    "sendgrid": _sendgrid,
    "resend": _resend,
}
