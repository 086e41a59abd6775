"""Stand-ins for the six HTTPS APIs, on loopback. Each keeps to its vendor's documented rules.

Use one as a context manager: `fields()` is the provider that reaches it, and `taken` what it would
deliver. `VENDORS` has them by kind.
"""

import base64
import contextlib
import email
import email.policy
import json
import socket
import threading
import time
from dataclasses import dataclass, field
from email.message import EmailMessage
from email.utils import formataddr, getaddresses
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl
from uuid import uuid4

from mailsvc.testing.conformance import Arrival, Backend

HOST = "127.0.0.1"
KEY = "key-5f1c9a7e30b2d4c6"


@dataclass
class Call:
    method: str
    path: str
    headers: email.message.Message
    body: bytes
    #: The client's port, which tells its connections apart.
    port: int

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Answer:
    status: int
    #: Bytes, a value for JSON, or an iterator of bytes, after which the connection is closed.
    body: object = b""
    headers: dict = field(default_factory=dict)


@dataclass
class Taken:
    #: Who gets it.
    recipients: list[str]
    #: What they get.
    data: bytes
    #: The `mailsvc_id` that its events would carry.
    email_id: str | None
    #: The vendor's own.
    id: str | None = field(default_factory=lambda: str(uuid4()))

    @property
    def message(self):
        return email.message_from_bytes(self.data, policy=email.policy.default)


class RefusedError(Exception):
    """Raised with the `Answer`."""


class Vendor(Backend):
    kind: str
    send_path: str
    #: The path that `check` reads, and what is there.
    account = (None, None)

    def __init__(self, *, port=0, delay=0, tls=None):
        """`delay` is the seconds that each send takes, and `tls` a server's `SSLContext`."""
        self.key, self.delay = KEY, delay
        self.calls, self.taken = [], []
        #: Given, in turn, instead of the usual answers. Nothing is taken meanwhile.
        self.answers = []
        self._loses_reply = False
        self._server = _Server((HOST, port), _Handler)
        self._server.vendor, self._server.sockets = self, set()
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, True)
        self.url = f"{'https' if tls else 'http'}://{HOST}:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.stop()

    def fields(self, **changes):
        return {"kind": self.kind, "base_url": self.url, **self.settings(), **changes}

    def settings(self):
        return {"api_key": KEY}

    def arrivals(self):
        return [Arrival.from_bytes(one.recipients, one.data, one.id) for one in self.taken]

    def refuse_account(self):
        self.key = "another key"

    def refuse_mailbox(self, address):
        """An API takes every address, and reports a dead one later."""

    def throttle(self):
        self.answers.append(self.throttled)

    def lose_reply(self):
        self._loses_reply = True

    def hang_up(self):
        """Closes every open connection."""
        for connection in list(self._server.sockets):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def stop(self):
        self._server.shutdown()
        self._server.server_close()
        self.hang_up()

    def answer(self, call):
        """None hangs up."""
        due = time.monotonic() + self.delay
        self.calls.append(call)
        if self.answers:
            return self.answers.pop(0)
        try:
            self.authorize(call)
            if (call.method, call.path) == ("GET", self.account[0]):
                return Answer(200, self.account[1])
            if (call.method, call.path) != ("POST", self.send_path):
                return Answer(404, b"<html>Not found</html>")
            answer = self.send(call)
        except RefusedError as refusal:
            return refusal.args[0]
        time.sleep(max(due - time.monotonic(), 0))
        is_lost, self._loses_reply = self._loses_reply, False
        return None if is_lost else answer

    def take(self, recipients, data, email_id):
        self.taken.append(taken := Taken(recipients, data, email_id))
        return taken.id


def require(condition, answer):
    if not condition:
        raise RefusedError(answer)


