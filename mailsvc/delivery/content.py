"""An email's content as it is stored, and as it is put back together."""

import hashlib
from collections.abc import Mapping

import msgspec
from msgspec import Struct

from mailsvc.model.message import Attachment, Message
from mailsvc.settings.secrets import Vault
from mailsvc.store.emails import Email


class StoredFile(Struct, frozen=True, omit_defaults=True):
    filename: str
    content_type: str
    content_id: str | None
    size: int
    #: Of its blob. A sensitive attachment shares nothing, and is in `data` instead.
    digest: str | None = None
    data: bytes = b""


class Content(Struct, frozen=True, omit_defaults=True):
    """Its field names are a stored format."""

    subject: str = ""
    text: str | None = None
    html: str | None = None
    headers: tuple[tuple[str, str], ...] = ()
    files: tuple[StoredFile, ...] = ()
    #: A message that came by SMTP, to be sent on as it is.
    raw: bytes | None = None
    smtputf8: bool = False

    @property
    def digests(self) -> set[str]:
        return {file.digest for file in self.files if file.digest}


_ENCODER = msgspec.msgpack.Encoder()
_DECODER = msgspec.msgpack.Decoder(Content)


def pack(
    message: Message, raw: bytes | None, vault: Vault | None
) -> tuple[bytes, dict[str, bytes]]:
    """The content's bytes and its blobs by digest. With a vault, all is encrypted together."""
    files, blobs = [], {}
    for file in message.attachments:
        about = (file.filename, file.content_type, file.content_id, len(file.content))
        if vault:
            files.append(StoredFile(*about, data=file.content))
        else:
            digest = hashlib.sha256(file.content).hexdigest()
            blobs[digest] = file.content
            files.append(StoredFile(*about, digest=digest))
    content = Content(
        message.subject,
        message.text,
        message.html,
        message.headers,
        (*files,),
        raw,
        message.smtputf8,
    )
    data = _ENCODER.encode(content)
    return vault.seal(data) if vault else data, blobs


def unpack(email: Email, data: bytes, vault: Vault) -> Content:
    return _DECODER.decode(vault.unseal(data) if email.sensitive else data)


def message_of(email: Email, content: Content, blobs: Mapping[str, bytes]) -> Message:
    addresses = email.read_addresses()
    return Message(
        sender=addresses.sender,
        to=addresses.to,
        cc=addresses.cc,
        bcc=addresses.bcc,
        reply_to=addresses.reply_to,
        subject=content.subject,
        text=content.text,
        html=content.html,
        headers=content.headers,
        attachments=tuple(
            Attachment(
                f.filename, f.content_type, blobs[f.digest] if f.digest else f.data, f.content_id
            )
            for f in content.files
        ),
        message_id=email.message_id,
        date=email.date,
        smtputf8=content.smtputf8,
    )
