"""How long this version takes to start on another checkout's SQLite database, which it migrates."""

import subprocess
import sys
import time
from pathlib import Path

from benchmarks.harness import report
from benchmarks.harness.processes import environment, free_port, scratch_folder
from benchmarks.harness.service import mailsvc, smtp_url

_FILL = """
import sys, pathlib
from benchmarks.harness.history import fill_history
fill_history(pathlib.Path(sys.argv[1]), int(sys.argv[2]))
"""


async def seconds_to_start(database: Path) -> float:
    started = time.monotonic()
    async with mailsvc(smtp_url(free_port()), database=database):
        return time.monotonic() - started


async def main() -> None:
    parser = report.arguments(__doc__, emails=(1_000_000, "finished emails in the database"))
    parser.add_argument("other", type=Path, help="a checkout, such as `git worktree add` makes")
    given = parser.parse_args()
    other = given.other.resolve()
    with scratch_folder() as folder:
        database = folder / "mailsvc.db"
        fill = [sys.executable, "-c", _FILL, str(database), str(given.emails)]
        subprocess.run(fill, cwd=other, env=environment({"PYTHONPATH": str(other)}), check=True)
        first, second = await seconds_to_start(database), await seconds_to_start(database)
    print(f"{given.emails:,} emails: the first start took {first:.1f} s, the next {second:.1f} s")


if __name__ == "__main__":
    report.run(main())
