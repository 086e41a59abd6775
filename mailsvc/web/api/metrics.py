"""Metrics for Prometheus."""

from litestar import Response, get

from mailsvc.web.access import Access
from mailsvc.web.api.base import ApiController, Mail


class MetricsController(ApiController):
    path = "/metrics"
    tags = ("Operations",)

    @get(access=Access.READ, media_type="text/plain")
    async def get_metrics(self, mail: Mail) -> Response[bytes]:
        """Figures for all processes together, in Prometheus's text format."""
        return Response(await mail.metrics.exposition(), media_type="text/plain; version=0.0.4")
