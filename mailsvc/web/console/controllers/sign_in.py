"""Signing in and out."""

import logging
import re

from litestar import Controller, get, post
from litestar.di import NamedDependency
from litestar.params import FromQuery, URLEncodedBody
from litestar.response import Redirect, Template

from mailsvc.model.callers import Permission
from mailsvc.model.errors import AccessError
from mailsvc.model.logs import log
from mailsvc.service.mail_service import MailService
from mailsvc.web.access import Access
from mailsvc.web.console.auth import PUBLIC, READ
from mailsvc.web.console.requests import ConsoleRequest, Mail
from mailsvc.web.console.responses import done, on_error, page, redirect, url
from mailsvc.web.console.sessions import new_session
from mailsvc.web.console.throttle import Throttle
from mailsvc.web.console.tokens import caller_for_link
from mailsvc.web.forms import Form
from mailsvc.web.sub_path import SUB_PATH

#: Signing in may redirect only to a page of the console, never to another site.
_CONSOLE_PAGE = re.compile(r"/admin(/[\w@%~-][\w@%.~-]*)+(\?[\w%.~+=&-]*)?", re.ASCII)
_SIGN_IN_BYTES = 16 * 1024


class SignInForm(Form):
    key: str = ""


async def _sign_in_page(request: ConsoleRequest, mail: MailService) -> Template:
    return page(request, "sign_in", url("sign-in"))


class SignInController(Controller):
    opt = PUBLIC
    request_max_body_size = _SIGN_IN_BYTES

    @get("/sign-in")
    async def form(self, request: ConsoleRequest, mail: Mail) -> Template:
        return await _sign_in_page(request, mail)

    @post("/sign-in")
    @on_error(_sign_in_page)
    async def sign_in(
        self,
        request: ConsoleRequest,
        mail: Mail,
        throttle: NamedDependency[Throttle],
        data: URLEncodedBody[SignInForm],
        next: FromQuery[str] = "",
    ) -> Redirect:
        address = request.client.host if request.client else "unknown"
        try:
            caller = mail.keys.authenticate(data.key)
        except AccessError:
            throttle.count_failure(address)
            log(logging.WARNING, "console sign-in failed", address=address)
            raise AccessError("key: this key is not valid, or has been revoked") from None
        if not Access.READ.allows(caller):
            raise AccessError(
                "key: a sending key can't sign in; use a full-access, support or read-only one"
            )
        log(logging.INFO, "console sign-in", key=caller.name, address=address)
        request.set_session(new_session(mail, caller, request.headers.get("origin")))
        if _CONSOLE_PAGE.fullmatch(next):
            return redirect(SUB_PATH.get() + next)
        needs_provider = caller.permission is Permission.FULL and not mail.providers.names()
        return redirect(url("settings") if needs_provider else url())

    @get("/enter")
    async def sign_in_by_link(
        self,
        request: ConsoleRequest,
        mail: Mail,
        token: FromQuery[str] = "",
        next: FromQuery[str] = "",
    ) -> Redirect:
        """The link that `serve --dev` prints."""
        if caller := caller_for_link(mail, token):
            request.set_session(new_session(mail, caller, request.headers.get("origin")))
        elif not request.user:
            return done(mail, "That link has expired. Sign in with the key.", url("sign-in"))
        return redirect(SUB_PATH.get() + next if _CONSOLE_PAGE.fullmatch(next) else url("emails"))

    @post("/sign-out", opt=READ)
    async def sign_out(self, request: ConsoleRequest, mail: Mail) -> Redirect:
        request.clear_session()
        return done(mail, "You are signed out.", url("sign-in"))
