"""Reads bounces that are plain prose, with no machine-readable part.

flufl.bounce finds the failed addresses. The cause is read here, from the text beside each one.
"""

import email.message
import re

from mailsvc.mime.bounces.findings import (
    Finding,
    as_detail,
    blames_sender,
    is_dead,
    mailbox_in,
    statuses_in,
)
from mailsvc.mime.encoded_words import decode_words
from mailsvc.mime.read.parts import Part
from mailsvc.model import limits

_NOTICE_CHARACTERS = 32_000
_LINE_CHARACTERS = 500

_MAIL_SYSTEM = re.compile(r"\b(?:mailer[-_ ]?daemon|postmaster|mail delivery)\b", re.I)
_NOTICE_SUBJECT = re.compile(
    r"undeliver|returned mail|failure notice|non-?delivery|delayed mail|warning: |"
    r"(?:mail |message )?(?:delivery (?:status|fail|has failed|delay|notif)|not delivered)",
    re.I,
)
_REPLY_SUBJECT = re.compile(
    r"(?:re|aw|fwd?|wg|auto):|auto(?:matic|mated)?[ -]?(?:reply|response)|out of (?:the )?office",
    re.I,
)
#: Where the bounce's own text ends. The returned message after it must not be searched.
_COPY = re.compile(
    r"^(?:[ \t]{0,9}-{2,}+[^\n]{0,60}(?:copy of|original message|message follows|headers? follow)"
    r"|original message (?:follows|headers)|(?:return-path|received|dkim-signature|message-id):)",
    re.I | re.M,
)
_DELAY_SUBJECT = re.compile(r"\bdelay|^warning\b", re.I)
_STILL_TRYING = re.compile(
    r"warning (?:message )?only|only a warning|not yet been delivered|has been delayed|"
    r"(?:will|'ll) (?:retry|be retried|(?:keep|continue) (?:to )?try)|do not need to resend",
    re.I,
)
_GAVE_UP = re.compile(r"in the queue too long|retry time(?:out)? |\b4[25][0-9][ -]", re.I)
_NO_SUCH_USER = re.compile(
    r"no such (?:user|mailbox|recipient)|(?:user|recipient|mailbox) unknown|"
    r"unknown (?:user|recipient|mailbox)|no mailbox here by that name|"
    r"(?:user|mailbox|recipient|account that you tried to reach) does(?: not|n't) exist|"
    r"user doesn't have a \S+ account",
    re.I,
)


def read_notice(root: Part, text: str) -> list[Finding]:
    """The findings in `text`, which is the body of `root`."""
    subject = decode_words(root.get(b"subject"))
    from_system = bool(_MAIL_SYSTEM.search(root.get(b"from")) or root.get(b"x-failed-recipients"))
    titled = bool(_NOTICE_SUBJECT.match(subject))
    automatic = root.get(b"return-path") == "<>" or root.get(b"auto-submitted").startswith("auto")
    if _REPLY_SUBJECT.match(subject) or not (from_system or (titled and automatic)):
        return []
    notice = _COPY.split(text[:_NOTICE_CHARACTERS], maxsplit=1)[0]
    delayed, failed = _failures(root, notice)
    warning = bool(_STILL_TRYING.search(" ".join(notice.split())))
    if not failed:
        warning = warning or bool(_DELAY_SUBJECT.search(subject))
    addresses = sorted(delayed | failed)[: limits.RECIPIENTS]
    if not addresses:
        if not (from_system and titled) or "success" in subject.lower():
            return []
        return [Finding("delayed" if warning else "bounced", None, False, False, as_detail(notice))]
    return [
        Finding("delayed", address, False, False, as_detail(words))
        if warning or address not in failed
        else _bounce(address, words)
        for address, words in _words_by_address(notice, addresses).items()
    ]


def _failures(root: Part, notice: str) -> tuple[set[str], set[str]]:
    """Who is delayed, and who failed."""
    from flufl.bounce import all_failures

    message = email.message.Message()
    for name in ("from", "subject", "x-failed-recipients", "x-mailer"):
        if values := root.get_all(name.encode()):
            message[name] = ", ".join(values)[:_NOTICE_CHARACTERS]
    # Some detectors take quadratic time over a line.
    message.set_payload("\n".join(line[:_LINE_CHARACTERS] for line in notice.split("\n")))
    try:
        found = all_failures(message)
    except Exception:  # Its detectors expect each server's own layout, and fail in many ways.
        return set(), set()
    delayed, failed = (
        {mailbox for raw in group if (mailbox := mailbox_in(_as_text(raw)))} for group in found
    )
    return delayed, failed


def _as_text(address: bytes | str) -> str:
    return address if isinstance(address, str) else address.decode(errors="replace")


def _words_by_address(notice: str, addresses: list[str]) -> dict[str, str]:
    """Gives each address the text from its mention to the next address's."""
    by_spelling = {address.lower(): address for address in addresses}
    either = "|".join(map(re.escape, by_spelling))
    mentions = list(re.finditer(rf"(?<![\w.+-])(?:{either})(?![\w-]|\.\w)", notice, re.I))
    words = dict.fromkeys(addresses, "")
    ends = [*(mention.start() for mention in mentions[1:]), len(notice)]
    for mention, end in zip(mentions, ends, strict=False):
        if address := by_spelling.get(mention[0].lower()):
            words[address] += notice[mention.start() : end]
    if len(addresses) == 1 and not mentions:
        return {addresses[0]: notice}
    return words


def _bounce(address: str, words: str) -> Finding:
    words = " ".join(words.split())
    status = next((code for code in statuses_in(words) if code[0] != "2" and code != "5.0.0"), "")
    permanent = status.startswith("5") if status else not _GAVE_UP.search(words)
    if status:
        dead = is_dead(status, words)
    else:
        dead = permanent and bool(_NO_SUCH_USER.search(words)) and not blames_sender(words)
    return Finding("bounced", address, permanent, dead, as_detail(words))
