"""`/docs` and the OpenAPI document. They need no key, and are built when first asked for."""

import asyncio
from functools import cache, lru_cache
from typing import Any

import msgspec
from litestar import Controller, MediaType, Request, get

from mailsvc.model.shipped import shipped
from mailsvc.web.sub_path import prefix_of


class DocsController(Controller):
    response_headers = {
        "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src data:",
        "X-Content-Type-Options": "nosniff",
    }

    @get("/docs", media_type=MediaType.HTML)
    async def get_page(self, request: Request[Any, Any, Any]) -> bytes:
        prefix = prefix_of(request.scope, request.app.state.mail.config.public_url)
        return await asyncio.to_thread(_page, prefix)

    @get("/docs/reference.css", media_type=MediaType.CSS)
    async def get_stylesheet(self) -> bytes:
        return await asyncio.to_thread(_stylesheet)

    @get(["/docs/openapi.json", "/openapi.json"], media_type=MediaType.JSON)
    async def get_document(self) -> bytes:
        return await asyncio.to_thread(_document)


@cache
def _document() -> bytes:
    from mailsvc.web.api.openapi import openapi_document

    return msgspec.json.encode(openapi_document())


@lru_cache(maxsize=4)
def _page(prefix: str) -> bytes:
    from mailsvc.web.reference import render_reference

    return render_reference(msgspec.json.decode(_document()), prefix).encode()


@cache
def _stylesheet() -> bytes:
    return (shipped("templates") / "docs" / "reference.css").read_bytes()
