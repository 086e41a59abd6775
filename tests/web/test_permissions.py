"""Every route that the application has, against a separate table of who may call it."""

import re

import pytest

from mailsvc.web.app import create_app
from tests.support.console import console_pages
from tests.support.mail import drained, hello
from tests.support.processes import ADMIN_KEY
from tests.support.routing import notify

PERMISSIONS = "sending_access", "read_only", "support", "full_access"
SENDING, READ_ONLY, SUPPORT, FULL = PERMISSIONS
#: A sending key that is bound to a tenant.
BOUND = "bound"
ANYONE = ()

#: Each line is some methods and a path, with `*` for a parameter.
API = {
    ANYONE: """
        GET HEAD /, GET /healthz, GET /readyz, GET /inbox.js
        GET /docs, GET /docs/reference.css, GET /docs/openapi.json, GET /openapi.json
        GET HEAD POST /u/*, GET HEAD POST /u/*/unsubscribe
        POST /providers/*/events/*
    """,
    (*PERMISSIONS, BOUND): "GET /emails, GET /emails/*",
    PERMISSIONS: "GET /notifications, GET /notifications/*, GET /notifications/*/deliveries",
    (SENDING, BOUND, FULL): """
        POST /emails, POST /emails/batch, PATCH /emails/*, POST /emails/*/cancel
        GET /emails/*/raw, GET /emails/*/attachments, GET /emails/*/attachments/*
    """,
    (SENDING, SUPPORT, FULL): """
        GET /recipients, GET /recipients/*, GET /recipients/*/preferences
        GET /recipients/*/unsubscribes, GET /recipients/*/digests, GET /recipients/*/choices
    """,
    (SENDING, FULL): """
        POST /notifications, POST /notifications/preview
        POST /notifications/cancel, POST /notifications/*/cancel
        POST PUT PATCH DELETE /recipients/*, PUT /recipients/*/preferences
        GET /recipients/*/webhook-secret
        GET /recipients/*/inbox, POST /recipients/*/inbox/read, POST /recipients/*/inbox/unread
        POST /recipients/*/inbox/archive, POST /recipients/*/tokens
    """,
    (BOUND, READ_ONLY, SUPPORT, FULL): "GET /stats",
    (READ_ONLY, SUPPORT, FULL): "GET /metrics, GET /queue/state, GET /queue/failed",
    (SUPPORT, FULL): """
        POST /emails/*/retry, GET /activity, GET /recipients/*/export
        GET /suppressions, GET DELETE /suppressions/*, POST /suppressions/batch/remove
    """,
    (FULL,): """
        POST /emails/*/events, POST /bounces, POST /mail/test
        POST /bounces/preview
        GET /templates, GET PUT DELETE /templates/*, POST /templates/*/render
        POST /suppressions, POST /suppressions/batch/add
        GET /tenants, GET PUT DELETE /tenants/*
        GET /topics, GET PUT DELETE /topics/*
        GET /channels, GET PUT DELETE /channels/*
        GET POST /webhooks, GET PATCH DELETE /webhooks/*
        GET /webhooks/*/health, POST /webhooks/*/replay, POST /webhooks/*/signing-secret/rotate
        POST /queue/failed/replay, POST /queue/failed/purge
        POST /queue/pause, POST /queue/resume, POST /queue/process, POST /queue/cancel
        GET PATCH /settings, DELETE /settings/*, GET /providers, GET PUT PATCH DELETE /providers/*
        GET /providers/*/events-url, POST /providers/*/events-url/rotate
        GET POST /api-keys, GET PATCH DELETE /api-keys/*, POST /api-keys/*/rotate
        GET /dkim, GET PUT DELETE /dkim/*
        GET /bounce-mailboxes, GET /bounce-mailboxes/*, POST /bounce-mailboxes/*/read
        GET /audit, POST /erasures
    """,
}
#: A recipient's token opens these, and no key does.
RECIPIENT = """
    GET /me/inbox, GET /me/inbox/stream, GET PATCH /me/preferences
    POST /me/inbox/read, POST /me/inbox/unread, POST /me/inbox/archive
"""
#: Under /admin.
CONSOLE = {
    ANYONE: "GET POST /sign-in, GET /enter, GET /static/*",
    (READ_ONLY, SUPPORT, FULL): """
        GET /, GET /emails, GET /emails/*, GET /queue, GET /queue/failed, GET /stats, POST /sign-out
    """,
    (SUPPORT, FULL): """
        GET /activity, POST /emails/*/retry, GET /notifications, GET /notifications/*
        GET /recipients, GET /recipients/*, GET /recipients/*/export
        GET /suppressions, POST /suppressions/*/delete
    """,
    (FULL,): """
        GET /emails/*/preview, GET /emails/*/raw, GET /emails/*/attachments/*
        POST /emails/*/cancel
        POST /queue/failed/replay, POST /queue/failed/purge
        POST /queue/pause, POST /queue/resume, POST /queue/process, POST /queue/cancel
        GET /templates, GET POST /new-template, GET POST /new-template/preview
        POST /new-template/test, GET POST /templates/*, GET POST /templates/*/preview
        POST /templates/*/test, POST /templates/*/delete, POST /templates/*/restore
        POST /notifications/cancel, POST /notifications/*/cancel
        POST /recipients, POST /recipients/*, POST /recipients/*/delete
        POST /recipients/*/rules, POST /recipients/*/rules/delete
        POST /recipients/*/addresses, GET POST /recipients/*/inbox
        POST /recipients/*/erase, POST /erase
        GET /topics, GET POST /new-topic, GET POST /topics/*, POST /topics/*/delete
        GET /channels, GET POST /new-channel, GET POST /channels/*, POST /channels/*/delete
        POST /suppressions
        GET /tenants, GET POST /new-tenant, GET POST /tenants/*, POST /tenants/*/delete
        GET POST /settings, POST /settings/reset, POST /settings/test
        GET POST /new-provider/*, POST /new-provider/*/test, GET POST /providers/*
        POST /providers/*/test, POST /providers/*/switch, POST /providers/*/delete
        POST /providers/*/rotate, GET POST /bounces
        POST /settings/bounce-mailboxes/*/read
        GET POST /dkim, GET POST /dkim/*, POST /dkim/*/delete
        GET POST /webhooks, GET POST /webhooks/*
        POST /webhooks/*/switch, POST /webhooks/*/rotate, POST /webhooks/*/delete
        POST /webhooks/*/replay
        GET POST /keys, GET POST /keys/*, POST /keys/*/rotate, POST /keys/*/revoke, GET /audit
    """,
}
ACCESS_ERRORS = {"missing_api_key": 401, "restricted_api_key": 401, "invalid_api_key": 403}


