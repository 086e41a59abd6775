"""`mailsvc dkim`, judged by dkimpy on the bytes that a server received."""

import re

import dkim
import pytest

from mailsvc.mime.dkim import generate_key, load_signer
from tests.support import commands
from tests.support.waiting import eventually, reaches

command = commands.command


def verifies(data, printed):
    """With DNS holding the zone-file line that the command printed."""
    name, strings = re.search(r"^(\S+) IN TXT \((.*)\)$", printed, re.MULTILINE).groups()
    parts = re.findall(r'"(.*?)"', strings)
    assert max(map(len, parts)) <= 255
    assert f"Value  {''.join(parts)}\n" in printed
    records = {name.encode(): "".join(parts).encode()}
    return dkim.verify(data, dnsfunc=lambda asked, timeout=None: records.get(asked))


@pytest.mark.both_databases
async def test_a_running_service_signs_and_raw_stays_exact_after_a_new_key(
    command, mail, api, smtp
):
    async def send():
        files = [{"filename": "ü.bin", "content": bytes(range(256))}]
        sent = await mail.send(
            to="zoe@example.org", subject="Grüße", text=".a \n", attachments=files
        )
        await reaches(mail, sent.id, "sent")
        return sent.id, smtp.messages[-1].data

    unsigned = await send()
    old = (await command("dkim", "new", "Example.com")).stdout
    await eventually(mail.dkim.list)
    first = await send()
    new = (await command("dkim", "new", "example.com", "--replace", "--selector", "next")).stdout
    await eventually(lambda: mail.dkim.list()[0].selector == "next")
    second = await send()

    assert verifies(first[1], old)
    assert verifies(second[1], new)
    assert not verifies(first[1], new)
    for id, received in (unsigned, first, second):
        assert (await api.get(f"/emails/{id}/raw")).content == received


async def test_a_key_is_imported_listed_kept_and_deleted(command):
    pem = generate_key()
    imported = await command("dkim", "import", "example.com", "-", "--selector", "s1", input=pem)
    again = await command("dkim", "new", "example.com")
    listed = await command("dkim", "list")
    assert (imported.exit_code, again.exit_code) == (0, 1)
    assert "--replace" in again.stderr
    assert load_signer("example.com", "s1", pem).dns_value in listed.stdout
    assert "s1._domainkey.example.com" in listed.stdout
    assert pem.splitlines()[5] not in imported.output + listed.output
    assert (await command("dkim", "delete", "example.com")).exit_code == 0
    assert "no DKIM keys" in (await command("dkim", "list")).stdout


@pytest.mark.parametrize(
    ("arguments", "given", "cause"),
    [
        (["new", "not a domain"], None, "not a domain name"),
        (["import", "example.com", "-", "--selector", "s"], "", "empty"),
        (["import", "example.com", "-", "--selector", "s"], b"\xff\xfe", "not a private key"),
        (["delete", "example.com"], None, "has no DKIM key"),
    ],
)
async def test_bad_input_is_named(command, arguments, given, cause):
    result = await command("dkim", *arguments, input=given)
    assert result.exit_code == 1
    assert cause in result.stderr
