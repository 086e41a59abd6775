"""From a stored email to the bytes that a provider gets. The same email gives the same bytes."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TypeVar, TypeVarTuple

from msgspec import Struct
from msgspec.structs import replace

from mailsvc.config.secrets import Vault
from mailsvc.delivery import contents
from mailsvc.delivery.contents import Content, message_of, unpack
from mailsvc.delivery.dkim_keys import DkimKeys
from mailsvc.delivery.queries import Email
from mailsvc.mime.read.message import read_message
from mailsvc.mime.write.message import compose, needs_smtputf8
from mailsvc.model import limits
from mailsvc.model.emails import Priority
from mailsvc.model.message import Message
from mailsvc.model.sharing import off_loop
from mailsvc.store.database import Database

T = TypeVar("T")
Args = TypeVarTuple("Args")


class BuiltMessage(Struct, frozen=True):
    #: For a relayed message, this holds only the main headers.
    message: Message
    is_relayed: bool
    #: Signed, if the sender's domain has a key.
    data: bytes
    ascii_data: bytes | None
    signature: bytes | None


def is_large(email: Email) -> bool:
    return email.size + limits.HEADER_WEIGHT * len(email.addresses) >= limits.LARGE_BYTES


async def off_loop_if_large(email: Email, work: Callable[[*Args], T], *args: *Args) -> T:
    if not is_large(email):
        return work(*args)
    return await off_loop(work, *args, urgent=email.priority == Priority.HIGH)


class MessageBuilder:
    def __init__(self, database: Database, vault: Vault, dkim: DkimKeys) -> None:
        self._database = database
        self._vault = vault
        self._dkim = dkim

    async def content(self, email: Email, packed: bytes | None = None) -> Content | None:
        """None once it has been erased. `packed` saves a read."""
        if packed is None:
            packed = (await self._database.read(contents.load_contents, [email.id])).get(email.id)
        if packed is None:
            return None
        return await off_loop_if_large(email, unpack, email, packed, self._vault)

    async def message(self, email: Email, content: Content) -> Message:
        """The whole message with bodies and attachments, whether it came by API or by SMTP."""
        if content.raw is not None:
            is_urgent = email.priority == Priority.HIGH
            message = await off_loop(read_message, content.raw, urgent=is_urgent)
            return replace(message, smtputf8=content.smtputf8)
        return await self._stored_message(email, content)

    async def build(self, email: Email, content: Content, *, sign: bool = True) -> BuiltMessage:
        message = await self._stored_message(email, content)
        signer = self._dkim.signer_for(message.sender.domain) if sign else None
        build = partial(_build, message, content.raw, signer.sign if signer else None)
        is_urgent = email.priority == Priority.HIGH
        if is_large(email) or _has_long_headers(message):
            return await off_loop(build, urgent=is_urgent)
        # RSA signing releases the GIL, so in a thread it can use another core. Urgent mail does
        # not queue for one.
        return await asyncio.to_thread(build) if signer and not is_urgent else build()

    async def _stored_message(self, email: Email, content: Content) -> Message:
        digests = content.digests
        blobs = await self._database.read(contents.load_blobs, digests) if digests else {}
        return message_of(email, content, blobs)


def _has_long_headers(message: Message) -> bool:
    characters = sum(len(value) for _, value in message.headers)
    characters += sum(len(file.filename) for file in message.attachments)
    return limits.HEADER_WEIGHT * characters >= limits.LARGE_BYTES


def _build(
    message: Message, raw: bytes | None, sign: Callable[[bytes], bytes] | None
) -> BuiltMessage:
    data = compose(message) if raw is None else raw
    plain = compose(message, ascii_only=True) if raw is None and needs_smtputf8(message) else None
    if sign is None:
        return BuiltMessage(message, raw is not None, data, plain, None)
    signature = sign(data)
    return BuiltMessage(
        message, raw is not None, signature + data, plain and sign(plain) + plain, signature
    )