def allowed(table):
    return {
        (method, path): who
        for who, lines in table.items()
        for *methods, path in map(str.split, re.split(r"[,\n]", lines.strip()))
        for method in methods
    }


def starred(path):
    return re.sub(r"\{.*?\}", "*", path)


def refusal(reply):
    if reply.status_code not in (401, 403):
        assert reply.status_code != 500, reply.request
        return None
    assert ACCESS_ERRORS[reply.json()["name"]] == reply.status_code
    return reply.json()["name"]


@pytest.fixture
async def tokens(mail):
    await mail.tenants.put("acme")
    keys = {p: await mail.keys.create(name=p, permission=p) for p in PERMISSIONS}
    keys[BOUND] = await mail.keys.create(name=BOUND, tenant="acme")
    return {name: key.token for name, key in keys.items()}


async def sign_in(browser, token):
    """The token that the console's forms need, or None if the key is turned away."""

    async def form_token(path):
        return re.search(r'name="_csrf_token" value="(.*?)"', (await browser.get(path)).text)[1]

    form = {"key": token, "_csrf_token": await form_token("/admin/sign-in")}
    reply = await browser.post("/admin/sign-in", data=form)
    return await form_token("/admin/queue") if reply.is_redirect else None


async def test_the_tables_name_every_route_and_no_other(mail):
    routes = {
        (method, starred(route.path_format))
        for route in create_app(mail).routes
        for method in route.methods - {"OPTIONS"}
    }
    console = {(m, path) for m in ("GET", "HEAD", "POST") for path in ("/admin", "/admin/*")}

    assert routes == allowed(API | {"token": RECIPIENT}).keys() | console
    pages = {(page.method, starred(page.path)) for page in console_pages(mail)}
    assert pages == allowed(CONSOLE).keys()


async def test_each_route_of_the_api_takes_exactly_the_keys_it_should(mail, tokens, client_for):
    await mail.recipients.put("0")
    keys = tokens | {"none": None, "bad": "ms_" + "0" * 48, "admin": ADMIN_KEY}
    keys["recipient"] = (await mail.recipient_tokens.create("0")).token
    clients = {name: client_for(mail, key) for name, key in keys.items()}

    for (method, path), who in allowed(API).items():
        expected = dict.fromkeys(keys)
        if who:
            expected |= {"none": "missing_api_key", "bad": "invalid_api_key"}
            expected |= {"recipient": "invalid_api_key"}
            expected |= {p: "restricted_api_key" for p in tokens if p not in who}
        url = path.replace("*", "batch" if (method, path) == ("POST", "/recipients/*") else "0")
        found = {name: refusal(await c.request(method, url)) for name, c in clients.items()}
        assert found == expected, f"{method} {path}"


