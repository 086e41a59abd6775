"""How long this version takes to start on another checkout's database, which it migrates.

The emails are finished ones in SQLite, and waiting ones in PostgreSQL.
"""

import subprocess
import sys
import time
from pathlib import Path

from benchmarks.harness import report
from benchmarks.harness.processes import environment, free_port, scratch_folder
from benchmarks.harness.service import mailsvc, smtp_url
from tests.support import postgres

_FILL = """
import asyncio, sys
from benchmarks.harness.history import add_waiting, fill_history
database, count = sys.argv[1], int(sys.argv[2])
asyncio.run(add_waiting(database, count)) if "://" in database else fill_history(database, count)
"""


async def seconds_to_start(database: Path | str) -> float:
    started = time.monotonic()
    async with mailsvc(smtp_url(free_port()), database=database):
        return time.monotonic() - started


async def migrate(name: str, database: Path | str, other: Path, emails: int) -> None:
    fill = [sys.executable, "-c", _FILL, str(database), str(emails)]
    subprocess.run(fill, cwd=other, env=environment({"PYTHONPATH": str(other)}), check=True)
    first, second = await seconds_to_start(database), await seconds_to_start(database)
    print(f"{name}, {emails:,} emails: the first start took {first:.1f} s, the next {second:.1f} s")


async def main() -> None:
    parser = report.arguments(__doc__, emails=(1_000_000, "emails in the database"))
    parser.add_argument("other", type=Path, help="a checkout, such as `git worktree add` makes")
    given = parser.parse_args()
    other = given.other.resolve()
    with scratch_folder() as folder:
        await migrate("SQLite", folder / "mailsvc.db", other, given.emails)
    if not postgres.programs():
        print("NOT MEASURED: PostgreSQL: apt-get install postgresql")
        return
    with postgres.PostgresServer() as server:
        await migrate("PostgreSQL", server.new_database(), other, given.emails)


if __name__ == "__main__":
    report.run(main())
