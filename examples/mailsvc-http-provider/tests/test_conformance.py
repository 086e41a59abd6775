"""Runs mailsvc's conformance suite against a local stand-in for the API."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import pytest

from mailsvc.providers.contract import Fault
from mailsvc.testing.conformance import Arrival, Backend, ProviderConformance

KEY = "key-5f1c9a7e30b2"
STATUSES = {Fault.SENDER: 403, Fault.TOO_LARGE: 413, Fault.UNKNOWN: 400}


class LocalApi(Backend):
    def __init__(self):
        self.key, self.unknown, self.taken, self.next = KEY, set(), [], None
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.api = self
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def fields(self):
        url = f"http://127.0.0.1:{self._server.server_port}"
        return {"kind": "example_http", "url": url, "api_key": KEY}

    def arrivals(self):
        return self.taken

    def refuse_account(self):
        self.key = "another key"

    def refuse_mailbox(self, address):
        self.unknown.add(address)

    def throttle(self):
        self.next = 429

    def refuse_next(self, fault):
        self.next = STATUSES.get(fault)
        return fault in STATUSES

    def lose_reply(self):
        self.next = "hang up"

    def stop(self):
        self._server.shutdown()
        self._server.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.is_authorized():
            self.answer(200, {})

    def do_POST(self):
        api = self.server.api
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.is_authorized():
            return
        action, api.next = api.next, None
        if isinstance(action, int):
            self.answer(action, {"error": "refused"})
            return
        known = [to for to in request["recipients"] if to not in api.unknown]
        id = str(uuid4())
        api.taken.append(Arrival.from_bytes(known, base64.b64decode(request["raw"]), id))
        if action != "hang up":
            unknown = [to for to in request["recipients"] if to in api.unknown]
            self.answer(200, {"id": id, "unknown": unknown})

    def is_authorized(self):
        given = self.headers["Authorization"]
        if given == f"Bearer {self.server.api.key}":
            return True
        self.answer(401, {"error": f"{given} is not valid"})
        return False

    def answer(self, status, body):
        self.send_response(status)
        if status == 429:
            self.send_header("Retry-After", "7")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


class TestHttpProvider(ProviderConformance):
    @pytest.fixture
    def backend(self):
        api = LocalApi()
        yield api
        api.stop()
