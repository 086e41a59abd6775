"""Every page: who may open it, its CSRF check, and how it treats users' text."""

import base64
import subprocess
import sys

import lxml.html
import pytest
from litestar._parsers import parse_url_encoded_form_data

from mailsvc.web.formatting import segment
from tests.support.console import console_pages
from tests.support.endpoint import Endpoint
from tests.support.node import node_modules
from tests.support.waiting import at_rest, reaches

# Written out, so that opening a page to more people means changing this test.
PUBLIC = {"GET /static/{file_path}", "GET /sign-in", "POST /sign-in", "GET /enter"}
READ_ONLY = {
    "GET /",
    "GET /emails",
    "GET /emails/{id}",
    "GET /queue",
    "GET /queue/failed",
    "GET /stats",
    "POST /sign-out",
}
MARKUP = "\"'><img src=x onerror=alert(1)><script>alert(1)</script></textarea>"
NOT_PAGES = ("/preview", "/raw", "/{index}", "/static/{file_path}", "/enter", "/export")


def line(page):
    return f"{page.method} {page.path}"


@pytest.fixture
def settings(settings):
    return settings | {"chat_allow": "json"}


@pytest.fixture
def pages(mail):
    return console_pages(mail)


@pytest.fixture
async def url(mail, smtp):
    """`url(page)` is that page for something that exists, and has markup in all its text."""
    smtp.on("dot", f"554 5.6.0 {MARKUP}")
    await mail.tenants.put("<img src=x>", brand={"name": MARKUP}, data={"a": MARKUP})
    file = {"filename": "<img src=x>.html", "content": base64.b64encode(b"<p>").decode()}
    message = {"to": '"<img src=x>" <ada@example.com>', "subject": MARKUP, "session_id": MARKUP}
    message["tenant"] = "<img src=x>"
    sent = await mail.send(
        **message, html=MARKUP, attachments=[file], tags=[{"name": "tag", "value": MARKUP}]
    )
    await reaches(mail, sent.id, "failed")
    await mail.send(**message, text=MARKUP, scheduled_at="2027-02-01T00:00:00Z")
    await mail.providers.put("spare", smtp.fields(username=MARKUP, password="secret", order=1))
    await mail.templates.put("hello", subject="Earlier", html=MARKUP)
    await mail.templates.put("hello", subject=MARKUP, html=MARKUP)
    await mail.channels.put("hello", url="json://127.0.0.1:1/{address}", title=MARKUP)
    await mail.topics.put("hello", title=MARKUP, steps=[{"channel": "inbox"}])
    await mail.recipients.put("a b?%<img>", name=MARKUP, groups=["<img src=x>"])
    await mail.settings.update(brand_name=MARKUP)
    await mail.recipients.set_preferences("a b?%<img>", [{"topic": MARKUP, "enabled": True}])
    labels = {"cancel_key": MARKUP, "tags": [{"name": "tag", "value": MARKUP}]}
    notice = {"topic": "hello", "to": ["a b?%<img>"], "title": MARKUP, "body": MARKUP}
    notified = await mail.notify(**notice, **labels)
    await at_rest(mail)
    with Endpoint() as endpoint:
        hook = await mail.webhooks.create(endpoint=endpoint.url, events=["email.complained"])
        ids = {
            "dkim": (await mail.dkim.put("example.org")).id,
            "emails": sent.id,
            "keys": (await mail.keys.create(name=MARKUP)).id,
            "notifications": notified.id,
            "providers": "spare",
            "recipients": "a b?%<img>",
            "static": "base.css",
            "tenants": "<img src=x>",
            "suppressions": (await mail.suppressions.add("bo@example.com", MARKUP)).id,
            "webhooks": hook.id,
        }

        def url(page):
            id = ids.get(page.path.split("/")[1], "hello")
            names = dict.fromkeys(["id", "name", "file_path"], segment(id))
            return "/admin" + page.path.format(**names, index=0, kind="smtp").rstrip("/")

        yield url


async def token_of(visitor):
    return (await visitor.open("/sign-in")).find("//input[@name='_csrf_token']/@value")[0]


async def test_each_page_admits_only_its_permission(mail, pages, url, visitor_of, reader):
    stranger = visitor_of(mail)
    assert {line(page) for page in pages} >= PUBLIC | READ_ONLY
    tokens = {visitor: await token_of(visitor) for visitor in (stranger, reader)}
    for page in pages:
        if line(page) in PUBLIC:
            continue
        form = {"_csrf_token": tokens[stranger]}
        answer = await stranger.client.request(page.method, url(page), data=form)
        assert answer.status_code == 303, line(page)
        assert answer.headers["location"].startswith("/admin/sign-in"), line(page)
        if page.path != "/sign-out":
            form = {"_csrf_token": tokens[reader]}
            answer = await reader.client.request(page.method, url(page), data=form)
            assert answer.status_code == (200 if line(page) in READ_ONLY else 403), line(page)
            assert ("yours is read-only" in answer.text) == (line(page) not in READ_ONLY)


