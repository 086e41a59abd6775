"""Reads one request header."""

from typing import Any

from litestar import Request


def header(request: Request[Any, Any, Any], name: bytes) -> str | None:
    return request.headers.get(name.decode())
