"""The test mail, which checks a provider's settings."""

from litestar import post
from litestar.params import JSONBody

from mailsvc.model.emails import TestMailResult
from mailsvc.model.requests import TestMailRequest
from mailsvc.web.api.base import ApiController, Mail


class TestMailController(ApiController):
    path = "/mail/test"
    tags = ("Email",)

    @post(status_code=200, example={"to": "ada@example.com"})
    async def send(self, mail: Mail, data: JSONBody[TestMailRequest]) -> TestMailResult:
        """Send a test mail inline, and get the provider's own reply."""
        return await mail.test_mail.send(data)

    field_descriptions = {
        TestMailRequest: {"overrides": "Provider settings to try without saving them."}
    }
