"""Boot configuration: arguments, then the environment, then the TOML file, then defaults."""

import codecs
import difflib
import logging
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from mailsvc.model import values
from mailsvc.model.errors import ConfigError, InvalidRequestError, quoted
from mailsvc.model.logs import log

Source = Literal["argument", "environment", "file", "default", "saved"]
PREFIX = "MAILSVC_"

#: Settings that can also be changed while running. `mailsvc.settings` checks their values.
LIVE = (
    "queue_delivery",
    "retries",
    "from",
    "timezone",
    "brand_name",
    "brand_logo_url",
    "brand_color",
    "keep_jobs",
    "keep_content",
    "keep_emails",
)
_ALSO_FROM_FILE = ("admin_key", "secret_key", "database_url", "smtp_url")
#: Quotes round a variable are part of its value. These settings can take them, and get a warning.
_MAY_HOLD_QUOTES = (
    *("admin_key", "secret_key", "brand_name", "chat_allow"),
    *("data_dir", "templates_dir", "smtp_tls_cert", "smtp_tls_key"),
)
#: These can't, and are parsed by code that doesn't know where they came from.
_REFUSED_IN_QUOTES = ("database_url", "smtp_url", "allow_recipients")
_QUOTES = "has quotes round its value, which Docker's env files keep"


@dataclass(frozen=True)
class Declared:
    """A value as the operator gave it."""

    value: Any = field(repr=False)
    source: Source
    #: What they called it, for error messages.
    label: str


@dataclass(frozen=True, kw_only=True)
class Config:
    data_dir: Path = Path("data")
    database_url: str | None = field(default=None, repr=False)
    admin_key: str | None = field(default=None, repr=False)
    secret_key: str | None = field(default=None, repr=False)
    smtp_url: tuple[str, ...] = field(default=(), repr=False)
    providers: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False)
    allow_recipients: tuple[str, ...] | None = None
    lease_seconds: float = 30
    max_idle_seconds: float = 30
    shutdown_seconds: float = 20
    maintenance_seconds: float = 3600
    public_url: str | None = None
    templates_dir: Path | None = None
    smtp_listen: tuple[str, int] | None = None
    smtp_tls_cert: Path | None = None
    smtp_tls_key: Path | None = None
    smtp_require_tls: bool | None = None
    smtp_trust: tuple[values.Network, ...] = ()
    webhook_allow: tuple[values.Network, ...] = ()
    chat_allow: tuple[str, ...] = ()
    trusted_proxies: tuple[values.Network, ...] = ()
    log_level: str = "info"
    log_format: str = "text"
    live: Mapping[str, Declared] = field(default_factory=dict)
    #: Where a provider table's `password_env` and the like are looked up.
    environ: Mapping[str, str] = field(default_factory=dict, repr=False)


def _provider_tables(value: Any, label: str) -> Mapping[str, Mapping[str, Any]]:
    if not isinstance(value, Mapping) or not all(isinstance(t, Mapping) for t in value.values()):
        raise InvalidRequestError(f"{label}: write one table for each, as [providers.NAME]")
    return value


def _listen(value: Any, label: str) -> tuple[str, int] | None:
    is_off = str(value).strip().lower() in ("off", "false")
    return None if is_off else values.host_and_port(value, label)


def _allowed(value: Any, label: str) -> tuple[str, ...] | None:
    entries = values.words(value, label)
    return None if [entry.lower() for entry in entries] in (["all"], ["*"]) else entries


_READERS: dict[str, values.Reader] = {
    "data_dir": values.path,
    "database_url": values.text,
    "admin_key": values.key,
    "secret_key": values.key,
    "smtp_url": values.urls,
    "providers": _provider_tables,
    "allow_recipients": _allowed,
    "lease_seconds": values.seconds,
    "max_idle_seconds": values.seconds,
    "shutdown_seconds": values.seconds,
    "maintenance_seconds": values.seconds,
    "public_url": lambda value, label: values.web_url(value, label).rstrip("/"),
    "templates_dir": values.path,
    "smtp_listen": _listen,
    "smtp_tls_cert": values.path,
    "smtp_tls_key": values.path,
    "smtp_require_tls": values.boolean,
    "smtp_trust": values.networks,
    "webhook_allow": values.networks,
    "chat_allow": values.words,
    "trusted_proxies": values.networks,
    "log_level": values.one_of("debug", "info", "warning", "error"),
    "log_format": values.one_of("text", "json"),
}
NAMES = (*_READERS, *LIVE, *(f"{name}_file" for name in _ALSO_FROM_FILE))


