"""A client that a standard tool generates from `/openapi.json` works against a real process."""

import fcntl
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import ADMIN_KEY
from tests.support.waiting import eventually

GENERATOR = "openapi-python-client==0.29.1"
#: The generator does not know the media type of an email. Its hooks would only format the code.
CONFIG = {
    "content_type_overrides": {"message/rfc822": "application/octet-stream"},
    "post_hooks": [],
}

PROGRAM = """
import json, sys

from shop_mail import AuthenticatedClient
from shop_mail.api.email import get_emails, post_emails
from shop_mail.api.notifications import post_notifications
from shop_mail.api.recipients import put_recipients_id
from shop_mail.api.settings import get_providers
from shop_mail.models import NotificationRequest, RecipientRequest, SendRequest, Tag

client = AuthenticatedClient(sys.argv[1], token=sys.argv[2], httpx_args={"trust_env": False})
email = SendRequest(to=["ada@example.com"], subject="Shipped", text="Hi", tags=[Tag(name="kind")])
sent = post_emails.sync(client=client, body=email, idempotency_key="order-1")
again = post_emails.sync(client=client, body=email, idempotency_key="order-1")
put_recipients_id.sync("bo", client=client, body=RecipientRequest(email="bo@example.com"))
notice = NotificationRequest(topic="comment", to=["bo"], title="Ada replied")
accepted = post_notifications.sync(client=client, body=notice)
refused = post_emails.sync(client=client, body=SendRequest(to="ada@", text="Hi"))
print(json.dumps({
    "types": [type(answer).__name__ for answer in (sent, accepted, refused)],
    "ids": [sent.id, again.id, *(e.id for e in get_emails.sync(client=client, tag="kind").data)],
    "error": [refused.status_code, refused.name],
    "providers": [provider.kind for provider in get_providers.sync(client=client).data],
}))
"""


@pytest.fixture
def generator():
    """Its `bin` folder. It needs an older httpx than ours, so it has an environment of its own."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "mailsvc-tests" / f"{GENERATOR}-{sys.implementation.cache_tag}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            for done in (
                run(sys.executable, "-m", "venv", folder),
                run(folder / "bin" / "python", "-m", "pip", "install", GENERATOR),
            ):
                if done.returncode:
                    pytest.skip(f"install {GENERATOR}; pip could not: {done.stderr[-500:]}")
            (folder / "installed").touch()
    return folder / "bin"


def run(*command, cwd=None):
    return subprocess.run(
        command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )


@pytest.mark.timeout(600)
async def test_a_generated_client_sends_an_email_and_a_notification(
    generator, launch, smtp, tmp_path
):
    server = await launch("serve")
    async with server.client() as client:
        (tmp_path / "openapi.json").write_bytes((await client.get("/openapi.json")).content)
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    options = "--path openapi.json --config config.json --meta none --output-path shop_mail"
    command = [generator / "openapi-python-client", "generate", "--fail-on-warning"]
    generated = run(*command, *options.split(), cwd=tmp_path)
    assert generated.returncode == 0, generated.stdout + generated.stderr

    ran = run(generator / "python", "-c", PROGRAM, server.url, ADMIN_KEY, cwd=tmp_path)

    assert ran.returncode == 0, ran.stderr
    seen = json.loads(ran.stdout)
    assert seen["types"] == ["SendResult", "Accepted", "Error"]
    assert seen["ids"] == seen["ids"][:1] * 3
    assert (seen["error"], seen["providers"]) == ([422, "validation_error"], ["smtp"])
    await eventually(lambda: len(smtp.messages) == 2)
    assert {(m.parsed["To"], m.parsed["Subject"]) for m in smtp.messages} == {
        ("ada@example.com", "Shipped"),
        ("bo@example.com", "Ada replied"),
    }