async def test_each_form_needs_its_own_sessions_token_and_site(mail, pages, url, admin, reader):
    ours, theirs = await token_of(admin), await token_of(reader)
    forgeries = [
        ({}, {}),
        ({"_csrf_token": theirs}, {}),
        ({"_csrf_token": ours}, {"Sec-Fetch-Site": "cross-site"}),
        ({"_csrf_token": ours}, {"Sec-Fetch-Site": "same-site"}),
    ]
    changes = await mail.audit.list()
    for page in (page for page in pages if page.method == "POST"):
        for form, headers in forgeries:
            answer = await admin.client.post(url(page), data=form, headers=headers)
            assert answer.status_code == 403, line(page)
            assert "came from another site" in answer.text, line(page)
    assert await mail.audit.list() == changes


async def test_each_page_shows_text_as_text_and_labels_its_controls(pages, url, admin):
    showing = 0
    for page in pages:
        if page.method != "GET" or page.path.endswith(NOT_PAGES):
            continue
        shown = await admin.open(url(page).removeprefix("/admin"))
        assert shown.status == 200, line(page)
        policy = shown.response.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
        assert not shown.find("//img[@src='x'] | //script[not(@src)] | //style"), line(page)
        assert not shown.find("//@style | //@*[starts-with(name(), 'on')]"), line(page)
        assert all(url.startswith("/admin") for url in shown.find("//@src | //link/@href"))
        unlabelled = "[not(@aria-label or ancestor::label or @id = //label/@for)]"
        assert not shown.find(f"(//input[@type!='hidden'] | //select | //textarea){unlabelled}")
        ids = shown.find("//@id")
        assert len(ids) == len(set(ids)), line(page)
        showing += MARKUP in shown.text
    assert showing >= 15


@pytest.mark.parametrize("junk", ["", f"{MARKUP}\0é\n-1"], ids=["empty", "markup"])
async def test_no_form_fails_on_junk(pages, url, admin, junk):
    token = await token_of(admin)
    names = {"is_not_a_field"}
    for page in pages:
        if page.method == "GET" and not page.path.endswith(NOT_PAGES):
            names.update((await admin.open(url(page)[6:])).find("//main//@name"))
    form = dict.fromkeys((n for n in names if not n.startswith("was.")), junk) | {
        "_csrf_token": token
    }
    query = dict.fromkeys([*names, "after", "view", "locale", "span"], junk)
    for page in (page for page in pages if page.path != "/sign-out"):
        if page.method == "GET":
            answer = await admin.client.get(url(page), params=query)
        else:
            answer = await admin.client.post(url(page), data=form)
        assert answer.status_code < 500, line(page)
        if answer.status_code >= 400:
            assert not lxml.html.fromstring(answer.text).xpath("//img[@src='x']"), line(page)


async def test_errors_are_pages(admin, mail, monkeypatch):
    assert (await admin.open("/no/such/page")).status == 404
    assert (await admin.open("/static/..%2Flayout.html")).status == 404
    assert (await admin.open("/queue/pause")).status == 405
    assert "There is no email" in (await admin.open("/emails/nothing")).text
    monkeypatch.setattr(mail.queue, "state", lambda: {}["private detail"])
    failed = await admin.open("/queue")
    assert failed.status == 500
    assert "private detail" not in failed.text


async def test_a_new_service_says_what_to_do_next(start, visitor_of):
    admin = visitor_of(await start(smtp_url=[]))
    assert (await admin.sign_in()).path == "/admin/settings"
    assert "No provider is set up" in (await admin.open("")).text
    for path in ("emails", "queue", "queue/failed", "notifications", "recipients", "keys"):
        assert (await admin.open(f"/{path}")).find("//div[@class='empty']/p"), path


@pytest.mark.parametrize("id", ["a%2Fb", "a b?#é+"])
async def test_an_id_with_odd_characters_has_its_own_page(mail, admin, id):
    page = await admin.press("/recipients", "Add recipient", id=id)
    assert page.notice == "Added the recipient."
    await admin.press(page, "Save changes", name="Ada")
    assert (await mail.recipients.get(id)).name == "Ada"


async def test_an_escaped_slash_is_part_of_the_id(mail, admin):
    await mail.recipients.put("ada")
    form = {"_csrf_token": await token_of(admin)}
    answer = await admin.client.post("/admin/recipients/ada%2Fdelete", data=form)
    assert answer.status_code >= 400
    assert (await mail.recipients.get("ada")).id == "ada"


