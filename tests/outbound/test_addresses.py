"""The address rule and save-time URL checks, as pure functions: nothing here opens a socket."""

from ipaddress import ip_address, ip_network

import pytest

from mailsvc.model.errors import InvalidRequestError
from mailsvc.outbound import check_url
from mailsvc.outbound.guard import parse_url, why_refused

REFUSED = {
    "unspecified": "0.0.0.0 0.1.2.3 ::",
    "loopback": "127.0.0.1 127.255.255.254 ::1",
    "private": "10.0.0.1 172.16.0.0 172.31.255.255 192.168.1.1 fd00::1 fec0::1",
    "link-local": "169.254.1.1 fe80::1 fe80::1%eth0",
    "carrier-grade": "100.64.0.0 100.127.255.255",
    "multicast": "224.0.0.1 239.255.255.255 ff02::1",
    "IPv4-mapped": "::ffff:10.0.0.1 ::ffff:8.8.8.8",
    "NAT64": "64:ff9b::a00:1 64:ff9b:1::1",
    "6to4": "2002:a00:1::1 192.88.99.1",
    "Teredo": "2001:0:1::1",
    "documentation": "192.0.2.1 198.51.100.1 203.0.113.1 2001:db8::1 3fff::1",
    "reserved": "240.0.0.1 255.255.255.255 198.19.0.1 192.0.0.8 ::10.0.0.1 100::1 5f00::1",
}


@pytest.mark.parametrize(("kind", "addresses"), REFUSED.items())
def test_special_addresses_are_refused_unless_allowed(kind, addresses):
    for text in addresses.split():
        assert kind in why_refused(ip_address(text), [])
        assert why_refused(ip_address(text), [ip_network(text.partition("%")[0])]) is None


def test_public_addresses_beside_the_special_ranges_pass():
    public = "9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.32.0.0 2001:200::1 2606:4700::1"
    assert [why_refused(ip_address(text), []) for text in public.split()] == [None] * 7


def test_allowing_one_network_opens_no_other():
    allow = [ip_network("10.1.0.0/16")]
    for text in ("10.2.0.1", "127.0.0.1", "::ffff:10.1.0.1", "::a01:1"):
        assert why_refused(ip_address(text), allow)


@pytest.mark.parametrize(
    "host",
    [
        *("127.0.0.1", "10.0.0.1:8080", "[::1]", "[::ffff:10.0.0.1]", "2130706433", "0x7f.1"),
        *("0177.0.0.1", "127.0.0.1.", "１２７.0.0.1", "LOCALHOST", "app.localhost.", "0"),
        "example.com@10.0.0.1",
    ],
)
def test_a_refused_literal_is_a_422_that_names_the_setting(host):
    with pytest.raises(InvalidRequestError, match=r"^endpoint: .*MAILSVC_WEBHOOK_ALLOW") as caught:
        check_url(f"http://{host}/SECRET?SECRET", "endpoint", [])
    assert "SECRET" not in caught.value.message


@pytest.mark.parametrize(
    "url",
    [
        *("", "SECRET", "ftp://example.com/SECRET", "file:///SECRET", "https:///SECRET"),
        *("https://u:SECRET/x@example.com", "https://example.com:0/", "https://example.com:99999"),
        *(
            "https://example.com/SECRET\r\nX: y",
            "https://a.example\\@b.example/",
            "https://[SECRET",
        ),
        *("https://a..example/", "https://%31.example/", "https://example.com/\ud83d"),
        pytest.param("https://example.com/" + "SECRET" * 1000, id="long"),
    ],
)
def test_a_malformed_url_is_a_422_that_does_not_repeat_it(url):
    with pytest.raises(InvalidRequestError, match=r"^webhook_url: ") as caught:
        check_url(url, "webhook_url", [])
    assert "secret" not in caught.value.message.lower()


def test_names_and_allowed_literals_are_accepted_without_a_look_up():
    check_url("https://no_such_host.invalid/x", "url", [])
    check_url("http://localhost:3000", "url", [ip_network("127.0.0.0/8")])
    check_url("http://[fd00::1]/", "url", [ip_network("fd00::/8")])


def test_a_url_is_taken_apart_as_a_browser_would():
    target = parse_url(" HTTPS://me:p%40ss@Straße.example:8443/ü/%2F?a=b#c ", "url")
    assert target.host_header == "xn--strae-oqa.example:8443"
    assert target.path_and_query == "/%C3%BC/%2F?a=b"
    assert target.authorization == "Basic bWU6cEBzcw=="
    assert "a=b" not in repr(target)
