"""Probes for a supervisor or load balancer."""

from mailsvc.model.errors import UnavailableError
from mailsvc.web.access import Access
from mailsvc.web.api.route import Call, Routes

routes = Routes("Health")


@routes.add("GET /healthz", Access.PUBLIC)
async def healthz(call: Call) -> dict[str, str]:
    """The process is running."""
    return {"status": "ok"}


@routes.add("GET /readyz", Access.PUBLIC)
async def readyz(call: Call) -> dict[str, str]:
    """The database answers, and takes writes."""
    try:
        await call.mail.ping()
    except UnavailableError:
        # Anyone may ask, so the cause, which can name hosts, is left out.
        raise UnavailableError("the database does not answer") from None
    try:
        await call.mail.check_ready()
    except UnavailableError:
        raise UnavailableError("the database does not take writes") from None
    return {"status": "ready"}
