"""Reads a PostgreSQL URL: what goes to the driver, and the few options that are mailsvc's own."""

import math
import os
import ssl
from dataclasses import dataclass, field

from sqlalchemy import URL

from mailsvc.model.errors import ConfigError, quoted
from mailsvc.model.tls import client_context

#: libpq's options for what mailsvc always sets itself. The driver would pass them to the server.
_ALWAYS_OVERRIDDEN = (
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_count",
    "tcp_user_timeout",
    "client_encoding",
)
#: Options that tune other clients, in URLs that hosts hand out or that an application shares.
_OTHER_CLIENTS_OPTIONS = (
    # Prisma
    "connection_limit",
    "pool_timeout",
    "socket_timeout",
    "statement_cache_size",
    "max_connection_lifetime",
    "max_idle_connection_lifetime",
    # SQLAlchemy, Rails, node-postgres and Supabase
    "prepared_statement_cache_size",
    "pool",
    "encoding",
    "uselibpqcompat",
    "supa",
    # libpq
    "fallback_application_name",
    "load_balance_hosts",
    "sslcompression",
    "sslsni",
)
_MAILSVC_OPTIONS = ("timeout", "pgbouncer", "listen_host", "listen_port", "listen_dbname")
#: What both libpq and the driver know. The driver sends any other to the server as a setting.
_CONNECTION_OPTIONS = frozenset(
    """host port dbname user password passfile service options application_name sslmode sslcert
    sslkey sslpassword sslrootcert sslcrl sslnegotiation ssl_min_protocol_version
    ssl_max_protocol_version target_session_attrs krbsrvname gsslib connect_timeout
    channel_binding gssencmode""".split()  # noqa: SIM905
)
_SSL_MODES = {
    "true": "require",
    "1": "require",
    "no-verify": "require",
    "false": "disable",
    "0": "disable",
}
_LONGEST_TIMEOUT = 86_400


@dataclass(frozen=True, slots=True)
class PostgresUrl:
    #: With no password.
    location: str
    dsn: str = field(repr=False)
    #: Where to LISTEN, if the URL names a direct connection that bypasses the pooler.
    listen_dsn: str | None = field(repr=False)
    #: Seconds.
    timeout: float
    connect_timeout: float
    #: The URL says that a pooler is in the way. Most are recognised without being told.
    pooled: bool
    tls: ssl.SSLContext | None
    #: The server's certificate is checked in place of the channel binding that the URL asks for.
    wants_binding: bool
    #: Settings to apply after connecting. A pooler would refuse them as start-up parameters.
    settings: dict[str, str]


def read_url(url: URL) -> PostgresUrl:
    if "@" in f"{url.host}{url.database}":
        # What follows a bare @ in a password has been taken for the host, so show none of it.
        raise ConfigError("the database URL holds more than one @: write %40 for one in a password")
    url = url.set(drivername="postgresql")
    options = _options(url)
    if options.pop("gssencmode", None) == "require":
        raise ConfigError(
            "the database URL: the driver has no GSSAPI encryption; write sslmode=verify-full in "
            "place of gssencmode=require"
        )
    # The driver has no channel binding. Verifying the certificate also stops a man in the middle.
    if wants_binding := options.pop("channel_binding", None) == "require":
        if options.get("sslmode") == "disable":
            raise ConfigError(
                "the database URL: channel_binding=require needs TLS; take out either it or "
                "sslmode=disable"
            )
        if options.get("sslmode") != "verify-ca":
            options["sslmode"] = "verify-full"
    if options.get("sslmode") == "verify-full" and not _has_default_authority():
        options.setdefault("sslrootcert", "system")
    settings = {"search_path": options.pop("search_path")} if "search_path" in options else {}
    timeout = _seconds(options, "timeout", 20)
    connect_timeout = _seconds(options, "connect_timeout", 10)
    pooled = options.pop("pgbouncer", "false") == "true"
    tls = _system_trust(options) if options.get("sslrootcert") == "system" else None
    host, port, dbname = (options.pop(f"listen_{p}", None) for p in ("host", "port", "dbname"))
    if port and not (port.isascii() and port.isdigit() and len(port) < 6 and int(port) < 65536):
        raise ConfigError(f"the database URL: listen_port must be a port, not {quoted(port)}")
    url = url.set(query=options)
    direct = url.set(host=host, port=int(port) if port else None, database=dbname)
    return PostgresUrl(
        location=url.set(query={}).render_as_string(hide_password=True),
        dsn=url.render_as_string(hide_password=False),
        listen_dsn=direct.render_as_string(hide_password=False) if host or port or dbname else None,
        timeout=timeout,
        connect_timeout=connect_timeout,
        pooled=pooled,
        tls=tls,
        wants_binding=wants_binding,
        settings=settings,
    )


