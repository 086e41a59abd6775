"""Reads addresses as people type and paste them.

The local part is kept as typed, and the domain becomes lower-case ASCII. DNS is never asked.
"""

import ipaddress
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache

from mailsvc.mime.encoded_words import decode_words, opens_encoded_word
from mailsvc.model import limits
from mailsvc.model.errors import InvalidRequestError, quoted
from mailsvc.model.message import Address
from mailsvc.model.text import one_line

#: RFC 5321 §4.5.3.1.3: a path is at most 256 octets, with its brackets.
_MAILBOX_OCTETS = 254
_FIELD_CHARACTERS = 1000 * limits.RECIPIENTS

#: What copying from a page or a spreadsheet leaves round an address.
_PADDING = (
    " \t\r\n\xa0\xad\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u200b"
    "\u200c\u200d\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u202f\u205f\u2060\u2066\u2067\u2068"
    "\u2069\u3000\ufeff"
)
_ATEXT = r"A-Za-z0-9!#$%&'*+/=?^_`{|}~\-"
_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_QUOTED = r'"(?:[^"\\]|\\.)*+"'

_PLAIN = re.compile(rf"[\w+-]++(?:\.[\w+-]++)*+@{_LABEL}(?:\.{_LABEL})*", re.ASCII)
_DOMAIN = re.compile(rf"{_LABEL}(?:\.{_LABEL})*")
_DOT_ATOM = re.compile(rf"[{_ATEXT}\x80-\U0010ffff]++(?:\.[{_ATEXT}\x80-\U0010ffff]++)*+")
_QUOTED_LOCAL = re.compile(r'"(?:[^"\\<>]|\\["\\])++"')
_TOKEN = re.compile(
    rf'{_QUOTED}|<[^<>]*+>|\([^()@]*+\)|(?P<separator>[,;\r\n]++)|\\"|[^"<(,;\r\n\\]++|.', re.DOTALL
)
_GROUP = re.compile(rf'(?:{_QUOTED}|[^"<>@,;:\r\n]++):(.*);', re.DOTALL)
_COMMENTED = re.compile(r"(.*)\(([^()]*+)\)", re.DOTALL)
_WHOLE_QUOTED = re.compile(_QUOTED, re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
#: A wide or no-break space is kept only alone between words, as readers drop it elsewhere.
_BLANKS = re.compile(r"[\s\x00-\x1f\x7f]{2,}|[\x00-\x1f\x7f]")
_LACKS_ITS_AT = re.compile(r"\S+ [a-z0-9-]+(?:\.[a-z0-9-]+)*\.[a-z]{2,}")
_NEEDS_QUOTES = re.compile(r"""[()<>\[\]:;@\\,"]|=\?|^'""")


def parse_addresses(value: str | Sequence[str], field: str) -> tuple[Address, ...]:
    """Every address in a string or list of strings. Commas, semicolons and newlines separate."""
    entries = (value,) if isinstance(value, str) else value
    if len(entries) > _FIELD_CHARACTERS or sum(map(len, entries)) > _FIELD_CHARACTERS:
        raise InvalidRequestError(
            f"{field}: too long; at most {limits.RECIPIENTS} recipients "
            f"and {_FIELD_CHARACTERS} characters are allowed"
        )
    found: list[Address] = []
    for entry in filter(None, entries):
        if len(entry) > _MAILBOX_OCTETS:
            found += _parse_list(entry, field)
        elif _PLAIN.fullmatch(entry):
            found.append(Address(entry))
        else:
            found += _parse_short_list(entry, field)
        if len(found) > limits.RECIPIENTS:
            raise InvalidRequestError(
                f"{field}: at most {limits.RECIPIENTS} recipients are allowed"
            )
    return tuple(found)


def parse_address(value: str, field: str) -> Address:
    found = parse_addresses(value, field)
    if len(found) != 1:
        raise InvalidRequestError(f"{field}: {quoted(value)} must be exactly one address")
    return found[0]


def display(address: Address) -> str:
    """The address for people to read. It parses back to the same `Address`."""
    name = address.name
    if not name:
        return address.mailbox
    if _NEEDS_QUOTES.search(name) or name != name.strip(_PADDING):
        name = quote(name)
    return f"{name} <{address.mailbox}>"


def address_key(mailbox: str) -> str:
    """The normalised form by which addresses are compared and looked up."""
    # Not casefold(), which would make one mailbox of `maße` and `masse`.
    return unicodedata.normalize("NFC", mailbox.lower())


def ascii_domain(domain: str, field: str) -> str:
    """The domain in lower-case ASCII, by IDNA 2008 (RFC 5891)."""
    encoded = _encode_domain(domain)
    if encoded is None:
        raise InvalidRequestError(f"{field}: {quoted(domain)} is not a domain name")
    return encoded


def quote(text: str) -> str:
    """`text` as a quoted string (RFC 5322 §3.2.4)."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def unquote(text: str) -> str:
    """The content of a quoted string. Other text is returned as it is."""
    return _ESCAPE.sub(r"\1", text[1:-1]) if _WHOLE_QUOTED.fullmatch(text) else text


def tidy_name(name: str) -> str:
    """A display name on one line, with single spaces and no control characters."""
    return _BLANKS.sub(" ", one_line(name)).strip()


def spans(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each entry in a list. Separators in quotes or brackets don't count."""
    start = 0
    for token in _TOKEN.finditer(text):
        if token.lastgroup:
            yield start, token.start()
            start = token.end()
    yield start, len(text)


def _parse_list(text: str, field: str) -> tuple[Address, ...]:
    """Stops one address past the limit."""
    text = text.strip(_PADDING)
    if text.endswith(";") and (group := _GROUP.fullmatch(text)):
        text = group[1]
    found: list[Address] = []
    name_start = None
    for start, end in spans(text):
        piece = text[start:end].strip(_PADDING)
        if not piece:
            continue
        if "@" not in piece and "<" not in piece:
            # The first half of `Doe, Jane <jane@example.com>`, unless it is a mistyped address.
            if _LACKS_ITS_AT.fullmatch(piece):
                raise _not_an_address(piece, field, "it has no @")
            name_start = start if name_start is None else name_start
            continue
        if name_start is not None:
            if not piece.endswith(">"):
                raise _not_an_address(text[name_start:start].strip(",; \r\n"), field, "it has no @")
            piece, name_start = text[name_start:end].strip(_PADDING), None
        found.append(_parse_one(piece, field))
        if len(found) > limits.RECIPIENTS:
            break
    if name_start is not None:
        raise _not_an_address(text[name_start:].strip(_PADDING), field, "it has no @")
    return tuple(found)


_parse_short_list = lru_cache(maxsize=1024)(_parse_list)


def _parse_one(piece: str, field: str) -> Address:
    name, mailbox = "", piece
    if piece.endswith(")") and (commented := _COMMENTED.fullmatch(piece)):
        mailbox, name = commented[1].strip(_PADDING), commented[2]
    if mailbox.endswith(">") and "<" in mailbox:
        before, _, mailbox = mailbox[:-1].rpartition("<")
        name = before.strip(_PADDING) or name
        if any(token[0][0] == "<" and "@" in token[0] for token in _TOKEN.finditer(before)):
            raise _not_an_address(piece, field, "put a comma between addresses")
    mailbox = mailbox.strip(_PADDING)
    if mailbox[:7].lower() == "mailto:":
        mailbox = mailbox[7:].strip(_PADDING)
    try:
        return Address(_check_mailbox(mailbox), _read_name(name))
    except ValueError as cause:
        raise _not_an_address(piece, field, str(cause)) from None


def _read_name(name: str) -> str:
    if _WHOLE_QUOTED.fullmatch(name):
        return tidy_name(unquote(name))
    # Mail libraries hand over names that they have already encoded.
    return tidy_name(decode_words(name))


def _check_mailbox(mailbox: str) -> str:
    local, at, domain = mailbox.rpartition("@")
    if not at:
        raise ValueError("it has no @")
    if not local or not domain:
        raise ValueError(f"nothing comes {'after' if local else 'before'} the @")
    if not local.isprintable():
        raise ValueError("it holds an invisible or broken character")
    if not (_DOT_ATOM.fullmatch(local) or _QUOTED_LOCAL.fullmatch(local)):
        raise ValueError(
            "it has more than one @" if "@" in local else "the part before the @ is malformed"
        )
    if "=?" in local and opens_encoded_word(local):
        # RFC 2047 §5 forbids it, and readers that decode it would show another mailbox. Its
        # opening is enough, since the next address in the header could supply the rest.
        raise ValueError("the part before the @ cannot be an encoded word")
    host = _address_literal(domain) if domain[0] == "[" else _encode_domain(domain)
    if host is None:
        raise ValueError("the part after the @ is not a domain name")
    mailbox = f"{local}@{host}"
    if len(mailbox.encode()) > _MAILBOX_OCTETS:
        raise ValueError(f"it is longer than {_MAILBOX_OCTETS} bytes")
    return mailbox


def _encode_domain(domain: str) -> str | None:
    if len(domain) > 253:
        return None
    if not domain.isascii():
        import idna

        try:
            domain = idna.encode(domain, uts46=True).decode()
        except ValueError:
            return None
    domain = domain.lower()
    return domain if _DOMAIN.fullmatch(domain) else None


def _address_literal(domain: str) -> str | None:
    """RFC 5321 §4.1.3: `[192.0.2.1]` or `[IPv6:2001:db8::1]`."""
    if not domain.endswith("]") or "%" in domain:
        return None
    try:
        if domain[1:6].lower() == "ipv6:":
            return f"[IPv6:{ipaddress.IPv6Address(domain[6:-1])}]"
        return f"[{ipaddress.IPv4Address(domain[1:-1])}]"
    except ValueError:
        return None


def _not_an_address(text: str, field: str, cause: str) -> InvalidRequestError:
    return InvalidRequestError(f"{field}: {quoted(text)} is not an email address: {cause}")
