"""Checks and renders a send request. What comes out is fixed, and ready to store."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from mailsvc.config.live import Settings
from mailsvc.config.secrets import Vault
from mailsvc.delivery.contents import offers_unsubscribe, pack
from mailsvc.delivery.queries import Email, EnvelopeRecipient, StoredAddresses
from mailsvc.mime.addresses import address_key, parse_address, parse_addresses
from mailsvc.mime.attachments import read_attachment
from mailsvc.mime.plain_text import text_from_html
from mailsvc.mime.read.relayed import Relayed
from mailsvc.mime.write.fields import check_headers, clean_subject, new_message_id
from mailsvc.model import limits, values
from mailsvc.model.clock import DAY, Clock
from mailsvc.model.emails import Priority, read_priority
from mailsvc.model.errors import InvalidRequestError, NotFoundError, quoted
from mailsvc.model.ids import new_id
from mailsvc.model.message import Address, Attachment, Message
from mailsvc.model.requests import AttachmentRequest, SendRequest, Tag
from mailsvc.model.text import clean
from mailsvc.model.times import parse_duration, parse_instant
from mailsvc.providers.selector import ProviderSelector, Route
from mailsvc.templating.library import Library
from mailsvc.templating.source import Rendered, is_blank

HEADER_PREFIX = "x-mailsvc-"
DEFAULT_EXPIRY = 5 * DAY
#: Deriving text costs far more for each byte than anything else here.
_LONG_HTML = 16 * 1024
_NOTHING_RENDERED = Rendered()
#: A refusal that starts with one of these quotes nothing of a message's content.
_NOT_CONTENT = frozenset(
    {"from", "to", "cc", "bcc", "reply_to", "tags", "providers", "session_id"}
    | {"priority", "sensitive", "scheduled_at", "expires_in", "body", "the body is not valid JSON"}
)


@dataclass(frozen=True, slots=True)
class Options:
    priority: Priority = Priority.NORMAL
    expires_in: int = DEFAULT_EXPIRY
    sensitive: bool = False
    session_id: str | None = None
    providers: tuple[str, ...] = ()


def _label(value: Any, field: str) -> str:
    label = values.text(value, field)
    if not 0 < len(label) <= limits.LABEL_CHARACTERS:
        raise InvalidRequestError(f"{field}: must have 1 to {limits.LABEL_CHARACTERS} characters")
    return label


_READERS: dict[str, values.Reader] = {
    "priority": read_priority,
    "expires_in": parse_duration,
    "sensitive": values.boolean,
    "session_id": _label,
    "providers": lambda value, field: tuple(sorted(set(values.words(value, field)))),
}
_DEFAULTS = Options()


def read_options(headers: Mapping[str, str], request: object, template: object) -> Options:
    """A field of `request` wins over its `X-Mailsvc-*` header, and that over the template."""
    in_headers = {}
    for header, value in headers.items():
        name = header.strip().lower().removeprefix(HEADER_PREFIX).replace("-", "_")
        if name not in _READERS:
            raise InvalidRequestError(
                f"headers: unknown header {quoted(header)}; the X-Mailsvc- headers are "
                "Priority, Expires-In, Sensitive, Session-Id and Providers"
            )
        in_headers[name] = _READERS[name](value, f"headers.{header}")
    found = {}
    for name, read in _READERS.items():
        if (given := getattr(request, name, None)) is not None:
            found[name] = read(given, name)
        elif name in in_headers:
            found[name] = in_headers[name]
        elif (given := getattr(template, name, None)) is not None:
            found[name] = read(given, name)
    return Options(**found) if found else _DEFAULTS


@dataclass(frozen=True, slots=True)
class Draft:
    email: Email
    route: Route
    recipients: list[EnvelopeRecipient]
    content: bytes
    blobs: dict[str, bytes]
    tags: Sequence[Tag]
    session_id: str | None


class Preparer:
    def __init__(
        self,
        settings: Settings,
        templates: Library,
        selector: ProviderSelector,
        vault: Vault,
        clock: Clock,
    ) -> None:
        self._settings = settings
        self._templates = templates
        self._selector = selector
        self._vault = vault
        self._clock = clock

    async def prepare(
        self,
        request: SendRequest,
        owner: str | None = None,
        *,
        gate: str | None = None,
        rendered: Rendered | None = None,
        optional: bool = False,
    ) -> Draft:
        """`gate` is kept for the router's check before an attempt. `rendered` skips rendering.

        `optional` says that it can be unsubscribed from, even if it has no `List-Unsubscribe`.
        """
        if rendered is None:
            rendered = await self._render(request) if request.template else _NOTHING_RENDERED
        if request.template and not request.attachments and is_blank(rendered):
            self._templates.refuse_empty_file(request.template.id, request.template.locale)
        if _is_heavy(request, rendered):
            draft = await asyncio.to_thread(self.build, request, rendered, owner, gate)
        else:
            draft = self.build(request, rendered, owner, gate)
        self._selector.require(draft.route)
        return _with(draft, optional=True) if optional else draft

    def build(
        self, request: SendRequest, rendered: Rendered, owner: str | None, gate: str | None
    ) -> Draft:
        """The synchronous part of `prepare`. It does not check that a provider would carry it."""
        now = self._clock.now()
        id = new_id(now)
        option_headers, custom_headers = _split_headers(request.headers or {})
        options = read_options(option_headers, request, rendered)
        headers, message_id = check_headers(custom_headers)
        sender = self._sender(request)
        text, html = _bodies(request, rendered)
        # Clients and forms send an empty subject where they have none.
        subject = clean_subject(request.subject or "")
        if not subject.strip() and rendered.subject:
            subject = clean_subject(rendered.subject)
        message = Message(
            sender=sender,
            to=_addresses(request.to, "to"),
            cc=_addresses(request.cc, "cc"),
            bcc=_addresses(request.bcc, "bcc"),
            reply_to=_addresses(request.reply_to, "reply_to"),
            subject=subject,
            text=text,
            html=html,
            headers=headers,
            attachments=tuple(_attachment(n, a) for n, a in enumerate(request.attachments or ())),
            message_id=message_id or new_message_id(id, sender),
            date=now,
        )
        envelope = [a.mailbox for a in (*message.to, *message.cc, *message.bcc)]
        draft = self._draft(id, now, message, None, sender.mailbox, envelope, options, request.tags)
        written = request.scheduled_at
        scheduled_at = parse_instant(written, "scheduled_at") if written else None
        return _with(
            draft,
            owner=owner,
            gate=gate,
            template=request.template and clean(request.template.id),
            locale=request.template and request.template.locale,
            scheduled_at=scheduled_at,
            last_event="scheduled" if scheduled_at and scheduled_at > now else "queued",
        )

    def build_relayed(
        self,
        id: str,
        now: int,
        relayed: Relayed,
        sender: str,
        envelope: Sequence[str],
        owner: str | None,
    ) -> Draft:
        """For a message that came by SMTP. `sender` is empty for the null reverse path."""
        message = relayed.message
        named = {address_key(address.mailbox) for address in (*message.to, *message.cc)}
        blind = tuple(Address(mailbox) for mailbox in envelope if address_key(mailbox) not in named)
        message = msgspec.structs.replace(message, bcc=blind)
        options = read_options(relayed.options, None, None)
        draft = self._draft(id, now, message, relayed.data, sender, envelope, options, None)
        self._selector.require(draft.route)
        return _with(draft, owner=owner)

    async def _render(self, request: SendRequest) -> Rendered:
        use, current = request.template, self._settings.current
        assert use
        if request.html or request.text:
            raise InvalidRequestError("template: give a template, or html and text, not both")
        try:
            return await self._templates.render(
                use.id,
                use.variables or {},
                locale=use.locale,
                timezone=use.timezone or current.timezone,
                brand=current.brand,
            )
        except NotFoundError as error:
            raise InvalidRequestError(f"template.id: {error.message}") from None

    def _sender(self, request: SendRequest) -> Address:
        written = request.from_ or self._settings.current.sender
        if not written:
            raise _missing("from: this field is required while there is no default sender")
        return parse_address(written, "from")

    def _draft(
        self,
        id: str,
        now: int,
        message: Message,
        raw: bytes | None,
        sender: str,
        envelope: Sequence[str],
        options: Options,
        tags: Sequence[Tag] | None,
    ) -> Draft:
        content, blobs = pack(message, raw, self._vault if options.sensitive else None)
        route = self._selector.resolve(Route(message.sender.domain, ",".join(options.providers)))
        addresses = StoredAddresses(
            message.sender, message.to, message.cc, message.bcc, message.reply_to
        )
        email = Email(
            id=id,
            created_at=now,
            expires_in=options.expires_in,
            priority=int(options.priority),
            providers=route.chosen or None,
            sensitive=options.sensitive,
            optional=offers_unsubscribe(message.headers, raw),
            size=len(content) + sum(map(len, blobs.values())),
            message_id=message.message_id,
            sender=sender,
            subject=None if options.sensitive else message.subject,
            addresses=msgspec.json.encode(addresses).decode(),
        )
        unique_tags = list(
            dict.fromkeys(Tag(name=clean(t.name), value=clean(t.value)) for t in tags or ())
        )
        recipients = _recipients(id, envelope)
        return Draft(email, route, recipients, content, blobs, unique_tags, options.session_id)


def without_content(refusal: InvalidRequestError) -> str:
    """Why `prepare` refused a request, for logs and for keys that may read no content."""
    field = re.match(r"[\w ]*", refusal.message)
    assert field
    if field[0] in _NOT_CONTENT or refusal.message == f"{field[0]}: unknown field":
        return refusal.message
    name = field[0].partition(" ")[0]
    cause = "something is missing" if refusal.name == "missing_required_field" else "not valid"
    return f"{name}: {cause} (the details are left out, since they may quote the content)"


def _with(draft: Draft, **columns: object) -> Draft:
    return replace(draft, email=msgspec.structs.replace(draft.email, **columns))


def _missing(message: str) -> InvalidRequestError:
    return InvalidRequestError(message, name="missing_required_field")


def _is_heavy(request: SendRequest, rendered: Rendered) -> bool:
    text, html = request.text or rendered.text or "", request.html or rendered.html or ""
    size = len(text) + len(html)
    for file in request.attachments or ():
        # A list of byte values, which may be wrapped in an object, is slow at any likely size.
        size += len(file.content) if isinstance(file.content, str | bytes) else limits.LARGE_BYTES
    return size >= limits.LARGE_BYTES or (not text and len(html) > _LONG_HTML)


def _split_headers(headers: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    option_headers = {
        n: v for n, v in headers.items() if n.strip().lower().startswith(HEADER_PREFIX)
    }
    return option_headers, {
        n: v for n, v in headers.items() if n not in option_headers
    } if option_headers else headers


def _addresses(written: str | list[str] | None, field: str) -> tuple[Address, ...]:
    return parse_addresses(written, field) if written else ()


def _bodies(request: SendRequest, rendered: Rendered) -> tuple[str | None, str | None]:
    text = rendered.text if rendered.text is not None else request.text
    html = rendered.html if rendered.html is not None else request.html
    if text is None and html is None and not (request.attachments or request.template):
        raise _missing("html: a body is required; give html, text or template")
    html = clean(html) if html else None
    if text is None and html:
        return text_from_html(html), html
    # An empty text beside HTML asks for no text part, as it does in Resend.
    return clean(text) if text else None if html else "", html


def _attachment(number: int, given: AttachmentRequest) -> Attachment:
    field = f"attachments[{number}]"
    if given.path and given.content is None:
        raise InvalidRequestError(
            f"{field}.path: mailsvc does not fetch URLs; send the file's bytes in content",
            name="invalid_attachment",
        )
    return read_attachment(
        filename=given.filename if isinstance(given.filename, str) else None,
        content=given.content,
        content_type=given.content_type,
        content_id=given.content_id or given.inline_content_id,
        field=field,
    )


def _recipients(id: str, envelope: Sequence[str]) -> list[EnvelopeRecipient]:
    mailboxes: dict[str, str] = {}
    for mailbox in envelope:
        mailboxes.setdefault(address_key(mailbox), mailbox)
    if not mailboxes:
        raise _missing("to: this field is required, unless cc or bcc names a recipient")
    if len(mailboxes) > limits.RECIPIENTS:
        raise InvalidRequestError(
            f"to: at most {limits.RECIPIENTS} recipients are allowed in to, cc and bcc together"
        )
    return [
        EnvelopeRecipient(id, n, mailbox, key) for n, (key, mailbox) in enumerate(mailboxes.items())
    ]
