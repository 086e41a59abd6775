"""Draws pages from `templates/console`."""

from typing import Any

from mailsvc.web.console import assets, policies, schedules
from mailsvc.web.pages import environment

environment.globals.update(asset=assets.url, sandbox=policies.SANDBOX, digest_help=schedules.HELP)
environment.filters.update(digest=schedules.write_digest)


def render(template: str, /, **values: Any) -> str:
    return environment.get_template(f"console/{template}.html").render(values)