class Ses(Vendor):
    """For what moto's server can't do: it checks signatures, refuses and hangs up."""

    kind, send_path = "ses_api", "/v2/email/outbound-emails"
    account = ("/v2/email/account", {"SendingEnabled": True, "ProductionAccessEnabled": True})

    @staticmethod
    def error(status, name, message):
        written = f"{name}:http://internal.example.com/coral/"
        return Answer(status, {"message": message}, {"x-amzn-ErrorType": written})

    throttled = error(429, "TooManyRequestsException", "Maximum sending rate exceeded.")

    def settings(self):
        return {"region": "eu-west-1", "access_key_id": "AKIAEXAMPLE", "secret_access_key": KEY}

    def authorize(self, call):
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        stated = dict(part.split("=") for part in call.headers["Authorization"].split()[1:])
        signed = {name: call.headers[name] for name in stated["SignedHeaders"][:-1].split(";")}
        request = AWSRequest(call.method, self.url + call.path, signed, call.body)
        request.context["timestamp"] = call.headers["X-Amz-Date"]
        signer = SigV4Auth(Credentials("AKIAEXAMPLE", self.key), "ses", "eu-west-1")
        text = signer.string_to_sign(request, signer.canonical_request(request))
        words = f"The signature does not match {KEY} {call.headers['X-Amz-Security-Token']}"
        refusal = self.error(403, "InvalidSignatureException", words)
        require(stated["Signature"] == signer.signature(text, request), refusal)

    def send(self, call):
        body = call.json
        recipients = [to for group in body["Destination"].values() for to in group]
        too_many = self.error(400, "BadRequestException", "Recipient count exceeds 50.")
        require(len(recipients) <= 50, too_many)
        data = base64.b64decode(body["Content"]["Raw"]["Data"], validate=True)
        tags = {tag["Name"]: tag["Value"] for tag in body.get("EmailTags", ())}
        return Answer(200, {"MessageId": self.take(recipients, data, tags.get("mailsvc_id"))})


class Graph(Vendor):
    """It is its own token endpoint."""

    kind, send_path = "microsoft_graph", "/v1.0/users/shop@example.com/sendMail"

    @staticmethod
    def error(status, code, message="", **headers):
        return Answer(status, {"error": {"code": code, "message": message}}, headers)

    throttled = error(429, "ApplicationThrottled", "Over the limit.", **{"Retry-After": "7"})

    def __init__(self, **options):
        self.tokens, self.token_forms = set(), []
        super().__init__(**options)

    def settings(self):
        client = {"token_url": f"{self.url}/token", "client_id": "mailer", "client_secret": KEY}
        return {"mailbox": "shop@example.com", "oauth2": client}

    def refuse_account(self):
        super().refuse_account()
        self.tokens.clear()

    def answer(self, call):
        if call.path != "/token":
            return super().answer(call)
        self.token_forms.append(form := dict(parse_qsl(call.body.decode())))
        if form["client_secret"] != self.key:
            return Answer(401, {"error": "invalid_client", "error_description": str(form)})
        self.tokens.add(token := f"token-{uuid4().hex}")
        return Answer(200, {"access_token": token, "expires_in": 3600})

    def authorize(self, call):
        token = call.headers["Authorization"].removeprefix("Bearer ")
        require(token in self.tokens, self.error(401, "InvalidAuthenticationToken", token))

    def send(self, call):
        require(call.headers["Content-Type"] == "text/plain", self.error(400, "BadRequest"))
        require(len(call.body) <= 4 * 1024 * 1024, Answer(413))
        data = base64.b64decode(call.body, validate=True)
        message = email.message_from_bytes(data, policy=email.policy.SMTP)
        names = ("to", "cc", "bcc", "resent-to", "resent-cc", "resent-bcc")
        lists = [value for name in names for value in message.get_all(name, ())]
        recipients = [one.addr_spec for value in lists for one in value.addresses]
        require(recipients, self.error(400, "ErrorInvalidRecipients", "It has no recipients."))
        if "bcc" in message:
            del message["bcc"]
            data = message.as_bytes()
        self.taken.append(Taken(recipients, data, None, None))
        return Answer(202)


class Mailgun(Vendor):
    kind, send_path = "mailgun_api", "/v3/mg.example.com/messages.mime"
    account = ("/v3/domains/mg.example.com", {"domain": {"state": "active"}})
    throttled = Answer(429, {"message": "request limit exceeded, try again after 7 seconds"})

    def settings(self):
        return {"domain": "mg.example.com", "api_key": KEY}

    def authorize(self, call):
        given = call.headers["Authorization"].removeprefix("Basic ")
        login = base64.b64decode(given).decode()
        require(login == f"api:{self.key}", Answer(401, {"message": f"Invalid: {login} {given}"}))

    def send(self, call):
        require(call.body, Answer(400, {"message": "'to' parameter is missing"}))
        boundary = call.headers.get_boundary()
        form, files = {}, {}
        for part in (b"\r\n" + call.body).split(f"\r\n--{boundary}".encode())[1:-1]:
            head, _, value = part.partition(b"\r\n\r\n")
            name = head.split(b'"')[1].decode()
            (files if b"filename=" in head else form)[name] = value
        require("message" in files, Answer(400, {"message": "'message' parameter is not a file"}))
        recipients, email_id = form["to"].decode().split(","), form["v:mailsvc_id"].decode()
        taken = self.take(recipients, files["message"], email_id)
        return Answer(200, {"id": f"<{taken}>", "message": "Queued. Thank you."})


