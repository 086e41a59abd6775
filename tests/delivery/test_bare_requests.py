"""Send requests that an application inserts by SQL."""

import json

import pytest

from tests.support.mail import drained, hello, sql


@pytest.mark.parametrize(
    "fields",
    [
        {"headers": {"X Token": "hunter2"}},
        {"headers": {"Message-ID": "hunter2 hunter2"}},
        {"subject": ["hunter2"]},
        {"attachments": [{"filename": "a.txt", "content": "hunter2!"}]},
        {"text": None, "template": {"id": "absent", "variables": {"code": "hunter2"}}},
    ],
)
async def test_an_invalid_ones_error_holds_none_of_its_content(fields, start, caplog):
    insert = "INSERT INTO mailsvc_jobs (payload) VALUES (:payload)"
    await sql(await start(worker=False), insert, payload=json.dumps(hello(**fields)))
    mail = await start()
    await drained(mail)
    [letter] = (await mail.queue.failed()).data
    assert "not a valid send request" in letter.error
    assert "hunter2" not in letter.error + caplog.text
