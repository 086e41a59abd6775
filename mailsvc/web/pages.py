"""The Jinja environment of every HTML page: the console, the public pages and `/docs`.

A template's name is its path under `templates/`, such as `console/emails.html`. Importing this
module loads Jinja, so import it only when a page is first asked for.
"""

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from mailsvc.model.shipped import shipped
from mailsvc.model.text import clean, counted
from mailsvc.web import formatting


def _encodable(value: object) -> object:
    """Replaces lone surrogates, which would stop a page from being encoded as UTF-8."""
    if isinstance(value, str) and not value.isascii():
        return type(value)(clean(value))
    return value


environment = Environment(
    loader=FileSystemLoader(shipped("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_encodable,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
environment.filters.update(
    absolute=formatting.absolute,
    counted=counted,
    digest=formatting.digest_schedule,
    gist=formatting.gist,
    json=formatting.pretty_json,
    number="{:,}".format,
    percent=formatting.percent,
    relative=formatting.relative,
    segment=formatting.segment,
    sentence=formatting.sentence,
    size=formatting.size,
    span=formatting.span,
    when=formatting.when,
    with_code=formatting.with_code,
)
