"""Anymail's webhook views, as a second opinion on our fixtures' signatures and meaning."""

import json
import subprocess
import sys
from pathlib import Path

from mailsvc.model.clock import Clock
from mailsvc.providers.contract import EventRequest
from mailsvc.providers.kinds import find_kind
from tests.support.vendor_events import SETTINGS, Fetcher, payload, sign

TYPES = {"deferred": "delayed"}


async def test_anymail_accepts_the_same_requests_and_reads_the_same_events():
    now, posts, ours = Clock().now(), [], []
    for vendor, settings in SETTINGS.items():
        for type in ("delivered", "delayed", "bounced", "complained"):
            if (vendor, type) == ("ses", "delayed"):
                continue  # Anymail does not know this type.
            post = sign(vendor, payload(vendor, type, theirs="a@b", header="<a@b>"), now)
            posts.append((vendor, post.body.decode(), post.headers))
            headers = {name.lower(): value for name, value in post.headers.items()}
            request = EventRequest(
                headers=headers, body=post.body, settings=settings, now=now, fetch=Fetcher()
            )
            [event] = (await find_kind(vendor).events.read(request)).events
            ours.append((event.type, event.address, event.provider_message_id))
    keys = {
        "MAILGUN_WEBHOOK_SIGNING_KEY": SETTINGS["mailgun"]["webhook_signing_key"],
        "SENDGRID_TRACKING_WEBHOOK_VERIFICATION_KEY": SETTINGS["sendgrid"]["webhook_public_key"],
        "RESEND_SIGNING_SECRET": SETTINGS["resend"]["webhook_secret"],
    }
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("anymail_views.py")],
        input=json.dumps({"settings": keys, "posts": posts}),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    theirs = [(TYPES.get(t, t), to, id.strip("<>")) for [(t, to, id)] in json.loads(done.stdout)]
    assert theirs == ours
