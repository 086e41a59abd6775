"""Writes the samples of a release, one for each database. On the released commit, run:

    pytest tests/released/stored/make.py

First add what the release newly stores to `scenario.py`. A sample is never edited or made again.
"""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.released.stored.scenario import BOOT, Scenario, stand_ins
from tests.support import samples
from tests.support.mail import sql


def paths_to_read(held):
    yield from ("/settings", "/api-keys", "/audit?limit=100", "/suppressions", "/webhooks")
    yield from (
        "/topics",
        "/queue/failed",
        "/emails?tag=kind:receipt",
        "/emails?session_id=import-1",
    )
    yield from ("/templates/hello", "/templates/hello?locale=es", "/recipients?group=staff")
    yield from (f"/providers/{name}" for name in ("main", "paced", "office", "spare"))
    yield from (f"/emails/{id}" for id in held["emails"].values())
    yield from (f"/notifications/{id}?limit=3" for id in held["notifications"].values())
    yield from ("/recipients/hal", "/recipients/hal/webhook-secret", "/recipients/ada/inbox")
    yield from ("/recipients/owl/preferences", "/recipients/dee/digests")
    yield "/recipients/una/unsubscribes"


@pytest.mark.both_databases
async def test_write_the_sample(dialect, database_url, start, client_for, monkeypatch):
    commit = subprocess.check_output(["git", "rev-parse", "--short=7", "HEAD"], text=True).strip()
    folder = Path(__file__).parent / commit
    folder.mkdir(exist_ok=True)
    with stand_ins(monkeypatch) as outside:
        mail = await start(**BOOT)
        held = await Scenario(mail, client_for, outside, monkeypatch).run()
        for table in await samples.table_names(mail):
            assert await sql(mail, f"SELECT 1 FROM {table} LIMIT 1"), f"{table} has no rows"
        dump = samples.dump(database_url)
        reader = await start(**BOOT, worker=False)
        api = client_for(reader)
        held["reads"] = {
            path: (await api.get(path)).raise_for_status().json() for path in paths_to_read(held)
        }
        held["source"] = (await api.get(f"/emails/{held['emails']['Sent']}/raw")).text
        metrics = (await api.get("/metrics")).text
        held["counted"] = re.findall(r"^mailsvc_emails_total.*", metrics, re.M)
        await reader.stop()
        await mail.stop()
    (folder / f"{dialect}.sql").write_text(dump, "utf-8")
    (folder / f"{dialect}.json").write_text(json.dumps(held, indent=1) + "\n")
