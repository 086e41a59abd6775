"""API keys: their tokens, rotation, revocation, rate limits and console sessions."""

import pytest

from mailsvc.model.callers import ADMIN, LOCAL
from mailsvc.model.clock import HOUR, MINUTE, SECOND, to_datetime
from mailsvc.model.errors import AccessError, InvalidRequestError, RateLimitError
from tests.support.mail import hello, sql, statements_of
from tests.support.processes import ADMIN_KEY
from tests.support.waiting import at_rest, eventually


def works(mail, token):
    try:
        return bool(mail.keys.authenticate(token))
    except AccessError:
        return False


async def test_a_token_is_shown_once_and_never_stored(mail, api, client_for):
    made = (await api.post("/api-keys", json={"name": "shop"})).json()

    listed = await client_for(mail, made["token"]).get("/api-keys")

    [key] = listed.json()["data"]
    assert (key["id"], key["name"], key["permission"]) == (made["id"], "shop", "full_access")
    assert made["token"].startswith(key["prefix"])
    stored = [await sql(mail, f"SELECT * FROM mailsvc_{t}") for t in ("api_keys", "audit")]
    assert made["token"][len(key["prefix"]) :] not in listed.text + repr(stored)


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("", {}, "name"),
        ("", {"name": " \n"}, "name"),
        ("", {"name": "x" * 101}, "name"),
        ("", {"name": "a", "permission": "root"}, "permission"),
        ("", {"name": "a", "rate": "fast"}, "rate"),
        ("", {"name": "a", "rate": "0/s"}, "rate"),
        ("", {"name": "a", "domain_id": "d"}, "domain_id"),
        ("", {"name": "a", "caller": "me"}, "caller"),
        ("/any/rotate", {"grace": "soon"}, "grace"),
    ],
)
async def test_a_mistake_names_its_field(mail, api, path, body, field):
    reply = await api.post(f"/api-keys{path}", json=body)

    assert (reply.status_code, reply.json()["message"].split(":")[0]) == (422, field)
    assert (await mail.keys.list()).data == []


async def test_a_token_given_for_an_id_is_not_echoed(mail, api):
    key = await mail.keys.create(name="shop")

    reply = await api.delete(f"/api-keys/{key.token}")

    assert reply.status_code == 404
    assert key.token not in reply.text + repr(key)


@pytest.mark.both_databases
async def test_revocation_holds_at_once_here_and_soon_elsewhere(start):
    here, elsewhere = await start(), await start(worker=False)
    key = await here.keys.create(name="shop")
    await eventually(lambda: works(elsewhere, key.token))

    await here.keys.revoke(key.id)

    assert not works(here, key.token)
    # The clock stands still, so only the signal can have told the other process.
    await eventually(lambda: not works(elsewhere, key.token))


@pytest.mark.both_databases
async def test_a_rotated_key_keeps_its_mail_and_its_old_token_for_the_grace(
    mail, clock, client_for
):
    old = await mail.keys.create(name="shop", permission="sending_access")
    sent = (await client_for(mail, old.token).post("/emails", json=hello())).json()

    new = await mail.keys.rotate(old.id, grace="1h")

    assert new.id == old.id
    assert (await client_for(mail, new.token).get(f"/emails/{sent['id']}")).status_code == 200
    assert (await mail.keys.get(old.id)).grace_until == to_datetime(clock.now() + HOUR)
    clock.advance(HOUR - 1)
    assert works(mail, old.token)
    clock.advance(1)
    assert (works(mail, old.token), works(mail, new.token)) == (False, True)


@pytest.mark.parametrize("grace", [None, "0s"])
async def test_rotating_with_no_grace_ends_every_older_token(mail, grace):
    first = await mail.keys.create(name="shop")
    second = await mail.keys.rotate(first.id, grace="1h")

    third = await mail.keys.rotate(first.id, grace=grace)

    assert [works(mail, key.token) for key in (first, second, third)] == [False, False, True]


async def test_a_key_over_its_rate_is_told_when_to_come_back(mail, api, clock, client_for):
    key = await mail.keys.create(name="shop", rate="2/m")
    client = client_for(mail, key.token)

    replies = [await client.get("/emails") for _ in range(3)]

    assert [reply.status_code for reply in replies] == [200, 200, 429]
    assert replies[2].headers["Retry-After"] == "30"
    assert replies[2].json()["name"] == "rate_limit_exceeded"
    assert (await api.get("/emails")).status_code == 200
    clock.advance(30 * SECOND)
    assert [(await client.get("/emails")).status_code for _ in range(2)] == [200, 429]


