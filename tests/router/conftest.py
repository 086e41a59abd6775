"""Starting a render process costs more than most of these tests do, so they render in this one."""

import pytest

from mailsvc.mime.text.derive import text_from_html
from mailsvc.templating.render.pool import Pool
from mailsvc.templating.render.protocol import Derive, Render
from mailsvc.templating.render.renderer import Renderer
from mailsvc.templating.source import Rendered


@pytest.fixture(scope="session")
def renderer():
    return Renderer()


@pytest.fixture(autouse=True)
def _render_in_this_process(renderer, monkeypatch):
    async def run(_, work, catalog):
        renderer.catalog = catalog
        if isinstance(work, Render):
            return renderer.render(work)
        if isinstance(work, Derive):
            return Rendered(derived_text=text_from_html(work.html))
        renderer.check(work.source)
        return Rendered()

    monkeypatch.setattr(Pool, "run", run)
