"""Each vendor's event settings and steps, which its API kind and its SMTP preset share.

A signing key is optional: without one, the token in the URL alone shows who is posting, as it
does for Postmark, which signs nothing. SNS signs everyone's topics, so SES needs `topic_arn`.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module

from mailsvc.providers.contract import (
    EventHook,
    EventRequest,
    Events,
    Provider,
    ProviderKind,
    Setting,
    Setup,
)

#: The name under which our id goes to a vendor, and comes back in its events.
ID_NAME = "mailsvc_id"
_UNSIGNED = "Signatures are not checked, so anyone who has this URL can post events. Set the {}."


@dataclass(frozen=True, slots=True, kw_only=True)
class Vendor:
    #: The module beside this one that has its `read`, and a `check` if it has a setting to check.
    reader: str
    steps: tuple[str, ...]
    settings: tuple[Setting, ...] = ()
    warnings: Mapping[str, str] = field(default_factory=dict)


SES = Vendor(
    reader="ses",
    settings=(
        Setting(
            "topic_arn",
            "SNS topic ARN",
            help="For events: the topic that SES publishes them to. No other topic is believed.",
        ),
    ),
    steps=(
        "In Amazon SNS, create a standard topic in this provider's region, and save its ARN here.",
        "Subscribe this URL to the topic, by HTTPS and with raw message delivery off. The "
        "subscription is confirmed for you.",
        "In SES, give a configuration set an SNS destination with that topic, for deliveries, hard "
        "bounces, complaints, rejects and delivery delays. Save the set's name here.",
    ),
    warnings={"topic_arn": "Events are refused until the SNS topic ARN is set."},
)

MAILGUN = Vendor(
    reader="mailgun",
    settings=(
        Setting(
            "webhook_signing_key",
            "Webhook signing key",
            secret=True,
            help="For events: the account's HTTP webhook signing key, which is not an API key.",
        ),
    ),
    steps=(
        "In Mailgun, open the sending domain's webhooks.",
        "Add this URL for delivered messages, permanent failures, temporary failures and spam "
        "complaints.",
        "Save the HTTP webhook signing key here.",
    ),
    warnings={"webhook_signing_key": _UNSIGNED.format("webhook signing key")},
)

POSTMARK = Vendor(
    reader="postmark",
    steps=(
        "In Postmark, open the webhooks of the server's message stream.",
        "Add this URL for deliveries, bounces and spam complaints, without the message's content.",
        "Keep the URL secret: Postmark signs nothing, so its token is the only proof.",
    ),
)

SENDGRID = Vendor(
    reader="sendgrid",
    settings=(
        Setting(
            "webhook_public_key",
            "Webhook verification key",
            help="For events: the key that SendGrid shows for a signed Event Webhook.",
        ),
    ),
    steps=(
        "In SendGrid's mail settings, create an Event Webhook with this URL.",
        "Choose delivered, deferred, bounced, dropped and spam reports.",
        "Switch on signature verification, and save the verification key here.",
    ),
    warnings={"webhook_public_key": _UNSIGNED.format("webhook verification key")},
)

RESEND = Vendor(
    reader="resend",
    settings=(
        Setting(
            "webhook_secret",
            "Webhook signing secret",
            secret=True,
            help="For events: the webhook's secret, which starts with whsec_.",
        ),
    ),
    steps=(
        "In Resend, add a webhook with this URL.",
        "Choose email.delivered, email.delivery_delayed, email.bounced, email.complained, "
        "email.failed and email.suppressed.",
        "Save the webhook's signing secret here.",
    ),
    warnings={"webhook_secret": _UNSIGNED.format("webhook signing secret")},
)


def with_events(kind: ProviderKind, vendor: Vendor) -> ProviderKind:
    """The kind, with the vendor's event settings and hook."""
    module = f"{__package__}.{vendor.reader}"

    async def read(request: EventRequest) -> Events | None:
        events: Events | None = await import_module(module).read(request)
        return events

    def create(setup: Setup) -> Provider:
        if any(setup.settings.get(setting.name) for setting in vendor.settings):
            import_module(module).check(setup.settings)
        return kind.create(setup)

    hook = EventHook(read=read, steps=vendor.steps, warnings=vendor.warnings)
    settings = (*kind.settings, *vendor.settings)
    return dataclasses.replace(kind, settings=settings, create=create, events=hook)
