"""API keys, the audit trail, metrics and erasure."""

from litestar.response.base import ASGIResponse

from mailsvc.config.audit import AuditEntry, AuditFilter
from mailsvc.model.paging import Deleted, Page, Paging
from mailsvc.operations.erasure.erase import Erasure, ErasureRequest
from mailsvc.operations.keys import ApiKey, IssuedKey, KeyChange, KeyRequest, Rotation
from mailsvc.web.access import Access
from mailsvc.web.api.route import Call, Routes

routes = Routes("Operations")


@routes.add("GET /api-keys", Access.ADMIN, query=Paging)
async def list_keys(call: Call) -> Page[ApiKey]:
    """List API keys, newest first, without their tokens."""
    return await call.mail.keys.list(**call.query())


@routes.add("POST /api-keys", Access.ADMIN, body=KeyRequest)
async def create_key(call: Call) -> IssuedKey:
    """Make an API key. Its token is shown this once."""
    return await call.mail.keys.create(caller=call.caller, **await call.fields())


@routes.add("GET /api-keys/{id}", Access.ADMIN)
async def get_key(call: Call) -> ApiKey:
    """Read an API key, without its token."""
    return await call.mail.keys.get(call["id"])


@routes.add("PATCH /api-keys/{id}", Access.ADMIN, body=KeyChange)
async def update_key(call: Call) -> ApiKey:
    """Change a key's name or rate limit."""
    return await call.mail.keys.update(call["id"], caller=call.caller, **await call.fields())


@routes.add("POST /api-keys/{id}/rotate", Access.ADMIN, body=Rotation)
async def rotate_key(call: Call) -> IssuedKey:
    """Give a key a new token. The old one works for `grace`, or stops at once."""
    return await call.mail.keys.rotate(call["id"], caller=call.caller, **await call.fields())


@routes.add("DELETE /api-keys/{id}", Access.ADMIN)
async def revoke_key(call: Call) -> Deleted:
    """Revoke a key, in every process."""
    return await call.mail.keys.revoke(call["id"], caller=call.caller)


@routes.add("GET /audit", Access.ADMIN, query=AuditFilter)
async def list_audit(call: Call) -> Page[AuditEntry]:
    """List who changed settings, providers, templates and keys, newest first."""
    return await call.mail.audit.list(**call.query())


@routes.add("GET /metrics", Access.READ)
async def metrics(call: Call) -> ASGIResponse:
    """Figures for all processes together, in Prometheus's text format."""
    body = await call.mail.metrics.exposition()
    return ASGIResponse(body=body, media_type="text/plain; version=0.0.4")


@routes.add("POST /erasures", Access.ADMIN, body=ErasureRequest)
async def erase(call: Call) -> Erasure:
    """Erase all that is held on one address or recipient. It cannot be undone."""
    return await call.mail.erasures.erase(caller=call.caller, **await call.fields())
