"""Figures: statistics of the mail, and metrics for Prometheus."""

from litestar import Response, get

from mailsvc.operations.stats.admin import StatsFilter, StatsResult
from mailsvc.web.access import Access
from mailsvc.web.api.base import ApiController, CurrentCaller, Mail
from mailsvc.web.api.bodies import keywords
from mailsvc.web.api.query import Query, query


class MetricsController(ApiController):
    tags = ("Operations",)

    @get("/stats", access=Access.READ_STATS, dependencies={"filters": query(StatsFilter)})
    async def get_stats(
        self, mail: Mail, caller: CurrentCaller, filters: Query[StatsFilter]
    ) -> StatsResult:
        """Count emails and what became of them. The figures outlive retention."""
        return await mail.stats.get(caller=caller, **keywords(filters))

    @get("/metrics", access=Access.READ, media_type="text/plain")
    async def get_metrics(self, mail: Mail) -> Response[bytes]:
        """Figures for all processes together, in Prometheus's text format."""
        return Response(await mail.metrics.exposition(), media_type="text/plain; version=0.0.4")

    field_descriptions = {
        StatsFilter: {
            "by": "Hours and days are those of accepting the email, in UTC.",
            "since": "An RFC 3339 time, which is rounded down to the hour.",
            "until": "An RFC 3339 time, which is rounded up to the hour.",
        }
    }
