"""OpenDKIM on a loopback port, to sign the mail that Postfix relays."""

from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.harness import messages
from benchmarks.harness.processes import free_port, listening, program, running, scratch_folder
from mailsvc.mime.dkim import generate_key


def missing() -> str | None:
    return None if program("opendkim") else "apt-get install opendkim libsasl2-modules"


@contextmanager
def signing() -> Iterator[tuple[int, int]]:
    """Yields its port and its process id. The key is of the size that mailsvc makes."""
    with scratch_folder() as folder:
        port = free_port()
        (folder / "key.pem").write_text(generate_key())
        (folder / "opendkim.conf").write_text(
            f"Mode s\nDomain {messages.DOMAIN}\nSelector bench\nKeyFile {folder}/key.pem\n"
            f"Socket inet:{port}@127.0.0.1\nCanonicalization relaxed/relaxed\nRequireSafeKeys no\n"
        )
        command = [str(program("opendkim")), "-f", "-x", str(folder / "opendkim.conf")]
        with running(command, folder / "opendkim.log", ready=lambda: listening(port)) as process:
            yield port, process.pid
