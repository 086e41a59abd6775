"""Signatures, judged by dkimpy."""

import random

import dkim
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from mailsvc.mime.dkim import generate_key, load_signer
from mailsvc.mime.read.relayed import prepare_relayed
from mailsvc.mime.transfer_encodings import CHUNK
from mailsvc.mime.write.message import compose
from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.message import Address, Attachment, Message

MAIL = compose(
    Message(
        sender=Address("a@example.com", "Jörg"),
        to=(Address("用户@example.com"),),
        subject="Grüße " * 30,
        text="Hello  there \n",
        html="<p>é",
        headers=(
            ("List-Unsubscribe", "<https://example.com/leave>"),
            ("List-Unsubscribe-Post", "List-Unsubscribe=One-Click"),
        ),
        attachments=(Attachment("a.bin", "application/octet-stream", bytes(2 * CHUNK)),),
        message_id="<1@example.com>",
        date=0,
    )
)


@pytest.fixture(scope="module")
def pem():
    return generate_key()


@pytest.fixture(scope="module")
def signer(pem):
    return load_signer("Example.com", "mail", pem)


def verifies(signer, data):
    records = {b"mail._domainkey.example.com.": signer.dns_value.encode()}
    return dkim.verify(data, dnsfunc=lambda name, timeout: records[name])


def test_composed_mail_verifies_and_is_signed_the_same_each_time(signer):
    signature = signer.sign(MAIL)
    assert verifies(signer, signature + MAIL)
    assert signer.sign(MAIL) == signature
    assert b" t=" not in signature
    assert max(map(len, signature.split(b"\r\n"))) <= 78
    assert signer.dns_name == "mail._domainkey.example.com"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"Hello", b"Jello"),
        (b"/leave", b"/stay"),
        (b"One-Click", b"No-Click"),
        (b"From:", b"Subject: another\r\nFrom:"),
    ],
)
def test_a_change_breaks_the_signature(signer, old, new):
    assert not verifies(signer, signer.sign(MAIL) + MAIL.replace(old, new))


def test_a_signature_survives_what_relays_do(signer):
    passed_on = MAIL.replace(b"Subject: ", b"SUBJECT:\r\n\t") + b"\r\n"
    assert verifies(signer, b"Received: by x\r\n" + signer.sign(MAIL) + passed_on)


def test_relayed_mail_with_odd_white_space_verifies(signer):
    rng = random.Random(1)
    pieces = (b" ", b"\t", b"\r\n", b"\n", b"\r", b"a", b".", b"\xe9", b"\x0c", b"\xa0")
    bodies = [b"".join(rng.choices(pieces, k=rng.randrange(12))) for _ in range(80)]
    bodies += [b"a" + b" \r\n" * CHUNK + end for end in (b"", b"b")]
    header = (
        b"FROM:\ta@example.com \r\nTo: b@x.test\r\nTo:c@x.test\r\nSubject:\r\n  a \t b\r\nCc:\r\n"
    )
    for data in (header, *(header + b"\r\n" + body for body in bodies)):
        relayed = prepare_relayed(data, received="by x", email_id="1", envelope_sender="", now=0)
        assert verifies(signer, signer.sign(relayed.data) + relayed.data), data[:200]


def test_a_key_from_an_environment_variable_loads(signer, pem):
    assert (
        load_signer("example.com", "mail", pem.replace("\n", "\\n")).dns_value == signer.dns_value
    )


@pytest.mark.parametrize("selector", ["", "a b", "a;d=x", "a\n", "é", "a" * 64, "a..b"])
def test_a_bad_selector_is_refused(pem, selector):
    with pytest.raises(InvalidRequestError, match=r"^selector: "):
        load_signer("example.com", selector, pem)


def test_an_unusable_key_is_refused_with_the_cause(pem):
    def other_key(encryption):
        key = ed25519.Ed25519PrivateKey.generate()
        return key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption
        ).decode()

    for key, cause in (
        ("", "PEM form"),
        (pem[:300], "PEM form"),
        (other_key(serialization.NoEncryption()), "RSA"),
        (other_key(serialization.BestAvailableEncryption(b"x")), "passphrase"),
    ):
        with pytest.raises(InvalidRequestError, match=rf"^private_key: .*{cause}"):
            load_signer("example.com", "mail", key)
