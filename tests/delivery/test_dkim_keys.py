"""DKIM keys through the API. `tests/cli/test_dkim.py` checks the signatures."""

import asyncio

import pytest

from mailsvc.mime.dkim import generate_key, load_signer

pytestmark = pytest.mark.only_on("sqlite")
PATH = "/dkim/example.com"


async def test_a_key_whose_record_may_be_published_is_replaced_only_on_request(mail, api):
    async def put(**body):
        return await api.put(PATH, json=body)

    first, twin = [answer.json() for answer in await asyncio.gather(put(), put())]
    assert first == twin == (await put(selector="MAILSVC")).json() == (await api.get(PATH)).json()
    assert first["dns_name"] == "mailsvc._domainkey.example.com"
    pem = generate_key()
    for body in ({"selector": "next"}, {"private_key": pem}, {"replace": True}):
        assert (await put(**body)).status_code == 409
    assert mail.dkim.signer_for("example.com").dns_value == first["dns_value"]

    for _ in range(2):
        replaced = await put(selector="next", private_key=pem, replace=True)
        assert replaced.json()["dns_value"] == load_signer("example.com", "next", pem).dns_value
    assert mail.dkim.signer_for("example.com").selector == "next"
    audit = await api.get("/audit", params={"action": "dkim"})
    assert [entry["actor"] for entry in audit.json()["data"]] == ["admin key"] * 2

    other = await api.put("/dkim/Bücher.example", json={"private_key": pem})
    listed = await api.get("/dkim", params={"limit": 1})
    assert (listed.json()["data"], listed.json()["has_more"]) == ([replaced.json()], True)
    rest = await api.get("/dkim", params={"after": "example.com"})
    assert [key["id"] for key in rest.json()["data"]] == ["xn--bcher-kva.example"]
    assert all(pem.splitlines()[-3] not in seen.text for seen in (replaced, other, listed, audit))
    assert [(await api.delete(PATH)).status_code for _ in range(2)] == [200, 404]
    assert (await api.get(PATH)).status_code == 404


async def test_bad_input_is_named_and_a_wrong_key_is_not_quoted(mail, api):
    for path, body, field in [
        ("/dkim/not a domain", {}, "domain"),
        (PATH, {"selector": ""}, "selector"),
        (PATH, {"private_key": ""}, "private_key"),
        (PATH, {"private_key": "hunter2"}, "private_key"),
        (PATH, {"private_key": "hunter2" * 5000}, "private_key"),
        (PATH, {"key": "hunter2"}, "key"),
    ]:
        answer = await api.put(path, json=body)
        assert (answer.status_code, answer.json()["message"].split(":")[0]) == (422, field)
        assert "hunter2" not in answer.text
    assert mail.dkim.list() == []
