"""Anymail's Resend backend works with only its base URL changed. Django runs in anymail_app.py."""

import json
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.support.processes import ADMIN_KEY


@pytest.fixture(scope="module")
def told(served):
    command = [sys.executable, Path(__file__).with_name("anymail_app.py"), served.url, ADMIN_KEY]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def record(served, id):
    headers = {"Authorization": f"Bearer {ADMIN_KEY}"}
    return httpx.get(f"{served.url}/emails/{id}", headers=headers, trust_env=False).json()


def test_a_mail_arrives_with_its_files_tags_and_metadata(served, told):
    [mail] = served.arrived("Grüße")
    message = mail.parsed
    assert mail.recipients == ["zoe@example.com", "bo@example.com"]
    assert [message[h].addresses[0].display_name for h in ("From", "To")] == ["Shop, Inc.", "Zoë"]
    assert json.loads(message["X-Tags"]) == ["receipt", "größe"]
    assert json.loads(message["X-Metadata"]) == {"order": 7}
    files = {part.get_filename(): part for part in message.walk()}
    assert files["notes.txt"].get_content() == "naïve"
    assert f"<{told['cid']}>" in [part["Content-ID"] for part in message.walk()]
    tags = record(served, told["whole"]["zoe@example.com"])["tags"]
    assert {(tag["name"], tag["value"]) for tag in tags} == {
        ("kind", "receipt"),
        ("order", "7"),
        ("receipt", ""),
        ("größe", ""),
    }


def test_a_merged_send_is_one_mail_for_each_recipient(served, told):
    arrived = {mail.recipients[0]: mail.parsed for mail in served.arrived("merged", 2)}
    assert json.loads(arrived["a@example.com"]["X-Metadata"]) == {"user": 1}
    assert arrived["b@example.com"]["X-Seat"] == "2"
    for address, id in told["merged"].items():
        assert record(served, id)["to"] == [address]


def test_a_mail_with_no_body_arrives(served, told):
    assert served.arrived("empty")[0].parsed.get_content().strip() == ""


def test_send_at_schedules(served, told):
    assert record(served, told["later"]["a@example.com"])["last_event"] == "scheduled"


def test_a_refusal_is_anymails_error_with_the_cause(told):
    status, text = told["error"]
    assert status == 422
    assert "colour: unknown field" in text
