"""Recipients' tokens, the routes under `/me`, CORS, and the stream on a real socket."""

import asyncio
import base64
import json
import logging
import socket
from contextlib import asynccontextmanager

import httpx
import pytest

from mailsvc.model.clock import HOUR, MINUTE
from mailsvc.router.inbox.streams import KEEP_ALIVE
from mailsvc.router.recipients import tokens
from mailsvc.web.api import event_stream
from mailsvc.web.server import bind, serving, url_of
from tests.support.mail import sql
from tests.support.routing import add, notify
from tests.support.waiting import eventually

APP = "https://app.example.com"


async def token_for(mail, id="ada"):
    await add(mail, id)
    return (await mail.recipient_tokens.create(id)).token


def error(reply):
    return reply.status_code, reply.json()["name"]


@asynccontextmanager
async def served(mail):
    with bind("127.0.0.1", 0) as listener:
        # Accepted sockets inherit it, so that a reader who stops is soon felt.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        async with serving(mail, listener):
            yield listener


async def test_a_token_opens_its_own_inbox_until_it_expires(start, client_for, clock):
    mail = await start(public_url="https://mail.example.com")
    api = client_for(mail)
    await add(mail, "ada")
    await add(mail, "bo")
    mine, theirs = [await notify(mail, to=[id], channels=["inbox"]) for id in ("ada", "bo")]
    made = (await api.post("/recipients/ada/tokens")).json()
    me = client_for(mail, made["token"])

    assert made["expires_at"] == "2027-01-15T09:00:00Z"
    assert (await client_for(mail, None).get(made["preferences_url"])).status_code == 200
    listed = await me.get("/me/inbox")
    assert listed.json() == (await api.get("/recipients/ada/inbox")).json()
    assert listed.headers["cache-control"] == "no-store"
    for action, unread in (("read", 0), ("unread", 1), ("archive", 0)):
        reply = await me.post(f"/me/inbox/{action}", json={"ids": [mine, theirs]})
        assert reply.json() == {"marked": 1, "unread": unread}
    assert len((await me.get("/me/inbox?status=archived&topic=news")).json()["data"]) == 1
    assert (await mail.inbox.list("bo")).unread == 1
    in_url = await client_for(mail, None).get("/me/inbox/stream", params={"token": made["token"]})
    assert error(in_url) == (401, "missing_token")
    clock.advance(HOUR)
    assert error(await me.get("/me/inbox")) == (401, "expired_token")


async def test_bad_requests_say_what_is_wrong(mail, api, client_for, monkeypatch, clock):
    me = client_for(mail, await token_for(mail))

    async def chunks():
        yield b" " * 70_000

    for request, status, words in [
        (api.post("/recipients/nobody/tokens"), 404, "no recipient 'nobody'"),
        (api.post("/recipients/ada/tokens", json={"expires_in": "25h"}), 422, "at most 24h"),
        (api.post("/recipients/ada/tokens", json={"expires_in": "0s"}), 422, "expires_in"),
        (api.post("/recipients/ada/tokens", json={"ttl": "1h"}), 422, "ttl: unknown field"),
        (me.get("/me/inbox?recipient=bo"), 422, "recipient: unknown field"),
        (me.get("/me/inbox/stream", headers={"Last-Event-ID": "9" * 19}), 422, "Last-Event-ID"),
        (me.post("/me/inbox/archive"), 422, "either ids or all"),
        (me.post("/me/inbox/read", content=b" " * 70_000), 413, "64 kB"),
        (me.post("/me/inbox/read", content=chunks()), 413, "64 kB"),
    ]:
        reply = await request
        assert (reply.status_code, words in reply.json()["message"]) == (status, True), reply.text

    monkeypatch.setattr(tokens, "CHANGES_PER_MINUTE", 3)
    refused = await me.post("/me/inbox/read", json={"all": True})
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "60")
    assert (await me.get("/me/inbox")).is_success
    clock.advance(MINUTE)
    assert (await me.post("/me/inbox/read", json={"all": True})).is_success


async def test_a_token_cannot_be_altered_or_swapped_for_a_link(start, client_for):
    mail = await start(public_url="https://mail.example.com")
    ada, bo = [(await token_for(mail, id)).partition(".") for id in ("ada", "bo")]
    link = (await mail.recipient_tokens.create("ada")).preferences_url.rpartition("/")[2]
    claims = json.loads(base64.urlsafe_b64decode(ada[0][3:] + "==")) | {"only_for": "acme"}
    newer = base64.urlsafe_b64encode(json.dumps(claims).encode())
    narrowed = f"rt_{newer.decode()}.{mail.vault.sign('recipient token', newer)}"

    for wrong in (f"{bo[0]}.{ada[2]}", ada[0], f"{ada[0]}.", link, f"rt_{link}", narrowed):
        assert error(await client_for(mail, wrong).get("/me/inbox")) == (401, "invalid_token")
    assert (await client_for(mail, None).get(f"/u/{''.join(ada)}")).status_code == 404


