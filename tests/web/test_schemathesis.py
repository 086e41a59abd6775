"""Requests generated from the OpenAPI document get no 500, and answers that fit it.

FUZZ_EXAMPLES=200 makes a longer run. The service has no worker and is kept paused, and the test
fails every lookup and connection but those to its own SMTP and database servers.
"""

import os
import socket
from functools import cache
from urllib.parse import urlsplit

import hypothesis
import jsonschema_rs
import pytest
import requests
import schemathesis

from mailsvc.web.api.openapi import openapi_document
from tests.support.smtp import authority

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "4"))
LOOPBACK = "127.0.0.1"
pytestmark = pytest.mark.timeout(180 + 10 * EXAMPLES)


@schemathesis.serializer("message/rfc822")
def as_message(context, value):
    return str(value).encode(errors="replace")


@cache
def document():
    return openapi_document()


@cache
def cases():
    """Valid and invalid ones for each operation, with the deletes last."""
    found = []
    for result in schemathesis.openapi.from_dict(document()).get_all_operations():
        for mode in schemathesis.GenerationMode:
            found += generate(result.ok().as_strategy(generation_mode=mode))
    return sorted(found, key=lambda case: case.method.upper() == "DELETE")


def generate(strategy):
    found = []

    @hypothesis.seed(1)
    @hypothesis.settings(
        max_examples=EXAMPLES,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
        deadline=None,
        database=None,
    )
    @hypothesis.given(strategy)
    def collect(case):
        found.append(case)

    try:
        collect()
    except (hypothesis.errors.Unsatisfiable, schemathesis.core.control.SkipTest):
        return []  # An operation that takes nothing has no invalid request.
    return found


@pytest.fixture
def confined(monkeypatch, smtp, database_url):
    ours = {(LOOPBACK, smtp.port), (LOOPBACK, urlsplit(database_url).port)}

    def guard(owner, name, is_ours):
        real = getattr(owner, name)

        def guarded(*arguments, **named):
            if not is_ours(*arguments):
                raise ConnectionRefusedError("the test allows only its own servers")
            return real(*arguments, **named)

        monkeypatch.setattr(owner, name, guarded)

    for name in ("connect", "connect_ex"):
        guard(socket.socket, name, lambda _, address: address[:2] in ours)
    for name in ("getaddrinfo", "gethostbyname", "gethostbyname_ex", "gethostbyaddr"):
        guard(socket, name, lambda host=None, *_: host == LOOPBACK)


async def test_the_service_cannot_reach_a_server_that_the_test_did_not_name(confined, mail, smtp):
    with socket.create_server((LOOPBACK, 0)) as other:
        overrides = smtp.fields(port=other.getsockname()[1])
        assert not (await mail.send_test(to="ada@example.com", overrides=overrides)).ok
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()


async def existing(mail, smtp):
    """By the first part of a path, the id of something real, to get requests past the 404."""
    email = await mail.send_inline(to="ada@example.com", text="Hi")
    await mail.queue.pause()
    await mail.providers.put("ada", smtp.fields())
    await mail.templates.put("ada", subject="Hi", text="Hi")
    await mail.recipients.put("ada", email="ada@example.com")
    await mail.topics.put("ada")
    hook = await mail.webhooks.create(
        endpoint=f"http://{LOOPBACK}:{smtp.port}", events=["email.sent"]
    )
    return dict.fromkeys(("providers", "templates", "recipients", "topics"), "ada") | {
        "emails": email.id,
        "webhooks": hook.id,
        "notifications": (await mail.notify(topic="ada", to=["ada"], title="Hi")).id,
        "suppressions": (await mail.suppressions.add("bo@example.com")).id,
        "api-keys": (await mail.keys.create(name="ada")).id,
        "settings": "retries",
    }


def prepared(case, id):
    """As it would go on the wire. With `id`, that is put in its path."""
    for fields in (case.body, isinstance(case.body, dict) and case.body.get("overrides")):
        if isinstance(fields, dict) and isinstance(fields.get("ca_file"), str):
            fields["ca_file"] = authority()[1]
    given = case.as_transport_kwargs(base_url=f"http://{LOOPBACK}")
    if id and "{" in case.path:
        parts = given["url"].split("/")
        given["url"] = "/".join([*parts[:4], id, *parts[5:]])
    given["headers"].pop("Authorization", None)
    return requests.Request(**given).prepare()


@cache
def validator(method, path, succeeded):
    responses = document()["paths"][path][method.lower()]["responses"]
    answer = responses["200"] if succeeded else document()["components"]["responses"]["Error"]
    schema = answer["content"].get("application/json", {}).get("schema")
    return schema and jsonschema_rs.validator_for(schema | {"components": document()["components"]})


@pytest.mark.both_databases
async def test_no_generated_request_gets_a_500_or_an_undocumented_answer(
    confined, start, client_for, smtp
):
    mail = await start(worker=False, clock=None, webhook_allow=f"{LOOPBACK}/32")
    api, ids = client_for(mail), await existing(mail, smtp)
    me = client_for(mail, (await mail.recipient_tokens.create("ada")).token)
    faults, succeeded = [], set()
    for number, case in enumerate(cases()):
        request = prepared(case, ids.get(case.path.split("/")[1]) if number % 4 else None)
        headers = [(name, value.encode("latin-1")) for name, value in request.headers.items()]
        # With a token, the stream would never end.
        client = me if case.path.startswith("/me/") and not case.path.endswith("/stream") else api
        reply = await client.request(
            case.method, request.url, content=request.body, headers=headers
        )
        check = validator(case.method, case.path, reply.is_success)
        misfits = [error.message for error in check.iter_errors(reply.json())] if check else []
        if reply.status_code == 500 or misfits:
            told = f"{case.method} {request.url} {request.body!r:.1000}"
            faults.append(f"{told} -> {reply.status_code} {reply.text:.200} {misfits}")
        if reply.is_success:
            succeeded.add(case.operation.label)
        if case.path == "/queue/resume":
            await mail.queue.pause()

    assert not faults, "\n".join(faults)
    tried = {case.operation.label for case in cases()}
    assert len(tried) == sum(map(len, document()["paths"].values()))
    assert len(succeeded) > len(tried) / 2
