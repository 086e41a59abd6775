"""The email routes, and bad input at the door."""

import json

import pytest

from mailsvc.model import limits
from tests.support.mail import HELLO, count_rows, database_away, hello
from tests.support.waiting import reaches

MANY = [f"u{number}@example.com" for number in range(101)]


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    ("body", "status", "name", "words"),
    [
        (b"{", 400, "validation_error", "not valid JSON"),
        (b"", 400, "validation_error", "not valid JSON"),
        (b"\xff\xfe\xfd", 400, "validation_error", "not valid JSON"),
        (b"[" * 100_000, 422, "validation_error", "64 deep"),
        ([], 422, "validation_error", "body: expected object"),
        (hello(colour="red"), 422, "validation_error", "colour: unknown field"),
        (hello(subject=7), 422, "validation_error", "subject: expected str"),
        (hello(to="ada@"), 422, "validation_error", "to: 'ada@'"),
        (hello(to=[]), 422, "missing_required_field", "to: "),
        ({"to": "a@example.com"}, 422, "missing_required_field", "html: "),
        (hello(to=MANY[:50], bcc=MANY[50:]), 422, "validation_error", "100 recipients"),
        (hello(subject="x" * 2001), 422, "validation_error", "subject: "),
        (hello(headers={f"X-{n}": "" for n in range(101)}), 422, "validation_error", "headers: "),
        (hello(headers={"Bcc": "x@example.com"}), 422, "validation_error", "Bcc"),
        (hello(headers={"X-Mailsvc-Priorty": "high"}), 422, "validation_error", "Priorty"),
        (hello(attachments=[{"content": "YQ=="}] * 101), 422, "validation_error", "attachments: "),
        (
            hello(attachments=[{"content": "!"}]),
            422,
            "invalid_attachment",
            "attachments[0].content",
        ),
        (hello(attachments=[{"path": "https://example.com/a"}]), 422, "invalid_attachment", "path"),
        (hello(priority="urgent"), 422, "validation_error", "'urgent'; use bulk, high, normal"),
        (hello(expires_in="soon"), 422, "validation_error", "expires_in: "),
        (hello(scheduled_at="2027-01-04T09:00:00"), 422, "validation_error", "scheduled_at: "),
        (hello(text=None, template={"id": "nope"}), 422, "validation_error", "template.id: "),
        (hello(text=None, template={"id": "magic_link"}), 422, None, "url"),
        (hello(template={"id": "x", "variables": nested(70)}), 422, "validation_error", "64 deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_bad_input_is_named_and_stores_nothing(mail, api, body, status, name, words):
    content = body if isinstance(body, bytes) else json.dumps(body)
    error = (await api.post("/emails", content=content)).json()
    assert (error["statusCode"], error["name"]) == (status, name or error["name"])
    assert words in error["message"]
    assert await count_rows(mail, "emails") == 0


@pytest.mark.parametrize("declared", [True, False])
async def test_a_request_over_the_limit_is_a_413(api, declared):
    async def chunks():
        for _ in range(41):
            yield b" " * 2**20

    content = b" " * (limits.REQUEST_BYTES + 1) if declared else chunks()
    answer = await api.post("/emails", content=content)
    assert (answer.status_code, answer.json()["name"]) == (413, "validation_error")
    assert (await api.post("/emails", json=hello(text="x" * 2**20))).status_code == 200


@pytest.mark.parametrize("key", ["", "k" * 257])
async def test_a_bad_idempotency_key_is_a_400(api, key):
    error = (await api.post("/emails", json=HELLO, headers={"Idempotency-Key": key})).json()
    assert (error["statusCode"], error["name"]) == (400, "invalid_idempotency_key")


async def test_the_record_has_the_requests_fields_and_its_timeline(mail, api):
    request = hello(to=["Ada <ada@example.com>"], html="<p>Hi</p>", headers={"X-Order": "7"})
    request |= {
        "tags": [{"name": "kind", "value": "receipt"}],
        "priority": "high",
        "session_id": "s",
    }
    id = (await api.post("/emails", json=request)).json()["id"]
    await reaches(mail, id, "sent")
    record = (await api.get(f"/emails/{id}")).json()
    assert {name: record[name] for name in request} == request
    assert (record["object"], record["last_event"], record["attempt_count"]) == ("email", "sent", 1)
    assert record["created_at"] == record["attempts"][0]["started_at"] == "2027-01-15T08:00:00Z"
    assert (await api.get("/emails?status=sent&limit=1")).json()["data"][0]["id"] == id


async def test_a_failed_inline_send_is_a_502_with_its_id_every_time(mail, api, smtp):
    await mail.settings.update(queue_delivery=False)
    smtp.on("dot", "554 5.6.0 Refused")
    for _ in range(2):
        error = (await api.post("/emails", json=HELLO, headers={"Idempotency-Key": "k"})).json()
        assert (error["statusCode"], error["name"]) == (502, "application_error")
        assert "554 5.6.0 Refused" in error["message"]
        assert error["id"] in error["message"]
    assert await count_rows(mail, "emails") == 1


async def test_an_unreachable_database_is_a_503_until_it_returns(mail, api):
    with database_away(mail):
        answers = [
            await api.post("/emails", json=HELLO),
            await api.get("/readyz"),
            await api.get("/healthz"),
        ]
    assert [answer.status_code for answer in answers] == [503, 503, 200]
    assert "id" not in answers[0].json()
    assert (await api.get("/readyz")).status_code == 200


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/emails/nope", 404),
        ("GET", "/emails/%00", 404),
        ("GET", "/nope", 404),
        ("PUT", "/emails", 405),
        ("GET", "/emails?limit=101", 422),
        ("GET", "/emails?status=lost", 422),
        ("GET", "/emails?caller=me", 422),
        ("GET", "/emails?since=yesterday", 422),
        ("GET", "/emails?after=a&before=b", 422),
        ("GET", "/queue/failed?after=x", 422),
        ("POST", "/queue/failed/replay", 422),
        ("POST", "/queue/cancel", 422),
    ],
)
async def test_every_error_has_the_one_shape(api, method, path, status):
    answer = await api.request(method, path)
    assert (answer.status_code, answer.json()["statusCode"]) == (status, status)
    assert set(answer.json()) == {"statusCode", "name", "message"}


