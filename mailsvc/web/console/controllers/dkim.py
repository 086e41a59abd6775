"""DKIM keys, and the DNS records to publish for them."""

from typing import Any

from litestar import Controller, get, post
from litestar.params import FromPath, URLEncodedBody
from litestar.response import Redirect, Template

from mailsvc.service.mail_service import MailService
from mailsvc.web.console.requests import FIRST_PAGE, ConsoleRequest, Mail, Paging, filled
from mailsvc.web.console.responses import done, on_error, page, url
from mailsvc.web.forms import Form


class DkimForm(Form):
    domain: str = ""
    selector: str = ""
    private_key: str = ""

    def fields(self) -> dict[str, Any]:
        return filled(selector=self.selector, private_key=self.private_key)


async def _keys_page(
    request: ConsoleRequest, mail: MailService, paging: dict[str, Any] = FIRST_PAGE
) -> Template:
    return page(request, "dkim_keys", url("dkim"), keys=await mail.dkim.page(**paging))


async def _key_page(request: ConsoleRequest, mail: MailService, name: str) -> Template:
    return page(request, "dkim_key", url("dkim", name), key=await mail.dkim.get(name))


class DkimController(Controller):
    path = "/dkim"

    @get()
    async def index(self, request: ConsoleRequest, mail: Mail, paging: Paging) -> Template:
        return await _keys_page(request, mail, paging)

    @post()
    @on_error(_keys_page)
    async def add(
        self, request: ConsoleRequest, mail: Mail, data: URLEncodedBody[DkimForm]
    ) -> Redirect:
        key = await mail.dkim.put(data.domain, caller=request.user, **data.fields())
        notice = f"Mail from {key.domain} is signed with this key. Publish its record."
        return done(mail, notice, url("dkim", key.domain))

    @get("/{name:str}")
    async def show(self, request: ConsoleRequest, mail: Mail, name: FromPath[str]) -> Template:
        return await _key_page(request, mail, name)

    @post("/{name:str}")
    @on_error(_key_page)
    async def replace(
        self,
        request: ConsoleRequest,
        mail: Mail,
        name: FromPath[str],
        data: URLEncodedBody[DkimForm],
    ) -> Redirect:
        key = await mail.dkim.put(name, replace=True, caller=request.user, **data.fields())
        notice = "Publish this record, and keep the old one for a week."
        return done(mail, notice, url("dkim", key.domain))

    @post("/{name:str}/delete")
    @on_error(lambda request, mail, **_: _keys_page(request, mail))
    async def delete(self, request: ConsoleRequest, mail: Mail, name: FromPath[str]) -> Redirect:
        deleted = await mail.dkim.delete(name, caller=request.user)
        return done(mail, f"Deleted the key of {deleted.id}.", url("dkim"))
