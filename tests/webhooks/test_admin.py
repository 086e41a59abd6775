"""Managing webhooks through the API."""

import pytest
from sqlalchemy import select

from mailsvc.store.tables.settings import audit
from mailsvc.store.tables.webhooks import webhooks
from mailsvc.webhooks.endpoints import without_password
from mailsvc.webhooks.events import publish_events
from tests.support.waiting import at_rest

SENT = ["email.sent"]


def rows(mail, table):
    return mail.core.database.read(lambda conn: conn.execute(select(table)).all())


@pytest.mark.both_databases
async def test_a_webhook_is_created_read_changed_and_deleted_with_an_audit_trail(
    mail, api, endpoint
):
    made = (await api.post("/webhooks", json={"endpoint": endpoint.url, "events": SENT * 2})).json()
    path = f"/webhooks/{made['id']}"
    assert made["signing_secret"].startswith("whsec_")
    assert (await api.get(path)).json() == {
        "object": "webhook",
        "id": made["id"],
        "created_at": "2027-01-15T08:00:00Z",
        "status": "enabled",
        "endpoint": endpoint.url,
        "events": SENT,
        "signing_secret": None,
    }

    change = {"events": ["email.failed"], "status": "disabled"}
    changed = await api.patch(path, json=change | {"webhook_id": made["id"]})
    assert changed.json() == {"object": "webhook", "id": made["id"]}
    [listed] = (await api.get("/webhooks")).json()["data"]
    assert listed | change == listed

    rotated = (await api.post(f"{path}/signing-secret/rotate")).json()
    assert rotated["signing_secret"] != made["signing_secret"]
    assert (await api.delete(path)).json()["deleted"] is True
    for gone in (api.get(path), api.delete(path), api.patch(path), api.get(f"{path}/health")):
        assert (await gone).status_code == 404
    assert [(row.actor, row.action) for row in sorted(await rows(mail, audit))] == [
        ("admin key", f"webhook.{action}")
        for action in ("created", "updated", "rotated", "deleted")
    ]


async def test_secrets_are_encrypted_and_a_hidden_password_survives_being_written_back(
    mail, endpoint
):
    url = endpoint.url.replace("//", "//shop:hunter2@") + "?token=t0ken"
    hook = await mail.webhooks.create(endpoint=url, events=SENT)
    shown = (await mail.webhooks.get(hook.id)).endpoint
    await mail.webhooks.update(hook.id, endpoint=shown, status="enabled")
    with pytest.raises(ValueError, match="write the password"):
        await mail.webhooks.update(hook.id, endpoint=f"{shown}&more")
    await mail.send(to="ada@example.com", text="Hi")

    [request] = await endpoint.received()
    assert request.headers["authorization"] == "Basic c2hvcDpodW50ZXIy"
    assert shown == url.replace("hunter2", "***")
    stored = repr([await rows(mail, webhooks), await rows(mail, audit)])
    assert not any(secret in stored for secret in ("hunter2", "t0ken", hook.signing_secret[6:]))


@pytest.mark.parametrize(
    ("login", "shown"),
    [("a:b@", "a:***@"), ("a:b:c@d@", "a:***@"), ("token@", "***@"), ("token:@", "***@"), ("", "")],
)
def test_a_login_is_hidden_and_the_rest_of_the_url_is_not(login, shown):
    url = "https://{}example.com:8443/a:b@c"
    assert without_password(url.format(login)) == url.format(shown)


async def test_bad_input_is_refused_by_name_and_stores_nothing(start, client_for, endpoint):
    api = client_for(await start(webhook_allow=None))
    good = {"endpoint": "https://shop.example.com/hook", "events": SENT}
    for change, words in [
        ({"endpoint": "shop.example.com"}, "endpoint: the URL must start"),
        ({"endpoint": endpoint.url}, "WEBHOOK_ALLOW"),
        ({"events": []}, "events: "),
        ({"events": ["email.eaten"]}, "events[0]: invalid value 'email.eaten'"),
        ({"caller": "me"}, "caller: unknown field"),
    ]:
        reply = await api.post("/webhooks", json=good | change)
        assert reply.status_code == 422
        assert words in reply.json()["message"]
    assert (await api.get("/webhooks")).json()["data"] == []


async def test_the_number_of_webhooks_is_limited_and_they_are_paged(mail, api, endpoint):
    body = {"endpoint": endpoint.url, "events": SENT}
    ids = [(await mail.webhooks.create(**body)).id for _ in range(50)]

    assert (await api.post("/webhooks", json=body)).status_code == 409
    page = await mail.webhooks.list(limit=2, after=ids[-1])
    assert ([hook.id for hook in page.data], page.has_more) == ([ids[-2], ids[-3]], True)


async def test_only_enabled_subscribers_to_an_event_get_a_job(mail, endpoint):
    await mail.webhooks.create(endpoint=endpoint.url, events=["email.failed"])
    off = await mail.webhooks.create(endpoint=endpoint.url, events=SENT)
    await mail.webhooks.update(off.id, status="disabled")
    await mail.send_inline(to="ada@example.com", text="Hi")
    await at_rest(mail)

    state = await mail.queue.state()
    assert [job.message_type for job in state.recently_processed] == ["email.send"]
    assert state.queue.messages == []


async def test_with_no_subscriber_neither_the_events_nor_the_database_are_touched(mail):
    assert publish_events(mail.parts.endpoints, conn=None, events=None) is None
