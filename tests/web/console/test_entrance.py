"""Signing in, and how a session ends."""

import re

import httpx
import pytest

from mailsvc.model.clock import HOUR, MINUTE
from mailsvc.web.console.sessions import Sessions
from mailsvc.web.console.throttle import FAILURES_A_MINUTE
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
    sessions = Sessions(mail)
    name = sessions.cookie_name("session")
    for value in (f"A{admin.client.cookies[name][1:]}", sessions.link_token(), "a.b", "."):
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
    link = f"/enter?token={Sessions(mail).link_token()}"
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
