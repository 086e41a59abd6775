"""The table of settings: each field of `Config` and `CurrentSettings` declares one.

Arguments, `MAILSVC_` variables and TOML keys are read from these entries (`boot.py`). So are the
settings that change with no restart (`live.py`), their API schema and the console's form.
"""

# ruff: noqa: RUF009 - `_boot` and `_live` return dataclass fields.

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta

from mailsvc.mime.addresses import display, parse_address
from mailsvc.model import values
from mailsvc.model.brand import DEFAULT_COLOR, Brand
from mailsvc.model.times import parse_duration

Source: TypeAlias = Literal["argument", "environment", "file", "default", "saved"]
#: Docker's env files keep the quotes round a value. Most readers then refuse it and say why.
#: "warn" is for a reader that would accept it, "refuse" for a value that is only parsed later.
Quotes: TypeAlias = Literal["warn", "refuse"] | None


@dataclass(frozen=True, kw_only=True)
class Setting:
    #: Checks a value, which may be text, and returns it in its normal form.
    read: values.Reader
    default: Any = None
    quotes: Quotes = None
    #: Whether `NAME_file` may name a file that holds the value.
    from_file: bool = False


@dataclass(frozen=True)
class Group:
    """A section of the console's settings page."""

    title: str
    help: str = ""


@dataclass(frozen=True, kw_only=True)
class LiveSetting(Setting):
    """A setting that can also be saved while the service runs."""

    #: The value's type in JSON, with its limits, for the API's schema.
    type: Any
    group: Group
    label: str
    help: str
    control: Literal["text", "color", "switch", "list"] = "text"
    placeholder: str | None = None
    #: Turns the value as saved and shown into the attribute of `CurrentSettings`.
    convert: values.Reader = lambda value, name: value


@dataclass(frozen=True)
class Declared:
    """A value as the operator gave it at boot."""

    value: Any = field(repr=False)
    source: Source
    #: What they called it, for error messages.
    label: str


def _boot(read: values.Reader, default: Any = None, *, secret: bool = False, **entry: Any) -> Any:
    setting = Setting(read=read, default=default, **entry)
    return field(default_factory=lambda: default, repr=not secret, metadata={"setting": setting})


def _live(read: values.Reader, default: Any, *, name: str | None = None, **entry: Any) -> Any:
    """`name` is for a setting whose name cannot be the field's."""
    setting = LiveSetting(read=read, default=default, **entry)
    return field(metadata={"setting": setting, "name": name})


def _retention(default: str, label: str, help: str) -> Any:
    """A duration such as `7d`, which is used in milliseconds."""
    return _live(
        values.duration,
        default,
        type=str,
        group=RETENTION,
        label=label,
        help=help,
        convert=parse_duration,
    )


def _sender(value: Any, name: str) -> str | None:
    written = "" if value is None else values.text(value, name)
    return display(parse_address(written, name)) if written else None


@dataclass(frozen=True, kw_only=True)
class Config:
    """The settings that are fixed at boot."""

    data_dir: Path = _boot(values.path, Path("data"), quotes="warn")
    database_url: str | None = _boot(values.text, secret=True, from_file=True, quotes="refuse")
    admin_key: str | None = _boot(values.key, secret=True, from_file=True, quotes="warn")
    secret_key: str | None = _boot(values.key, secret=True, from_file=True, quotes="warn")
    smtp_url: tuple[str, ...] = _boot(values.urls, (), secret=True, from_file=True, quotes="refuse")
    providers: Mapping[str, Mapping[str, Any]] = _boot(values.tables("providers"), {}, secret=True)
    bounce_mailboxes: Mapping[str, Mapping[str, Any]] = _boot(
        values.tables("bounce_mailboxes"), {}, secret=True
    )
    topics: Mapping[str, Mapping[str, Any]] = _boot(values.tables("topics"), {})
    tenants: Mapping[str, Mapping[str, Any]] = _boot(values.tables("tenants"), {})
    allow_recipients: tuple[str, ...] | None = _boot(values.words_or_all, quotes="refuse")
    lease_seconds: float = _boot(values.seconds, 30)
    max_idle_seconds: float = _boot(values.seconds, 30)
    shutdown_seconds: float = _boot(values.seconds, 20)
    maintenance_seconds: float = _boot(values.seconds, 3600)
    public_url: str | None = _boot(values.base_url)
    templates_dir: Path | None = _boot(values.path, quotes="warn")
    smtp_listen: tuple[str, int] | None = _boot(values.host_and_port_or_off)
    smtp_tls_cert: Path | None = _boot(values.path, quotes="warn")
    smtp_tls_key: Path | None = _boot(values.path, quotes="warn")
    smtp_require_tls: bool | None = _boot(values.boolean)
    smtp_trust: tuple[values.Network, ...] = _boot(values.networks, ())
    webhook_allow: tuple[values.Network, ...] = _boot(values.networks, ())
    chat_allow: tuple[str, ...] = _boot(values.words, (), quotes="warn")
    trusted_proxies: tuple[values.Network, ...] = _boot(values.networks, ())
    max_streams: int = _boot(values.count, 5000)
    log_level: str = _boot(values.one_of("debug", "info", "warning", "error"), "info")
    log_format: str = _boot(values.one_of("text", "json"), "text")

    #: The live settings that were given at boot, not yet checked.
    live: Mapping[str, Declared] = field(default_factory=dict)
    #: Where a provider table's `password_env` and the like are looked up.
    environ: Mapping[str, str] = field(default_factory=dict, repr=False)


