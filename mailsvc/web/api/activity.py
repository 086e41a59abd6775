"""What happened to one person, for those who answer "why didn't they get it?"."""

from litestar import get

from mailsvc.operations.activity import ActivityFilter, ActivityPage
from mailsvc.web.access import Access
from mailsvc.web.api.base import ApiController, CurrentCaller, Mail
from mailsvc.web.api.bodies import keywords
from mailsvc.web.api.query import Query, query


class ActivityController(ApiController):
    path = "/activity"
    tags = ("Recipients",)

    @get(access=Access.SUPPORT, dependencies={"filters": query(ActivityFilter)})
    async def list_activity(
        self, mail: Mail, caller: CurrentCaller, filters: Query[ActivityFilter]
    ) -> ActivityPage:
        """List a person's emails, notifications, suppression and unsubscribes, newest first."""
        return await mail.activity.list(caller=caller, **keywords(filters))

    field_descriptions = {ActivityFilter: {"to": "An address, or a recipient's id."}}
