"""Fixtures for the whole suite: real databases, a real SMTP server, and an injected clock."""

import asyncio
import gc
import os
import shutil
from contextlib import AsyncExitStack

import httpx
import pytest

from mailsvc import MailService
from mailsvc.model.clock import Clock
from mailsvc.store.database import Database
from mailsvc.web.app import create_app
from tests.support import postgres
from tests.support.clock import ManualClock
from tests.support.commands import command  # noqa: F401
from tests.support.processes import ADMIN_KEY, SECRET_KEY, Process
from tests.support.smtp import SmtpServer

#: Tests in these folders run on both databases. Elsewhere, mark a test `both_databases`.
ON_BOTH_DATABASES = {"store", "queue", "delivery", "router"}
#: These install packages or start other programs, which takes too long for `--sample`.
SLOW_FIXTURES = {"browser", "campaign", "desk", "dev_server", "launch", "play", "relay"}


def pytest_configure(config):
    config.addinivalue_line("markers", "both_databases: run on SQLite and on PostgreSQL")
    config.addinivalue_line("markers", "only_on(database): run on 'sqlite' or 'postgresql' alone")
    config.addinivalue_line("markers", "every_version: always part of --sample")


def pytest_addoption(parser):
    parser.addoption(
        "--sample",
        action="store_true",
        help="run the first quick test of each file, and those marked every_version",
    )


def pytest_collection_modifyitems(config, items):
    """The sample reaches every part of the product, and has no list of files to keep up."""
    if not config.getoption("--sample"):
        return
    first = {i.path: i for i in reversed(items) if SLOW_FIXTURES.isdisjoint(i.fixturenames)}
    kept, dropped = [], []
    for item in items:
        is_kept = item is first.get(item.path) or item.get_closest_marker("every_version")
        (kept if is_kept else dropped).append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept


def pytest_collection_finish():
    # The imported modules live to the end. Without this, every full collection walks them again.
    gc.collect()
    gc.freeze()


def pytest_generate_tests(metafunc):
    if "dialect" in metafunc.fixturenames:
        test = metafunc.definition
        both = test.path.parent.name in ON_BOTH_DATABASES or test.get_closest_marker(
            "both_databases"
        )
        if only := test.get_closest_marker("only_on"):
            metafunc.parametrize("dialect", only.args)
        elif both:
            metafunc.parametrize("dialect", ["sqlite", "postgresql"])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"in CI a skip is a failure: {report.longrepr}"
    return report


def _migrate(url):
    async def migrate():
        database = Database(url, Clock())
        await database.open()
        await database.close()

    # On a loop of its own, which leaves the test's loop as the current one.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(migrate())


@pytest.fixture(scope="session")
def postgres_server():
    if not postgres.programs():
        pytest.skip(postgres.INSTALL)
    with postgres.PostgresServer(durable=False) as server:
        server.sql("CREATE DATABASE migrated")
        _migrate(server.url("migrated"))
        yield server


@pytest.fixture(scope="session")
def migrated_sqlite_file(tmp_path_factory):
    file = tmp_path_factory.mktemp("migrated") / "mailsvc.db"
    _migrate(f"sqlite:///{file}")
    return file


@pytest.fixture
def dialect():
    return "sqlite"


@pytest.fixture
def database_url(dialect, request, tmp_path):
    """An empty database, made by the migrations."""
    if dialect == "sqlite":
        file = shutil.copy(request.getfixturevalue("migrated_sqlite_file"), tmp_path / "mailsvc.db")
        return f"sqlite:///{file}"
    server = request.getfixturevalue("postgres_server")
    url = server.new_database("migrated")
    # The server is in memory, and a whole run's databases would take several gigabytes.
    request.addfinalizer(lambda: server.drop_database(url))
    return url


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def smtp():
    with SmtpServer() as server:
        yield server


@pytest.fixture
def settings(database_url, smtp, tmp_path):
    """What `start` and `launch` give each service unless a test says otherwise."""
    return {
        "database_url": database_url,
        "data_dir": tmp_path,
        "admin_key": ADMIN_KEY,
        "secret_key": SECRET_KEY,
        "smtp_url": smtp.url(),
        "from_": "Shop <shop@example.com>",
    }


@pytest.fixture
async def start(settings, clock):
    """`await start(**arguments)` gives a running service on the test's database and clock."""
    async with AsyncExitStack() as running:

        async def start(**arguments):
            given = settings | {"clock": clock, "environ": {}, "shutdown_seconds": 0.2} | arguments
            return await running.enter_async_context(MailService(**given))

        yield start


@pytest.fixture
async def mail(start):
    return await start()


@pytest.fixture
async def client_for():
    """`client_for(mail, key)` gives an HTTP client for that service's application."""
    async with AsyncExitStack() as clients:
        apps = {}

        def client_for(mail, key=ADMIN_KEY):
            apps[mail] = apps.get(mail) or create_app(mail)
            client = httpx.AsyncClient(
                transport=httpx.ASGITransport(apps[mail]),
                base_url="http://127.0.0.1",
                headers={"Authorization": f"Bearer {key}"} if key else {},
            )
            clients.push_async_callback(client.aclose)
            return client

        yield client_for


@pytest.fixture
def api(mail, client_for):
    return client_for(mail)


@pytest.fixture
def launch(settings):
    """`await launch("serve", **settings)` gives a real process on the test's database."""
    processes = []

    async def launch(*arguments, **changes):
        processes.append(Process(*arguments, **settings | changes))
        return await processes[-1].start()

    yield launch
    for process in processes:
        process.close()
