"""A private PostgreSQL server on loopback, from the machine's own binaries."""

import itertools
import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.ports import free_port

INSTALL = "install PostgreSQL (Debian: apt-get install postgresql)"


def programs() -> Path | None:
    """The folder that holds the server's programs, or None."""
    found = shutil.which("initdb")
    versions = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return Path(found).resolve().parent if found else versions[-1].parent if versions else None


def unprivileged():
    """Arguments for `subprocess`, since PostgreSQL and PgBouncer refuse to run as root."""
    if os.geteuid():
        return {}
    user = pwd.getpwnam("nobody")
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


def hand_over(path):
    """Gives a file or folder to the user that the servers run as."""
    if identity := unprivileged():
        os.chown(path, identity["user"], identity["group"])


class PostgresServer:
    """Use as a context manager. `durable=False` skips flushing to disk, to keep tests quick."""

    def __init__(self, *, durable: bool = True) -> None:
        self.port = free_port()
        self._durable = durable
        self._numbers = itertools.count()

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="mailsvc-pg-", dir=self._parent()))
        hand_over(self.folder)
        self._run(
            "initdb",
            "-D",
            "data",
            "-U",
            "mailsvc",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "-N",
            "--no-locale",
        )
        self.start()
        return self

    def __exit__(self, *failure):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -N 200" + ("" if self._durable else " -F")
        self._run("pg_ctl", "start", "-w", "-D", "data", "-l", "log", "-o", options)

    def stop(self):
        """Abruptly, as in a crash: the next start recovers from the log."""
        if (self.folder / "data/postmaster.pid").exists():
            self._run("pg_ctl", "stop", "-w", "-D", "data", "-m", "immediate")

    def configure(self, **settings: str) -> None:
        """Changes the server's own settings while it runs."""
        writable = self.url("postgres") + "?options=-cdefault_transaction_read_only%3Doff"
        for name, value in settings.items():
            self.sql(f"ALTER SYSTEM SET {name} = '{value}'", writable)
        self.sql("SELECT pg_reload_conf()")

    def url(self, database: str) -> str:
        return f"postgresql://mailsvc@127.0.0.1:{self.port}/{database}"

    def new_database(self, template="template1"):
        name = f"db{next(self._numbers)}"
        self.sql(f"CREATE DATABASE {name} TEMPLATE {template}")
        return self.url(name)

    def drop_database(self, url):
        self.sql(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def sql(self, statement: str, url: str | None = None) -> str:
        return self._run("psql", "-XAtq", url or self.url("postgres"), "-c", statement)

    def _parent(self):
        """Memory, where there is room: deleting hundreds of databases from a disk is slow."""
        memory = Path("/dev/shm")
        is_roomy = memory.is_dir() and shutil.disk_usage(memory).free > 4 * 1024**3
        return memory if is_roomy and not self._durable else None

    def _run(self, program, *arguments):
        done = subprocess.run(
            [programs() / program, *arguments],
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            **unprivileged(),
        )
        if done.returncode:
            raise RuntimeError(f"{program} failed: {done.stdout}{done.stderr}")
        return done.stdout.strip()