@pytest.mark.parametrize("is_salted", [True, False])
async def test_a_token_dies_with_its_recipient_though_the_id_is_used_again(
    mail, client_for, clock, is_salted
):
    async def new_ada():
        await add(mail, "ada")
        if not is_salted:
            # As a process of the release adds them.
            await sql(mail, "UPDATE mailsvc_recipients SET link_salt = NULL")
            clock.advance(1)
        return client_for(mail, (await mail.recipient_tokens.create("ada")).token)

    first = await new_ada()
    await mail.recipients.put("ada", name="Ada")
    assert (await first.get("/me/inbox")).is_success
    await mail.recipients.delete("ada")
    second = await new_ada()
    assert error(await first.get("/me/inbox")) == (401, "invalid_token")

    async def slow_body():
        await mail.erasures.erase(recipient_id="ada")
        await new_ada()
        yield b'{"all": true}'

    assert error(await second.post("/me/inbox/read", content=slow_body())) == (401, "invalid_token")


async def test_only_the_listed_sites_may_call_me_and_nothing_else(mail, api, client_for):
    me = client_for(mail, await token_for(mail))
    anyone = client_for(mail, None)

    async def allows(client, method, path, origin=APP):
        reply = await client.request(method, path, headers={"Origin": origin})
        return reply.status_code, reply.headers.get("access-control-allow-origin")

    assert await allows(me, "GET", "/me/inbox") == (200, None)
    saved = await api.patch("/settings", json={"cors_origins": ["HTTPS://App.example.com:443/"]})
    assert saved.json()["cors_origins"]["value"] == [APP]

    assert await allows(me, "GET", "/me/inbox") == (200, APP)
    assert await allows(anyone, "GET", "/me/inbox") == (401, APP)
    assert await allows(me, "POST", "/me/inbox/read") == (422, APP)
    assert await allows(anyone, "GET", "/inbox.js") == (200, APP)
    assert await allows(me, "GET", "/me/nothing") == (404, APP)
    assert await allows(me, "DELETE", "/me/inbox") == (405, APP)
    for other in (f"{APP}.example.org", "http://app.example.com", f"{APP}:8443", "null"):
        assert await allows(me, "GET", "/me/inbox", other) == (200, None)
    for path in ("/metrics", "/recipients/ada/inbox", "/healthz"):
        assert await allows(api, "GET", path) == (200, None)
    preflight = await anyone.options("/me/inbox/stream", headers={"Origin": APP})
    assert (preflight.status_code, preflight.headers["vary"]) == (204, "Origin")
    assert "Last-Event-ID" in preflight.headers["access-control-allow-headers"]

    for wrong in ("app.example.com", f"{APP}/inbox", "https://*.example.com", "null", 7):
        refused = await api.patch("/settings", json={"cors_origins": [wrong]})
        assert refused.json()["message"].startswith("cors_origins: ")
    await mail.settings.update(cors_origins="*")
    assert await allows(me, "GET", "/me/inbox") == (200, "*")
    await mail.settings.reset("cors_origins")
    assert await allows(me, "GET", "/me/inbox") == (200, None)


async def test_the_stream_is_server_sent_events_and_does_not_hold_up_a_shutdown(start, clock):
    mail = await start(shutdown_seconds=600)
    headers = {"Authorization": f"Bearer {await token_for(mail)}"}

    async def message(lines):
        found = []
        while line := await anext(lines):
            found.append(line)
        return found

    async with httpx.AsyncClient(headers=headers, trust_env=False, timeout=30) as client:
        async with served(mail) as listener:
            url = f"{url_of(listener)}/me/inbox/stream"
            async with client.stream("GET", url) as reply:
                assert reply.headers["content-type"].startswith("text/event-stream")
                first = await message(reply.aiter_lines())
                assert first == ["id: 0", "event: unread", 'data: {"unread":0}']
            await eventually(lambda: mail.parts.inbox_streams.count == 0)
            await notify(mail, body="a\n\nevent: unread\r\ndata: 7", channels=["inbox"])

            request = client.build_request("GET", url, headers={"Last-Event-ID": "0"})
            lines = (await client.send(request, stream=True)).aiter_lines()
            assert await message(lines) == ["id: 0", "event: unread", 'data: {"unread":1}']
            _, name, data = await message(lines)
            [listed] = (await client.get(url.removesuffix("/stream"))).json()["data"]
            assert (name, json.loads(data.removeprefix("data: "))) == ("event: item", listed)
            clock.advance(KEEP_ALIVE)
            assert await message(lines) == [": keep-alive"]
        assert [line async for line in lines] == []


@pytest.mark.parametrize("ending", ["dropped", "shutdown"])
async def test_a_reader_who_stops_reading_is_cut_off(start, monkeypatch, caplog, ending):
    mail = await start(shutdown_seconds=600)
    streams = mail.parts.inbox_streams
    monkeypatch.setattr(event_stream, "SLOW_SECONDS", 0.05 if ending == "dropped" else 600)
    request = f"GET /me/inbox/stream HTTP/1.1\r\nAuthorization: Bearer {await token_for(mail)}"

    with socket.socket() as reader:
        reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        async with served(mail) as listener:
            reader.connect(listener.getsockname())
            reader.sendall(f"{request}\r\nHost: mailsvc\r\n\r\n".encode())
            await eventually(lambda: streams.count)
            for _ in range(3):
                await notify(mail, body="x" * 100_000, channels=["inbox"])
            if ending == "dropped":
                await eventually(lambda: not streams.count)
        reader.settimeout(30)
        with reader.makefile("rb") as file:
            assert 0 < len(await asyncio.to_thread(file.read)) < 100_000
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]
