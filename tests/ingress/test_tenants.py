"""A key that is bound to a tenant stays inside it over SMTP too."""

import pytest

SENDER = "<mail@acme.example>"


@pytest.fixture
async def client(ingress):
    await ingress.mail.tenants.put("acme", domains=["acme.example"])
    return await ingress.logged_in((await ingress.mail.keys.create(name="a", tenant="acme")).token)


def message(*headers):
    return "\r\n".join([*headers, "To: ada@example.com", "", "Hi", ""]).encode()


@pytest.mark.parametrize("sender", ["<a@globex.example>", "<>"])
async def test_the_envelope_must_be_the_tenants(client, sender):
    assert (await client.say(f"MAIL FROM:{sender}")).startswith("550 5.7.1 MAIL FROM: ")


@pytest.mark.parametrize(
    "headers",
    [
        ["From: a@globex.example"],
        ["From: a@acme.example, b@globex.example"],
        ["From: a@acme.example", "From: b@globex.example"],
        ["From: a@acme.example", "Sender: b@globex.example"],
        ["From: Globex <b@globex.example"],
        ["From: a@acme.example", "X-Mailsvc-Tenant: globex"],
    ],
)
async def test_every_header_that_names_a_sender_must_be_the_tenants(ingress, client, headers):
    assert (await client.send(message(*headers), sender=SENDER)).startswith("554")
    assert await ingress.stored() == []


async def test_its_mail_has_the_tenant_and_any_tags(ingress, client):
    reply = await client.send(
        message("From: Acme <a@acme.example>", 'X-Tags: ["scan"]'), sender=SENDER
    )

    assert reply.startswith("250")
    [email] = await ingress.stored()
    assert (email.tenant, [tag.name for tag in email.tags]) == ("acme", ["scan"])
