import pytest

from mailsvc.providers.smtp.queue_ids import read_queue_id

UUID = "0b9c5d1e-7a42-4c0f-9d3b-52e6f8a1c7d4"
OUTLOOK = "AM0PR01MB12AB@AM0PR01MB1234.eurprd01.prod.outlook.com"
WORDINGS = {
    "ses": ("Ok {}", f"0100018c2f6a7b1d-{UUID}-000000"),
    "postfix": ("2.0.0 Ok: queued as {}", "4XhT0k2mQzz9sB"),
    "sendgrid": ("Ok: queued as {}", "-q3Zr_8xTTe0c1LwYb5nHg"),
    "brevo": ("2.0.0 OK: queued as <{}>", "202601011200.123@smtp-relay.mailin.fr"),
    "yandex": ("2.0.0 Ok: queued on mail.example.net as {}", "1700000000-aB3dE-fG4hI"),
    "exim": ("OK id={}", "1rXk2P-000000004Zq-0aBc"),
    "gmail": ("2.0.0 OK  1700000000 {} - gsmtp", "a1-20020a05600c0b56sm837662wmr.18"),
    "microsoft365": ("2.0.0 OK <{}> [Hostname=AM0PR01MB1234.outlook.com]", OUTLOOK),
    "exchange": ("2.6.0 <{}> [InternalId=1234, Hostname=EX1] Queued mail for delivery", OUTLOOK),
    "sendmail": ("2.0.0 {} Message accepted for delivery", "40PCq1Ab012345"),
    "haraka": ("Message Queued ({})", f"{UUID.upper()}.1"),
    "bare": ("{}", UUID),
}


@pytest.mark.parametrize("server", WORDINGS)
def test_the_id_is_read_from_each_servers_wording(server):
    wording, id = WORDINGS[server]
    assert read_queue_id(wording.format(id)) == id


@pytest.mark.parametrize(
    "text",
    ["", "Great success", "2.0.0 Ok: queued", "OK accepted", "Ok: queued as [hidden]", "2.0.0 OK"],
)
def test_a_reply_without_an_id_gives_none(text):
    assert read_queue_id(text) is None
