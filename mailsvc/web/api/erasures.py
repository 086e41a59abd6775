"""Erasing what is held on a person."""

from litestar import post
from litestar.params import JSONBody

from mailsvc.operations.erasure.erase import Erasure, ErasureRequest
from mailsvc.web.api.base import ApiController, CurrentCaller, Mail
from mailsvc.web.api.bodies import keywords


class ErasureController(ApiController):
    path = "/erasures"
    tags = ("Operations",)

    @post(status_code=200, example={"address": "cy@example.com"})
    async def erase(
        self, mail: Mail, caller: CurrentCaller, data: JSONBody[ErasureRequest]
    ) -> Erasure:
        """Erase all that is held on one address or recipient. It cannot be undone."""
        return await mail.erasures.erase(caller=caller, **keywords(data))

    field_descriptions = {
        ErasureRequest: {
            "remove_suppression": "Left false, a suppressed address stays on the list."
        }
    }
