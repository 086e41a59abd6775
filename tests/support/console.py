"""The console's routes, read from its application."""

from typing import NamedTuple

from mailsvc.web.console.app import create_console


class Page(NamedTuple):
    method: str
    #: Under /admin, with parameters as `{id}`.
    path: str


def console_pages(mail):
    """Leaves out the route that answers 404 for every other path."""
    return [
        Page(method, route.path_format.removeprefix("/admin") or "/")
        for route in create_console(mail).routes
        for method in sorted(route.methods - {"OPTIONS", "HEAD"})
        if route.path_format != "/admin/{rest}"
    ]
