"""The six HTTPS kinds keep the plug-in contract."""

import pytest

from mailsvc.testing.conformance import ProviderConformance
from tests.support import vendors


class Conformance(ProviderConformance):
    refuses_mailboxes = False

    @pytest.fixture
    def backend(self):
        with self.vendor() as vendor:
            yield vendor


class TestSes(Conformance):
    vendor = vendors.Ses


class TestGraph(Conformance):
    vendor = vendors.Graph


class TestMailgun(Conformance):
    vendor = vendors.Mailgun


class TestPostmark(Conformance):
    vendor = vendors.Postmark


class TestSendGrid(Conformance):
    vendor = vendors.SendGrid
    file_name = "Overview.bin"


class TestResend(Conformance):
    vendor = vendors.Resend