def load_config(
    arguments: Mapping[str, Any], environ: Mapping[str, str], file: str | Path | None = None
) -> Config:
    """Merges the three sources. An argument that is None, or an empty variable, is not given."""
    file_label = "config file"
    if not file and (file := environ.get(f"{PREFIX}CONFIG")) and _is_in_quotes(file):
        file_label = f"{PREFIX}CONFIG {_QUOTES}"
    declared: dict[str, Declared] = {}
    try:
        layers = _in_file(file, file_label), _in_environment(environ), _in_arguments(arguments)
        for layer in layers:
            declared |= _with_files_read(dict(layer))
        _check_quotes(declared)
        boot = {
            name: read(declared[name].value, declared[name].label)
            for name, read in _READERS.items()
            if name in declared
        }
    except InvalidRequestError as error:
        raise ConfigError(error.message) from None
    live = {name: declared[name] for name in LIVE if name in declared}
    return Config(**boot, live=live, environ=environ)


def unknown_variables(environ: Mapping[str, str]) -> dict[str, str | None]:
    """Each `MAILSVC_` variable that is no setting, with the one that was probably meant."""
    unknown: dict[str, str | None] = {}
    for name, label in _variables(environ):
        if name not in NAMES:
            near = difflib.get_close_matches(name, NAMES, n=1, cutoff=0.75)
            unknown[label] = PREFIX + near[0].upper() if near else None
    return unknown


def _in_arguments(arguments: Mapping[str, Any]) -> Iterator[tuple[str, Declared]]:
    for label, value in arguments.items():
        name = _known("from" if label == "from_" else label, "argument")
        if value is not None:
            yield name, Declared(value, "argument", label)


def _in_environment(environ: Mapping[str, str]) -> Iterator[tuple[str, Declared]]:
    # Only a warning, since Kubernetes sets some of its own, such as MAILSVC_PORT.
    for label, near in unknown_variables(environ).items():
        log(logging.WARNING, "unknown variable ignored", name=label, did_you_mean=near)
    for name, label in _variables(environ):
        if name in NAMES:
            value = environ[label]
            # The label opens every error about the value, whichever module checks it.
            named = f"{label} {_QUOTES}" if _is_in_quotes(value) else label
            yield name, Declared(value, "environment", named)


def _is_in_quotes(value: str) -> bool:
    value = value.strip()
    return len(value) > 1 and value[0] == value[-1] and value[0] in "\"'"


def _check_quotes(declared: Mapping[str, Declared]) -> None:
    """They are never stripped: a secret key that has always had them would become another key."""
    for name, given in declared.items():
        if given.label != f"{PREFIX}{name.upper()} {_QUOTES}":
            continue
        if name in _REFUSED_IN_QUOTES:
            raise ConfigError(f"{given.label}; remove them")
        if name in _MAY_HOLD_QUOTES:
            log(logging.WARNING, f"{given.label}; they are used as part of it")


def _variables(environ: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for label, value in environ.items():
        name = label.removeprefix(PREFIX).lower()
        if label.startswith(PREFIX) and name != "config" and value.strip():
            yield name, label


def _in_file(file: str | Path | None, label: str) -> Iterator[tuple[str, Declared]]:
    if not file:
        return
    try:
        table = tomllib.loads(_read_text(Path(file), label))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{file} is not valid TOML: {error}") from None
    for name, value in table.items():
        _known(name, f"key in {file}:")
        if value != "":
            yield name, Declared(value, "file", f"{name} in {file}")


def _known(name: str, place: str) -> str:
    if name not in NAMES:
        near = difflib.get_close_matches(name.lower(), NAMES, n=1)
        hint = f"; did you mean {near[0]}?" if near else ""
        raise ConfigError(f"unknown {place} {quoted(name)}{hint}")
    return name


def _with_files_read(layer: dict[str, Declared]) -> dict[str, Declared]:
    for name in _ALSO_FROM_FILE:
        if pointer := layer.pop(f"{name}_file", None):
            if name in layer:
                raise ConfigError(f"set {layer[name].label} or {pointer.label}, not both")
            secret = _read_text(values.path(pointer.value, pointer.label), pointer.label)
            layer[name] = Declared(secret.strip(), pointer.source, pointer.label)
    return layer


def _read_text(file: Path, label: str) -> str:
    try:
        data = file.read_bytes()
        # Notepad and PowerShell write a BOM, and sometimes UTF-16.
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return data.decode("utf-16" if wide else "utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{label}: cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{label}: {file} is not UTF-8; save it as UTF-8") from None
