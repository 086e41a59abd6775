"""Anymail, given the same message, makes the same requests. Django runs in anymail_sender.py."""

import dataclasses
import json
import subprocess
import sys
from pathlib import Path

from mailsvc.model.message import Address, Attachment
from mailsvc.testing.conformance import outgoing
from tests.support.vendors import KEY, VENDORS


def same_mail(cid):
    zoe, ada, bo, cy = (f"{name}@example.com" for name in ("zoe", "ada", "bo", "cy"))
    image = Attachment("logo.png", "image/png", b"\x89PNG", cid)
    mail = outgoing(
        *(zoe, ada, bo, cy),
        subject="Grüße",
        text="Text",
        html=f'<img src="cid:{cid}">',
        sender=Address("shop@mg.example.com", "Müller, Söhne"),
        to=(Address(zoe, "Zoë"), Address(ada)),
        cc=(Address(bo),),
        reply_to=(Address("help@example.com"),),
        headers=(("X-Order", "größe 7"),),
        attachments=(image, Attachment("bill.pdf", "application/pdf", b"%PDF\xff")),
    )
    return dataclasses.replace(mail, id="7")


async def test_the_requests_differ_from_anymails_only_as_intended(stand_in, provide):
    vendors = {kind: stand_in(kind) for kind in VENDORS if kind != "microsoft_graph"}
    urls = json.dumps({kind: vendor.url for kind, vendor in vendors.items()})
    command = [sys.executable, Path(__file__).with_name("anymail_sender.py"), urls, KEY]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    cids = {
        name.removeprefix("amazon_"): cid for name, cid in map(str.split, done.stdout.splitlines())
    }
    for kind, vendor in vendors.items():
        extra = {"configuration_set": "events"} if kind == "ses_api" else {}
        await provide(vendor.fields(**extra)).send(same_mail(cids[kind.removesuffix("_api")]))

    theirs, ours = vendors.pop("mailgun_api").calls
    assert ours.path == theirs.path + ".mime"
    assert ours.headers["Authorization"] == theirs.headers["Authorization"]
    assert all(b'name="v:mailsvc_id"\r\n\r\n7\r\n' in call.body for call in (theirs, ours))

    for kind, vendor in vendors.items():
        assert vendor.calls[0].path == vendor.calls[1].path
        theirs, ours = (call.json for call in vendor.calls)
        if kind == "ses_api":
            ours["Content"]["Raw"]["Data"] = theirs["Content"]["Raw"]["Data"]
        elif kind == "postmark_api":
            added = [ours["Headers"].pop()["Name"] for _ in range(2)]
            assert added == ["X-PM-KeepID", "Message-ID"]
        elif kind == "sendgrid_api":
            del ours["headers"]["Message-ID"]
            assert ours["attachments"][1].pop("disposition") == "attachment"
        assert ours == theirs
