"""The first page: how mail is flowing, and what needs attention."""

from litestar import Controller, get
from litestar.params import FromQuery
from litestar.response import Template

from mailsvc.operations.stats.metrics import SPANS
from mailsvc.web.console.auth import READ
from mailsvc.web.console.chart import lay_out
from mailsvc.web.console.requests import ConsoleRequest, Mail
from mailsvc.web.console.responses import page, url


class OverviewController(Controller):
    @get(opt=READ)
    async def overview(
        self, request: ConsoleRequest, mail: Mail, span: FromQuery[str] = "24h"
    ) -> Template:
        figures = await mail.metrics.overview(span)
        return page(
            request,
            "overview",
            url(),
            figures=figures,
            spans=[*SPANS][:3],
            chart=lay_out(figures.buckets, mail.settings.current.timezone),
            deferred=await mail.queue.deferred(),
            failing_webhooks=await mail.webhooks.failing(),
            stranded=await mail.queue.stranded(),
            providers=(await mail.providers.list()).data,
            delivery=mail.settings.get()["queue_delivery"],
        )
