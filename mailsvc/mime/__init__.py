"""Email as bytes: addresses, writing and reading messages, bounces and DKIM. It does no I/O."""
