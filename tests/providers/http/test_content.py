"""Who gets a message, what they get, and what is passed on to another provider instead."""

import dataclasses

import pytest

from mailsvc.mime.read.message import read_message
from mailsvc.mime.read.relayed import prepare_relayed
from mailsvc.model.message import Address, Attachment
from mailsvc.providers.contract import Fault
from mailsvc.testing.conformance import outgoing
from tests.support.vendors import VENDORS

# A Message-ID ends in hex digits and @example.com, so no blind name is made of hex digits.
ADA, BO, CY, DI, JO = (f"{name}@example.com" for name in ("ada", "bo", "cy", "di", "jo"))
ZOE = "zoë@example.com"
SES, GRAPH, MAILGUN, POSTMARK, SENDGRID, RESEND = VENDORS
FIELDS = {POSTMARK, SENDGRID, RESEND}
TEXT, HTML = "Content-Type: text/plain\n\nHi", "Content-Type: text/html\n\n<p>Hi"
PNG = Attachment("logo.png", "image/png", b"\x89PNG\r\n", "logo")


def relayed(rest, *recipients, head=f"From: shop@example.com\nTo: {ADA}\nSubject: Hi\n"):
    data = (head + rest).encode(errors="surrogateescape")
    data = prepare_relayed(data, received="by x", email_id="1", envelope_sender=JO, now=0).data
    return dataclasses.replace(outgoing(*recipients), data=data, message=read_message(data))


def multipart(subtype, *parts):
    between = "".join(f"--{subtype}\n{part}\n" for part in parts)
    return f"Content-Type: multipart/{subtype}; boundary={subtype}\n\n{between}--{subtype}--\n"


def attaching(name, content_type, content=b"x"):
    return outgoing(attachments=(Attachment(name, content_type, content),))


async def reached(vendor, provider, mail):
    """Each recipient and their copy, offering again as an attempt does."""
    vendor.taken.clear()
    while mail.recipients:
        results = await provider.send(mail)
        again = tuple(to for to, r in results.items() if r.fault is Fault.TOO_MANY_RECIPIENTS)
        assert len(again) < len(mail.recipients)
        mail = dataclasses.replace(mail, recipients=again)
    return sorted((to, taken.data) for taken in vendor.taken for to in taken.recipients)


@pytest.mark.parametrize("kind", VENDORS)
async def test_exactly_those_waiting_get_it_and_nobody_sees_a_blind_copy(stand_in, provide, kind):
    vendor = stand_in(kind)
    provider = provide(vendor.fields())
    to, cc = (Address(ADA, 'Ada "A", Ltd'), Address(BO)), (Address(CY), Address(ADA.upper()))
    named = {"to": to, "cc": cc, "bcc": (Address(DI), Address(JO))}
    everyone = (ADA, BO, CY, DI, JO)
    for waiting in (everyone, (BO,), (CY,), (CY, DI), (DI,), (DI, JO), (ADA, JO)):
        copies = await reached(vendor, provider, outgoing(*waiting, **named))
        assert [to for to, _ in copies] == list(waiting)
        for to, data in copies:
            assert not [blind for blind in (DI, JO) if blind != to and blind.encode() in data]


@pytest.mark.parametrize("kind", VENDORS)
async def test_relayed_mail_goes_to_its_envelope_whatever_its_headers_say(stand_in, provide, kind):
    vendor = stand_in(kind)
    provider = provide(vendor.fields())
    for names in (f"To: Team: {ADA},\n {BO};\nCC : {CY}\nto: root\nBcc: {JO}\n", ""):
        mail = relayed(TEXT, BO, DI, head=f"From: shop@example.com\nSubject: Hi\n{names}")
        copies = await reached(vendor, provider, mail)
        assert [to for to, _ in copies] == [BO, DI]
        assert DI.encode() not in copies[0][1]
        assert kind != MAILGUN or vendor.taken[0].message["To"]


@pytest.mark.parametrize("kind", VENDORS)
async def test_names_headers_bodies_and_files_arrive_with_the_emails_id(stand_in, provide, kind):
    vendor = stand_in(kind)
    table = Attachment("list.csv", "text/csv; charset=utf-8", b"a,b\r\n", "unused")
    mail = outgoing(
        sender=Address("shop@example.com", "Müller, Söhne"),
        to=(Address(ADA, "Ada <A>"),),
        reply_to=(Address(BO, "Bo"), Address(CY)),
        html='<img src="cid:logo">\n',
        headers=(("List-Unsubscribe", "<https://example.com/u>"), ("X-Order", "7")),
        attachments=(PNG, table),
    )
    assert (await provide(vendor.fields()).send(mail))[ADA].fault is None
    [taken] = vendor.taken
    arrived = read_message(taken.data)
    for name in ("sender", "to", "reply_to", "subject", "text", "html", "headers"):
        assert getattr(arrived, name) == getattr(mail.message, name)
    assert (arrived.attachments[0], arrived.attachments[1].content) == (PNG, table.content)
    files = [part.get_content_disposition() for part in taken.message.walk() if part.get_filename()]
    assert files == ["inline", "attachment"]
    assert taken.email_id == (None if kind == GRAPH else mail.id)
    assert kind == RESEND or arrived.message_id == mail.message.message_id
    assert kind not in (SES, MAILGUN) or taken.data == mail.data


