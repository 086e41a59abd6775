"""Apprise's HTTP goes through the guard, and the host application's `requests` is left alone."""

import ast
import asyncio
import inspect
import subprocess
import sys

import apprise
import pytest
from apprise.plugins.custom_json import NotifyJSON

from mailsvc.model.errors import InvalidRequestError
from mailsvc.outbound import GuardedClient, Outcome
from mailsvc.outbound.requests_bridge import SENDERS, Bridge, is_bridged
from mailsvc.router.channels.apprise_guard import (
    LOCAL_MACHINE,
    _services,
    _speaks_http,
    check_apprise_url,
)
from tests.support.endpoint import Endpoint

HTTP_LIBRARIES = {"requests", "requests_oauthlib", "urllib3", "httpx", "socket"}
#: What a plug-in may import from those, since it opens no connection.
HARMLESS = {"requests.auth.HTTPBasicAuth", "requests_oauthlib.OAuth1"}
#: Apprise's classes that hold the real `requests.Session`, and Python's own clients.
UNGUARDED = ("HTTPPolicySession", "AppriseWKDController", "http.client", "urllib.request")


@pytest.fixture
def endpoint(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    _services()
    with Endpoint() as endpoint:
        yield endpoint


def test_requests_is_the_same_after_chat_has_been_loaded():
    program = """
import requests
parts = requests, requests.api, requests.sessions, requests.Session, requests.adapters.HTTPAdapter
before = [dict(vars(part)) for part in parts]
from mailsvc.router.channels.apprise_guard import check_apprise_url
check_apprise_url("json://example.com", "url", chat_allow=["json"], allow=[])
assert [dict(vars(part)) for part in parts] == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_hosts_own_use_of_apprise_is_not_guarded(endpoint):
    assert apprise.Apprise(f"json://127.0.0.1:{endpoint.port}/").notify(body="Hello")
    assert endpoint.requests[0].json()["message"] == "Hello"


async def test_a_download_by_apprises_own_session_is_guarded_too(endpoint):
    client = GuardedClient()
    bridge = Bridge(client, asyncio.get_running_loop())

    def download():
        with bridge.carrying():
            return apprise.AppriseAttachment(endpoint.url)[0].download()

    assert not await asyncio.to_thread(download)
    await client.close()
    assert {reply.outcome for reply in bridge.replies} == {Outcome.REFUSED}
    assert endpoint.requests == []


def test_a_plug_in_of_the_hosts_is_refused_since_it_would_call_the_real_requests():
    class NotifyOwn(NotifyJSON):
        protocol, secure_protocol = "own", None

    _services()["own"] = NotifyOwn
    try:
        with pytest.raises(InvalidRequestError, match="can't be guarded"):
            check_apprise_url("own://example.com", "url", chat_allow=["own"], allow=[])
    finally:
        _services().remove("own", unload=False)


def test_the_installed_plug_ins_reach_http_only_through_the_stand_in():
    services = [service for service in _services().plugins() if _speaks_http(service)]
    packages = {base.__module__.split(".")[2] for base in services}
    packages -= {"nostr", *LOCAL_MACHINE}  # These are refused by name.
    assert len(packages) > 100
    for name, module in sys.modules.copy().items():
        if name.startswith("apprise.plugins.") and name.split(".")[2] in packages:
            assert list(ways_round_the_stand_in(module)) == [], name


def ways_round_the_stand_in(module):
    tree = ast.parse(inspect.getsource(module))
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    run_later = {node for f in functions for statement in f.body for node in ast.walk(statement)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            source = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in (source + alias.name for alias in node.names):
                if name == "requests":
                    if node in run_later or not is_bridged(module):
                        yield name
                elif any(word in name for word in UNGUARDED) or (
                    name.partition(".")[0] in HTTP_LIBRARIES and name not in HARMLESS
                ):
                    yield name
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "requests":
            taken_at_import = node.attr in SENDERS and node not in run_later
            if taken_at_import or node.attr in ("Session", "session", "sessions", "api"):
                yield ast.unparse(node)