async def test_a_step_of_the_clock_does_not_refill_a_key(mail, clock):
    caller = mail.keys.authenticate((await mail.keys.create(name="shop", rate="1/m")).token)
    mail.keys.charge(caller)
    clock.step(60 * MINUTE)
    with pytest.raises(RateLimitError):
        mail.keys.charge(caller)


async def test_only_a_change_of_its_own_rate_refills_a_key(mail):
    key = await mail.keys.create(name="shop", rate="1/h")
    caller = mail.keys.authenticate(key.token)
    mail.keys.charge(caller)

    await mail.keys.update(key.id, name="store")
    with pytest.raises(RateLimitError):
        mail.keys.charge(caller)

    assert (await mail.keys.update(key.id, rate=None)).rate is None
    mail.keys.charge(caller)


async def test_use_is_noted_seldom_and_checking_a_key_reads_nothing(start, clock):
    mail = await start(worker=False, max_idle_seconds=3600)
    key = await mail.keys.create(name="shop")
    await at_rest(mail)

    with statements_of(mail) as statements:
        for _ in range(100):
            mail.keys.authenticate(key.token)
        await at_rest(mail)
    assert len([s for s in statements if "api_keys" in s]) == 1

    clock.advance(5 * MINUTE)
    mail.keys.authenticate(key.token)
    await at_rest(mail)
    assert (await mail.keys.get(key.id)).last_used_at == to_datetime(clock.now())


async def test_a_session_ends_with_the_token_that_began_it(mail, clock):
    def signed_in(token):
        caller = mail.keys.authenticate(token)
        return caller.key_id, mail.keys.session_stamp(caller)

    old = await mail.keys.create(name="ops", permission="read_only")
    before = signed_in(old.token)
    new = await mail.keys.rotate(old.id, grace="1h")
    in_grace, after = signed_in(old.token), signed_in(new.token)
    assert mail.keys.caller_for_session(*before).permission == "read_only"
    assert mail.keys.caller_for_session(None, after[1]) is None
    assert mail.keys.caller_for_session(old.id, "é\ud800") is None

    clock.advance(HOUR)
    alive = [bool(mail.keys.caller_for_session(*s)) for s in (before, in_grace, after)]
    assert alive == [False, False, True]

    await mail.keys.revoke(old.id)
    assert mail.keys.caller_for_session(*after) is None


async def test_the_admin_keys_session_ends_when_that_key_changes(mail, start):
    stamp = mail.keys.session_stamp(mail.keys.authenticate(ADMIN_KEY))

    assert (await start()).keys.caller_for_session(None, stamp) == ADMIN
    assert (await start(admin_key="x" * 32)).keys.caller_for_session(None, stamp) is None
    with pytest.raises(ValueError, match="token"):
        mail.keys.session_stamp(LOCAL)


@pytest.mark.both_databases
async def test_the_audit_trail_says_who_changed_what(mail, api, client_for):
    ops = (await api.post("/api-keys", json={"name": "ops"})).json()
    client = client_for(mail, ops["token"])
    shop = (await client.post("/api-keys", json={"name": "shop"})).json()
    await client.patch(f"/api-keys/{shop['id']}", json={"rate": "5/s"})
    await client.post(f"/api-keys/{shop['id']}/rotate")
    await client.delete(f"/api-keys/{shop['id']}")
    await client.patch("/settings", json={"retries": 3})

    entries = (await api.get("/audit")).json()["data"]

    assert [(e["actor"], e["action"], e["subject"]) for e in entries] == [
        ("ops", "setting.saved", "retries"),
        ("ops", "key.revoked", "shop"),
        ("ops", "key.rotated", "shop"),
        ("ops", "key.changed", "shop"),
        ("ops", "key.created", "shop"),
        ("admin key", "key.created", "ops"),
    ]
    assert entries[0]["key_id"] == ops["id"]
    found = [(await mail.audit.list(action=a)).data for a in ("key", "key.created", "ke", "%")]
    assert [len(entries) for entries in found] == [5, 2, 0, 0]


async def test_a_missing_or_unknown_keyword_is_an_invalid_request_not_a_type_error(mail):
    with pytest.raises(InvalidRequestError, match="name") as missing:
        await mail.keys.create()
    assert missing.value.name == "missing_required_field"
    with pytest.raises(InvalidRequestError, match="rates"):
        await mail.keys.create(name="shop", rates="1/s")
