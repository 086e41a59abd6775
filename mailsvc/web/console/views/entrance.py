"""What is open to anyone: signing in and out, and the assets."""

import logging
import re

from litestar.response.base import ASGIResponse

from mailsvc.model.callers import Caller, Permission
from mailsvc.model.errors import AccessError
from mailsvc.model.logs import log
from mailsvc.web.access import Access
from mailsvc.web.console import assets, policies
from mailsvc.web.console.page import Pages
from mailsvc.web.console.visit import Visit

pages = Pages()
#: Signing in leads on to no other site, and to no other part of this one.
_OWN_PAGE = re.compile(r"/admin(/[\w@%~-][\w@%.~-]*)+(\?[\w%.~+=&-]*)?", re.ASCII)


@pages.get("/static/{name}", Access.PUBLIC)
async def asset(visit: Visit) -> ASGIResponse:
    body, media_type = assets.read(visit["name"])
    return ASGIResponse(body=body, media_type=media_type, headers=policies.for_asset())


@pages.get("/sign-in", Access.PUBLIC)
async def sign_in_form(visit: Visit) -> ASGIResponse:
    return visit.show("sign_in")


@pages.post("/sign-in", origin="/sign-in", access=Access.PUBLIC)
async def sign_in(visit: Visit) -> ASGIResponse:
    address = visit.request.client.host if visit.request.client else "unknown"
    try:
        caller = visit.mail.keys.authenticate(visit.form["key"])
    except AccessError:
        visit.throttle.count_failure(address)
        log(logging.WARNING, "console sign-in failed", address=address)
        raise AccessError("key: this key is not valid, or has been revoked") from None
    if caller.permission not in Access.READ.value:
        raise AccessError("key: a sending key can't sign in; use a full-access or read-only one")
    log(logging.INFO, "console sign-in", key=caller.name, address=address)
    return _enter(visit, caller)


@pages.get("/enter", Access.PUBLIC)
async def enter_by_link(visit: Visit) -> ASGIResponse:
    if caller := visit.sessions.follow_link(visit.query["token"]):
        visit.set_cookie("session", visit.sessions.begin(caller))
    elif visit.session.caller is None:
        return visit.done("That link has expired. Sign in with the key.", "/admin/sign-in")
    return visit.redirect("/admin/emails")


@pages.post("/sign-out", origin="/", access=Access.READ)
async def sign_out(visit: Visit) -> ASGIResponse:
    visit.set_cookie("session", None)
    return visit.done("You are signed out.", "/admin/sign-in")


def _enter(visit: Visit, caller: Caller) -> ASGIResponse:
    visit.set_cookie("session", visit.sessions.begin(caller))
    if _OWN_PAGE.fullmatch(visit.query["next"]):
        return visit.redirect(visit.query["next"])
    needs_provider = caller.permission is Permission.FULL and not visit.mail.providers.names()
    return visit.redirect("/admin/settings" if needs_provider else "/admin")
