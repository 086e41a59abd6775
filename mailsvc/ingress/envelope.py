"""Reads the arguments of MAIL and RCPT, as leniently as Postfix does."""

import re
from dataclasses import dataclass, field

from mailsvc.ingress.replies import RefusedError, too_large
from mailsvc.mime.addresses import parse_address
from mailsvc.model import limits
from mailsvc.model.errors import InvalidRequestError, quoted

_ARGUMENT_CHARACTERS = 2048
_QUOTED = r'"(?:[^"\\]|\\.)*+"'
#: The path ends at the first space outside quotes and angle brackets. The brackets are optional,
#: since small devices leave them out.
_ARGUMENT = re.compile(
    rf"(FROM|TO):\s*+((?:{_QUOTED}|<(?:{_QUOTED}|<[^<>]*+>|[^<>])*+>|\S)++)(.*)", re.I
)
#: `Name <address>`, which some clients send inside the path's own brackets.
_NAMED = re.compile(rf'(?:{_QUOTED}|[^"<>,;])*+<([^<>]*+)>\s*+(?:\([^()]*+\))?')
#: A source route is ignored (RFC 5321 §4.1.1.3).
_SOURCE_ROUTE = re.compile(r"^@[^:]*+:")
_USER_NAME = re.compile(r"[\w.+-]++", re.ASCII)
_STRAY_DOT = re.compile(r"^\.|\.\.|\.$")
#: Requests for delivery notices (RFC 3461) are ignored: some clients send them unasked.
_MAIL_PARAMETER = re.compile(
    r"SIZE=([0-9]{1,20})|BODY=(?:7BIT|8BITMIME)|SMTPUTF8|(?:AUTH|RET|ENVID)=\S*", re.I
)
_RCPT_PARAMETER = re.compile(r"(?:NOTIFY|ORCPT)=\S*", re.I)


@dataclass(slots=True)
class Envelope:
    #: Empty for the null reverse path.
    sender: str
    smtputf8: bool
    recipients: list[str] = field(default_factory=list)


def read_mail(argument: str | None, default_sender: str | None) -> Envelope:
    path, parameters = _split(argument, "MAIL FROM")
    size = 0
    for parameter in parameters:
        if not (known := _MAIL_PARAMETER.fullmatch(parameter)):
            raise _unknown(parameter)
        size = int(known[1] or size)
    if size > limits.REQUEST_BYTES:
        raise too_large()
    smtputf8 = "SMTPUTF8" in map(str.upper, parameters)
    return Envelope(path and _sender(_normalized(path, default_sender)), smtputf8)


def read_rcpt(argument: str | None, default_sender: str | None) -> str:
    path, parameters = _split(argument, "RCPT TO")
    for parameter in parameters:
        if not _RCPT_PARAMETER.fullmatch(parameter):
            raise _unknown(parameter)
    return _mailbox(_normalized(path, default_sender), "recipient", "5.1.3")


def _split(argument: str | None, command: str) -> tuple[str, list[str]]:
    """The bare address, and the parameters."""
    match = argument and len(argument) <= _ARGUMENT_CHARACTERS and _ARGUMENT.fullmatch(argument)
    if not match or match[1].upper() != command[5:]:
        raise RefusedError(f"501 5.5.4 Write {command}:<address>")
    path = match[2]
    if path.startswith("<") and path.endswith(">"):
        path = path[1:-1]
    path = named[1] if (named := _NAMED.fullmatch(path)) else path.removesuffix(">")
    return _SOURCE_ROUTE.sub("", path.strip()), match[3].split()


def _normalized(path: str, default_sender: str | None) -> str:
    if default_sender and _USER_NAME.fullmatch(path):
        # Such as cron's `root`. The default sender's domain stands for Postfix's `myorigin`.
        path += "@" + parse_address(default_sender, "from").domain
    local, at, domain = path.rpartition("@")
    if _USER_NAME.fullmatch(local) and _STRAY_DOT.search(local):
        # Such mailboxes exist, and are valid in quotes (RFC 5321 §4.1.2).
        local = f'"{local}"'
    return local + at + domain.removesuffix(".")


def _sender(path: str) -> str:
    """Validates the sender, but allows underscores in its domain: devices use their host names."""
    local, _, host = path.rpartition("@")
    if "_" in host and local and _USER_NAME.fullmatch(host):
        checked = _mailbox(f"{local}@{host.replace('_', '0')}", "sender", "5.1.7")
        return f"{checked.rpartition('@')[0]}@{host.lower()}"
    return _mailbox(path, "sender", "5.1.7")


def _mailbox(path: str, role: str, status: str) -> str:
    try:
        return parse_address(path, role).mailbox
    except InvalidRequestError as error:
        raise RefusedError(f"553 {status} {error.message}") from None


def _unknown(parameter: str) -> RefusedError:
    return RefusedError(f"555 5.5.4 The parameter {quoted(parameter)} is not supported")
