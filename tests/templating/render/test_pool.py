"""The limits on a render, and the lives of the processes that enforce them."""

import asyncio
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from mailsvc.model.brand import Brand
from mailsvc.model.errors import InvalidRequestError, UnavailableError
from mailsvc.templating.catalog import Catalog
from mailsvc.templating.render.pool import Pool
from mailsvc.templating.render.protocol import Render
from mailsvc.templating.source import TemplateSource

LOOPS = "{% for a in range(n) %}{% for b in range(n) %}{% endfor %}{% endfor %}done"
CATALOG = Catalog()


def work(text, name="t", **variables):
    return Render(name, variables, "", "UTC", Brand(), TemplateSource(name, text=text))


def render_processes():
    found = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if "mailsvc.templating.render.process" in child.cmdline():
                found.append(child)
    return found


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.01)


async def warm(pool):
    """The process that the pool starts for its first render."""
    before = render_processes()
    await pool.run(work(""), CATALOG)
    (process,) = set(render_processes()) - set(before)
    return process


@pytest.fixture
async def pool():
    pool = Pool()
    yield pool
    await pool.close()


async def test_what_grows_too_large_is_stopped(pool):
    cases = {
        "{{ 9 ** 5000000 }}": "limit of 5 MB",
        "{{ 'a' * 10**10 }}": "limit of 5 MB",
        "{% for a in range(99999) %}{{ 'a' * 99999 }}{% endfor %}": "limit of 5 MB",
        "{{ 'é' * 3000000 }}": "limit of 5 MB",
        "{{ range(10**9) | list }}": "at most 100,000 items",
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}": "calls itself without end",
    }
    if sys.platform == "linux":
        cases["{{ 'a'.ljust(10**9) }}"] = "512 MB of memory"
    for source, message in cases.items():
        with pytest.raises(InvalidRequestError, match=message):
            await pool.run(work(source), CATALOG)
    assert len((await pool.run(work("{{ 'a' * 5000000 }}"), CATALOG)).text) == 5_000_000


async def test_runaways_are_stopped_while_other_renders_go_on(pool):
    never_returns = "{{ ([[0] * 99999] * 999999).count([0] * 99998 + [1]) }}"  # one call into C
    runaways = [
        asyncio.create_task(pool.run(each, CATALOG))
        for each in (work(LOOPS, n=99_999), work(never_returns, "u"))
    ]
    await asyncio.sleep(0)
    others = [pool.run(work(LOOPS, name, n=2), CATALOG) for name in "tuv"]
    assert [mail.text for mail in await asyncio.gather(*others)] == ["done"] * 3
    assert not runaways[1].done()
    assert [str(error) for error in await asyncio.gather(*runaways, return_exceptions=True)] == [
        "template 't', text, line 1: rendering was stopped at the limit of 2 s",
        "template 'u': rendering was stopped at the limit of 2 s",
    ]


async def test_time_spent_waiting_for_the_machine_is_not_the_templates(pool):
    process = await warm(pool)
    spent = sum(process.cpu_times()[:2])
    render = asyncio.create_task(pool.run(work(LOOPS, n=2500), CATALOG))
    await until(lambda: render.done() or sum(process.cpu_times()[:2]) > spent + 0.02)
    process.suspend()
    await asyncio.sleep(2.3)
    process.resume()
    assert (await render).text == "done"


async def test_a_crowd_gets_its_own_answers_and_a_newcomer_does_not_wait_for_it(pool):
    crowd = [
        asyncio.create_task(pool.run(work("{{ 6 // n }}{{ n }}", n=n), CATALOG))
        for n in range(2000)
    ]
    await asyncio.sleep(0)
    crowd[1].cancel()
    await pool.run(work("", "urgent"), CATALOG)
    assert not crowd[-1].done()
    first, _, *rest = await asyncio.gather(*crowd, return_exceptions=True)
    assert "division by zero" in str(first)
    assert [mail.text for mail in rest] == [f"{6 // n}{n}" for n in range(2, 2000)]


async def test_a_killed_process_costs_no_render(pool):
    process = await warm(pool)
    process.suspend()
    render = asyncio.create_task(pool.run(work("kept"), CATALOG))
    await asyncio.sleep(0.01)
    process.kill()
    assert (await render).text == "kept"


async def test_an_idle_process_stops_and_held_no_secret(monkeypatch):
    monkeypatch.setenv("MAILSVC_ADMIN_KEY", "secret")
    pool = Pool(idle_seconds=0.3)
    process = await warm(pool)
    assert "MAILSVC_ADMIN_KEY" not in process.environ()
    await until(lambda: is_gone(process))
    assert (await pool.run(work("again"), CATALOG)).text == "again"
    await pool.close()


async def test_closing_ends_the_processes_and_answers_whoever_waits(pool):
    process = await warm(pool)
    render = asyncio.create_task(pool.run(work(LOOPS, n=99_999), CATALOG))
    await asyncio.sleep(0.01)
    await pool.close()
    assert is_gone(process)
    with pytest.raises(UnavailableError, match="stopping"):
        await render


async def test_a_process_that_cannot_start_is_not_the_templates_fault(pool, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "gone"))
    with pytest.raises(UnavailableError, match="did not start"):
        await pool.run(work(""), CATALOG)


async def test_a_script_needs_no_main_guard_and_leaves_no_process_when_killed(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import asyncio, sys\n"
        f"sys.path[:] = {sys.path!r}\n"
        "from mailsvc.model.brand import Brand\n"
        "from mailsvc.templating.library import Library\n"
        "async def main():\n"
        "    mail = await Library(None).render(\n"
        "        'notification', {'title': 'Hi'}, locale=None, timezone='UTC', brand=Brand())\n"
        "    print(mail.subject, 'jinja2' in sys.modules or 'babel' in sys.modules, flush=True)\n"
        "    await asyncio.sleep(60)\n"
        "asyncio.run(main())\n"
    )
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True) as parent:
        try:
            assert parent.stdout.readline() == "Hi False\n"
            (child,) = psutil.Process(parent.pid).children()
        finally:
            parent.kill()
    await until(lambda: is_gone(child))