class Postmark(Vendor):
    kind, send_path = "postmark_api", "/email"
    account = ("/server", {"ID": 1, "DeliveryType": "Live", "ApiTokens": [KEY]})

    @staticmethod
    def error(code, message, status=422):
        return Answer(status, {"ErrorCode": code, "Message": message})

    throttled = error(429, "Rate limit exceeded.", 429)

    def __init__(self, **options):
        #: The addresses on Postmark's own suppression list.
        self.inactive = set()
        super().__init__(**options)

    def settings(self):
        return {"server_token": KEY}

    def authorize(self, call):
        given = call.headers["X-Postmark-Server-Token"]
        require(given == self.key, self.error(10, f"{given} is not a valid token.", 401))

    def send(self, call):
        body = call.json
        to, cc, bcc = (_mailboxes([body.get(name, "")]) for name in ("To", "Cc", "Bcc"))
        everyone = to + cc + bcc
        require(everyone, self.error(300, "Zero recipients specified"))
        require(len(everyone) <= 50, self.error(300, "Exceeded the maximum of 50 recipients."))
        text, html = body.get("TextBody"), body.get("HtmlBody")
        require(text or html, self.error(300, "Provide either TextBody or HtmlBody or both."))
        skipped = [one.lower() for one in everyone if one.lower() in self.inactive]
        note = f"inactive addresses: {', '.join(skipped)}. Inactive recipients have bounced."
        require(len(skipped) < len(everyone), self.error(406, f"Not sent. Found {note}"))
        names = {"From": "From", "To": "To", "Cc": "Cc", "Reply-To": "ReplyTo"}
        headers = [(name, body.get(key)) for name, key in names.items()]
        headers += [(one["Name"], one["Value"]) for one in body.get("Headers", ())]
        headers = [(name, value) for name, value in headers if name != "X-PM-KeepID"]
        files = [
            (f["Name"], f["ContentType"], f["Content"], f.get("ContentID", "").removeprefix("cid:"))
            for f in body.get("Attachments", ())
        ]
        taken = self.take(
            [one for one in everyone if one.lower() not in skipped],
            _built(headers, body["Subject"], text, html, files),
            body.get("Metadata", {}).get("mailsvc_id"),
        )
        words = f"Message OK, but will not deliver to these {note}" if skipped else "OK"
        return Answer(200, {"MessageID": taken, "ErrorCode": 0, "Message": words})


class SendGrid(Vendor):
    kind, send_path = "sendgrid_api", "/v3/mail/send"
    account = ("/v3/scopes", {"scopes": ["mail.send"]})

    @staticmethod
    def error(status, message, field=None, **headers):
        return Answer(status, {"errors": [{"message": message, "field": field}]}, headers)

    throttled = error(429, "too many requests")

    def authorize(self, call):
        given = call.headers["Authorization"]
        require(given == f"Bearer {self.key}", self.error(401, f"{given} is invalid or revoked"))

    def send(self, call):
        body, batch = call.json, uuid4().hex[:22]
        require(body.get("subject"), self.error(400, "The subject is required.", "subject"))
        bodies = {part["type"]: part["value"] for part in body["content"]}
        require(all(bodies.values()), self.error(400, "It must not be empty.", "content.0.value"))
        files = [
            (file["filename"], file["type"], file["content"], file.get("content_id"))
            for file in body.get("attachments", ())
        ]
        parameters = self.error(400, "The type cannot contain ';'.", "attachments.0.type")
        require(all(";" not in file[1] for file in files), parameters)
        for group in body["personalizations"]:
            everyone = [one["email"] for name in ("to", "cc", "bcc") for one in group.get(name, ())]
            require(group.get("to"), self.error(400, "to is required.", "personalizations.0.to"))
            require(len(set(everyone)) == len(everyone), self.error(400, "An address repeats."))
            lists = {"From": [body["from"]], "Reply-To": body.get("reply_to_list", ())}
            lists |= {"To": group["to"], "Cc": group.get("cc", ())}
            headers = [
                (name, ", ".join(formataddr((one.get("name"), one["email"])) for one in people))
                for name, people in lists.items()
            ]
            headers += body.get("headers", {}).items()
            text, html = bodies.get("text/plain"), bodies.get("text/html")
            data = _built(headers, body["subject"], text, html, files)
            email_id = body.get("custom_args", {}).get("mailsvc_id")
            self.taken.append(Taken(everyone, data, email_id, batch))
        return Answer(202, headers={"X-Message-Id": batch})


