"""Who must use TLS and who may send without a key, and the certificate that is offered."""

import logging
import ssl
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import TypeAlias

from mailsvc.config.settings import Config
from mailsvc.model.errors import ConfigError
from mailsvc.model.logs import log

Peer: TypeAlias = IPv4Address | IPv6Address

_CERT, _KEY = "MAILSVC_SMTP_TLS_CERT", "MAILSVC_SMTP_TLS_KEY"
#: By IP version, the prefix of the widest private network: 10.0.0.0/8 and fc00::/7.
_WIDEST = {4: 8, 6: 7}


class IngressPolicy:
    """Raises `ConfigError` for settings that would be unsafe, or that no client could meet."""

    def __init__(self, config: Config, bound: Peer) -> None:
        self._require_tls = config.smtp_require_tls
        self._trusted = config.smtp_trust
        for network in self._trusted:
            if network.prefixlen < _WIDEST[network.version]:
                raise ConfigError(
                    f"MAILSVC_SMTP_TRUST: {network} would make an open relay; "
                    "name only your own networks"
                )
        cert, key = config.smtp_tls_cert, config.smtp_tls_key
        if key and not cert:
            raise ConfigError(f"{_KEY} is set, so set {_CERT} too")
        if not cert and self.needs_tls(bound):
            raise ConfigError(
                f"the SMTP ingress on {bound} requires STARTTLS: set {_CERT} and {_KEY}, "
                "or MAILSVC_SMTP_REQUIRE_TLS=false on a network that you trust"
            )
        self.certificate = Certificate(cert, key) if cert else None

    def needs_tls(self, peer: Peer) -> bool:
        return not peer.is_loopback if self._require_tls is None else self._require_tls

    def trusts(self, peer: Peer) -> bool:
        return any(peer in network for network in self._trusted)


class Certificate:
    """With no `key`, the key is in the certificate's file."""

    def __init__(self, cert: Path, key: Path | None) -> None:
        self._files = {_CERT: cert, _KEY: key or cert}
        self._stamp = self._read_stamp()
        self.context = self._load()

    def renewed(self) -> ssl.SSLContext:
        """Reads the files again if they have changed, so that a renewal needs no restart."""
        if (stamp := self._read_stamp()) != self._stamp:
            self._stamp = stamp
            try:
                self.context = self._load()
            except ConfigError as error:
                log(logging.WARNING, "the old SMTP certificate is kept", error=error.message)
        return self.context

    def _read_stamp(self) -> list[tuple[int, int]]:
        try:
            stats = [file.stat() for file in self._files.values()]
        except OSError:
            return []
        return [(stat.st_mtime_ns, stat.st_size) for stat in stats]

    def _load(self) -> ssl.SSLContext:
        for name, file in self._files.items():
            try:
                file.open("rb").close()
            except OSError as error:
                raise ConfigError(f"{name}: cannot read {file}: {error.strerror}") from None
        cert, key = self._files.values()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            # With no password given, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(cert, key, password=b"")
        except OSError as error:
            if getattr(error, "reason", None) == "KEY_VALUES_MISMATCH":
                raise ConfigError(f"{_KEY}: {key} is not the key of {cert}") from None
            raise ConfigError(
                f"{_CERT} ({cert}) must hold a certificate, and {_KEY} ({key}) its key, "
                "both as PEM with no passphrase"
            ) from None
        return context


def peer_of(host: str) -> Peer:
    address = ip_address(host.partition("%")[0])
    return (address.ipv4_mapped if isinstance(address, IPv6Address) else None) or address
