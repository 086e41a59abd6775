"""A provider's configuration: parsing it, merging changes, and showing it without secrets."""

import dataclasses
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from mailsvc.mime.addresses import ascii_domain
from mailsvc.model.clock import SECOND, Clock
from mailsvc.model.errors import InvalidRequestError, check_all
from mailsvc.model.rates import Rate
from mailsvc.model.times import format_duration
from mailsvc.providers.contract import Provider, ProviderKind, Setting, Setup
from mailsvc.providers.kinds import find_kind
from mailsvc.providers.redaction import redact
from mailsvc.providers.values import check_name, flatten, nest, read_value, with_secrets_fetched

_COMMON = ("kind", "connections", "rate", "order", "from_domains", "enabled")
#: Fields that `GET` adds. They are ignored on input, so that its answer can be sent back.
_READ_ONLY = ("secrets_set", "object", "id", "name", "title", "source", "delivers", "health")
_NO_RATE = "off"
_MOST_CONNECTIONS = 256
_MOST_DOMAINS = 1000
_HIGHEST_LIMIT = 2**31 - 1


@dataclass(frozen=True, slots=True)
class ProviderSpec:
    name: str
    kind: str
    #: As `Setup.settings`.
    settings: Mapping[str, Any] = field(repr=False, hash=False)
    connections: int
    rate: Rate | None
    order: int
    #: In lower-case ASCII. Empty means every domain.
    from_domains: tuple[str, ...]
    enabled: bool
    #: For each call to `Provider.send`. None is no limit.
    max_recipients: int | None
    max_bytes: int | None
    #: Whether mail is signed for this provider, where its domain has a key.
    dkim: bool
    #: The fields as the user wrote them, secrets included. They parse to this spec again.
    written: dict[str, Any] = field(repr=False, hash=False)


def parse_spec(name: str, fields: Mapping[str, Any]) -> ProviderSpec:
    """Checks the fields of `PUT /providers/{name}`."""
    kind_name = _kind_name(fields, "smtp")
    kind = find_kind(kind_name)
    flat = _known_fields(kind_name, fields)
    _, settings, common = check_all(
        partial(check_name, name),
        partial(_read_settings, kind, flat),
        partial(_read_common_fields, kind, flat),
    )
    spec = ProviderSpec(
        name=name,
        kind=kind_name,
        settings=settings,
        written=nest({key: value for key, value in flat.items() if value is not None}),
        **common,
    )
    with _as_invalid_request(kind, settings):
        kind.create(Setup(name=name, settings=settings, connections=spec.connections))
    return spec


def message_settings(kind: ProviderKind) -> list[Setting]:
    """The limits and signing that every provider takes.

    A plug-in may have used one of these names first. It keeps the name, and its kind's default
    then applies.
    """
    taken = {setting.name.partition(".")[0] for setting in kind.settings}
    settings = (
        Setting(
            "max_recipients",
            "Most recipients at once",
            "integer",
            default=kind.max_recipients,
            help="Mail to more is sent in groups. 0 is no limit.",
        ),
        Setting(
            "max_bytes",
            "Largest message, in bytes",
            "integer",
            default=kind.max_bytes,
            help="Larger mail goes to the next provider, or fails. 0 is no limit.",
        ),
        Setting(
            "dkim",
            "Sign with DKIM",
            "boolean",
            default=kind.dkim,
            help="Where the sender's domain has a key. Leave it off if the provider rewrites mail.",
        ),
    )
    return [setting for setting in settings if setting.name not in taken]


def parse_boot_spec(
    name: str, fields: Mapping[str, Any], environ: Mapping[str, str]
) -> ProviderSpec:
    """Checks a TOML table, where a secret `X` may be given as `X_env` or `X_file`."""
    kind = find_kind(_kind_name(fields, "smtp"))
    flat = with_secrets_fetched(flatten(kind, fields), _secret_names(kind), environ)
    return parse_spec(name, flat)