class Resend(Vendor):
    kind, send_path = "resend_api", "/emails"
    account = ("/domains", {"data": []})

    @staticmethod
    def error(status, name, message="", **headers):
        return Answer(status, {"statusCode": status, "name": name, "message": message}, headers)

    throttled = error(429, "rate_limit_exceeded", "Too many requests.", **{"Retry-After": "7"})

    def __init__(self, **options):
        self._by_key = {}
        super().__init__(**options)

    def authorize(self, call):
        given = call.headers["Authorization"]
        refusal = self.error(401, "validation_error", f"API key is invalid: {given}")
        require(given == f"Bearer {self.key}", refusal)

    def send(self, call):
        body, key = call.json, call.headers["Idempotency-Key"]
        require(body.get("to") and body.get("subject"), self.error(422, "missing_required_field"))
        require(len(body["to"]) <= 50, self.error(422, "validation_error", "Too many in `to`."))
        if key in self._by_key:
            first, answer = self._by_key[key]
            return answer if first == body else self.error(409, "invalid_idempotent_request")
        headers = [("From", body["from"]), *body.get("headers", {}).items()]
        names = {"To": "to", "Cc": "cc", "Reply-To": "reply_to"}
        headers += [(name, ", ".join(body.get(key, ()))) for name, key in names.items()]
        files = [
            (file["filename"], file["content_type"], file["content"], file.get("content_id"))
            for file in body.get("attachments", ())
        ]
        taken = self.take(
            _mailboxes([*body["to"], *body.get("cc", ()), *body.get("bcc", ())]),
            _built(headers, body["subject"], body.get("text"), body.get("html"), files),
            {tag["name"]: tag["value"] for tag in body.get("tags", ())}.get("mailsvc_id"),
        )
        answer = Answer(200, {"id": taken})
        if key:
            self._by_key[key] = (body, answer)
        return answer


VENDORS = {vendor.kind: vendor for vendor in (Ses, Graph, Mailgun, Postmark, SendGrid, Resend)}


def _mailboxes(lists):
    return [mailbox for _, mailbox in getaddresses(lists) if mailbox]


def _built(headers, subject, text, html, files):
    """The message that a vendor makes from fields. A file is (name, type, base64, content id)."""
    message = EmailMessage()
    for name, value in (*headers, ("Subject", subject)):
        if value:
            message[name] = value
    message.set_content(text or html, "plain" if text else "html")
    if text and html:
        message.add_alternative(html, "html")
    for name, content_type, content, content_id in files:
        inline = {"disposition": "inline", "cid": f"<{content_id}>"} if content_id else {}
        data = base64.b64decode(content, validate=True)
        message.add_attachment(data, "application", "octet-stream", filename=name, **inline)
        message.get_payload()[-1].replace_header("Content-Type", content_type)
    return message.as_bytes(policy=email.policy.SMTP)


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.sockets.add(self.connection)
        with contextlib.suppress(OSError):  # A client may hang up first.
            super().handle()
        self.server.sockets.discard(self.connection)

    def do_POST(self):
        length = int(self.headers["Content-Length"] or 0)
        body = self.rfile.read(length)
        call = Call(self.command, self.path, self.headers, body, self.client_address[1])
        answer = self.server.vendor.answer(call) if len(body) == length else None
        if answer is None:
            self.close_connection = True
            return
        body, headers = answer.body, answer.headers
        if isinstance(body, dict | list):
            body, headers = (
                json.dumps(body).encode(),
                {"Content-Type": "application/json"} | headers,
            )
        is_whole = isinstance(body, bytes)
        framing = {"Content-Length": len(body)} if is_whole else {"Connection": "close"}
        self.send_response(answer.status)
        for name, value in (framing | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        for piece in [body] if is_whole else body:
            self.wfile.write(piece)

    def do_GET(self):
        self.do_POST()

    def log_message(self, *arguments):
        pass
