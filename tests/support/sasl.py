"""Checks Postfix's logins, by Dovecot's authentication protocol on loopback."""

import socketserver
import threading
from base64 import b64decode, b64encode
from contextlib import contextmanager

from tests.support.smtp import HOST

_GREETING = "VERSION\t1\t2\nMECH\tPLAIN\nMECH\tLOGIN\nSPID\t1\nCUID\t1\nDONE\n"


@contextmanager
def password_checker(password):
    """Yields the settings that make Postfix take any user name with this password."""
    with socketserver.ThreadingTCPServer((HOST, 0), _Handler) as server:
        server.password, server.daemon_threads = password.encode(), True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield {
                "smtpd_sasl_auth_enable": "yes",
                "smtpd_sasl_type": "dovecot",
                "smtpd_sasl_path": f"inet:{HOST}:{server.server_address[1]}",
            }
        finally:
            server.shutdown()


class _Handler(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(_GREETING.encode())
        for line in self.rfile:
            verb, id, *rest = line.decode().rstrip("\n").split("\t")
            if verb == "AUTH":
                mechanism = rest[0].upper()
                given = [field[5:] for field in rest if field.startswith("resp=")]
            elif verb == "CONT":
                given.append(rest[0])
            else:
                continue
            self.wfile.write(f"{self._answer(id, mechanism, given)}\n".encode())

    def _answer(self, id, mechanism, given):
        prompts = [b""] if mechanism == "PLAIN" else [b"Username:", b"Password:"]
        if len(given) < len(prompts):
            return f"CONT\t{id}\t{b64encode(prompts[len(given)]).decode()}"
        try:
            is_right = b64decode(given[-1]).split(b"\0")[-1] == self.server.password
        except ValueError:
            is_right = False
        return f"OK\t{id}\tuser=device" if is_right else f"FAIL\t{id}"
