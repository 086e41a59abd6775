import pytest

from mailsvc.providers.suspicion import fingerprint


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        ("554 5.7.0 No. a1-20020a05 - gsmtp", "554 5.7.0 No. zq7si11.4 - gsmtp", True),
        ("550 <ada@example.com>: denied", "550 <bo@example.org>: denied", True),
        ("550 Denied, ref nhIMmONxSFOPcTxiixntzA", "550 Denied, ref q3Zr_8xTTe0c1Lw", True),
        ('400 {"id":"a1","error":"paused"}', '400 {"id":"b2","error":"paused"}', True),
        ('400 {"id":"a1","error":"paused"}', '400 {"id":"a1","error":"empty"}', False),
        ("554 5.7.0 Denied", "554 5.7.1 Denied", False),
        ("554 Denied", "550 Denied", False),
    ],
)
def test_refusals_are_the_same_whatever_ids_and_addresses_they_quote(one, other, alike):
    assert (fingerprint(one) == fingerprint(other)) is alike
