"""A private authority is trusted in the same way on every version of Python."""

import shutil
import ssl
import subprocess

import httpx
import pytest
import trustme

from mailsvc.outbound.exchange import default_tls
from mailsvc.providers.contract import Stage
from mailsvc.testing.conformance import outgoing
from tests.support import smtp, tokens
from tests.support.endpoint import Endpoint

pytestmark = pytest.mark.every_version


def context_of(authority):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(smtp.HOST).configure_cert(context)
    return context


@pytest.fixture(params=["made by openssl req", "an intermediate"])
def private(request, tmp_path):
    """A server's context, and the `ca_file` that vouches for it."""
    file, key = tmp_path / "ca.pem", tmp_path / "ca.key"
    if request.param == "an intermediate":
        authority = trustme.CA().create_child_ca()
        authority.cert_pem.write_to_path(file)
    else:
        if not shutil.which("openssl"):
            pytest.skip("OpenSSL is missing: apt-get install openssl")
        command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=Office"
        subprocess.run(
            [*command.split(), "-keyout", key, "-out", file], check=True, capture_output=True
        )
        authority = trustme.CA.from_pem(file.read_bytes(), key.read_bytes())
    return context_of(authority), str(file)


async def test_a_ca_file_vouches_for_the_relay_and_its_token_endpoint(
    private, serve, provide, monkeypatch
):
    context, ca_file = private
    for module in (smtp, tokens):
        monkeypatch.setattr(module, "server_context", lambda *_: context)
    with tokens.TokenEndpoint(tls=True) as endpoint:
        server = serve(tls="starttls", accepts_token=endpoint.accepts)
        fields = server.fields(username="a@example.com", oauth2=endpoint.fields(), ca_file=ca_file)
        (result,) = (await provide(fields).send(outgoing())).values()
    assert result.fault is None
    assert len(server.messages) == 1


async def test_a_ca_file_vouches_for_no_other_authority(private, serve, provide):
    server = serve(tls="starttls")
    (result,) = (await provide(server.fields(ca_file=private[1])).send(outgoing())).values()
    assert (result.stage, server.messages) == (Stage.TLS, [])


async def test_ssl_cert_file_vouches_for_a_webhook(private, monkeypatch):
    context, ca_file = private
    monkeypatch.setenv("SSL_CERT_FILE", ca_file)
    with Endpoint(tls=context) as endpoint:
        async with httpx.AsyncClient(verify=default_tls(), trust_env=False) as client:
            assert (await client.post(endpoint.url)).status_code == 200
