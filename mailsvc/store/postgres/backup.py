"""Dumping and loading mailsvc's tables with PostgreSQL's own programs."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import IO
from urllib.parse import quote, urlencode

from sqlalchemy import URL

from mailsvc.model.errors import MailError
from mailsvc.model.text import one_line
from mailsvc.store.postgres.url import for_libpq
from mailsvc.store.sqlite.backup import ALL_PRIORITIES

_TABLES = (
    "SELECT format('%I.%I', schemaname, tablename) FROM pg_tables "
    "WHERE schemaname = current_schema() AND tablename LIKE 'mailsvc\\_%'"
)
_LISTENERS = (
    "SELECT pid FROM pg_stat_activity "
    """WHERE datname = current_database() AND query = 'LISTEN "mailsvc"'"""
)
#: In a dump, the line that names the cluster table's columns. Its one row is the next line.
_COPY_CLUSTER = re.compile(rb"COPY [^\t]+\.mailsvc_cluster \(([^\t]+)\) FROM stdin;\s*")


def tables_in(url: URL) -> list[str]:
    """mailsvc's tables, each with its schema, quoted."""
    return _query(url, _TABLES)


def is_in_use(url: URL) -> bool:
    return bool(_query(url, _LISTENERS))


def dump_paused(url: URL, target: Path) -> None:
    """One consistent snapshot, as SQL that loads and pauses in one transaction."""
    cluster = next((t for t in tables_in(url) if t.endswith(".mailsvc_cluster")), None)
    if cluster is None:
        raise MailError("the database has no mailsvc tables to back up")
    target.touch(0o600)
    with target.open("ab", buffering=0) as dump:
        dump.write(b"BEGIN;\n")
        options = ("--no-owner", "--no-privileges", "--encoding=UTF8", "--table=mailsvc_*")
        _run("pg_dump", url, *options, output=dump)
        dump.write(f"UPDATE {cluster} SET paused = '{ALL_PRIORITIES}';\nCOMMIT;\n".encode())


def is_whole(dump: Path) -> bool:
    with dump.open("rb") as file:
        file.seek(max(dump.stat().st_size - 100, 0))
        return file.read().endswith(f"'{ALL_PRIORITIES}';\nCOMMIT;\n".encode())


def read_key_check(dump: Path) -> str | None:
    """The `key_check` that loading the dump would store, or None if it has none."""
    with dump.open("rb") as file:
        for line in file:
            if header := _COPY_CLUSTER.fullmatch(line):
                cells = file.readline().decode().rstrip("\r\n").split("\t")
                row = dict(zip(header[1].decode().split(", "), cells, strict=False))
                return row.get("key_check")
    return None


def load(url: URL, dump: Path, replacing: list[str]) -> None:
    """All or nothing. The dump's own COMMIT ends the transaction that drops the old tables."""
    drop = ("--command", f"BEGIN; DROP TABLE {', '.join(replacing)}") if replacing else ()
    _run("psql", url, "-Xq", "--set=ON_ERROR_STOP=1", *drop, "--file", str(dump))


def _query(url: URL, query: str) -> list[str]:
    return _run("psql", url, "-XAtq", "--command", query).splitlines()


def _run(program: str, url: URL, *options: str, output: IO[bytes] | None = None) -> str:
    if not (found := shutil.which(program)):
        raise MailError(
            f"{program} is not on the PATH: install PostgreSQL's client programs (Debian: "
            "apt-get install postgresql-client), or run `pg_dump --table='mailsvc_*'` elsewhere, "
            "keep the secret key with it, and start a restored copy with `mailsvc serve --paused`"
        )
    # Anyone on the machine can read a command line, so the password goes by the environment.
    password = url.password or url.query.get("password")
    bare = URL.create("postgresql", url.username, None, url.host, url.port, url.database)
    query = for_libpq(url).difference_update_query(["password"]).query
    # libpq does not read + as a space.
    place = f"{bare.render_as_string()}?{urlencode(query, quote_via=quote)}".removesuffix("?")
    done = subprocess.run(
        [found, "--no-password", f"--dbname={place}", *options],
        env={**os.environ, "PGPASSWORD": str(password)} if password else None,
        stdin=subprocess.DEVNULL,
        stdout=output or subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    if done.returncode:
        said = one_line(done.stderr.decode(errors="replace")).strip()
        raise MailError(f"{program} failed: {said[-500:]}")
    return (done.stdout or b"").decode()
