"""An address stays data. Apprise's requests are recorded here, and none reaches a network."""

import json
from urllib.parse import unquote, urlsplit

import pytest

from mailsvc.model.errors import InvalidRequestError
from mailsvc.outbound import Outcome, Reply
from mailsvc.router.channels.apprise_guard import send_chat
from mailsvc.router.channels.url_pattern import UrlPattern

ALLOWED = ["json", "ntfy", "fcm"]
PHONE = "+15555550123"
TWILIO = f"twilio://AC{'a' * 32}:SECRET{'b' * 26}@15550100000"
#: A URL, an address, and the service's host.
SERVICES = [
    (TWILIO + "/{address}", PHONE, "api.twilio.com"),
    (TWILIO + "?to={address}", PHONE, "api.twilio.com"),
    ("vonage://key:SECRET@15550100000/{address}", PHONE, "rest.nexmo.com"),
    ("sns://AKIAKEY/SECRET/us-east-1/{address}", PHONE, "sns.us-east-1.amazonaws.com"),
    ("bulksms://user:SECRET@{address}", PHONE, "api.bulksms.com"),
    ("pover://{address}@SECRET", "uQiRzpo4DXghDmr9QzzfQu27cmVRsG", "api.pushover.net"),
    ("pbul://SECRET/{address}", "ada@example.org", "api.pushbullet.com"),
    ("fcm://SECRET/{address}", "dQw4:APA91b-x_Y", "fcm.googleapis.com"),
    ("ntfys://ada:SECRET@push.example.com/{address}", "ada_x1", "push.example.com"),
    ("slack://xoxb-1234-SECRET/{address}", "#ops", "slack.com"),
    ("tgram://123456789:SECRET/{address}", "-1001234567", "api.telegram.org"),
    ("jsons://sms.example.com/SECRET?:to={address}", PHONE, "sms.example.com"),
]


class Recorder:
    allow = ()

    def __init__(self):
        self.requests = []

    async def fetch(self, method, url, body, headers):
        self.requests.append((urlsplit(url).hostname, unquote(url + body.decode())))
        return Reply(Outcome.DELIVERED, "ok", 200, body=json.dumps({"ok": True}).encode())


def pattern(url):
    return UrlPattern(url, ALLOWED, ())


@pytest.mark.parametrize(("url", "address", "host"), SERVICES)
async def test_an_address_makes_one_request_to_the_services_own_host(url, address, host):
    client, filled = Recorder(), pattern(url).filled(address, "to")
    await send_chat(client, filled, "Title", "Body", chat_allow=ALLOWED)
    [(reached, request)] = client.requests
    assert reached == host and address.lstrip("+") in request


@pytest.mark.parametrize(("url", "address", "host"), SERVICES)
def test_an_address_cannot_add_a_target_or_an_option(url, address, host):
    joins = [",", " ", "/", ";", "\\", "\n", "%2C", "%252C", "?to=", "&to=", "#", "][", "\u2003"]
    checked = pattern(url)
    for bad in [*(f"{address}{join}15555550199" for join in joins), "..", "", "{address}"]:
        with pytest.raises(InvalidRequestError, match=r"^to: ") as error:
            checked.filled(bad, "to")
        assert "SECRET" not in error.value.message and "0199" not in error.value.message


@pytest.mark.parametrize(
    ("url", "address", "cause"),
    [
        (TWILIO + "/{address}", "w:15555550123", "one phone number"),
        (TWILIO + "?to={address}", "+15555550123+15555550124", "one phone number"),
        (TWILIO + "/{address}", "12345", "Twilio does not take this"),
        ("sns://AKIAKEY/SECRET/us-east-1/{address}", "everyone", "one phone number"),
        ("bulksms://user:SECRET@{address}", "@everyone", "one phone number"),
        ("fcm://SECRET/{address}", "#everyone", "many people"),
        ("pbul://SECRET/{address}", "ALL_DEVICES", "many people"),
        ("ntfys://push.example.com/{address}", "a.b", "does not take this"),
        ("tgram://123456789:SECRET/{address}", "a" * 501, "at most 500"),
    ],
)
def test_an_address_that_would_go_elsewhere_or_nowhere_is_refused(url, address, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        pattern(url).filled(address, "to")


def test_the_url_itself_may_say_that_addresses_are_topics():
    assert pattern("sns://KEY/SECRET/us-east-1/#{address}").filled("ops", "to").endswith("/#ops")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        (TWILIO, "must hold {address} once"),
        (TWILIO + "/{address}/{address}", "must hold {address} once"),
        ("{address}://SECRET", "the scheme, the host or the port"),
        ("jsons://{address}.example.com/SECRET", "the scheme, the host or the port"),
        ("jsons://SECRET@{address}", "the scheme, the host or the port"),
        ("jsons://example.com:{address}/SECRET", "the scheme, the host or the port"),
        ("https://{address}.example.com/SECRET", "the scheme, the host or the port"),
        (TWILIO + "/15550100001?from={address}", "cannot set an option"),
        (TWILIO + "/15550100001?{address}=1", "cannot set an option"),
        ("discord://1234567890/SECRET/{address}", "would ignore"),
        ("twilio://SECRET/{address}", "not a valid Twilio URL"),
        ("gotifys://example.com/{address}", "MAILSVC_CHAT_ALLOW"),
        ("jsons://example.com/{address}?verify=no", "always verified"),
        ("nothing://SECRET/{address}", "not a URL that Apprise knows"),
    ],
)
def test_a_url_is_refused_with_the_cause_and_without_its_secret(url, cause):
    with pytest.raises(InvalidRequestError, match=r"^url: ") as error:
        pattern(url).check()
    assert cause in error.value.message and "SECRET" not in error.value.message
