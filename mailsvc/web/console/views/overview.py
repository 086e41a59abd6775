"""The first page: how mail is flowing, and what needs a person."""

from litestar.response.base import ASGIResponse

from mailsvc.operations.stats.overview import SPANS
from mailsvc.web.access import Access
from mailsvc.web.console.chart import lay_out
from mailsvc.web.console.page import Pages
from mailsvc.web.console.visit import Visit

pages = Pages()


@pages.get("/", Access.READ)
async def overview(visit: Visit) -> ASGIResponse:
    mail = visit.mail
    figures = await mail.metrics.overview(visit.query["span"] or "24h")
    return visit.show(
        "overview",
        figures=figures,
        spans=SPANS,
        chart=lay_out(figures, mail.settings.current.timezone),
        stranded=await mail.queue.stranded(),
        providers=(await mail.providers.list()).data,
        delivery=mail.settings.get()["queue_delivery"],
    )
