"""The settings of an SMTP provider: what a preset declares, and whether the values fit together."""

import contextlib
import ipaddress
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mailsvc.mime.addresses import ascii_domain
from mailsvc.model.errors import InvalidRequestError
from mailsvc.providers import oauth2
from mailsvc.providers.contract import Setting

#: The ways to sign in with a password, in the order in which they are first tried.
MECHANISMS = ("plain", "login", "cram-md5")
_PORTS = {"starttls": 587, "tls": 465, "none": 25}
#: Underscores are no part of a domain name, but containers' names have them.
_HOST = re.compile(r"(?=.{1,254}$)[\w-]{1,63}(\.[\w-]{1,63})*\.?", re.ASCII)
_ADDRESS_LITERAL = re.compile(r"\[(IPv6:)?[0-9A-Fa-f:.]{2,45}\]")
AWS_REGION = r"[a-z]{2,4}(-[a-z]{1,20}){1,2}-[0-9]{1,2}"
_LONGEST_TIMEOUT = 600


@dataclass(frozen=True, slots=True, kw_only=True)
class Preset:
    """Defaults for one service. The operator can override each of them."""

    title: str
    description: str
    #: With `{region}` in it, the kind has a `region` setting.
    host: str | None = None
    tls: str = "starttls"
    username: str | None = None
    password_is_username: bool = False
    token_url: str | None = None
    connections: int = 8
    rate: str | None = None

    @property
    def is_regional(self) -> bool:
        return "{region}" in (self.host or "")


@dataclass(frozen=True, slots=True, kw_only=True)
class Server:
    """Where and how to connect."""

    host: str
    port: int
    tls: str
    username: str | None = field(repr=False)
    password: str | None = field(repr=False)
    auth: str
    grant: oauth2.Grant | None
    timeout: float
    ca_file: str | None
    tls_name: str | None
    ehlo: str | None
    pipelining: bool


def declare(preset: Preset) -> tuple[Setting, ...]:
    region = Setting(
        "region", "Region", required=True, directs_secrets=True, help="Such as eu-west-1."
    )
    return (
        *([region] if preset.is_regional else []),
        Setting(
            "host",
            "Host",
            required=preset.host is None,
            default=None if preset.is_regional else preset.host,
            directs_secrets=True,
        ),
        Setting(
            "port",
            "Port",
            "integer",
            directs_secrets=True,
            help="By default 587 for starttls, 465 for tls and 25 for none.",
        ),
        Setting(
            "tls",
            "Encryption",
            default=preset.tls,
            choices=tuple(_PORTS),
            directs_secrets=True,
            help="With none, the password and the mail travel in the clear.",
        ),
        Setting("username", "User name", default=preset.username),
        Setting("password", "Password", secret=True),
        *oauth2.SETTINGS,
        Setting("timeout", "Timeout", "duration", default="60s", help="For each reply."),
        Setting(
            "ca_file",
            "CA file",
            directs_secrets=True,
            help="A PEM file of certificates to trust instead of the system's.",
        ),
        Setting(
            "tls_name",
            "Certificate name",
            directs_secrets=True,
            help="The name that the server's certificate must have. By default the host.",
        ),
        Setting(
            "auth",
            "Sign-in mechanism",
            default="auto",
            choices=("auto", *MECHANISMS),
            help="How the password is sent. With auto, one that the server offers and accepts.",
        ),
        Setting("ehlo", "EHLO name", help="By default this machine's name or address."),
        Setting(
            "pipelining",
            "Pipelining",
            "boolean",
            default=True,
            help="Send commands in groups when the server offers it.",
        ),
    )


def derive(preset: Preset, settings: Mapping[str, Any]) -> dict[str, Any]:
    host, port, region = settings["host"], settings["port"], settings.get("region")
    if preset.host and region:
        if not re.fullmatch(AWS_REGION, region):
            raise InvalidRequestError("region: must be a region's code, such as eu-west-1")
        # A host that was read back and written again must not pin the old region.
        if host is None or re.fullmatch(preset.host.format(region=AWS_REGION), host):
            host = preset.host.format(region=region)
    return {
        "host": host and read_host(host, "host"),
        "tls_name": settings["tls_name"] and read_host(settings["tls_name"], "tls_name"),
        "port": _PORTS[settings["tls"]] if port is None else port,
    }


def read_server(preset: Preset, settings: Mapping[str, Any]) -> Server:
    username, password, ehlo = settings["username"], settings["password"], settings["ehlo"]
    if not 1 <= settings["port"] <= 65535:
        raise InvalidRequestError("port: must be from 1 to 65535")
    if settings["timeout"] > _LONGEST_TIMEOUT:
        raise InvalidRequestError("timeout: must be at most 10m")
    if ehlo and not (_HOST.fullmatch(ehlo) or _ADDRESS_LITERAL.fullmatch(ehlo)):
        raise InvalidRequestError("ehlo: must be a host name in ASCII, or like [192.0.2.1]")
    if username and not username.isprintable():
        raise InvalidRequestError("username: holds a line break or another invisible character")
    if preset.password_is_username:
        username = username or password
    grant = oauth2.read_grant(settings, preset.token_url)
    if grant and password:
        raise InvalidRequestError("password: give either it or oauth2; set the other to null")
    if (grant or password) and not username:
        unwanted = "oauth2" if grant else "password"
        raise InvalidRequestError(f"username: this field is required, unless {unwanted} is null")
    if username and not (grant or password):
        raise InvalidRequestError("password: this field, or oauth2, is required to sign in")
    if grant and settings["auth"] != "auto":
        raise InvalidRequestError("auth: must be auto with oauth2, which signs in by XOAUTH2")
    if settings["tls_name"] and settings["tls"] == "none":
        raise InvalidRequestError("tls_name: must be null when tls is none, which checks no name")
    if settings["ca_file"]:
        check_ca_file(settings["ca_file"])
    return Server(
        host=settings["host"],
        port=settings["port"],
        tls=settings["tls"],
        username=username,
        password=password,
        auth=settings["auth"],
        grant=grant,
        timeout=settings["timeout"],
        ca_file=settings["ca_file"],
        tls_name=settings["tls_name"],
        ehlo=ehlo,
        pipelining=settings["pipelining"],
    )


def is_full_name(name: str) -> bool:
    return "." in name and bool(_HOST.fullmatch(name))


def read_host(host: str, setting: str) -> str:
    host = host.strip()
    if host.isascii() and host.isprintable():
        with contextlib.suppress(ValueError):
            return str(ipaddress.ip_address(host.removeprefix("[").removesuffix("]")))
    if _HOST.fullmatch(host):
        return host.lower()
    try:
        return ascii_domain(host, setting)
    except InvalidRequestError:
        # Not shown, since people paste whole URLs here, password and all.
        raise InvalidRequestError(
            f"{setting}: must be a host name or an IP address, with no scheme or port"
        ) from None


def check_ca_file(path: str) -> None:
    try:
        if not Path(path).is_file():
            raise InvalidRequestError("ca_file: there is no such file")
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except ssl.SSLError:
        raise InvalidRequestError("ca_file: the file holds no PEM certificate") from None
    except OSError as error:
        raise InvalidRequestError(f"ca_file: the file cannot be read: {error.strerror}") from None
