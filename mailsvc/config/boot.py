"""Reads the settings at boot: arguments, then the environment, the TOML file and defaults."""

import difflib
import json
import logging
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mailsvc.config.settings import BOOT, LIVE, NAMES, SETTINGS, Config, Declared
from mailsvc.model import values
from mailsvc.model.errors import ConfigError, InvalidRequestError, quoted
from mailsvc.model.logs import log

PREFIX = "MAILSVC_"
#: Added to the label of a variable whose value is in quotes.
_QUOTES = "has quotes round its value, which Docker's env files keep"


def load_config(
    arguments: Mapping[str, Any], environ: Mapping[str, str], file: str | Path | None = None
) -> Config:
    """Merges the three sources. An argument that is None, or an empty variable, is not given."""
    file_label = "config file"
    if not file and (file := environ.get(f"{PREFIX}CONFIG")) and _is_in_quotes(file):
        file_label = f"{PREFIX}CONFIG {_QUOTES}"
    declared: dict[str, Declared] = {}
    try:
        layers = (
            _from_file(file, file_label),
            _from_environment(environ),
            _from_arguments(arguments),
        )
        for layer in layers:
            declared |= _with_files_read(dict(layer))
        _check_quotes(declared)
        boot = {
            name: setting.read(declared[name].value, declared[name].label)
            for name, setting in BOOT.items()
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


def _from_arguments(arguments: Mapping[str, Any]) -> Iterator[tuple[str, Declared]]:
    for label, value in arguments.items():
        name = _require_known("from" if label == "from_" else label, "argument")
        if value is not None:
            yield name, Declared(value, "argument", label)


def _from_environment(environ: Mapping[str, str]) -> Iterator[tuple[str, Declared]]:
    # Only a warning, since Kubernetes sets some of its own, such as MAILSVC_PORT.
    for label, near in unknown_variables(environ).items():
        log(logging.WARNING, "unknown variable ignored", name=label, did_you_mean=near)
    for name, label in _variables(environ):
        if name in NAMES:
            value = environ[label]
            # Every error about the value starts with its label, so the hint goes there.
            named = f"{label} {_QUOTES}" if _is_in_quotes(value) else label
            yield name, Declared(value, "environment", named)


def _is_in_quotes(value: str) -> bool:
    value = value.strip()
    return len(value) > 1 and value[0] == value[-1] and value[0] in "\"'"


def _check_quotes(declared: Mapping[str, Declared]) -> None:
    """Refuses or warns of quoted values. Stripping the quotes could change a key in use."""
    for name, given in declared.items():
        if given.label != f"{PREFIX}{name.upper()} {_QUOTES}":
            continue
        if SETTINGS[name].quotes == "refuse":
            raise ConfigError(f"{given.label}; remove them")
        if SETTINGS[name].quotes == "warn":
            log(logging.WARNING, f"{given.label}; they are used as part of it")


def _variables(environ: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for label, value in environ.items():
        name = label.removeprefix(PREFIX).lower()
        if label.startswith(PREFIX) and name != "config" and value.strip():
            yield name, label


def _from_file(file: str | Path | None, label: str) -> Iterator[tuple[str, Declared]]:
    if not file:
        return
    try:
        table = tomllib.loads(_read_text(Path(file), label))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{file} is not valid TOML: {error}") from None
    for name, value in table.items():
        _require_known(name, f"key in {file}:")
        if value != "":
            yield name, Declared(value, "file", f"{name} in {file}")


def _require_known(name: str, place: str) -> str:
    if name not in NAMES:
        near = difflib.get_close_matches(name.lower(), NAMES, n=1)
        hint = f"; did you mean {near[0]}?" if near else ""
        raise ConfigError(f"unknown {place} {quoted(name)}{hint}")
    return name


def _with_files_read(layer: dict[str, Declared]) -> dict[str, Declared]:
    """Replaces each `NAME_file` with `NAME`, whose value is that file's text."""
    for name in SETTINGS:
        if pointer := layer.pop(f"{name}_file", None):
            if name in layer:
                raise ConfigError(f"set {layer[name].label} or {pointer.label}, not both")
            secret = _read_text(values.path(pointer.value, pointer.label), pointer.label)
            layer[name] = Declared(secret.strip(), pointer.source, pointer.label)
    return layer


def _read_text(file: Path, label: str) -> str:
    try:
        data = file.read_bytes()
        return data.decode(json.detect_encoding(data))  # UTF-8, -16 or -32, and any BOM
    except OSError as error:
        raise ConfigError(f"{label}: cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{label}: {file} is not UTF-8; save it as UTF-8") from None
