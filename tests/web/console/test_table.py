"""Every page in the table: who may open it, its CSRF check, and how it treats users' text."""

import base64

import lxml.html
import pytest

from mailsvc.web.console.page import url_of
from mailsvc.web.console.table import PAGES
from tests.support.endpoint import Endpoint
from tests.support.waiting import at_rest, reaches

# Written out, so that opening a page to more people means changing this test.
PUBLIC = {"GET /static/{name}", "GET /sign-in", "POST /sign-in", "GET /enter"}
READ_ONLY = {
    "GET /",
    "GET /emails",
    "GET /emails/{id}",
    "GET /queue",
    "GET /queue/failed",
    "POST /sign-out",
}
MARKUP = "\"'><img src=x onerror=alert(1)><script>alert(1)</script></textarea>"
NOT_PAGES = ("/preview", "/raw", "/{index}", "/static/{name}", "/enter")


def line(page):
    return f"{page.method} {page.path}"


@pytest.fixture
async def url(mail, smtp):
    """`url(page)` is that page for something that exists, and has markup in all its text."""
    smtp.on("dot", f"554 5.6.0 {MARKUP}")
    file = {"filename": "<img src=x>.html", "content": base64.b64encode(b"<p>").decode()}
    message = {"to": '"<img src=x>" <ada@example.com>', "subject": MARKUP, "session_id": MARKUP}
    sent = await mail.send(
        **message, html=MARKUP, attachments=[file], tags=[{"name": "tag", "value": MARKUP}]
    )
    await reaches(mail, sent.id, "failed")
    await mail.send(**message, text=MARKUP, scheduled_at="2027-02-01T00:00:00Z")
    await mail.providers.put("spare", smtp.fields(username=MARKUP, password="secret", order=1))
    await mail.templates.put("hello", subject=MARKUP, html=MARKUP)
    await mail.topics.put("hello", title=MARKUP, channels=["inbox"])
    await mail.recipients.put("a b?%<img>", name=MARKUP, groups=["<img src=x>"])
    await mail.settings.update(brand_name=MARKUP)
    notified = await mail.notify(topic="hello", to=["a b?%<img>"], title=MARKUP, body=MARKUP)
    await at_rest(mail)
    with Endpoint() as endpoint:
        hook = await mail.webhooks.create(endpoint=endpoint.url, events=["email.complained"])
        ids = {
            "emails": sent.id,
            "keys": (await mail.keys.create(name=MARKUP)).id,
            "notifications": notified.id,
            "providers": "spare",
            "recipients": "a b?%<img>",
            "static": "base.css",
            "suppressions": (await mail.suppressions.add("bo@example.com", MARKUP)).id,
            "webhooks": hook.id,
        }

        def url(page):
            id = ids.get(page.path.split("/")[1], "hello")
            return url_of(page.path, {"id": id, "name": id, "index": "0", "kind": "smtp"})

        yield url


async def token_of(visitor):
    return (await visitor.open("/sign-in")).find("//input[@name='csrf']/@value")[0]


async def test_each_page_admits_only_its_permission(mail, url, visitor_of, reader):
    stranger = visitor_of(mail)
    assert {line(page) for page in PAGES} >= PUBLIC | READ_ONLY
    tokens = {visitor: await token_of(visitor) for visitor in (stranger, reader)}
    for page in PAGES:
        if line(page) in PUBLIC:
            continue
        form = {"csrf": tokens[stranger]}
        answer = await stranger.client.request(page.method, url(page), data=form)
        assert answer.status_code == 303, line(page)
        assert answer.headers["location"].startswith("/admin/sign-in"), line(page)
        if page.path != "/sign-out":
            form = {"csrf": tokens[reader]}
            answer = await reader.client.request(page.method, url(page), data=form)
            assert answer.status_code == (200 if line(page) in READ_ONLY else 403), line(page)
            assert ("yours is read-only" in answer.text) == (line(page) not in READ_ONLY)


async def test_each_form_needs_its_own_sessions_token_and_site(mail, url, admin, reader):
    ours, theirs = await token_of(admin), await token_of(reader)
    forgeries = [
        ({}, {}),
        ({"csrf": theirs}, {}),
        ({"csrf": ours}, {"Sec-Fetch-Site": "cross-site"}),
        ({"csrf": ours}, {"Sec-Fetch-Site": "same-site"}),
    ]
    changes = await mail.audit.list()
    for page in (page for page in PAGES if page.method == "POST"):
        for form, headers in forgeries:
            answer = await admin.client.post(url(page), data=form, headers=headers)
            assert answer.status_code == 403, line(page)
            assert "came from another site" in answer.text, line(page)
    assert await mail.audit.list() == changes


async def test_each_page_shows_text_as_text_and_labels_its_controls(url, admin):
    showing = 0
    for page in PAGES:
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
async def test_no_form_fails_on_junk(url, admin, junk):
    token = await token_of(admin)
    names = {"is_not_a_field"}
    for page in PAGES:
        if page.method == "GET" and not page.path.endswith(NOT_PAGES):
            names.update((await admin.open(url(page)[6:])).find("//main//@name"))
    form = dict.fromkeys((n for n in names if not n.startswith("was.")), junk) | {"csrf": token}
    query = dict.fromkeys([*names, "after", "view", "locale", "span"], junk)
    for page in (page for page in PAGES if page.path != "/sign-out"):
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