@pytest.mark.both_databases
async def test_the_queue_state_is_one_snapshot_with_sessions(mail, api, smtp):
    smtp.on("dot", "554 5.6.0 Refused", times=1)
    await reaches(mail, (await mail.send(**HELLO)).id, "failed")
    sent = await mail.send_inline(**HELLO, session_id="done")
    await api.post("/queue/pause")
    for _ in range(2):
        await mail.send_batch([hello(session_id="import-42")] * 60)
    state = (await api.get("/queue/state")).json()
    failed, waiting, *rest = state["queue"].pop("messages")
    totals = {"totalPending": 120, "totalProcessing": 0, "totalFailed": 1, "stuckCount": 0}
    assert (state["queue"], len(rest)) == (totals, 98)
    assert (failed["status"], failed["session_db_id"], failed["session_id"]) == (
        "failed",
        None,
        None,
    )
    assert (waiting["session_id"], waiting["message_type"]) == ("import-42", "email.send")
    assert (waiting["retry_count"], waiting["started_processing_at_epoch"]) == (0, None)
    assert state["sessionsWithPendingWork"] == [waiting["session_db_id"]]
    assert [(job["email_id"], job["status"]) for job in state["recentlyProcessed"]] == [
        (sent.id, "processed")
    ]

    assert (await api.post("/queue/cancel", json={"session_id": "import-42"})).json()[
        "canceled"
    ] == 120
    assert (await api.get("/queue/state")).json()["sessionsWithPendingWork"] == []
    assert (await mail.emails.get(waiting["email_id"])).status == "canceled"


async def test_a_template_is_rendered_at_accept_so_an_edit_changes_nothing_queued(mail, api, smtp):
    await api.put("/templates/hi", json={"subject": "{{ a }}", "html": "<p>{{ a }}</p>"})
    await api.put("/templates/hi", json={"locale": "ES", "subject": "Hola", "text": "Hola"})
    variables = {"a": "Tom & Jerry's"}
    rendered = (await api.post("/templates/hi/render", json={"variables": variables})).json()
    assert (rendered["subject"], "&amp;" in rendered["html"]) == ("Tom & Jerry's", True)
    await api.post("/queue/pause")
    use = {"id": "hi", "variables": variables, "locale": "es_MX"}
    id = (await api.post("/emails", json={"to": "a@example.com", "template": use})).json()["id"]
    assert (await api.delete("/templates/hi?locale=es")).json()["deleted"]
    assert (await api.get("/templates/hi")).json()["locales"] == []
    await api.post("/queue/resume")
    await reaches(mail, id, "sent")
    assert smtp.messages[0].parsed["Subject"] == "Hola"


async def test_a_template_with_a_syntax_error_is_refused_with_its_line(api):
    answer = await api.put("/templates/bad", json={"text": "fine\n{% if %}"})
    assert (answer.status_code, "line 2" in answer.json()["message"]) == (422, True)
    assert (await api.get("/templates/bad")).status_code == 404
    assert (await api.delete("/templates/magic_link")).status_code == 409


@pytest.mark.parametrize("action", ["replay", "purge"])
async def test_a_limit_on_dead_letters_is_refused_even_if_it_is_the_default(api, action):
    answer = await api.post(f"/queue/failed/{action}", json={"all": True, "limit": 20})
    assert (answer.status_code, answer.json()["message"][:6]) == (422, "limit:")
