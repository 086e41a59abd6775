"""API keys, and the audit log of who changed what."""

from typing import Any

from litestar import Controller, get, post
from litestar.params import FromPath, FromQuery, URLEncodedBody
from litestar.response import Redirect, Template
from msgspec.structs import asdict

from mailsvc.model.errors import check_all
from mailsvc.model.parsing import parse
from mailsvc.operations.keys import IssuedKey, KeyChange, read_rate
from mailsvc.service.mail_service import MailService
from mailsvc.web.console.audit_words import in_words
from mailsvc.web.console.requests import FIRST_PAGE, ConsoleRequest, Mail, Paging, filled
from mailsvc.web.console.responses import done, on_error, page, url
from mailsvc.web.forms import Form


class KeyForm(Form):
    name: str = ""
    rate: str = ""

    def check(self) -> None:
        check_all(
            lambda: parse({"name": self.name}, KeyChange),
            lambda: read_rate(self.rate),
        )


class NewKeyForm(KeyForm):
    permission: str = ""
    tenant: str = ""


class RotateForm(Form):
    grace: str = ""


async def _keys_page(
    request: ConsoleRequest,
    mail: MailService,
    paging: dict[str, Any] = FIRST_PAGE,
    issued: IssuedKey | None = None,
) -> Template:
    keys = await mail.keys.list(tenant=request.query_params.get("tenant"), **paging)
    return page(request, "keys", url("keys"), keys=keys, issued=issued)


async def _key_page(
    request: ConsoleRequest, mail: MailService, id: str, issued: IssuedKey | None = None
) -> Template:
    return page(request, "key", url("keys", id), key=await mail.keys.get(id), issued=issued)


class KeysController(Controller):
    """A new token is shown in the answer to its form, since a redirect would have to store it."""

    path = "/keys"

    @get()
    async def index(self, request: ConsoleRequest, mail: Mail, paging: Paging) -> Template:
        return await _keys_page(request, mail, paging)

    @post()
    @on_error(_keys_page)
    async def create(
        self, request: ConsoleRequest, mail: Mail, data: URLEncodedBody[NewKeyForm]
    ) -> Template:
        fields: dict[str, Any] = asdict(data) | {"tenant": data.tenant or None}
        data.check()
        issued = await mail.keys.create(caller=request.user, **fields)
        request.posted.clear()
        return await _keys_page(request, mail, issued=issued)

    @get("/{id:str}")
    async def show(self, request: ConsoleRequest, mail: Mail, id: FromPath[str]) -> Template:
        return await _key_page(request, mail, id)

    @post("/{id:str}")
    @on_error(_key_page)
    async def update(
        self, request: ConsoleRequest, mail: Mail, id: FromPath[str], data: URLEncodedBody[KeyForm]
    ) -> Redirect:
        changes = {
            name: value for name, value in asdict(data).items() if request.posted.changed(name)
        }
        data.check()
        await mail.keys.update(id, caller=request.user, **changes)
        return done(mail, "Saved the key." if changes else "Nothing had changed.", url("keys", id))

    @post("/{id:str}/rotate")
    @on_error(_key_page)
    async def rotate(
        self,
        request: ConsoleRequest,
        mail: Mail,
        id: FromPath[str],
        data: URLEncodedBody[RotateForm],
    ) -> Template:
        issued = await mail.keys.rotate(id, caller=request.user, grace=data.grace)
        return await _key_page(request, mail, id, issued)

    @post("/{id:str}/revoke")
    @on_error(lambda request, mail, **_: _keys_page(request, mail))
    async def revoke(self, request: ConsoleRequest, mail: Mail, id: FromPath[str]) -> Redirect:
        await mail.keys.revoke(id, caller=request.user)
        return done(mail, "The key is revoked.", url("keys"))


class AuditController(Controller):
    path = "/audit"

    @get()
    async def index(
        self,
        request: ConsoleRequest,
        mail: Mail,
        paging: Paging,
        action: FromQuery[str | None] = None,
    ) -> Template:
        entries = await mail.audit.list(**filled(action=action), **paging)
        return page(request, "audit", url("audit"), entries=entries, in_words=in_words)