async def test_every_answer_has_the_security_headers_and_head_is_like_get(admin):
    for path, status in {
        "": 200,
        "/static/base.css": 200,
        "/enter": 303,
        "/queue/pause": 405,
        "/queue/no/such": 404,
        "/static/%00": 404,
        f"/static/{'x' * 300}": 404,
        f"/emails/x/attachments/{'9' * 30}": 404,
    }.items():
        got, head = [await admin.client.request(m, f"/admin{path}") for m in ("GET", "HEAD")]
        assert (got.status_code, head.status_code) == (status, status), path
        assert got.headers["content-length"] == head.headers["content-length"]
        assert "frame-ancestors 'none'" in got.headers["content-security-policy"]
        assert got.headers["x-content-type-options"] == "nosniff"
        is_asset = path == "/static/base.css"
        assert ("immutable" if is_asset else "no-store") in got.headers["cache-control"]


async def test_paths_that_only_start_like_a_mount_are_the_apis(mail, client_for):
    for path in ("/administrators", "/users", "/u/a/b"):
        assert (await client_for(mail).get(path)).json()["name"] == "not_found"


async def test_a_csrf_token_that_is_not_ascii_is_refused(admin):
    answer = await admin.client.post("/admin/queue/pause", data={"_csrf_token": "é" * 128})
    assert answer.status_code == 403


async def test_no_posted_form_is_left_in_litestars_cache(mail, visitor_of):
    parse_url_encoded_form_data.cache_clear()
    visitor = visitor_of(mail)
    assert (await visitor.sign_in()).path == "/admin"
    assert (await visitor.client.post("/u/x", data={"shown": "news"})).status_code == 404
    assert parse_url_encoded_form_data.cache_info().currsize == 0


async def test_a_form_may_have_only_so_many_fields(admin):
    answer = await admin.client.post("/admin/queue/pause", content="a=1&" * 10_001)
    assert (answer.status_code, "at most 10000 fields" in answer.text) == (422, True)


def test_the_pages_and_the_ciphers_are_not_imported_before_their_first_use():
    code = (
        "import sys; from mailsvc import MailService; from mailsvc.web.app import create_app;"
        "create_app(MailService(database_url='sqlite://', environ={})); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "mailsvc.web.app" in loaded
    assert not {"mailsvc.web.console", "mailsvc.web.public", "mailsvc.web.pages"} & set(loaded)
    assert "cryptography" not in loaded


@pytest.mark.parametrize(
    ("origin", "status"),
    [
        ("http://mail.example.com", 303),
        ("http://127.0.0.1", 303),
        ("http://blog.example.com", 403),
        ("null", 403),
    ],
)
async def test_over_plain_http_a_form_must_come_from_where_the_operator_signed_in(
    admin, origin, status
):
    admin.client.cookies.clear()
    admin.client.headers["Origin"] = "http://mail.example.com"
    await admin.sign_in()
    form, headers = {"_csrf_token": await token_of(admin)}, {"Origin": origin}
    answer = await admin.client.post(
        "/admin/queue/pause", data=form, headers=headers, follow_redirects=False
    )
    assert answer.status_code == status


async def test_every_link_and_form_stays_under_the_proxys_prefix(pages, url, admin):
    for page in pages:
        if page.method != "GET" or page.path.endswith(NOT_PAGES):
            continue
        answer = await admin.client.get(url(page), headers={"X-Forwarded-Prefix": "/mail"})
        links = lxml.html.fromstring(answer.text).xpath(
            "//@href | //@src | //@action | //@formaction"
        )
        assert [link for link in links if not link.startswith(("/mail/", "#"))] == [], line(page)


@pytest.mark.parametrize("scheme", ["light", "dark"])
async def test_axe_finds_nothing_on_any_page(mail, pages, url, browse, scheme):
    axe = (node_modules() / "axe-core" / "axe.min.js").read_text("utf-8")
    paths = [url(p) for p in pages if p.method == "GET" and not p.path.endswith(NOT_PAGES)]
    found = {}

    async def drive(page):
        for path in [*paths, "/admin/activity?to=ada@example.com", "/admin/no/such/page"]:
            await page.goto(path)
            await page.evaluate(axe)
            # The frames hold the sender's HTML, and run no script.
            results = await page.evaluate("axe.run({iframes: false, resultTypes: ['violations']})")
            for violation in results["violations"]:
                found[path, violation["id"]] = violation["nodes"][0]["html"][:200]

    await browse(mail, "", drive, color_scheme=scheme, bypass_csp=True)
    assert found == {}
