"""Each provider's events URL, and the route that its vendor posts to."""

from litestar import get, post
from litestar.params import FromPath

from mailsvc.delivery.feedback.events import EventsReceived, EventsUrl, check_body_size
from mailsvc.web.access import Access
from mailsvc.web.api.base import ApiController, CurrentCaller, Mail
from mailsvc.web.api.request import ApiRequest


class _VendorRequest(ApiRequest):
    __slots__ = ()

    def check_size(self, size: int) -> None:
        check_body_size(size)


class ProviderEventController(ApiController):
    path = "/providers/{name:str}"
    tags = ("Settings",)

    @get("/events-url")
    async def get_events_url(self, mail: Mail, name: FromPath[str]) -> EventsUrl:
        """Read the URL to give to a provider's vendor, for deliveries, bounces and complaints."""
        return await mail.provider_events.url(name)

    @post("/events-url/rotate", status_code=200)
    async def rotate_events_url(
        self, mail: Mail, caller: CurrentCaller, name: FromPath[str]
    ) -> EventsUrl:
        """Change the token in a provider's events URL. The old URL stops working at once."""
        return await mail.provider_events.rotate(name, caller=caller)

    @post(
        "/events/{token:str}",
        status_code=200,
        access=Access.PUBLIC,
        request_class=_VendorRequest,
    )
    async def receive_events(
        self, mail: Mail, request: ApiRequest, name: FromPath[str], token: FromPath[str]
    ) -> EventsReceived:
        """Take a vendor's events, in its own format. The token stands in for an API key.

        A wrong token is a 404 and a bad signature a 401. After a 503, the vendor should try again.
        """
        # Before the body is read, so that a stranger's request takes no memory.
        mail.provider_events.check_token(name, token)
        body = bytes(await request.body())
        return await mail.provider_events.receive(name, token, body, request.headers)
