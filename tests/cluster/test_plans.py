"""The queue's statements stay on their indexes, whatever the planner last knew of the table."""

import pytest
from sqlalchemy import text

from mailsvc.config.queries import join_cluster
from mailsvc.queue.queries import jobs
from mailsvc.queue.queries.lane_heads import read_lane_heads
from mailsvc.store.database import Database

pytestmark = pytest.mark.only_on("postgresql")

KINDS = ("email.send", "other")
MANY = 20_000
ROWS_READ = text("""
SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
WHERE relname LIKE 'mailsvc_jobs%' AND relkind IN ('r', 'i')
""")
FILL = """
INSERT INTO mailsvc_jobs (payload, status, lane, due_at, expires_at, email_id)
SELECT '{{}}', '{status}', 'lane', n, 9e12 + n, '{status}' || gen_random_uuid()
FROM generate_series(1, {count}) n
"""
STATISTICS = {
    "never gathered": [],
    "of an empty table": ["VACUUM ANALYZE mailsvc_jobs"],
    "of a few jobs": [FILL.format(status="pending", count=3), "VACUUM ANALYZE mailsvc_jobs"],
    "of a drained queue": [
        FILL.format(status="processed", count=5000),
        "VACUUM ANALYZE mailsvc_jobs",
    ],
}


def steps(conn):
    """A worker's round, as the rows that each step reads."""
    held = []
    return {
        name: rows_read(conn, step)
        for name, step in {
            "survey": lambda c: read_lane_heads(c, KINDS),
            "claim": lambda c: held.extend(jobs.claim_due(c, KINDS[0], "lane", 1, 8, 30_000)),
            "renew": lambda c: jobs.renew_leases(c, held, 30_000),
            "lock": lambda c: jobs.lock_if_leased(c, held),
            "finish": lambda c: jobs.update_if_leased(c, [(j, {"error": ""}) for j in held]),
            "reap": lambda c: jobs.take_abandoned(c, KINDS, 8, 30_000),
            "expire": lambda c: jobs.take_expired(c, KINDS, 8, 30_000),
        }.items()
    }


def rows_read(conn, step):
    before = conn.scalar(ROWS_READ)
    step(conn)
    return int(conn.scalar(ROWS_READ) - before)


@pytest.mark.parametrize("replanned", [False, True], ids=["kept plans", "new plans"])
@pytest.mark.parametrize("statistics", STATISTICS)
async def test_a_round_reads_few_rows_after_a_burst(
    statistics, replanned, database_url, postgres_server, clock
):
    def sql(statement):
        postgres_server.sql(statement, database_url)

    def idle_check(conn):
        return rows_read(conn, lambda c: read_lane_heads(c, KINDS))

    sql("ALTER TABLE mailsvc_jobs SET (autovacuum_enabled = off)")
    for statement in STATISTICS[statistics]:
        sql(statement)
    database = Database(database_url, clock)
    await database.open()
    try:
        await database.write(join_cluster, "check")
        # From its sixth run on, a prepared statement may keep one plan.
        for _ in range(0 if replanned else 8):
            await database.write(steps)
            await database.read(idle_check)
        sql(FILL.format(status="pending", count=MANY))
        read = await database.write(steps) | {"idle check": await database.read(idle_check)}
    finally:
        await database.close()
    assert read["claim"] >= 8
    assert {step: rows for step, rows in read.items() if rows > 100} == {}
