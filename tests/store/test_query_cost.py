"""The work that hot queries do, counted in SQLite's own steps."""

import pytest
from sqlalchemy import event

from mailsvc.delivery import search
from mailsvc.model.callers import LOCAL
from mailsvc.model.clock import DAY
from mailsvc.model.requests import EmailFilter
from mailsvc.queue.queries import job_control, jobs
from mailsvc.queue.queries.lane_heads import read_lane_heads
from tests.support.mail import HELLO, sql

pytestmark = pytest.mark.only_on("sqlite")
KINDS = ("email.send", "other")
LANE = "example.com "
QUERIES = {
    "claim": lambda conn: jobs.claim_due(conn, "email.send", LANE, 1, 8, 30_000),
    "reap": lambda conn: jobs.take_abandoned(conn, KINDS, 100, 30_000),
    "expire": lambda conn: jobs.take_expired(conn, KINDS, 100, 30_000),
    "idle check": lambda conn: read_lane_heads(conn, KINDS),
    "cancel": lambda conn: job_control.withdraw_if_pending(conn, ["no-such-email"]),
}


async def add_jobs(mail, count, status, due_at):
    await sql(
        mail,
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < :count) "
        "INSERT INTO mailsvc_jobs (lane, status, priority, due_at, expires_at, payload) "
        "SELECT :lane, :status, i % 3, :due + i, :due + i + 1000, '{}' FROM n",
        count=count,
        lane=LANE,
        status=status,
        due=due_at,
    )


async def measure(mail, query):
    """The query's steps, and its plan's lines. It is rolled back."""

    def run(conn):
        driver, steps, ran = conn.connection.driver_connection, [], []

        def note(conn, cursor, statement, parameters, *_):
            ran.append((statement, parameters))

        driver.execute("SAVEPOINT measuring")
        event.listen(conn, "before_cursor_execute", note)
        driver.set_progress_handler(lambda: steps.append(1), 1)
        query(conn)
        driver.set_progress_handler(None, 1)
        event.remove(conn, "before_cursor_execute", note)
        driver.execute("ROLLBACK TO measuring")
        plan = [row[3] for s, p in ran for row in driver.execute(f"EXPLAIN QUERY PLAN {s}", p)]
        return len(steps), plan

    await mail.core.database.write(run)
    return await mail.core.database.write(run)


async def test_hot_queries_do_the_same_work_behind_100_000_jobs(start, clock):
    mail = await start(worker=False)
    await mail.send(**HELLO)
    await add_jobs(mail, 3, "pending", clock.now() + DAY)
    before = {name: (await measure(mail, query))[0] for name, query in QUERIES.items()}
    await add_jobs(mail, 100_000, "pending", clock.now() + DAY)
    for status in ("processed", "failed"):
        await add_jobs(mail, 10_000, status, 0)
    for name, query in QUERIES.items():
        steps, plan = await measure(mail, query)
        assert 0 < steps <= before[name] + 10, name
        assert not [line for line in plan if "TEMP B-TREE" in line], (name, plan)
        # Reading the first entry of an index that is in the right order is shown as a scan.
        scans = [line for line in plan if line.startswith("SCAN") and "INDEX" not in line]
        assert set(scans) <= {"SCAN heads", "SCAN CONSTANT ROW"}, (name, plan)


@pytest.mark.parametrize(
    "wanted",
    [
        {"to": "ada@example.com"},
        {"status": "failed"},
        {"tag": "a"},
        {"tag": "a:b"},
        {"session_id": "s"},
    ],
    ids=str,
)
async def test_a_filtered_list_is_read_in_order_from_an_index(mail, wanted):
    def find(conn):
        return search.search(conn, EmailFilter(**wanted), LOCAL)

    _, plan = await measure(mail, find)
    assert not [line for line in plan if line.startswith("SCAN") or "TEMP B-TREE" in line], plan
