"""The figures: what became of the mail, over time and by template, topic, provider or tenant."""

from litestar import Controller, get
from litestar.params import FromQuery
from litestar.response import Template

from mailsvc.operations.stats.admin import total_of
from mailsvc.operations.stats.metrics import SPANS
from mailsvc.web.console.auth import READ
from mailsvc.web.console.chart import lay_out
from mailsvc.web.console.requests import ConsoleRequest, Mail, filled
from mailsvc.web.console.responses import page, url


class StatsController(Controller):
    @get("/stats", opt=READ)
    async def show(
        self,
        request: ConsoleRequest,
        mail: Mail,
        span: FromQuery[str] = "30d",
        by: FromQuery[str] = "template",
        tenant: FromQuery[str | None] = None,
    ) -> Template:
        buckets = await mail.metrics.buckets(span, tenant)
        asked = filled(by=by, tenant=tenant)
        rows = (await mail.stats.get(since=buckets[0].start, caller=request.user, **asked)).data
        return page(
            request,
            "stats",
            url("stats"),
            span=span,
            spans=SPANS,
            by=by,
            since=buckets[0].start.strftime("%Y-%m-%dT%H:%M:%SZ"),
            total=total_of(buckets),
            chart=lay_out(buckets, mail.settings.current.timezone),
            rows=rows[::-1] if by in ("hour", "day") else rows,
        )
