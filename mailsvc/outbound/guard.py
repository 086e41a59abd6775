"""The SSRF guard: which URLs and IP addresses a user may make the service connect to.

A URL may hold a secret, so no error repeats one.
"""

import base64
import contextlib
import re
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from urllib.parse import quote, unquote_to_bytes, urlsplit

from mailsvc.model.errors import InvalidRequestError

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

# From IANA's special-purpose registries (RFC 6890). Spelt out, because what `ipaddress` calls
# global differs between Python releases. The first match names the address.
_KINDS = {
    "an unspecified": "0.0.0.0/8 ::/128",
    "a loopback": "127.0.0.0/8 ::1/128",
    "a private": "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 fc00::/7 fec0::/10",
    "a link-local": "169.254.0.0/16 fe80::/10",
    "a carrier-grade NAT": "100.64.0.0/10",
    "a multicast": "224.0.0.0/4 ff00::/8",
    "a cloud platform": "168.63.129.16/32",  # Azure's host agent, in public space
    # These carry an IPv4 address inside, which may be any of the above.
    "an IPv4-mapped": "::ffff:0:0/96",
    "a NAT64": "64:ff9b::/96 64:ff9b:1::/48",
    "a 6to4": "2002::/16 192.88.99.0/24",
    "a Teredo": "2001::/32",
    "a documentation": "192.0.2.0/24 198.51.100.0/24 203.0.113.0/24 2001:db8::/32 3fff::/20",
    # The last three are all that lies outside global unicast, 2000::/3 (RFC 4291 §2.4).
    "a reserved": "192.0.0.0/24 198.18.0.0/15 240.0.0.0/4 2001::/23 ::/3 4000::/2 8000::/1",
}
_REFUSED = [(ip_network(cidr), kind) for kind, cidrs in _KINDS.items() for cidr in cidrs.split()]
URL_CHARACTERS = 4096

_PORTS = {"http": 80, "https": 443}
_UNWRITABLE = re.compile(r"[\x00-\x20\x7f-\x9f\\\ud800-\udfff]")
_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}\.?")
_LOCALHOST = (IPv4Address("127.0.0.1"), IPv6Address("::1"))


def why_refused(address: Address, allow: Sequence[Network]) -> str | None:
    """None if `address` is public or inside `allow`; else words such as "a private address"."""
    if any(address in network for network in allow):
        return None
    return next((f"{kind} address" for network, kind in _REFUSED if address in network), None)


def explain_refusal(kind: str) -> str:
    """The sentence that tells a user what to do about an answer of `why_refused`."""
    return f"the host is {kind}; to permit it, add its network to MAILSVC_WEBHOOK_ALLOW"


@dataclass(frozen=True, slots=True)
class Target:
    """An http or https URL taken apart once, so that checker and client can't read it two ways."""

    scheme: str
    #: In ASCII and lower case, with no brackets.
    host: str
    port: int
    path_and_query: str = field(repr=False)
    #: The `Authorization` header for the URL's user and password, if it has any.
    authorization: str | None = field(repr=False)

    @property
    def host_header(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _PORTS[self.scheme] else f"{host}:{self.port}"


def check_url(url: str, field: str, allow: Sequence[Network]) -> None:
    """Raises a 422 naming `field` unless `url` is http or https and allowed. Call it on saving.

    No name is looked up here; `GuardedClient` checks what it resolves to at every send.
    """
    check_host(parse_url(url, field).host, field, allow)


def check_host(host: str, field: str, allow: Sequence[Network]) -> None:
    """Raises a 422 naming `field` if `host` is a refused address or localhost. Uses no DNS."""
    if (address := literal_address(host)) is not None:
        kind = why_refused(address, allow)
    elif host.lower().rstrip(".").rpartition(".")[2] == "localhost":  # RFC 6761 §6.3
        kind = why_refused(_LOCALHOST[0], allow) and why_refused(_LOCALHOST[1], allow)
    else:
        kind = None
    if kind:
        raise InvalidRequestError(f"{field}: {explain_refusal(kind)}")


def literal_address(host: str) -> Address | None:
    """The address that `host` spells, old forms such as `0x7f.1` included; None for a name."""
    with contextlib.suppress(ValueError):
        return ip_address(host.strip("[]"))
    with contextlib.suppress(OSError, ValueError):
        return IPv4Address(socket.inet_aton(host.removesuffix(".")))
    return None


def parse_url(url: str, field: str) -> Target:
    """Takes `url` apart, or raises a 422 naming `field`. It does not check the host's address."""
    url = url.strip()
    if len(url) > URL_CHARACTERS:
        raise InvalidRequestError(f"{field}: a URL may have at most {URL_CHARACTERS} characters")
    if not url.lower().startswith(("http://", "https://")):
        raise InvalidRequestError(f"{field}: the URL must start with https:// or http://")
    if _UNWRITABLE.search(url):
        raise InvalidRequestError(
            f"{field}: the URL holds a space, backslash or control character; percent-encode it"
        )
    try:
        parts = urlsplit(url)
        host = _ascii_host(parts.hostname or "")
        port = _PORTS[parts.scheme] if parts.port is None else parts.port
    except ValueError:
        host, port = "", 0
    if not (host and port):
        raise InvalidRequestError(f"{field}: the URL has no valid host and port")
    authorization = None
    if parts.username or parts.password:
        login = unquote_to_bytes(f"{parts.username or ''}:{parts.password or ''}")
        authorization = "Basic " + base64.b64encode(login).decode()  # RFC 7617 §2
    path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    return Target(parts.scheme, host, port, quote(path, safe="%/?:@!$&'()*+,;=[]"), authorization)


def _ascii_host(host: str) -> str:
    if ":" in host:
        return "" if "%" in host else str(IPv6Address(host))
    if not host.isascii():
        import idna

        host = idna.encode(host, uts46=True).decode()
    return host if len(host) <= 254 and _NAME.fullmatch(host) else ""