CALENDAR = "text/calendar; method=REQUEST"
FILE = "Content-Type: image/png\nContent-Disposition: attachment; filename=a.png\n"
# fmt: off
#: A message, the kinds that can't carry it, and a word of their reason.
CASES = [
    (relayed(multipart("mixed", multipart("related", multipart("alternative", TEXT, HTML),
                                          f"{FILE}\nx"), f"{FILE}\nx")), (), ""),
    (relayed("Content-Type: text/plain; charset=iso-8859-1\n\nZo\udceb"), (), ""),
    (dataclasses.replace(m := outgoing(), data=b"DKIM-Signature: ours\r\n" + m.data), (), ""),
    (attaching("old.eml", "message/rfc822", b"Subject: Old\r\n\r\nHi\r\n"), (), ""),
    (relayed(f"DKIM-Signature: v=1\n{TEXT}"), {*FIELDS, GRAPH}, "DKIM"),
    (relayed(multipart("signed", TEXT, f"{FILE}\nx")), FIELDS, "multipart/signed"),
    (relayed(multipart("mixed", TEXT, multipart("encrypted", TEXT))), FIELDS, "encrypted"),
    (relayed("Content-Type: application/pkcs7-mime; name=smime.p7m\n\nx"), FIELDS, "pkcs7"),
    (relayed(multipart("report", TEXT, f"{FILE}\nx")), FIELDS, "multipart/report"),
    (relayed(multipart("alternative", TEXT, f"Content-Type: {CALENDAR}\n\nx")), FIELDS, "calendar"),
    (relayed(multipart("mixed", TEXT, f"{FILE}\nx", TEXT)), FIELDS, "several bodies"),
    (relayed(multipart("mixed", HTML, TEXT)), FIELDS, "several bodies"),
    (relayed(multipart("related", HTML, f"{FILE}Content-Location: a\n\nx")), FIELDS, "Location"),
    (relayed("Content-Type: multipart/mixed; boundary=lost\n\nHi"), FIELDS, "malformed"),
    (relayed("Content-Type: text/plain; format=flowed\n\nHi \nyou"), FIELDS, "flowed"),
    (relayed("Content-Transfer-Encoding: x-uuencode\n\nHi"), FIELDS, "x-uuencode"),
    (relayed("Content-Type: text/plain; charset=utf-8\n\nZo\udceb"), FIELDS, "character set"),
    (relayed(f"From: {BO}\n{TEXT}"), FIELDS, "several From"),
    (relayed(TEXT, head="Subject:" + " word\n" * 500), FIELDS, "subject of over"),
    (relayed(f"X-Name: Zoë\n{TEXT}"), {SES}, "unencoded"),
    (relayed(TEXT + "i" * 997), {SES}, "a line of over 998"),
    (outgoing(text=None, attachments=(PNG,)), FIELDS, "no text or HTML"),
    (outgoing(subject="=?utf-8?q?Hi?="), FIELDS, "would decode"),
    (outgoing(subject=""), {SENDGRID, RESEND}, "no subject"),
    (outgoing(headers=(("X-Tag", "a"), ("x-tag", "b"))), {SENDGRID, RESEND}, "more than once"),
    (outgoing(headers=(("X-SMTPAPI", f'{{"to": ["{BO}"]}}'),)), {SENDGRID}, "X-SMTPAPI"),
    (outgoing(headers=(("Resent-To", BO),)), {GRAPH}, "Resent-To"),
    (outgoing(sender=Address(ZOE)), VENDORS.keys() - {MAILGUN}, "before the @"),
    (outgoing(reply_to=(Address(ZOE),)), VENDORS.keys() - {MAILGUN}, "before the @"),
    (attaching("invite.ics", CALENDAR), {SENDGRID}, "parameter method"),
    (attaching("März.pdf", "application/pdf"), {SENDGRID}, "file name"),
    (attaching("a.txt", "text/plain; charset=utf-8", "ë".encode()), {SENDGRID}, "not all ASCII"),
    (attaching("a.txt", "text/plain; charset=utf-16le", b"a\0"), {SENDGRID}, "parameter charset"),
    (attaching("a.pdf", "application/pdf", b""), {SENDGRID}, "empty"),
    (attaching("data.txt", "text/csv"), {RESEND}, "its name says text/plain"),
]
# fmt: on


@pytest.mark.parametrize("kind", VENDORS)
async def test_what_a_vendor_would_change_is_refused_with_the_reason(stand_in, provide, kind):
    vendor = stand_in(kind)
    provider = provide(vendor.fields())
    for mail, kinds, reason in CASES:
        vendor.calls.clear()
        result = (await provider.send(mail))[ADA]
        if kind in kinds:
            assert (result.fault, vendor.calls) == (Fault.UNSUPPORTED, []), mail.data
            assert reason in result.reply
        else:
            assert (result.fault, vendor.taken[-1].recipients) == (None, [ADA]), mail.data


@pytest.mark.parametrize("kind", VENDORS)
async def test_a_non_ascii_address_does_not_hold_back_the_others(stand_in, provide, kind):
    vendor = stand_in(kind)
    results = await provide(vendor.fields()).send(outgoing(ZOE, ADA))
    takes_it = kind == MAILGUN
    assert results[ZOE].fault is (None if takes_it else Fault.UNSUPPORTED)
    assert results[ADA].fault is None
    assert vendor.taken[0].recipients == ([ZOE, ADA] if takes_it else [ADA])
    assert takes_it or vendor.taken[0].data.isascii()


async def test_resend_drops_a_repeat_but_not_a_retry_to_others(stand_in, provide):
    vendor, mail = stand_in(RESEND), outgoing(ADA, BO, CY)
    provider = provide(vendor.fields())
    vendor.lose_reply()
    sends = [dataclasses.replace(mail, recipients=to) for to in ((ADA, BO), (ADA, BO), (CY,))]
    faults = [(await provider.send(one))[one.recipients[0]].fault for one in sends]
    assert faults == [Fault.UNCONFIRMED, None, None]
    assert [taken.recipients for taken in vendor.taken] == [[ADA, BO], [CY]]