def merge_fields(old: ProviderSpec, changes: Mapping[str, Any], *, replace: bool) -> dict[str, Any]:
    """The fields after a PUT (`replace`) or a PATCH, for `parse_spec`.

    A secret that is left out is kept. If the host or another `directs_secrets` setting changes, the
    secret must be given again.
    """
    kind_name = _kind_name(changes, "smtp" if replace else old.kind)
    kind, old_kind = find_kind(kind_name), find_kind(old.kind)
    before = flatten(old_kind, old.written)
    stored = {name: before.pop(name) for name in _secret_names(old_kind) if name in before}
    allowed = _field_names(kind)
    # A name that is a plug-in's own in only one of the two kinds means something else in the other.
    unlike = {s.name for s in message_settings(kind)} ^ {s.name for s in message_settings(old_kind)}
    merged = {} if replace else {n: before[n] for n in before if n in allowed and n not in unlike}
    merged |= _known_fields(kind_name, changes)
    kept = {
        name: value
        for name, value in stored.items()
        if value and name in allowed - unlike - merged.keys() and _has_its_object(name, merged)
    }
    if kept:
        after = _read_settings(kind, merged | kept)
        moved = ["kind"]
        if kind_name == old.kind:
            directing = (setting.name for setting in kind.settings if setting.directs_secrets)
            moved = [name for name in directing if after[name] != old.settings[name]]
        if moved:
            raise InvalidRequestError(
                f"{', '.join(kept)}: must be given again, or set to null, because "
                f"{' and '.join(moved)} changed; a stored secret is never sent to a changed host"
            )
    return nest({name: value for name, value in (merged | kept).items() if value is not None})


def with_secret(spec: ProviderSpec, name: str, value: str) -> ProviderSpec:
    kind = find_kind(spec.kind)
    if name not in _secret_names(kind):
        raise InvalidRequestError(f"{name}: not a secret of a {spec.kind} provider")
    written = nest(flatten(kind, spec.written) | {name: value})
    return dataclasses.replace(spec, settings={**spec.settings, name: value}, written=written)


def public_fields(spec: ProviderSpec) -> dict[str, Any]:
    """The values in effect, with only the names of the secrets. It is a valid body for a PUT."""
    kind = find_kind(spec.kind)
    shown = nest({s.name: _shown(s, spec.settings[s.name]) for s in kind.settings if not s.secret})
    for name, value in shown.items():
        if isinstance(value, dict) and all(member is None for member in value.values()):
            in_use = any(
                v is not None for n, v in spec.settings.items() if n.startswith(f"{name}.")
            )
            shown[name] = value if in_use else None
    return {
        "kind": spec.kind,
        **shown,
        "connections": spec.connections,
        "rate": str(spec.rate) if spec.rate else kind.rate and _NO_RATE,
        "order": spec.order,
        "from_domains": list(spec.from_domains),
        "enabled": spec.enabled,
        **{s.name: _shown_limit(s, getattr(spec, s.name)) for s in message_settings(kind)},
        "secrets_set": [name for name in _secret_names(kind) if spec.settings[name] is not None],
    }


def create_provider(
    spec: ProviderSpec, clock: Clock, save_secret: Callable[[str, str], Awaitable[None]]
) -> Provider:
    kind = find_kind(spec.kind)
    setup = Setup(
        name=spec.name,
        settings=spec.settings,
        connections=spec.connections,
        clock=clock,
        save_secret=save_secret,
    )
    with _as_invalid_request(kind, spec.settings):
        return kind.create(setup)


def _kind_name(fields: Mapping[str, Any], default: str) -> str:
    if not isinstance(fields, Mapping):
        raise InvalidRequestError("a provider's settings must be an object")
    return str(read_value(Setting("kind", "", default="smtp"), fields.get("kind", default)))


def _field_names(kind: ProviderKind) -> set[str]:
    return {*_COMMON, *(setting.name for setting in (*kind.settings, *message_settings(kind)))}


def _secret_names(kind: ProviderKind) -> list[str]:
    return [setting.name for setting in kind.settings if setting.secret]


