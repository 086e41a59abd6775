"""The example plug-in, really installed and found through its entry point."""

import hmac
import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from mailsvc import MailService
from mailsvc.model.errors import AccessError, InvalidRequestError
from mailsvc.providers import kinds
from mailsvc.providers.contract import Fault
from mailsvc.providers.spec import parse_spec
from mailsvc.testing.conformance import outgoing

EXAMPLE = Path(__file__).parents[2] / "examples" / "mailsvc-http-provider"
ITS_TESTS = runpy.run_path(str(EXAMPLE / "tests" / "test_conformance.py"))


@pytest.fixture(scope="module", autouse=True)
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    command = [sys.executable, "-m", "pip", "install", *offline, "--target", folder, EXAMPLE]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setattr(kinds, "_loaded", {})
        yield folder
    sys.modules.pop("mailsvc_http_provider", None)


@pytest.fixture
def api():
    api = ITS_TESTS["LocalApi"]()
    yield api
    api.stop()


class TestExample(ITS_TESTS["TestHttpProvider"]):
    pass


def test_it_is_listed_beside_the_built_in_kinds(installed):
    assert {"example_http", "smtp"} <= kinds.all_kinds().keys()
    assert Path(sys.modules["mailsvc_http_provider"].__file__).parent == installed


def test_its_own_check_of_a_setting_is_a_refusal_by_name(api):
    with pytest.raises(InvalidRequestError, match=r"^url: must start with https"):
        parse_spec("api", api.fields() | {"url": "mail.example.com"})


async def test_it_passes_on_how_long_to_wait(api, provide):
    api.throttle()
    (result,) = (await provide(api.fields()).send(outgoing())).values()
    assert (result.fault, result.retry_after) == (Fault.THROTTLED, 7)


async def test_the_service_sends_through_it(api, tmp_path):
    providers = {"api": api.fields()}
    async with MailService(data_dir=tmp_path, providers=providers, queue_delivery=False) as mail:
        result = await mail.send(
            to="ada@example.com", from_="shop@example.com", subject="Grüße", text="Hello\n"
        )
    assert result.status == "sent"
    assert [(a.recipients, a.subject, a.text) for a in api.arrivals()] == [
        (["ada@example.com"], "Grüße", "Hello\n")
    ]


async def test_its_signed_events_reach_the_emails_timeline(api, start):
    providers = {"api": api.fields() | {"webhook_secret": "hush"}}
    mail = await start(smtp_url=None, providers=providers, public_url="https://mail.example.com")
    sent = await mail.send_inline(to="ada@example.com", subject="Hi", text="Hi")
    event = {"id": api.arrivals()[0].id, "recipient": "ada@example.com", "hard": True}
    body = json.dumps([event | {"type": "bounced", "reply": "550 No such user"}]).encode()
    token = (await mail.provider_events.url("api")).url.rpartition("/")[2]
    with pytest.raises(AccessError):
        await mail.provider_events.receive("api", token, body)
    headers = {"X-Signature": hmac.digest(b"hush", body, "sha256").hex()}
    assert (await mail.provider_events.receive("api", token, body, headers)).received == 1
    assert (await mail.suppressions.get("ada@example.com")).source_id == sent.id
