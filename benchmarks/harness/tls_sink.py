"""A sink that insists on STARTTLS, AUTH and a DKIM signature, which `smtp-sink` cannot do.

It runs as a process of its own, and reports its count as `smtp-sink -c` does.
"""

import asyncio
import ssl
import sys
from contextlib import suppress

import uvloop

_FEATURES = {False: b"STARTTLS", True: b"AUTH PLAIN"}


class Sink:
    def __init__(self, certificate: str) -> None:
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._tls.load_cert_chain(certificate)
        self._count = 0

    async def serve(self, port: int) -> None:
        server = await asyncio.start_server(self._session, "127.0.0.1", port, limit=1 << 20)
        await server.serve_forever()

    async def _session(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        is_secure = is_signed_in = False
        writer.write(b"220 sink.example.org ESMTP\r\n")
        with suppress(OSError, EOFError):
            while (verb := (await reader.readuntil(b"\n"))[:4].upper()) != b"QUIT":
                if verb == b"EHLO":
                    writer.write(b"250-sink\r\n250-PIPELINING\r\n250 %s\r\n" % _FEATURES[is_secure])
                elif verb == b"STAR":
                    writer.write(b"220 Go on\r\n")
                    await writer.start_tls(self._tls)
                    is_secure = True
                elif verb == b"AUTH" and is_secure:
                    writer.write(b"235 OK\r\n")
                    is_signed_in = True
                elif not is_signed_in:
                    writer.write(b"530 5.7.0 Sign in first\r\n")
                elif verb == b"DATA":
                    writer.write(b"354 Go on\r\n")
                    writer.write(self._take(await reader.readuntil(b"\r\n.\r\n")))
                else:
                    writer.write(b"250 OK\r\n")
            writer.write(b"221 Bye\r\n")
        writer.close()

    def _take(self, message: bytes) -> bytes:
        if b"DKIM-Signature:" not in message[:4096]:
            return b"550 5.7.20 It is not signed\r\n"
        self._count += 1
        print(f"mesg={self._count}", end="\r", flush=True)
        return b"250 OK\r\n"


if __name__ == "__main__":
    uvloop.run(Sink(sys.argv[2]).serve(int(sys.argv[1])))
