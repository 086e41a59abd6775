"""Gives requests to Anymail's webhook views, and prints the events that they accept and read."""

import json
import sys
import warnings
from importlib import import_module

from django.conf import settings

VIEWS = {
    "ses": ("amazon_ses", "AmazonSES"),
    "mailgun": ("mailgun", "Mailgun"),
    "postmark": ("postmark", "Postmark"),
    "sendgrid": ("sendgrid", "SendGrid"),
    "resend": ("resend", "Resend"),
}


def main():
    given = json.load(sys.stdin)
    settings.configure(ANYMAIL=given["settings"])
    warnings.simplefilter("ignore")
    from django.test import RequestFactory

    read = []
    for vendor, body, headers in given["posts"]:
        module, name = VIEWS[vendor]
        view = getattr(import_module(f"anymail.webhooks.{module}"), f"{name}TrackingWebhookView")()
        content_type = headers.pop("content-type")
        request = RequestFactory().post("/", body, content_type, headers=headers)
        view.run_validators(request)
        read.append([[e.event_type, e.recipient, e.message_id] for e in view.parse_events(request)])
    print(json.dumps(read))


main()
