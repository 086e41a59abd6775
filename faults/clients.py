"""A client that retries each request, on one node after another, until it is answered."""

import asyncio
import json
import re
import time
from collections.abc import Sequence
from typing import Any

from faults.evidence import Ledger
from faults.nodes import CampaignError
from tests.support.processes import ADMIN_KEY

_REPLY_SECONDS = 3
_GIVE_UP_SECONDS = 180
CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)


class Client:
    """One request at a time, on plain sockets: it shares the cores with what it tests."""

    def __init__(
        self, ports: Sequence[int], ledger: Ledger, first: int = 0, timeout: float = _REPLY_SECONDS
    ) -> None:
        self._ports = ports
        self._ledger = ledger
        self._node_index = first
        self._timeout = timeout
        self._stream: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def call(
        self, method: str, path: str, body: object, key: str = "", *, refusal: int | None = None
    ) -> dict[str, Any]:
        """Tries one node after another, until the request has certainly been taken, or refused."""
        content = json.dumps(body).encode()
        request = (
            f"{method} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {ADMIN_KEY}\r\n"
            + (f"Idempotency-Key: {key}\r\n" if key else "")
            + f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n\r\n"
        ).encode() + content
        deadline = time.monotonic() + _GIVE_UP_SECONDS
        while time.monotonic() < deadline:
            status, reply = await self._exchange(request)
            # An inline send that fails is stored all the same, and its 502 has the id.
            if status in (200, 502, refusal):
                answer: dict[str, Any] = json.loads(reply)
                return answer
            if status not in (0, 503) and b"concurrent_idempotent_requests" not in reply:
                problem = f"{method} {path} {key} was answered {status}: {reply.decode()[:300]}"
                if status < 500:
                    raise CampaignError(problem)
                self._ledger.unexpected_answers.append(problem)
            self._ledger.retries += 1
            self.next_node()
            await asyncio.sleep(0.1)
        raise CampaignError(f"{method} {path} {key} was not taken in {_GIVE_UP_SECONDS} s")

    def with_timeout(self, seconds: float) -> "Client":
        """Another client, which waits that long for an answer."""
        return Client(self._ports, self._ledger, self._node_index, seconds)

    def next_node(self) -> None:
        self.close()
        self._node_index += 1

    def close(self) -> None:
        if self._stream:
            self._stream[1].transport.abort()
            self._stream = None

    async def _exchange(self, request: bytes) -> tuple[int, bytes]:
        """The status is 0 where there was no answer."""
        try:
            async with asyncio.timeout(self._timeout):
                if self._stream is None:
                    port = self._ports[self._node_index % len(self._ports)]
                    self._stream = await asyncio.open_connection("127.0.0.1", port)
                reader, writer = self._stream
                if writer.is_closing():
                    return 0, b""
                writer.write(request)
                head = await reader.readuntil(b"\r\n\r\n")
                length = CONTENT_LENGTH.search(head)
                return int(head[9:12]), await reader.readexactly(int(length[1]) if length else 0)
        except (OSError, asyncio.IncompleteReadError):
            return 0, b""