def for_libpq(url: URL) -> URL:
    """The URL as psql and pg_dump take it. They refuse any option that they don't know."""
    options = _options(url)
    known = {name: value for name, value in options.items() if name in _CONNECTION_OPTIONS}
    if "connect_timeout" in known:
        known["connect_timeout"] = str(math.ceil(_seconds(options, "connect_timeout", 10)))
    system_file = ssl.get_default_verify_paths().cafile
    if known.get("sslmode") == "verify-full" and not _has_default_authority():
        known.setdefault("sslrootcert", "system")
    # libpq knows sslrootcert=system only since version 16, so name the file.
    if known.get("sslrootcert") == "system" and system_file:
        known |= {"sslrootcert": system_file, "sslmode": "verify-full"}
    flags = [known.pop("options")] if "options" in known else []
    for name, value in options.items():
        if name not in _CONNECTION_OPTIONS and name not in _MAILSVC_OPTIONS:
            flags.append(f"-c{name}=" + value.replace("\\", "\\\\").replace(" ", "\\ "))
    return url.set(
        drivername="postgresql", query=known | ({"options": " ".join(flags)} if flags else {})
    )


def _options(url: URL) -> dict[str, str]:
    """The URL's options, with other clients' spellings changed to libpq's."""
    options = {name: values[-1] for name, values in url.normalized_query.items()}
    for name in (*_ALWAYS_OVERRIDDEN, *_OTHER_CLIENTS_OPTIONS):
        options.pop(name, None)
    if mode := options.pop("ssl", None):
        options.setdefault("sslmode", mode)
    if mode := options.get("sslmode"):
        options["sslmode"] = _SSL_MODES.get(mode, mode)
    if options.pop("sslaccept", None) == "strict":
        options["sslmode"] = "verify-full"
    if schema := options.pop("schema", None):
        options.setdefault("search_path", '"' + schema.replace('"', '""') + '"')
    if path := options.pop("currentSchema", None):
        options.setdefault("search_path", path)
    # To libpq, 0 means no limit. No wait is unbounded here, so it gets the default.
    if options.get("connect_timeout") == "0":
        del options["connect_timeout"]
    return options


def _has_default_authority() -> bool:
    """Whether the driver has a file to verify against when the URL names none."""
    file = os.path.expanduser("~/.postgresql/root.crt")  # noqa: PTH111 (there may be no home)
    return "PGSSLROOTCERT" in os.environ or os.access(file, os.R_OK)


def _seconds(options: dict[str, str], name: str, default: float) -> float:
    written = options.pop(name, None)
    try:
        seconds = default if written is None else float(written.removesuffix("s"))
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= _LONGEST_TIMEOUT:
        raise ConfigError(
            f"the database URL: {name} must be seconds, over 0 and at most {_LONGEST_TIMEOUT}, "
            f"not {quoted(written)}"
        )
    return seconds


def _system_trust(options: dict[str, str]) -> ssl.SSLContext:
    """As in libpq, the system's authorities imply `verify-full`."""
    del options["sslrootcert"]
    context = client_context()
    if certificate := options.get("sslcert"):
        try:
            context.load_cert_chain(certificate, options.get("sslkey"), options.get("sslpassword"))
        except OSError as error:
            raise ConfigError(f"the database URL: cannot use sslcert: {error}") from None
    return context
