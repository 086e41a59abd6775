"""A private Postfix that relays everything to one loopback port.

It has its own config, queue and log in a temporary folder, listens on loopback only and asks no
DNS, so the machine's own Postfix is never touched. The benchmarks compare against it, and tests
use it as an independent mail server.
"""

import os
import shutil
import subprocess
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from benchmarks.harness.processes import free_port, listening, program, running, scratch_folder

_QUEUES = (
    *("active", "bounce", "corrupt", "defer", "deferred", "flush", "hold", "incoming"),
    *("maildrop", "private", "public", "saved", "trace"),
)

# The stock master.cf, less local delivery and chroot.
_SERVICES = """\
127.0.0.1:{port} inet n - n - - smtpd
cleanup  unix       n - n -   0 cleanup
qmgr     unix       n - n 300 1 qmgr
tlsmgr   unix       - - n -   1 tlsmgr
tlsproxy unix       - - n -   0 tlsproxy
rewrite  unix       - - n -   - trivial-rewrite
bounce   unix       - - n -   0 bounce
defer    unix       - - n -   0 bounce
trace    unix       - - n -   0 bounce
flush    unix       n - n -   0 flush
proxymap unix       - - n -   - proxymap
smtp     unix       - - n -   - smtp
relay    unix       - - n -   - smtp
error    unix       - - n -   - error
retry    unix       - - n -   - error
discard  unix       - - n -   - discard
anvil    unix       - - n -   1 anvil
scache   unix       - - n -   1 scache
postlog  unix-dgram n - n -   1 postlogd
"""


def missing() -> str | None:
    """Say what stops Postfix from running here, or None if nothing does."""
    if program("postconf") is None:
        return "Postfix is not installed: apt-get install postfix"
    if os.geteuid() != 0:
        return "Postfix needs root: its master process starts as root and then drops privileges"
    return None


class Postfix:
    """Use as a context manager. `extra_config` adds to main.cf, or overrides it."""

    port: int
    pid: int

    def __init__(self, *, relay_port: int, extra_config: Mapping[str, object] | None = None):
        self._relay_port = relay_port
        self._extra_config = extra_config or {}

    def __enter__(self) -> Self:
        if reason := missing():
            raise RuntimeError(reason)
        with ExitStack() as stack:
            self._root = stack.enter_context(scratch_folder())
            self.port = free_port()
            self._lay_out()
            master = Path(self._setting("daemon_directory")) / "master"
            process = running(
                [master, "-c", self._root / "config"],
                self._root / "maillog",
                ready=lambda: listening(self.port),
            )
            self.pid = stack.enter_context(process).pid
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)

    def log(self) -> str:
        """What Postfix has logged so far."""
        return (self._root / "maillog").read_text(errors="replace")

    def _main_config(self) -> dict[str, object]:
        return {
            "compatibility_level": "3.6",
            "queue_directory": self._root / "queue",
            "data_directory": self._root / "data",
            "maillog_file": self._root / "maillog",
            "maillog_file_prefixes": self._root,
            "myhostname": "relay.example.com",
            "mydestination": "",
            "alias_maps": "",
            "alias_database": "",
            "local_recipient_maps": "",
            "inet_interfaces": "127.0.0.1",
            "inet_protocols": "ipv4",
            "mynetworks": "127.0.0.0/8",
            "relayhost": f"[127.0.0.1]:{self._relay_port}",
            "smtp_dns_support_level": "disabled",
            "smtpd_peername_lookup": "no",
            **self._extra_config,
        }

    def _lay_out(self) -> None:
        root = self._root
        root.chmod(0o755)
        config = root / "config"
        config.mkdir()
        lines = (f"{name} = {value}\n" for name, value in self._main_config().items())
        (config / "main.cf").write_text("".join(lines))
        (config / "master.cf").write_text(_SERVICES.format(port=self.port))
        # Postfix waits for a config file that changed within the last second to settle.
        settled = time.time() - 60
        for file in config.iterdir():
            os.utime(file, (settled, settled))
        (root / "queue" / "pid").mkdir(parents=True)
        owner = self._setting("mail_owner")
        for folder in (root / "data", *(root / "queue" / name for name in _QUEUES)):
            folder.mkdir(mode=0o700)
            shutil.chown(folder, owner)

    def _setting(self, name: str) -> str:
        command = [str(program("postconf")), "-c", str(self._root / "config"), "-h", name]
        return subprocess.check_output(command, text=True).strip()
