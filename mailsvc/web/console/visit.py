"""One request to the console, and the answers that a view can give to it."""

import secrets
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

from litestar import Request
from litestar.datastructures import Cookie
from litestar.response.base import ASGIResponse

from mailsvc.model.callers import Caller, Permission
from mailsvc.model.clock import SECOND
from mailsvc.model.errors import MailError, RateLimitError
from mailsvc.service.mail_service import MailService
from mailsvc.web.bodies import header
from mailsvc.web.console import policies, rendering
from mailsvc.web.console.forms import Form, blame
from mailsvc.web.console.sessions import LIFETIMES, Session, Sessions
from mailsvc.web.console.throttle import Throttle

PAGE_SIZE = 25


class Visit:
    def __init__(
        self, mail: MailService, throttle: Throttle, request: Request[Any, Any, Any]
    ) -> None:
        self.mail = mail
        self.throttle = throttle
        self.request = request
        self.sessions = Sessions(mail)
        self.parameters: dict[str, str] = {}
        #: Of the page that is shown, which after a POST is the one that held the form.
        self.path = "/admin"
        self.query = Form()
        self.form = Form()
        #: Why the form was refused, and the field that this is about if its words don't say.
        self.problem: MailError | None = None
        self.at_fault: str | None = None
        self._cookies: list[Cookie] = []
        self.session = self.sessions.resume(self._cookie("session")) or self._visitor()

    def __getitem__(self, path_parameter: str) -> str:
        return self.parameters[path_parameter]

    @property
    def caller(self) -> Caller:
        assert self.session.caller, "only a public page is open before signing in"
        return self.session.caller

    @property
    def is_admin(self) -> bool:
        return self.session.caller is not None and self.caller.permission is Permission.FULL

    @cached_property
    def csrf_token(self) -> str:
        return self.sessions.csrf_token(self.session)

    @cached_property
    def silent_providers(self) -> set[str]:
        """Those that send nothing, which must say so wherever they are named."""
        return self.mail.providers.names(delivering=False)

    def header(self, name: str) -> str:
        return header(self.request, name.encode()) or ""

    def paging(self) -> dict[str, Any]:
        return {"limit": PAGE_SIZE, **self.query.filled("after", "before")}

    def link(self, **changes: object) -> str:
        """This page's URL with some of its query changed, from the start of its list."""
        query = self.query.filled(*self.query.names) | {"after": None, "before": None} | changes
        written = urlencode({name: value for name, value in query.items() if value})
        return f"{self.path}?{written}" if written else self.path

    def typed(self, name: str, otherwise: Any = "") -> Any:
        """What a field should hold: what was typed into it, if the form has been posted."""
        if name in self.form:
            return self.form.exact(name)
        return "" if otherwise is None else otherwise

    def clear_form(self) -> None:
        self.form = Form()

    def error_in(self, name: str) -> str | None:
        if self.problem is None:
            return None
        if self.at_fault:
            return self.problem.message if name == self.at_fault else None
        return blame(self.problem.message, name) if name in self.form else None

    def take_notice(self) -> str | None:
        """What the last form did, told once. A page that is updating itself leaves it alone."""
        if not self._cookie("notice") or self.header("x-live"):
            return None
        self.set_cookie("notice", None)
        notice: str | None = self.sessions.unpack("notice", self._cookie("notice"))
        return notice

    def set_cookie(self, purpose: str, value: str | None) -> None:
        self._cookies.append(
            Cookie(
                self.sessions.cookie_name(purpose),
                path="/admin",
                value=value or "",
                max_age=LIFETIMES[purpose] // SECOND if value else 0,
                secure=self._is_behind_tls(),
                httponly=True,
                samesite="lax",
            )
        )

    def show(self, template: str, /, **values: Any) -> ASGIResponse:
        headers = policies.for_page()
        if isinstance(self.problem, RateLimitError):
            headers["Retry-After"] = str(self.problem.retry_after)
        body = self.render(template, **values)
        return ASGIResponse(
            body=body.encode(errors="replace"),
            media_type="text/html",
            status_code=self.problem.status if self.problem else 200,
            headers=headers,
            cookies=self._cookies,
        )

    def render(self, template: str, /, **values: Any) -> str:
        now, zone = self.mail.clock.now(), self.mail.settings.current.timezone
        return rendering.render(template, visit=self, now=now, zone=zone, **values)

    def redirect(self, url: str) -> ASGIResponse:
        headers = policies.for_page() | {"Location": url}
        return ASGIResponse(
            status_code=303, media_type="text/html", headers=headers, cookies=self._cookies
        )

    def done(self, notice: str, url: str | None = None) -> ASGIResponse:
        """Goes back to the form's page, or on to `url`, and says there what was done."""
        self.set_cookie("notice", self.sessions.pack("notice", notice[:300]))
        return self.redirect(url or self.link())

    def _cookie(self, purpose: str) -> str:
        return self.request.cookies.get(self.sessions.cookie_name(purpose), "")

    def _visitor(self) -> Session:
        """The sign-in form has a CSRF token too, which needs a cookie to belong to."""
        nonce = self.sessions.unpack("visitor", self._cookie("visitor"))
        if nonce is None:
            nonce = secrets.token_urlsafe(16)
            self.set_cookie("visitor", self.sessions.pack("visitor", nonce))
        return Session(None, nonce)

    def _is_behind_tls(self) -> bool:
        # These need no trusted proxy: forging one only makes the forger's own cookie stricter.
        return (
            self.request.scope["scheme"] == "https"
            or self.header("x-forwarded-proto").lower().startswith("https")
            or "proto=https" in self.header("forwarded").lower().replace('"', "")
            or self.header("origin").startswith("https://")
        )
