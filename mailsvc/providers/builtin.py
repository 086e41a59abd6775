"""The kinds that ship with mailsvc: `log`, `smtp`, and presets from each vendor's documentation.

They are found by entry point, as any plug-in is.
"""

import dataclasses
import logging

from mailsvc.model import logs
from mailsvc.providers.contract import Outgoing, Provider, ProviderKind, Result, Setup, Stage
from mailsvc.providers.events import vendors
from mailsvc.providers.events.presets import postmark_preset, ses_preset
from mailsvc.providers.events.vendors import with_events
from mailsvc.providers.smtp.provider import smtp_kind
from mailsvc.providers.smtp.settings import Preset

_NOT_SENT = "Not sent: a provider of the kind log only writes a log line"
SMTP = Preset(title="SMTP server", description="Any SMTP server or relay.")

SES = Preset(
    title="Amazon SES",
    description="Takes SES SMTP credentials, which belong to one region and are not AWS access "
    "keys. Set rate to the account's maximum send rate.",
    host="email-smtp.{region}.amazonaws.com",
)

MICROSOFT_365 = Preset(
    title="Microsoft 365",
    description="SMTP AUTH for one mailbox, which may send to 10,000 recipients a day. "
    "Prefer OAuth2: sign-in by password is being turned off.",
    host="smtp.office365.com",
    connections=3,
    rate="30/m",
)

GMAIL = Preset(
    title="Gmail",
    description="Takes an app password, or OAuth2 with a refresh token. Gmail allows 500 messages "
    "a day, and Google Workspace 2,000.",
    host="smtp.gmail.com",
    token_url="https://oauth2.googleapis.com/token",
)

POSTMARK = Preset(
    title="Postmark",
    description="The server's API token is the password. For a broadcast stream, set host to "
    "smtp-broadcasts.postmarkapp.com and sign in with the stream's SMTP token.",
    host="smtp.postmarkapp.com",
    password_is_username=True,
)

SENDGRID = Preset(
    title="SendGrid",
    description="An API key with the Mail Send permission is the password.",
    host="smtp.sendgrid.net",
    username="apikey",
)

MAILGUN = Preset(
    title="Mailgun",
    description="Takes the sending domain's SMTP credentials. For a domain in the EU, set host to "
    "smtp.eu.mailgun.org.",
    host="smtp.mailgun.org",
)

BREVO = Preset(
    title="Brevo",
    description="Takes the SMTP login and an SMTP key, which is not an API key.",
    host="smtp-relay.brevo.com",
    tls="tls",
)

RESEND = Preset(
    title="Resend",
    description="An API key is the password. Set rate to the team's API rate limit.",
    host="smtp.resend.com",
    username="resend",
)
smtp = smtp_kind(SMTP)
# SES replaces Message-ID and Date, which would break our signature. The presets have no
# `max_bytes`, because a server states its own limit (RFC 1870).
ses = ses_preset(dataclasses.replace(smtp_kind(SES), max_recipients=50, dkim=False))
microsoft365 = smtp_kind(MICROSOFT_365)
gmail = smtp_kind(GMAIL)
postmark = postmark_preset(smtp_kind(POSTMARK))
sendgrid = with_events(smtp_kind(SENDGRID), vendors.SENDGRID)
mailgun = with_events(smtp_kind(MAILGUN), vendors.MAILGUN)
brevo = smtp_kind(BREVO)
resend = with_events(smtp_kind(RESEND), vendors.RESEND)


class LogProvider(Provider):
    def __init__(self, setup: Setup) -> None:
        self._name = setup.name

    async def send(self, mail: Outgoing) -> dict[str, Result]:
        mail.handing_over()
        logs.log(
            logging.WARNING,
            "email was not sent: the provider only logs",
            email_id=mail.id,
            provider=self._name,
            recipients=len(mail.recipients),
            bytes=len(mail.data),
        )
        return mail.for_all(Result(_NOT_SENT))

    async def check(self) -> Result:
        return Result(_NOT_SENT, stage=Stage.CONNECT)


log = ProviderKind(
    title="Log only (sends nothing)",
    description="Sends nothing: it logs each message's id and size, and drops the message.",
    settings=(),
    create=LogProvider,
    delivers=False,
)
