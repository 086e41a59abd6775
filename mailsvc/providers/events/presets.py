"""Events for the SMTP presets, and the headers that two of them need.

Mail goes as it was written, so a header is added only once an operator sets the setting that asks
for it. Mailgun, SendGrid and Resend need none: their events have our Message-ID, or the id that
their SMTP reply gave.
"""

import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import TypeAlias

from mailsvc.model.errors import InvalidRequestError
from mailsvc.providers.contract import Outgoing, Provider, ProviderKind, Result, Setting, Setup
from mailsvc.providers.events import vendors
from mailsvc.providers.events.vendors import ID_NAME, with_events

#: The headers to add to a message.
Headers: TypeAlias = Callable[[Outgoing], Mapping[str, str]]

_CONFIGURATION_SET = Setting(
    "configuration_set",
    "Configuration set",
    help="For events: adds two X-SES headers to each message, with this name and our id. Not "
    "needed if the sending identity has a default set.",
)
_ID_HEADER = Setting(
    "id_header",
    "Add our id as a header",
    "boolean",
    default=False,
    help=f"For events: Postmark's have no other id that we know. Adds X-PM-Metadata-{ID_NAME}.",
)
_NO_ID = "No event will match its email until “Add our id as a header” is on."


def ses_preset(kind: ProviderKind) -> ProviderKind:
    return with_events(_with_headers(kind, _CONFIGURATION_SET, _ses_headers), vendors.SES)


def postmark_preset(kind: ProviderKind) -> ProviderKind:
    vendor = dataclasses.replace(vendors.POSTMARK, warnings={_ID_HEADER.name: _NO_ID})
    return with_events(_with_headers(kind, _ID_HEADER, _postmark_headers), vendor)


def _ses_headers(setup: Setup) -> Headers:
    name = setup.settings[_CONFIGURATION_SET.name]
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise InvalidRequestError(
            "configuration_set: must be 1 to 64 letters, digits, dashes or underscores"
        )
    return lambda mail: {
        "X-SES-CONFIGURATION-SET": name,
        "X-SES-MESSAGE-TAGS": f"{ID_NAME}={mail.id}",
    }


def _postmark_headers(setup: Setup) -> Headers:
    return lambda mail: {f"X-PM-Metadata-{ID_NAME}": mail.id}


def _with_headers(
    kind: ProviderKind, setting: Setting, headers_for: Callable[[Setup], Headers]
) -> ProviderKind:
    def create(setup: Setup) -> Provider:
        provider = kind.create(setup)
        is_asked = setup.settings.get(setting.name)
        return _AddingHeaders(provider, headers_for(setup)) if is_asked else provider

    return dataclasses.replace(kind, settings=(*kind.settings, setting), create=create)


class _AddingHeaders(Provider):
    """Puts headers above the message's own, where they break no DKIM signature."""

    def __init__(self, provider: Provider, headers: Headers) -> None:
        self._provider = provider
        self._headers = headers
        self.time_limit = provider.time_limit
        self.reads_message = provider.reads_message

    async def send(self, mail: Outgoing) -> Mapping[str, Result]:
        # A header that the sender wrote wins: SES refuses a message that has one twice.
        written = b"\n" + mail.data[: max(mail.data.find(b"\r\n\r\n"), 0)].lower()
        added = "".join(
            f"{name}: {value}\r\n"
            for name, value in self._headers(mail).items()
            if f"\n{name.lower()}:".encode() not in written
        ).encode()
        ascii_data = mail.ascii_data and added + mail.ascii_data
        return await self._provider.send(
            dataclasses.replace(mail, data=added + mail.data, ascii_data=ascii_data)
        )

    async def check(self) -> Result | None:
        return await self._provider.check()

    async def close(self) -> None:
        await self._provider.close()
