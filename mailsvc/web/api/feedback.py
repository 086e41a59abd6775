"""Deliveries, bounces and complaints that are reported after an email was sent."""

from typing import Annotated, TypeAlias

from litestar import post
from litestar.params import Body, FromPath, JSONBody

from mailsvc.delivery.feedback import BouncePreview, BounceResult
from mailsvc.model import limits
from mailsvc.model.paging import Reference
from mailsvc.model.requests import FeedbackRequest
from mailsvc.web.api.base import ApiController, CurrentCaller, Mail
from mailsvc.web.api.bodies import BodyDTO, keywords

WholeMessage: TypeAlias = Annotated[
    bytes, Body(media_type="message/rfc822", schema_extra={"format": "binary"})
]


class FeedbackController(ApiController):
    tags = ("Email",)

    @post(
        "/emails/{id:str}/events",
        status_code=200,
        example={"type": "bounced", "permanent": True, "detail": "550 5.1.1"},
        most_bytes=limits.REQUEST_BYTES,
    )
    async def record_event(
        self, mail: Mail, caller: CurrentCaller, id: FromPath[str], data: JSONBody[FeedbackRequest]
    ) -> Reference:
        """Record a delivery, bounce or complaint that a provider reported later."""
        return await mail.feedback.record(id, caller=caller, **keywords(data))

    @post("/bounces", status_code=200, dto=BodyDTO, most_bytes=limits.REQUEST_BYTES)
    async def read_bounce(self, mail: Mail, data: WholeMessage) -> BounceResult:
        """Record a whole bounce or complaint message, sent as `message/rfc822`."""
        return await mail.feedback.read_bounce(data)

    @post("/bounces/preview", status_code=200, dto=BodyDTO, most_bytes=limits.REQUEST_BYTES)
    async def preview_bounce(self, mail: Mail, data: WholeMessage) -> BouncePreview:
        """Show what a bounce or complaint message says, and store nothing."""
        return await mail.feedback.preview_bounce(data)

    field_descriptions = {
        FeedbackRequest: {
            "address": "May be left out when the email has one recipient.",
            "permanent": "Of a bounce: whether the mailbox is gone for good, which suppresses it.",
        }
    }
