"""The audit trail."""

from litestar import get

from mailsvc.config.audit import AuditEntry, AuditFilter
from mailsvc.model.paging import Page
from mailsvc.web.api.base import ApiController, Mail
from mailsvc.web.api.bodies import keywords
from mailsvc.web.api.query import Query, query


class AuditController(ApiController):
    path = "/audit"
    tags = ("Operations",)

    @get(dependencies={"filters": query(AuditFilter)})
    async def list_entries(self, mail: Mail, filters: Query[AuditFilter]) -> Page[AuditEntry]:
        """List who changed settings, providers, templates and keys, newest first."""
        return await mail.audit.list(**keywords(filters))

    field_descriptions = {
        AuditFilter: {"action": "Such as `key.revoked`, or `key` for all that is done to keys."}
    }
