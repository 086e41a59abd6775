"""Signing in, and how a session ends."""

import re
from unittest.mock import AsyncMock

import httpx
import pytest

from mailsvc.model.clock import HOUR, MINUTE
from mailsvc.model.errors import UnavailableError
from mailsvc.store.database import Database
from mailsvc.web.console.throttle import FAILURES_A_MINUTE
from mailsvc.web.console.tokens import cookie_name, sign_in_link
from tests.support.mail import sql
from tests.support.processes import ADMIN_KEY
from tests.support.waiting import eventually

SIGN_IN = "/admin/sign-in"


def session_cookie(page):
    [cookie] = page.response.history[0].headers.get_list("set-cookie")
    return cookie


async def test_the_cookie_is_hidden_from_scripts_and_holds_no_key(mail, visitor_of):
    page = await visitor_of(mail).sign_in()
    assert page.path == "/admin"
    cookie = session_cookie(page)
    assert {"HttpOnly", "SameSite=lax", "Path=/admin"} <= set(cookie.split("; "))
    assert "Secure" not in cookie
    assert ADMIN_KEY not in cookie


@pytest.mark.parametrize(
    "told",
    [
        {"X-Forwarded-Proto": "https"},
        {"Forwarded": 'for=192.0.2.1;proto="https"'},
        {"Origin": "https://mail.example.com"},
    ],
)
async def test_it_works_behind_a_tls_proxy_that_rewrites_host_and_scheme(mail, visitor_of, told):
    headers = told | {"Host": "backend:8587", "Sec-Fetch-Site": "same-origin"}
    visitor = visitor_of(mail, "https://mail.example.com", headers=headers)
    transport = visitor.client._transport
    app = transport.app
    transport.app = lambda scope, *channel: app(scope | {"scheme": "http"}, *channel)
    page = await visitor.sign_in()
    assert "Secure" in session_cookie(page)
    assert page.response.history[0].headers["location"] == "/admin"
    await visitor.press("/queue", "Pause")
    assert mail.settings.paused


async def test_a_sending_key_cannot_sign_in(mail, visitor_of):
    key = await mail.keys.create(name="shop", permission="sending_access")
    visitor = visitor_of(mail)
    page = await visitor.sign_in(key.token)
    assert (page.status, page.marked) == (403, ["key"])
    assert key.token not in page.response.text
    assert (await visitor.open("/emails")).path == SIGN_IN


@pytest.mark.parametrize("ending", ["revoke", "rotate"])
async def test_a_session_ends_with_its_token(mail, visitor_of, ending):
    key, visitor = await mail.keys.create(name="ops"), visitor_of(mail)
    assert (await visitor.sign_in(key.token)).path == "/admin"
    await getattr(mail.keys, ending)(key.id)
    assert (await visitor.open("")).path == SIGN_IN


async def test_a_session_holds_in_another_process_unless_the_admin_key_differs(
    admin, start, visitor_of
):
    same = visitor_of(await start(worker=False), cookies=admin.client.cookies)
    other = visitor_of(await start(worker=False, admin_key="x" * 32), cookies=admin.client.cookies)
    assert (await same.open("")).path == "/admin"
    assert (await other.open("")).path == SIGN_IN


async def test_a_session_ends_with_time_or_on_signing_out(admin, reader, clock):
    await reader.press("", "Sign out")
    assert (await reader.open("")).path == SIGN_IN
    clock.advance(12 * HOUR - 1)
    assert (await admin.open("")).path == "/admin"
    clock.advance(1)
    assert (await admin.open("")).path == SIGN_IN


async def test_a_changed_cookie_or_another_signed_value_is_no_session(mail, admin, visitor_of):
    name, link_token = cookie_name(mail, "session"), sign_in_link(mail).partition("=")[2]
    for value in (f"Z{admin.client.cookies[name][1:]}", link_token, "a.b", "."):
        assert (await visitor_of(mail, cookies={name: value}).open("")).path == SIGN_IN


async def test_failures_are_throttled_but_never_the_right_key(mail, visitor_of, clock):
    visitor = visitor_of(mail)
    tries = [await visitor.sign_in("wrong") for _ in range(FAILURES_A_MINUTE + 1)]
    assert [page.status for page in tries] == [403] * FAILURES_A_MINUTE + [429]
    assert tries[-1].response.headers["retry-after"] == "60"
    assert (await visitor_of(mail).sign_in()).path == "/admin"
    clock.step(-60 * MINUTE)
    clock.advance(MINUTE)
    assert (await visitor.sign_in("wrong")).status == 403


async def test_a_large_sign_in_form_is_refused(mail, visitor_of):
    assert (await visitor_of(mail).sign_in("x" * 20_000)).status == 413


async def test_signing_in_leads_on_to_the_wanted_page_but_never_elsewhere(mail, visitor_of):
    visitor = visitor_of(mail)
    page = await visitor.press("/emails?q=ada%40example.com", "Sign in", key=ADMIN_KEY)
    assert page.response.url.raw_path == b"/admin/emails?q=ada%40example.com"
    for elsewhere in (
        "//example.com",
        "https://example.com/admin/x",
        "/admin/../docs",
        "/admin/\\",
    ):
        page = await visitor.press(f"/sign-in?next={elsewhere}", "Sign in", key=ADMIN_KEY)
        assert str(page.response.url) == "http://127.0.0.1/admin"


async def test_a_link_signs_in_for_an_hour(mail, visitor_of, clock):
    link = sign_in_link(mail).removeprefix("/admin")
    assert (await visitor_of(mail).open(link)).path == "/admin/emails"
    clock.advance(HOUR)
    late = await visitor_of(mail).open(link)
    assert (late.path, late.notice) == (SIGN_IN, "That link has expired. Sign in with the key.")