def _known_fields(kind_name: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    kind = find_kind(kind_name)
    allowed = _field_names(kind)
    flat = flatten(kind, fields)
    for name in flat:
        if name not in allowed and name not in _READ_ONLY:
            shown = redact(name[:100], ())
            raise InvalidRequestError(f"{shown}: unknown field for the kind {kind_name}")
    return {name: value for name, value in flat.items() if name in allowed}


def _has_its_object(name: str, flat: Mapping[str, Any]) -> bool:
    """False for `oauth2.client_secret` when there is no `oauth2` any more."""
    parent, dot, _ = name.rpartition(".")
    return not dot or any(key.startswith(parent + dot) for key in flat)


def _read_settings(kind: ProviderKind, flat: Mapping[str, Any]) -> dict[str, Any]:
    values = check_all(*(partial(read_value, s, flat.get(s.name)) for s in kind.settings))
    settings = {s.name: value for s, value in zip(kind.settings, values, strict=True)}
    with _as_invalid_request(kind, settings):
        settings |= kind.derive(settings)
    check_all(*(partial(_require, s.name, settings[s.name]) for s in kind.settings if s.required))
    return settings


def _require(name: str, value: object) -> None:
    if value is None:
        raise InvalidRequestError(f"{name}: this field is required", name="missing_required_field")


def _read_common_fields(kind: ProviderKind, flat: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of `ProviderSpec` that every kind has."""
    rate = kind.rate if flat.get("rate") in (None, "") else flat["rate"]
    own = {s.name: s for s in message_settings(kind)}

    def given(name: str) -> dict[str, Any]:
        return {name: read_value(own[name], flat.get(name))} if name in own else {}

    readers: dict[str, Callable[[], object]] = {
        "connections": partial(
            _read_integer, flat, "connections", kind.connections, 1, _MOST_CONNECTIONS
        ),
        "rate": lambda: None if rate in (None, _NO_RATE) else Rate.parse(rate),
        "order": partial(_read_integer, flat, "order", 0, -1_000_000, 1_000_000),
        "from_domains": partial(_read_domains, flat.get("from_domains")),
        "enabled": partial(
            read_value, Setting("enabled", "", "boolean", default=True), flat.get("enabled")
        ),
        "max_recipients": lambda: _read_limit(
            given("max_recipients"), "max_recipients", kind.max_recipients
        ),
        "max_bytes": lambda: _read_limit(given("max_bytes"), "max_bytes", kind.max_bytes),
        "dkim": lambda: given("dkim").get("dkim", kind.dkim),
    }
    return dict(zip(readers, check_all(*readers.values()), strict=True))


def _read_integer(flat: Mapping[str, Any], name: str, default: int, least: int, most: int) -> int:
    value: int = read_value(Setting(name, "", "integer", default=default), flat.get(name))
    if not least <= value <= most:
        raise InvalidRequestError(f"{name}: must be from {least} to {most}")
    return value


def _read_limit(given: Mapping[str, Any], name: str, default: int | None) -> int | None:
    if given.get(name) is None:
        return default
    return _read_integer(given, name, 0, 0, _HIGHEST_LIMIT) or None


def _read_domains(value: Any) -> tuple[str, ...]:
    if value is None:
        return ()
    if not isinstance(value, list | tuple) or not all(isinstance(item, str) for item in value):
        raise InvalidRequestError('from_domains: must be a list such as ["example.com"]')
    if len(value) > _MOST_DOMAINS:
        raise InvalidRequestError(f"from_domains: at most {_MOST_DOMAINS} are allowed")
    return tuple(dict.fromkeys(ascii_domain(item.strip(), "from_domains") for item in value))


def _shown(setting: Setting, value: Any) -> Any:
    if setting.type == "duration" and value is not None:
        return format_duration(round(value * SECOND))
    return value


def _shown_limit(setting: Setting, value: Any) -> Any:
    """Shows "no limit" as 0, because a PUT of null would restore the kind's default limit."""
    return 0 if value is None and setting.default else value


@contextmanager
def _as_invalid_request(kind: ProviderKind, settings: Mapping[str, Any]) -> Iterator[None]:
    """Turns any exception from a plug-in into an `InvalidRequestError`, with secrets hidden."""
    try:
        yield
    except Exception as error:
        message = str(error)
        if not isinstance(error, ValueError):
            message = f"kind: the plug-in failed: {type(error).__name__}: {error}"
        # One of our own errors is safe as it is, and hiding a password such as "password" in it
        # would hide the name of the field.
        if not isinstance(error, InvalidRequestError):
            secrets = [str(settings[name]) for name in _secret_names(kind) if settings[name]]
            message = redact(message, secrets)
        raise InvalidRequestError(message) from None