async def test_the_routes_under_me_take_a_living_recipients_token_alone(mail, tokens, client_for):
    made = {}
    for id in ("ada", "gone"):
        await mail.recipients.put(id)
        made[id] = (await mail.recipient_tokens.create(id)).token
    await mail.recipients.delete("gone")
    refused = dict.fromkeys([*tokens.values(), ADMIN_KEY, made["gone"]], "invalid_token")

    for method, path in allowed({"token": RECIPIENT}):
        for key, name in (refused | {None: "missing_token"}).items():
            reply = await client_for(mail, key).request(method, path)
            assert (reply.status_code, reply.json()["name"]) == (401, name), f"{method} {path}"
        # The header is refused after the token is taken, so that the stream does not stay open.
        ada = client_for(mail, made["ada"])
        reply = await ada.request(method, path, headers={"Last-Event-ID": "x"})
        assert reply.status_code in (200, 422), f"{method} {path}"


@pytest.mark.parametrize("permission", [None, *PERMISSIONS, BOUND])
async def test_each_page_of_the_console_opens_for_exactly_the_keys_it_should(
    mail, tokens, client_for, permission
):
    browser = client_for(mail, None)
    csrf = permission and await sign_in(browser, tokens[permission])
    assert bool(csrf) == (permission in (READ_ONLY, SUPPORT, FULL))
    pages = allowed(CONSOLE)

    for method, path in sorted(pages, key=lambda page: page[1] == "/sign-out"):
        if not (who := pages[method, path]):
            continue
        url = f"/admin{path.replace('*', '0')}"
        reply = await browser.request(method, url, data={"_csrf_token": csrf or ""})
        sent_away = reply.headers.get("Location", "").startswith("/admin/sign-in")
        if csrf:
            assert (reply.status_code == 403) == (permission not in who), f"{method} {path}"
            assert sent_away == (path == "/sign-out"), f"{method} {path}"
        else:
            assert sent_away, f"{method} {path}"


async def test_another_keys_mail_does_not_exist(mail, tokens, client_for):
    other = await mail.keys.create(name="other", permission=SENDING)
    owner, stranger = client_for(mail, tokens[SENDING]), client_for(mail, other.token)
    later = {"scheduled_at": "2030-01-01T00:00:00Z"}
    email = hello(attachments=[{"filename": "a.txt", "content": "aGk="}], **later)
    notice = {"topic": "news", "to": [{"id": "ada", "email": "ada@example.com"}], "title": "Hi"}
    ids = {
        "emails": (await owner.post("/emails", json=email)).json()["id"],
        "notifications": (await owner.post("/notifications", json=notice)).json()["id"],
    }
    routes = [r for r, who in allowed(API).items() if SENDING in who and r[1].split("/")[1] in ids]

    for method, path in sorted(routes, key=lambda route: "cancel" in route[1]):
        if "*" in path:
            url = path.replace("*", ids[path.split("/")[1]], 1).replace("*", "0")
            replies = [await c.request(method, url, json=later) for c in (stranger, owner)]
            assert [reply.status_code for reply in replies] == [404, 200], f"{method} {path}"
    for path in ("/emails", f"/emails?q={ids['emails']}", "/notifications"):
        assert (await stranger.get(path)).json()["data"] == []
        assert (await owner.get(path)).json()["data"]


async def test_a_read_only_key_gets_no_content_anywhere(mail, api, tokens, smtp, client_for):
    smtp.on("rcpt", "550 5.7.1 no")
    word = "confidential"
    content = {"subject": word, "text": word, "html": word, "headers": {"X-Note": word}}
    file = {"filename": f"{word}.txt", "content": "aGk="}
    email = await mail.send(**hello(**content, attachments=[file]))
    notice = {
        "title": word,
        "body": word,
        "url": f"https://example.com/{word}",
        "data": {"a": word},
    }
    to = [{"id": "ada", "email": "ada@example.com"}]
    notified = (await api.post("/notifications", json={"topic": "a", "to": to, **notice})).json()
    assert (await drained(mail)).total_failed == 2
    reader = client_for(mail, tokens[READ_ONLY])
    await sign_in(reader, tokens[READ_ONLY])
    paths = [path for method, path in allowed(API) if method == "GET"]
    paths += [f"/admin{path}" for method, path in allowed(CONSOLE) if method == "GET"]

    shown_to_admin = set()
    for path in paths:
        id = {"notifications": notified["id"], "recipients": "ada"}.get(
            path.removeprefix("/admin").strip("/").split("/")[0], email.id
        )
        url = path.replace("*", id, 1).replace("*", "0")
        assert word not in (await reader.get(url)).text, path
        if word in (await api.get(url)).text:
            shown_to_admin.add(path)

    assert shown_to_admin >= {"/emails", "/emails/*", "/notifications/*", "/recipients/*/inbox"}
    for path in ("/emails", "/queue/failed"):
        # Nor can it learn a subject by guessing.
        assert (await api.get(path, params={"q": word})).json()["data"]
        assert (await reader.get(path, params={"q": word})).json()["data"] == []


