"""Checks and renders a send request. What comes out is fixed, and ready to store."""

import re
from collections.abc import Sequence
from itertools import islice

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from mailsvc.config.core import Core
from mailsvc.config.tenants import Tenant, with_tenant
from mailsvc.delivery.contents import offers_unsubscribe, pack
from mailsvc.delivery.options import (
    HEADER_PREFIX,
    Options,
    read_options,
    split_headers,
    with_header_tags,
)
from mailsvc.delivery.queries import Email, EnvelopeRecipient, StoredAddresses
from mailsvc.delivery.tenant_scope import TenantScope
from mailsvc.mime.addresses import address_key, parse_address, parse_addresses
from mailsvc.mime.attachments import read_attachment
from mailsvc.mime.read.relayed import Relayed
from mailsvc.mime.write.fields import check_headers, clean_subject, new_message_id
from mailsvc.model import limits
from mailsvc.model.callers import Caller
from mailsvc.model.errors import InvalidRequestError, NotFoundError
from mailsvc.model.ids import new_id
from mailsvc.model.message import Address, Attachment, Message
from mailsvc.model.requests import AttachmentRequest, SendRequest, Tag
from mailsvc.model.sharing import off_loop
from mailsvc.model.text import clean
from mailsvc.model.times import parse_instant
from mailsvc.providers.selector import ProviderSelector, Route
from mailsvc.templating.library import Library
from mailsvc.templating.source import Rendered, is_blank

_NOTHING_RENDERED = Rendered()
#: A refusal that starts with one of these quotes nothing of a message's content.
_NOT_CONTENT = frozenset(
    {"from", "to", "cc", "bcc", "reply_to", "tags", "providers", "session_id", "tenant"}
    | {"priority", "sensitive", "scheduled_at", "expires_in", "body", "the body is not valid JSON"}
)


class Draft(Struct, frozen=True):
    email: Email
    route: Route
    recipients: list[EnvelopeRecipient]
    content: bytes
    blobs: dict[str, bytes]
    tags: Sequence[Tag]
    session_id: str | None


