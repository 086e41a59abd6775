"""Starting a render process costs more than most of these tests do, so they render in this one."""

import pytest

from mailsvc.templating.render.pool import Pool
from mailsvc.templating.render.protocol import Render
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
        renderer.check(work.source)
        return Rendered()

    monkeypatch.setattr(Pool, "run", run)