@pytest.fixture
async def globex(mail):
    """Another tenant's data, all marked with one word. Gives its ids by route."""
    await mail.tenants.put("globex", brand={"name": "zebra"}, data={"a": "zebra"})
    await mail.templates.put("zebra", subject="zebra subject", html="zebra body")
    await mail.recipients.put("ada", email="ada@example.com")
    await mail.recipients.set_preferences(
        "ada", [{"tenant": "globex", "topic": "zebra", "enabled": True}]
    )
    file = {"filename": "zebra body.txt", "content": "aGk="}
    email = await mail.send(
        to="ada@example.com",
        template={"id": "zebra"},
        attachments=[file],
        tenant="globex",
        scheduled_at="2030-01-01T00:00:00Z",
    )
    about = {
        "topic": "zebra",
        "title": "zebra subject",
        "body": "zebra body",
        "data": {"a": "zebra body"},
    }
    notified = await notify(mail, tenant="globex", **about)
    return {"emails": email.id, "notifications": notified, "recipients": "ada", "tenants": "globex"}


def walk(table, ids, prefix=""):
    """Each route with that data's ids, as it is and with each query that might reach the data."""
    queries = ["", "tenant=globex", "q=zebra", f"q={ids['emails']}", "to=ada@example.com", "to=ada"]
    queries += [f"by={name}" for name in ("template", "topic", "tenant")] + ["view=source"]
    for method, path in allowed(table):
        url = prefix + path.replace("*", ids.get(path.split("/")[1], "0"), 1).replace("*", "0")
        for query in queries if method == "GET" else [""]:
            yield method, f"{url}?{query}"


@pytest.mark.parametrize("who", ["key", "token"])
async def test_a_tenants_key_or_token_neither_sees_nor_changes_another_tenants_data(
    mail, api, tokens, globex, client_for, who
):
    token = (await mail.recipient_tokens.create("ada", tenant="acme")).token
    stranger = client_for(mail, tokens[BOUND] if who == "key" else token)
    watched = [
        f"/emails/{globex['emails']}",
        "/recipients/ada/inbox",
        "/recipients/ada/unsubscribes",
    ]
    before = [(await api.get(path)).json() for path in watched]
    bodies = [{"all": True}, {"all": True, "tenant": "globex"}, {"ids": [globex["notifications"]]}]
    bodies += [{"scheduled_at": "2031-01-01T00:00:00Z"}, hello(tenant="globex")]
    routes = API | {"token": RECIPIENT.replace("GET /me/inbox/stream, ", "")}
    del routes[ANYONE]

    answered = 0
    for method, url in walk(routes, globex):
        for body in [None] if method == "GET" else bodies:
            reply = await stranger.request(method, url, json=body)
            answered += reply.status_code == 200
            assert reply.status_code < 500
            assert "zebra" not in reply.text, f"{method} {url}"

    assert answered >= 6
    assert [(await api.get(path)).json() for path in watched] == before
    assert before[1]["unread"] == 1
    assert len((await mail.emails.list()).data) == 2


async def test_a_support_key_gets_subjects_but_no_body_anywhere(mail, tokens, globex, client_for):
    support = client_for(mail, tokens[SUPPORT])
    await sign_in(support, tokens[SUPPORT])
    routes = [*walk({"": ", ".join(f"GET {p}" for m, p in allowed(API) if m == "GET")}, globex)]
    routes += [route for route in walk(CONSOLE, globex, "/admin") if route[0] == "GET"]

    with_subject = set()
    for _, url in routes:
        text = (await support.get(url)).text
        assert "zebra body" not in text, url
        if "zebra subject" in text:
            with_subject.add(url.partition("?")[0])

    assert with_subject >= {"/emails", "/activity", "/recipients/ada/export", "/admin/activity"}