async def test_dev_mode_prints_a_link_to_the_caught_mail(launch):
    process = await launch("serve", "--dev")
    await eventually(lambda: "A first email" in process.output)
    link = re.search(r"Console +(\S+)", process.output)[1]
    assert ADMIN_KEY not in link
    async with httpx.AsyncClient(follow_redirects=True, trust_env=False, timeout=60) as client:
        assert "Welcome to mailsvc" in (await client.get(link)).text
        inbox = re.search(r"Inbox +(\S+)", process.output)[1]
        assert "<mailsvc-inbox server=" in (await client.get(inbox)).text
        elsewhere = await client.get(f"{link}&next=//example.com", follow_redirects=False)
        assert elsewhere.headers["location"] == "/admin/emails"


async def stored_sessions(mail):
    return await sql(mail, "SELECT digest, data FROM mailsvc_console_sessions")


@pytest.mark.both_databases
async def test_signing_out_ends_a_copied_cookie_in_every_process(mail, admin, start, visitor_of):
    copies = [
        visitor_of(process, cookies=admin.client.cookies)
        for process in (mail, await start(worker=False))
    ]
    assert [(await copy.open("")).path for copy in copies] == ["/admin"] * 2
    assert (await admin.press("", "Sign out")).notice == "You are signed out."
    assert [(await copy.open("")).path for copy in copies] == [SIGN_IN] * 2
    assert not await stored_sessions(mail)


async def test_a_request_under_way_does_not_undo_a_sign_out(mail, admin, visitor_of, monkeypatch):
    copy, state = visitor_of(mail, cookies=admin.client.cookies), mail.queue.state

    async def sign_out_meanwhile():
        monkeypatch.undo()
        await admin.press("", "Sign out")
        return await state()

    monkeypatch.setattr(mail.queue, "state", sign_out_meanwhile)
    assert (await copy.open("/queue")).path == "/admin/queue"
    assert (await copy.open("/queue")).path == SIGN_IN


async def test_a_session_survives_a_restart(mail, admin):
    await mail.stop()
    await mail.start()
    assert (await admin.open("")).path == "/admin"


async def test_each_sign_in_gets_a_new_id_of_which_only_a_digest_is_stored(mail, visitor_of):
    name, visitor = cookie_name(mail, "session"), visitor_of(mail)
    visitor.client.cookies.set(name, "planted", domain="127.0.0.1", path="/admin")
    ids = ["planted"]
    for _ in range(2):
        await visitor.sign_in()
        ids.append(visitor.client.cookies[name])
    pages = [await visitor_of(mail, cookies={name: id}).open("") for id in ids]
    assert [page.path for page in pages] == [SIGN_IN, SIGN_IN, "/admin"]
    [row] = await stored_sessions(mail)
    assert ids[-1] not in str(row) and ADMIN_KEY not in str(row)


@pytest.mark.both_databases
async def test_signing_in_deletes_the_expired_sessions_only(mail, visitor_of, clock):
    for _ in range(3):
        await visitor_of(mail).sign_in()
        clock.advance(7 * HOUR)
    assert len(await stored_sessions(mail)) == 2


@pytest.fixture
async def idle(start):
    return await start(worker=False)


def refuse_writes(monkeypatch):
    refuse = AsyncMock(side_effect=UnavailableError("the disk is full"))
    monkeypatch.setattr(Database, "write_together", refuse)
    return refuse


async def test_visitors_and_polling_pages_write_nothing(idle, visitor_of, monkeypatch):
    admin, stranger = visitor_of(idle), visitor_of(idle)
    await admin.sign_in()
    writes = refuse_writes(monkeypatch)
    for path in ("", "/sign-in", "/enter?token=old", "/nowhere", "/static/base.css"):
        await stranger.client.get(f"/admin{path}", follow_redirects=True)
    assert (await stranger.sign_in("wrong")).status == 403
    for path in ("", "/queue", "/emails"):
        polled = await admin.client.get(f"/admin{path}", headers={"X-Live": "1"})
        assert (polled.status_code, polled.headers.get("set-cookie")) == (200, None)
    writes.assert_not_called()


async def test_a_session_that_cannot_be_written_says_so(idle, visitor_of, monkeypatch):
    admin = visitor_of(idle)
    await admin.sign_in()
    refuse_writes(monkeypatch)
    page = await visitor_of(idle).sign_in()
    assert (page.path, page.notice) == (SIGN_IN, "Could not sign you in: the disk is full")
    page = await admin.press("", "Sign out")
    assert (page.path, page.notice) == ("/admin", "Could not sign you out: the disk is full")


async def test_a_form_posted_after_the_session_ended_leads_back_to_its_page(admin, clock):
    page = await admin.open("/queue")
    clock.advance(12 * HOUR)
    admin.client.headers["Referer"] = str(page.response.url)
    page = await admin.press(await admin.press(page, "Pause"), "Sign in", key=ADMIN_KEY)
    assert page.path == "/admin/queue"


async def test_two_services_on_one_host_keep_their_own_cookies(admin, start, visitor_of):
    other = await start(database_url="sqlite://", secret_key="y" * 32, worker=False)
    browser = visitor_of(other, cookies=admin.client.cookies.jar)
    assert (await browser.sign_in()).path == "/admin"
    assert len(admin.client.cookies) == 4
    assert (await admin.press("/queue", "Pause")).notice == "Paused all work."
