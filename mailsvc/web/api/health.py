"""Probes for a supervisor or load balancer."""

from litestar import get

from mailsvc.model.errors import (
    UnavailableError,
)
from mailsvc.web.access import Access
from mailsvc.web.api.base import ApiController, Mail


class HealthController(ApiController):
    tags = ("Health",)
    opt = {"access": Access.PUBLIC}

    @get("/healthz")
    async def check_alive(self) -> dict[str, str]:
        """The process is running."""
        return {"status": "ok"}

    @get("/readyz")
    async def check_ready(self, mail: Mail) -> dict[str, str]:
        """The database answers, and takes writes."""
        # This route needs no key, so the errors leave out their cause, which can name hosts.
        try:
            await mail.ping()
        except UnavailableError:
            raise UnavailableError("the database does not answer") from None
        try:
            await mail.check_ready()
        except UnavailableError:
            raise UnavailableError("the database does not take writes") from None
        return {"status": "ready"}