DELIVERY = Group("Delivery")
SENDING = Group("Sending", "Defaults for every message.")
BRAND = Group("Brand", "Shown in the built-in templates and on recipients' pages.")
BROWSERS = Group("Browsers", "For the inbox widget, and the other routes under /me.")
RETENTION = Group(
    "Retention",
    "How long finished work is kept, such as 12h or 30d. Nothing unfinished is deleted.",
)


@dataclass(frozen=True, kw_only=True)
class CurrentSettings:
    """The live settings, with the values now in force. The console shows them in this order."""

    queue_delivery: bool = _live(
        values.boolean,
        True,
        type=bool,
        group=DELIVERY,
        label="Queued delivery",
        help="Whether new mail is queued, or delivered inline.",
        control="switch",
    )
    sender: str | None = _live(
        _sender,
        None,
        name="from",
        type=str | None,
        group=SENDING,
        label="Default sender",
        help="For mail that names none.",
        placeholder="Shop <shop@example.com>",
    )
    retries: int = _live(
        values.count,
        300,
        type=Annotated[int, Meta(ge=0, le=values.LARGEST_COUNT)],
        group=SENDING,
        label="Retries",
        help="Attempts after the first. 300 last about a day.",
    )
    timezone: str = _live(
        values.timezone,
        "UTC",
        type=str,
        group=SENDING,
        label="Time zone",
        help="An IANA name, for recipients who have none and for the times in the console.",
    )
    brand_name: str = _live(
        values.text_up_to(100),
        "",
        type=Annotated[str, Meta(max_length=100)] | None,
        group=BRAND,
        label="Brand name",
        help="Your product's or company's name.",
        quotes="warn",
    )
    brand_logo_url: str = _live(
        values.web_url_or_empty,
        "",
        type=str | None,
        group=BRAND,
        label="Logo URL",
        help="An http or https URL.",
        placeholder="https://example.com/logo.png",
    )
    brand_color: str = _live(
        values.color,
        DEFAULT_COLOR,
        type=Annotated[str, Meta(pattern=f"^{values.COLOR}$")],
        group=BRAND,
        label="Colour",
        help=f"For buttons and links, such as {DEFAULT_COLOR}.",
        control="color",
    )
    cors_origins: Sequence[str] = _live(
        values.origins,
        (),
        type=Annotated[list[str], Meta(max_length=values.MOST_ORIGINS)] | str | None,
        group=BROWSERS,
        label="Allowed sites",
        help="The origins whose pages may call /me, comma-separated. * allows any.",
        placeholder="https://app.example.com",
        control="list",
    )
    keep_jobs: int = _retention("7d", "Finished jobs", "How long finished jobs are kept.")
    keep_content: int = _retention(
        "30d", "Bodies and attachments", "How long the content of a finished email is kept."
    )
    keep_emails: int = _retention(
        "90d", "Emails and notifications", "How long their records are kept."
    )

    @cached_property
    def brand(self) -> Brand:
        return Brand(self.brand_name, self.brand_logo_url, self.brand_color)


def _entries(table: type[Config | CurrentSettings]) -> dict[str, Any]:
    declared = (f for f in fields(table) if f.metadata)
    return {f.metadata.get("name") or f.name: f.metadata["setting"] for f in declared}


BOOT: Mapping[str, Setting] = _entries(Config)
LIVE: Mapping[str, LiveSetting] = _entries(CurrentSettings)
SETTINGS: Mapping[str, Setting] = {**BOOT, **LIVE}
#: Every name that an argument, a variable or a TOML key may have.
NAMES = (*SETTINGS, *(f"{name}_file" for name, entry in SETTINGS.items() if entry.from_file))


def current_settings(in_force: Mapping[str, Any]) -> CurrentSettings:
    """`in_force` has each live setting's value, as its reader returned it."""
    attributes = zip(fields(CurrentSettings), LIVE.items(), strict=True)
    return CurrentSettings(
        **{f.name: entry.convert(in_force[name], name) for f, (name, entry) in attributes}
    )
