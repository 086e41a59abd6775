"""SES against moto's server, and the host's own AWS credentials."""

import asyncio
import json
import logging
import threading
from datetime import UTC, datetime, timedelta

import pytest

from mailsvc.providers.contract import Fault, Stage
from mailsvc.testing.conformance import outgoing
from mailsvc.web.server import bind, serving, url_of
from tests.support.vendor_events import payload
from tests.support.vendors import HOST, KEY

ADA, BO = "ada@example.com", "bo@example.com"
AMBIENT = {"ambient_credentials": True, "access_key_id": None, "secret_access_key": None}


@pytest.fixture
def moto():
    from moto.server import DomainDispatcherApplication, create_backend_app
    from moto.ses.models import ses_backends
    from werkzeug.serving import make_server

    server = make_server(HOST, 0, DomainDispatcherApplication(create_backend_app))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    backend = ses_backends["123456789012"]["eu-west-1"]
    yield f"http://{HOST}:{server.server_port}", backend
    server.shutdown()
    server.server_close()
    backend.reset()


async def test_moto_takes_the_raw_message_once_its_sender_is_verified(moto, provide):
    url, backend = moto
    key = {"access_key_id": "AKIAEXAMPLE", "secret_access_key": KEY}
    provider = provide({"kind": "ses_api", "region": "eu-west-1", "base_url": url, **key})
    mail = outgoing(ADA, BO, to=(), subject="Grüße")
    assert (await provider.send(mail))[ADA].fault is Fault.SENDER
    backend.verify_domain("example.com")
    results = await provider.send(mail)
    [sent] = backend.sent_messages
    assert (sent.raw_data.encode(), sent.destinations) == (mail.data, [ADA, BO])
    assert [result.provider_message_id for result in results.values()] == [sent.id] * 2


async def test_a_bounce_that_motos_sns_posts_reaches_the_emails_timeline(moto, start, monkeypatch):
    from moto.server import create_backend_app
    from moto.sns.models import sns_backends

    monkeypatch.setenv("no_proxy", HOST)
    (url, backend), sns = moto, sns_backends["123456789012"]["eu-west-1"]
    backend.verify_domain("example.com")
    topic, listener = sns.create_topic("mail-events").arn, bind(HOST, 0)
    key = {"access_key_id": "AKIAEXAMPLE", "secret_access_key": KEY}
    ses = {"kind": "ses_api", "region": "eu-west-1", "base_url": url, "topic_arn": topic, **key}
    mail = await start(smtp_url=None, providers={"ses": ses}, public_url=url_of(listener))

    async def fetch_from_moto(certificate_url):
        return create_backend_app("sns").test_client().get(certificate_url).data

    mail.provider_events.fetch = fetch_from_moto
    sns.subscribe(topic, (await mail.provider_events.url("ses")).url, "http")
    id = (await mail.send_inline(to=ADA, subject="Hi", text="Hi")).id
    # moto's own bounces have a fixed id, so this one is ours. moto signs and posts it.
    bounce = payload("ses", "bounced", theirs=backend.sent_messages[0].id)
    async with serving(mail, listener):
        await asyncio.to_thread(sns.publish, json.dumps(bounce), topic)
    sns.reset()
    assert (await mail.emails.get(id)).last_event == "bounced"
    assert (await mail.suppressions.get(ADA)).source_id == id


async def test_the_hosts_credentials_are_used_only_when_asked_for(stand_in, provide, monkeypatch):
    vendor = stand_in("ses_api")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIAEXAMPLE")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", KEY)
    assert (await provide(vendor.fields(**AMBIENT)).check()).fault is None
    assert (await provide(vendor.fields(secret_access_key="wrong")).check()).fault is Fault.PROVIDER


async def test_a_host_with_no_credentials_holds_the_mail_until_it_has_some(
    stand_in, provide, tmp_path
):
    vendor = stand_in("ses_api")
    provider = provide(vendor.fields(**AMBIENT))
    result = (await provider.send(outgoing()))[ADA]
    assert (result.fault, result.stage, vendor.calls) == (Fault.PROVIDER, Stage.AUTH, [])
    assert result.reply == "No AWS credentials: this host has none"
    profile = f"[default]\naws_access_key_id=AKIAEXAMPLE\naws_secret_access_key={KEY}\n"
    (tmp_path / "AWS_SHARED_CREDENTIALS_FILE").write_text(profile)
    assert (await provider.send(outgoing()))[ADA].fault is None


async def test_temporary_credentials_are_renewed_and_stay_hidden(
    stand_in, provide, tmp_path, clock, caplog
):
    caplog.set_level(logging.DEBUG)
    vendor, issued = stand_in("ses_api"), tmp_path / "issued"
    (tmp_path / "AWS_CONFIG_FILE").write_text(f"[default]\ncredential_process = cat {issued}\n")

    def issue(token):
        soon = (datetime.now(UTC) + timedelta(minutes=5)).isoformat()
        key = {"AccessKeyId": "AKIAEXAMPLE", "SecretAccessKey": KEY, "SessionToken": token}
        issued.write_text(json.dumps({"Version": 1, "Expiration": soon, **key}))

    provider = provide(vendor.fields(**AMBIENT), clock)
    issue("session-first")
    assert (await provider.send(outgoing()))[ADA].fault is None
    issue("session-second")
    await provider.send(outgoing())
    clock.advance(61_000)
    vendor.refuse_account()
    refusal = (await provider.send(outgoing()))[ADA]
    tokens = [call.headers["X-Amz-Security-Token"] for call in vendor.calls]
    assert tokens == ["session-first", "session-first", "session-second"]
    assert refusal.reply.endswith("[hidden] [hidden]")
    assert "session-first" not in caplog.text
