"""An email's content: how it is packed, stored and read back. Attachments are stored once."""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, bindparam, delete, insert, select

from mailsvc.config.secrets import Vault
from mailsvc.delivery.queries import Email
from mailsvc.mime.read.parts import split_header
from mailsvc.model.message import Attachment, Message
from mailsvc.store.damage import detecting_damage
from mailsvc.store.dialect import AnyOf, insert_or
from mailsvc.store.prepared import Prepared
from mailsvc.store.tables.emails import blob_uses, blobs, contents

_INSERT = Prepared(insert(contents))
_OF_EMAILS = contents.c.email_id.in_(bindparam("ids", expanding=True))
_SELECT = Prepared(select(contents).where(AnyOf(contents.c.email_id, bindparam("ids"))))


class StoredFile(Struct, frozen=True, omit_defaults=True):
    filename: str
    content_type: str
    content_id: str | None
    size: int
    #: The SHA-256 of its blob. A sensitive attachment has none, and is in `data` instead.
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


def offers_unsubscribe(headers: Iterable[tuple[str, str]], raw: bytes | None) -> bool:
    """Whether a message has `List-Unsubscribe`. `raw` is one that came by SMTP."""
    if raw is not None:
        return any(name == b"list-unsubscribe" for name, _ in split_header(raw)[0])
    return any(name.lower() == "list-unsubscribe" for name, _ in headers)


def stored_offers_unsubscribe(conn: Connection, id: str) -> bool:
    """For an email that is not sensitive. False once its content is erased."""
    data = load_contents(conn, [id]).get(id)
    content = _DECODER.decode(data) if data else Content()
    return offers_unsubscribe(content.headers, content.raw)


def insert_contents(
    conn: Connection, new: Sequence[tuple[str, bytes, Mapping[str, bytes]]]
) -> None:
    """Each is an email's id, its packed content, and its attachments by digest."""
    _INSERT.run_each(conn, [{"email_id": id, "data": data} for id, data, _ in new])
    attached = {digest: data for _, _, files in new for digest, data in files.items()}
    if not attached:
        return
    # The lock keeps retention from deleting one that is about to be used again.
    known = select(blobs.c.digest).where(blobs.c.digest.in_(attached))
    stored = set(conn.scalars(known.with_for_update(read=True, key_share=True)))
    if missing := [{"digest": d, "data": attached[d]} for d in sorted(attached.keys() - stored)]:
        conn.execute(insert_or(conn, blobs).on_conflict_do_nothing(), missing)
    uses = [{"email_id": id, "digest": digest} for id, _, files in new for digest in files]
    conn.execute(insert(blob_uses), uses)


def load_contents(conn: Connection, ids: Collection[str]) -> dict[str, bytes]:
    with detecting_damage():
        return {row[0]: row[1] for row in _SELECT.rows(conn, ids=list(ids))} if ids else {}


def having_content(conn: Connection, ids: Collection[str]) -> set[str]:
    return set(conn.scalars(select(contents.c.email_id).where(_OF_EMAILS), {"ids": list(ids)}))


def load_blobs(conn: Connection, digests: Collection[str]) -> dict[str, bytes]:
    query = select(blobs.c.digest, blobs.c.data).where(blobs.c.digest.in_(digests))
    with detecting_damage():
        return dict(conn.execute(query).all())


def check_readable(conn: Connection, id: str) -> None:
    """Raises `DamagedError` unless the email's body and attachments can be read."""
    load_contents(conn, [id])
    load_blobs(
        conn, conn.scalars(select(blob_uses.c.digest).where(blob_uses.c.email_id == id)).all()
    )


def erase_contents(conn: Connection, ids: Collection[str]) -> None:
    """Deletes the emails' bodies, and those of their attachments that no other email carries."""
    if not ids:
        return
    with detecting_damage():
        conn.execute(delete(contents).where(_OF_EMAILS), {"ids": list(ids)})
        unlinked = (
            delete(blob_uses).where(blob_uses.c.email_id.in_(ids)).returning(blob_uses.c.digest)
        )
        if digests := set(conn.scalars(unlinked)):
            in_use = select(blob_uses.c.digest).where(blob_uses.c.digest == blobs.c.digest).exists()
            conn.execute(delete(blobs).where(blobs.c.digest.in_(digests), ~in_use))
