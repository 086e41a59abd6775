"""Makes TLS clients accept the same certificates on every version of Python."""

import ssl


def client_context(ca_file: str | None = None) -> ssl.SSLContext:
    """Trusts the authorities in `ca_file`, or else the system's."""
    return with_uniform_checks(ssl.create_default_context(cafile=ca_file))


def with_uniform_checks(context: ssl.SSLContext) -> ssl.SSLContext:
    """Python 3.13 turned on both of these flags. The chain, dates and name are always checked."""
    # Strict checks refuse an authority with no key usage, as `openssl req -x509` makes.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # A trusted certificate need not be a root.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context
