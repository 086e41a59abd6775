"""What a console handler is given: the request, and the types of its dependencies."""

from typing import Any, TypeAlias
from urllib.parse import unquote

from litestar.di import NamedDependency
from litestar.params import FromQuery

from mailsvc.model.callers import Caller
from mailsvc.model.text import clean
from mailsvc.service.mail_service import MailService
from mailsvc.web.console.forms import PostedForm
from mailsvc.web.console.tokens import cookie_name
from mailsvc.web.forms import FormRequest

Mail: TypeAlias = NamedDependency[MailService]
#: The `limit`, `after` and `before` keywords of a service's `list` method.
Paging: TypeAlias = NamedDependency[dict[str, Any]]

FIRST_PAGE: dict[str, Any] = {"limit": 25}


class ConsoleRequest(FormRequest[Caller]):
    """Its `user` is the key that signed in. That is None only on a public page."""

    @property
    def posted(self) -> PostedForm:
        """The form as it was typed, which is empty for a GET."""
        form: PostedForm = self.state.setdefault("posted", PostedForm())
        return form

    @property
    def referring_page(self) -> str:
        """The path and query of the page that held the link or the form."""
        return "/" + "".join(self.headers.get("referer", "").split("/", 3)[3:])

    @property
    def csrf_cookie(self) -> str:
        return self.cookies.get(cookie_name(self.app.state.mail, "csrf"), "")


async def prepare_request(request: ConsoleRequest) -> None:
    """Runs before each handler: decodes the path's parameters, and reads the form."""
    # The router was given the path still percent-encoded (see `mounts.py`).
    request.scope["path_params"] = {
        name: clean(unquote(value)) if isinstance(value, str) else value
        for name, value in request.path_params.items()
    }
    if request.method == "POST":
        request.state.posted = PostedForm((await request.form()).dict())


async def provide_paging(
    after: FromQuery[str | None] = None, before: FromQuery[str | None] = None
) -> dict[str, Any]:
    return FIRST_PAGE | filled(after=after, before=before)


def filled(**values: str | None) -> dict[str, Any]:
    """The values that were not left blank."""
    return {name: value for name, value in values.items() if value}
