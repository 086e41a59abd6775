"""The OpenAPI document and the reference page."""

import json
import re

import jsonschema_rs
import pytest
import schemathesis

from mailsvc.config.settings import LIVE
from mailsvc.web.api.openapi import openapi_document
from mailsvc.web.app import create_app
from mailsvc.web.reference import render_reference


@pytest.fixture(scope="module")
def document():
    return openapi_document()


def operations(document):
    paths = document["paths"].items()
    return {f"{verb.upper()} {path}": op for path, verbs in paths for verb, op in verbs.items()}


async def test_it_is_valid_and_has_every_route_of_the_api(document, mail):
    schemathesis.openapi.from_dict(document).validate()
    found = operations(document)
    only_ids = {"POST /recipients/{id}": "POST /recipients/batch"}
    assert set(found) == {
        only_ids.get(line := f"{method} {route.path_format}", line)
        for route in create_app(mail).routes
        for method in route.methods - {"OPTIONS"}
        if not re.match("/(admin|u|docs|openapi.json|inbox.js|)(/|$)", route.path)
    }
    assert len({operation["operationId"] for operation in found.values()}) == len(found)
    for line, operation in found.items():
        assert list(operation["responses"]) == ["200", "4XX", "5XX"], line
        [answer] = operation["responses"]["200"]["content"].values()
        assert answer["schema"] and operation["summary"], line
    named = re.findall(r"#/components/schemas/([^']+)", repr(document))
    assert set(named) <= set(document["components"]["schemas"])


def test_its_introduction_gives_the_limits_on_a_body(document):
    assert re.findall(r"\d+ MB", document["info"]["description"]) == ["40 MB", "4 MB"]


def test_it_says_who_may_call_a_route_and_what_it_takes(document):
    found, schemas = operations(document), document["components"]["schemas"]
    send = found["POST /emails"]
    assert send["summary"] == "Send an email"
    assert "Needs a key with `sending_access` or `full_access`." in send["description"]
    assert [parameter["name"] for parameter in send["parameters"]] == ["Idempotency-Key"]
    assert (send["security"], found["GET /healthz"]["security"]) == ([{"apiKey": []}], [])
    assert set(schemas["SettingsChange"]["properties"]) == set(LIVE)
    provider = schemas["ProviderFields"]["properties"]
    assert {"smtp", "ses"} <= set(provider["kind"]["enum"])
    assert provider["oauth2"]["properties"]["client_secret"]["writeOnly"]
    assert "password" not in schemas["Provider"]["properties"]


async def test_every_example_fits_its_schema_and_is_accepted(document, start, client_for):
    # With no worker, nothing is sent to the hosts that the examples name.
    mail = await start(worker=False)
    api = client_for(mail)
    await mail.recipients.put("ada", email="ada@example.com")
    me = client_for(mail, (await mail.recipient_tokens.create("ada")).token)
    sent = await mail.send_inline(to="ada@example.com", text="Hi")
    waiting = await mail.send(to="ada@example.com", text="Hi")
    ids = {"emails": waiting.id, "events": sent.id}
    bodies = {
        line: media
        for line, operation in operations(document).items()
        for media in operation.get("requestBody", {}).get("content", {}).values()
        if "example" in media
    }
    assert len(bodies) > 25
    for line, media in bodies.items():
        example = media["example"]
        jsonschema_rs.validate(media["schema"] | {"components": document["components"]}, example)
        method, path = line.split()
        topic = "events" if path.endswith("/events") else path.split("/")[1]
        reply = await (me if topic == "me" else api).request(
            method, re.sub(r"\{\w+\}", ids.get(topic, "ada"), path), json=example
        )
        assert reply.status_code == 200, (line, reply.text)
        if path in ("/webhooks", "/api-keys"):
            ids[topic] = reply.json()["id"]


async def test_the_page_is_public_whole_and_needs_nothing_from_elsewhere(
    document, mail, client_for
):
    anyone = client_for(mail, key=None)
    for path in ("/openapi.json", "/docs/openapi.json"):
        assert (await anyone.get(path)).json() == json.loads(json.dumps(document))
    page = await anyone.get("/docs")
    assert page.headers["content-type"] == "text/html; charset=utf-8"
    assert "default-src 'none'" in page.headers["content-security-policy"]

    links = set(re.findall(r'(?:href|src)="([^"]+)"', page.text))
    anchors = {f"#{id}" for id in re.findall(r' id="([^"]+)"', page.text)}
    assert links - anchors == {"data:,", "/docs/reference.css", "/docs/openapi.json", "/admin"}
    assert {f"#{op['operationId']}" for op in operations(document).values()} <= links
    assert (await anyone.get("/docs/reference.css")).headers["content-type"].startswith("text/css")


def test_a_plug_ins_words_stay_text():
    document = openapi_document()
    fields = document["components"]["schemas"]["ProviderFields"]["properties"]
    fields["<i>"] = {"type": "string", "description": "`<script>`"}

    page = render_reference(document)
    assert "<code>&lt;script&gt;</code>" in page
    assert "<i>" not in page


def test_a_filter_s_fields_are_its_route_s_query_parameters(document):
    found = {p["name"]: p for p in operations(document)["GET /suppressions"]["parameters"]}
    assert list(found) == ["origin", "q", "limit", "after", "before"]
    assert {(p["in"], p["required"]) for p in found.values()} == {("query", False)}
    assert found["origin"]["schema"]["enum"] == ["bounce", "complaint", "manual"]
    limit = {"type": "integer", "minimum": 1, "maximum": 100, "default": 20}
    assert found["limit"]["schema"] == limit
    assert found["after"]["description"].endswith("gives older items.")


def test_a_request_s_schema_takes_and_refuses_what_the_route_does(document):
    schema = {"$ref": "#/components/schemas/SendRequest", "components": document["components"]}
    assert jsonschema_rs.is_valid(schema, {"from": "a@example.com", "headers": {"X-Order": 7}})
    for wrong in ({"colour": 1}, {"priority": "urgent"}, {"tags": [{"name": "a"}] * 101}):
        assert not jsonschema_rs.is_valid(schema, wrong), wrong


def test_the_page_shows_a_field_s_description_and_bounds(document):
    page = render_reference(document)
    for words in ("In the envelope, and in no header.", "up to 100 items", "from 1, up to 100,"):
        assert words in page
