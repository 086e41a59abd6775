"""Everything that happened to one person, for answering "why didn't they get it?"."""

from litestar import Controller, Response, get
from litestar.params import FromPath, FromQuery
from litestar.response import Template

from mailsvc.web.console.auth import SUPPORT
from mailsvc.web.console.headers import download_headers
from mailsvc.web.console.requests import ConsoleRequest, Mail, Paging
from mailsvc.web.console.responses import page, url
from mailsvc.web.formatting import pretty_json


class ActivityController(Controller):
    opt = SUPPORT

    @get("/activity")
    async def show(
        self, request: ConsoleRequest, mail: Mail, paging: Paging, to: FromQuery[str | None] = None
    ) -> Template:
        found = await mail.activity.list(to=to, caller=request.user, **paging) if to else None
        return page(request, "activity", url("activity"), activity=found)

    @get("/recipients/{id:str}/export")
    async def export(self, request: ConsoleRequest, mail: Mail, id: FromPath[str]) -> Response[str]:
        exported = pretty_json(await mail.activity.export(id, caller=request.user))
        return Response(
            exported, media_type="application/json", headers=download_headers(f"{id}.json")
        )