class Preparer:
    def __init__(self, core: Core, templates: Library, selector: ProviderSelector) -> None:
        self._core = core
        self._settings = core.settings
        self._templates = templates
        self._selector = selector
        self._vault = core.vault
        self._clock = core.clock

    async def prepare(
        self,
        request: SendRequest,
        caller: Caller,
        *,
        gate: str | None = None,
        rendered: Rendered | None = None,
        optional: bool = False,
    ) -> Draft:
        """`gate` is kept for the router's check before an attempt. `rendered` skips rendering.

        `optional` says that it can be unsubscribed from, even if it has no `List-Unsubscribe`.
        """
        if rendered is None:
            rendered = (
                await self._render(request, caller) if request.template else _NOTHING_RENDERED
            )
        if request.template and not request.attachments and is_blank(rendered):
            self._templates.refuse_empty_file(request.template.id, request.template.locale)
        urgent = _is_urgent(request, rendered)
        if rendered.text is None and request.text is None and (rendered.html or request.html):
            html = rendered if rendered.html else Rendered(html=request.html)
            text = await self._templates.text_of(html, urgent=urgent)
            rendered = replace(rendered, derived_text=text)
        if _is_heavy(request, rendered):
            draft = await off_loop(self.build, request, rendered, caller, gate, urgent=urgent)
        else:
            draft = self.build(request, rendered, caller, gate)
        self._selector.require(draft.route)
        return _with(draft, optional=True) if optional else draft

    def build(
        self, request: SendRequest, rendered: Rendered, caller: Caller, gate: str | None
    ) -> Draft:
        """The last part of `prepare`. It derives no text, and asks for no provider."""
        now = self._clock.now()
        id = new_id(now)
        option_headers, custom_headers = split_headers(request.headers or {})
        options = read_options(option_headers, request, rendered)
        tenant = self._tenant(options, caller)
        headers, message_id = check_headers(custom_headers)
        sender = self._sender(request, tenant)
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
            reply_to=_addresses(
                request.reply_to or (tenant.reply_to if tenant else None), "reply_to"
            ),
            subject=subject,
            text=text,
            html=html,
            headers=headers,
            attachments=tuple(_attachment(n, a) for n, a in enumerate(request.attachments or ())),
            message_id=message_id or new_message_id(id, sender),
            date=now,
        )
        if tenant:
            scope = self._scope(tenant, caller)
            # The service's own default is the operator's choice, except for a tenant's key.
            if caller.tenant or (request.from_ and not gate):
                scope.check_sender(sender.mailbox, "from")
            scope.check_headers(headers)
            options = scope.applied_to(options, self._selector)
        envelope = [a.mailbox for a in (*message.to, *message.cc, *message.bcc)]
        tags = with_header_tags(request.tags or (), headers)
        draft = self._draft(id, now, message, None, sender.mailbox, envelope, options, tags)
        written = request.scheduled_at
        scheduled_at = parse_instant(written, "scheduled_at") if written else None
        return _with(
            draft,
            owner=caller.key_id,
            gate=gate,
            template=request.template and clean(request.template.id),
            locale=request.template and (request.template.locale or options.locale),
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
        caller: Caller,
    ) -> Draft:
        """For a message that came by SMTP. `sender` is empty for the null reverse path."""
        message = relayed.message
        named = {address_key(address.mailbox) for address in (*message.to, *message.cc)}
        blind = tuple(Address(mailbox) for mailbox in envelope if address_key(mailbox) not in named)
        message = replace(message, bcc=blind)
        options = read_options(relayed.options, None, None)
        if tenant := self._tenant(options, caller):
            scope = self._scope(tenant, caller)
            scope.check_sender(sender, "MAIL FROM")
            scope.check_headers(relayed.headers)
            options = scope.applied_to(options, self._selector)
        tags = with_header_tags((), relayed.headers)
        draft = self._draft(id, now, message, relayed.data, sender, envelope, options, tags)
        self._selector.require(draft.route)
        return _with(draft, owner=caller.key_id)

    def check_envelope_sender(self, sender: str, caller: Caller) -> None:
        """Lets the ingress refuse a bound key's sender before the message is sent to it."""
        if caller.tenant:
            tenant = self._core.tenants.named(caller.tenant)
            self._scope(tenant, caller).check_sender(sender, "MAIL FROM")

    async def _render(self, request: SendRequest, caller: Caller) -> Rendered:
        use = request.template
        assert use
        if request.html or request.text:
            raise InvalidRequestError("template: give a template, or html and text, not both")
        options = read_options(split_headers(request.headers or {})[0], request, None)
        tenant = self._tenant(options, caller)
        try:
            return await self._templates.render(
                use.id,
                with_tenant(use.variables or {}, tenant),
                locale=use.locale or options.locale,
                timezone=use.timezone or options.timezone or self._settings.current.timezone,
                brand=self._core.brand_of(tenant.id if tenant else None),
            )
        except NotFoundError as error:
            raise InvalidRequestError(f"template.id: {error.message}") from None

    def _tenant(self, options: Options, caller: Caller) -> Tenant | None:
        id = caller.tenant_for(options.tenant)
        return self._core.tenants.named(id) if id else None

    def _scope(self, tenant: Tenant, caller: Caller) -> TenantScope:
        return TenantScope(tenant, bool(caller.tenant), self._settings.current.sender)

    def _sender(self, request: SendRequest, tenant: Tenant | None) -> Address:
        written = request.from_ or (tenant and tenant.from_) or self._settings.current.sender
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
        tags: Sequence[Tag],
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
            tenant=options.tenant,
        )
        unique_tags = list(
            dict.fromkeys(Tag(name=clean(t.name), value=clean(t.value)) for t in tags)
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
    return replace(draft, email=replace(draft.email, **columns))


def _missing(message: str) -> InvalidRequestError:
    return InvalidRequestError(message, name="missing_required_field")


def _is_urgent(request: SendRequest, rendered: Rendered) -> bool:
    """Like `read_options`, whose other checks are too slow for the loop on unchecked headers."""
    headers = islice((request.headers or {}).items(), limits.HEADERS)
    by_header = next((v for name, v in headers if name.lower() == f"{HEADER_PREFIX}priority"), "")
    return (request.priority or by_header[:20].strip().lower() or rendered.priority) == "high"


def _is_heavy(request: SendRequest, rendered: Rendered) -> bool:
    text, html = request.text or rendered.text or "", request.html or rendered.html or ""
    headers = [request.from_ or "", *islice((request.headers or {}).values(), limits.HEADERS)]
    for field in filter(None, (request.to, request.cc, request.bcc, request.reply_to)):
        headers += [field] if isinstance(field, str) else field
    size = len(text) + len(html) + limits.HEADER_WEIGHT * (len(headers) + sum(map(len, headers)))
    for file in request.attachments or ():
        # A list of byte values, which may be wrapped in an object, is slow at any likely size.
        size += len(file.content) if isinstance(file.content, str | bytes) else limits.LARGE_BYTES
    return size >= limits.LARGE_BYTES


def _addresses(written: str | Sequence[str] | None, field: str) -> tuple[Address, ...]:
    return parse_addresses(written, field) if written else ()


def _bodies(request: SendRequest, rendered: Rendered) -> tuple[str | None, str | None]:
    text = rendered.text if rendered.text is not None else request.text
    html = rendered.html if rendered.html is not None else request.html
    if text is None and html is None and not (request.attachments or request.template):
        raise _missing("html: a body is required; give html, text or template")
    html = clean(html) if html else None
    if text is None and html:
        return rendered.derived_text, html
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
