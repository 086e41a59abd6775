"""Reads bounces that are plain prose, with no machine-readable part.

flufl.bounce finds the failed addresses in the layouts that it knows. In any other, they are guessed
from the text. The cause is read from the text beside each address.
"""

import email.message
import re
from dataclasses import replace

from mailsvc.mime.bounces.evidence import reply_code_in, shows_dead_mailbox
from mailsvc.mime.bounces.findings import Finding, as_detail, mailbox_in, statuses_in
from mailsvc.mime.encoded_words import decode_words
from mailsvc.mime.read.parts import Part
from mailsvc.model import limits

_NOTICE_CHARACTERS = 32_000
_LINE_CHARACTERS = 500

_MAIL_SYSTEM = re.compile(r"\b(?:mailer[-_ ]?daemon|postmaster|mail delivery)\b", re.I)
_NOTICE_SUBJECT = re.compile(
    r"undeliver|returned mail|failure notice|non-?delivery|delayed mail|warning: |"
    r"(?:mail |message )?(?:delivery (?:status|fail|has failed|delay|notif)|not delivered)|"
    r"(?:e?mail|message) could not be delivered|delivery (?:error|problem)|mail system error",
    re.I,
)
_REPLY_SUBJECT = re.compile(
    r"(?:re|aw|fwd?|wg|auto):|auto(?:matic|mated)?[ -]?(?:reply|response)|out of (?:the )?office",
    re.I,
)
#: Where the bounce's own text ends. The returned message after it must not be searched.
_COPY = re.compile(
    r"^(?:[ \t]{0,9}-{2,}+[^\n]{0,60}(?:copy of|original message|message follows|headers? follow)"
    r"|original message (?:follows|headers)|message headers follow|[ \t]{0,9}below is a copy of"
    r"|(?:return-path|received|dkim-signature|message-id):)",
    re.I | re.M,
)
_DELAY_SUBJECT = re.compile(r"\bdelay|^warning\b", re.I)
_STILL_TRYING = re.compile(
    r"warning (?:message )?only|only a warning|not yet been delivered|has been delayed|"
    r"(?:will|'ll) (?:retry|be retried|(?:keep|continue) (?:to )?try)|do not need to resend",
    re.I,
)
_GAVE_UP = re.compile(r"in the queue too long|retry time(?:out)? ", re.I)
#: The original's own header lines, which many notices repeat. They are not the server's words.
_QUOTED_HEADER = re.compile(
    r"^[ \t]{0,20}+(?:To|C[Cc]|Bcc|From|Reply-To|(?i:[a-z ]{0,20}subject(?: was)?)):.*+", re.M
)
_ADDRESS = r"(?<![\w.+=-])[\w.+=-][\w.+='-]{0,63}+@[\w-]{1,63}+(?:\.[\w-]{1,63}+){1,10}+"
#: An entry in a list of recipients. A reply that was wrapped is indented further.
_LISTED_ADDRESS = re.compile(rf"^[ \t]{{0,2}}+[<\"]?{_ADDRESS}", re.M)
#: An address that opens a line, or that follows words such as "deliver to" or "recipient:".
_FAILED_ADDRESS = re.compile(
    rf"(?:^[ \t>*-]{{0,20}}+|(?:\bto|recipients?|address(?:es)?|user|rfc822)[:;\s]{{1,9}}+|"
    rf"\b5[0-5][0-9] )[<\"\[]?({_ADDRESS})",
    re.I | re.M,
)


def read_notice(root: Part, text: str) -> tuple[list[Finding], Finding | None]:
    """The findings in `text`, which is the body of `root`, and any `BounceReport.fallback`."""
    subject = decode_words(root.get(b"subject"))
    from_system = bool(_MAIL_SYSTEM.search(root.get(b"from")) or root.get(b"x-failed-recipients"))
    titled = bool(_NOTICE_SUBJECT.match(subject))
    automatic = root.get(b"return-path") == "<>" or root.get(b"auto-submitted").startswith("auto")
    if _REPLY_SUBJECT.match(subject) or not (from_system or (titled and automatic)):
        return [], None
    notice = _own_text(text)
    delayed, failed = _failures(root, notice)
    warning = bool(_STILL_TRYING.search(" ".join(notice.split())))
    if not failed:
        warning = warning or bool(_DELAY_SUBJECT.search(subject))
    if addresses := sorted(delayed | failed)[: limits.RECIPIENTS]:
        return [
            Finding("delayed", address, False, False, as_detail(words))
            if warning or address not in failed
            else _bounce(address, words, assume_permanent=True)
            for address, words in words_by_address(notice, addresses).items()
        ], None
    # A subject in another language won't match, so a quoted SMTP reply code also counts.
    is_notice = from_system and (titled or (automatic and bool(reply_code_in(notice))))
    if not is_notice or "success" in subject.lower():
        return [], None
    unnamed = Finding("delayed" if warning else "bounced", None, False, False, as_detail(notice))
    guessed = [
        replace(unnamed, address=address, detail=as_detail(words))
        if warning
        else _bounce(address, words, assume_permanent=False)
        for address, words in words_by_address(notice, _guess_addresses(root, notice)).items()
    ]
    return (guessed, unnamed) if guessed else ([unnamed], None)


def words_by_address(text: str, addresses: list[str]) -> dict[str, str]:
    """Gives each address the notice's text from its mention to the next recipient's."""
    if not addresses:
        return {}
    notice = _QUOTED_HEADER.sub("", _own_text(text))
    by_spelling = {address.lower(): address for address in addresses}
    either = "|".join(map(re.escape, by_spelling))
    mentions = list(re.finditer(rf"<?(?<![\w.+-])({either})(?![\w-]|\.\w)", notice, re.I))
    words = dict.fromkeys(addresses, "")
    ends = [*(mention.start() for mention in mentions[1:]), len(notice)]
    for mention, end in zip(mentions, ends, strict=False):
        if address := by_spelling.get(mention[1].lower()):
            # The notice may list someone who is not among `addresses`.
            other = _LISTED_ADDRESS.search(notice, mention.end(), end)
            words[address] += notice[mention.start() : other.start() if other else end]
    if len(addresses) == 1:
        # Some servers give the cause first. It is this recipient's if nobody else is named.
        own = words[addresses[0]]
        named = {found.lower() for found in _FAILED_ADDRESS.findall(notice)}
        alone = named <= by_spelling.keys()
        cause_first = not _has_cause(own) and _has_cause(notice)
        if not mentions or (alone and cause_first):
            return {addresses[0]: notice}
    return words


def _own_text(text: str) -> str:
    return _COPY.split(text[:_NOTICE_CHARACTERS], maxsplit=1)[0]


def _has_cause(words: str) -> bool:
    return bool(reply_code_in(words) or statuses_in(words)) or shows_dead_mailbox("", words)


def _guess_addresses(root: Part, notice: str) -> list[str]:
    """Who seems to have failed. The notice is addressed to the original's sender, who did not."""
    sender = (mailbox_in(root.get(b"to")) or "").lower()
    found = {text.lower(): text for text in _FAILED_ADDRESS.findall(_QUOTED_HEADER.sub("", notice))}
    others = [text for key, text in found.items() if key != sender and not _MAIL_SYSTEM.match(key)]
    return list(filter(None, map(mailbox_in, others[: limits.RECIPIENTS])))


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


def _bounce(address: str, words: str, *, assume_permanent: bool) -> Finding:
    """`assume_permanent` decides where the words hold no code and no other sign."""
    words = " ".join(words.split())
    status = next((code for code in statuses_in(words) if code[0] != "2" and code != "5.0.0"), "")
    dead = shows_dead_mailbox("", words)
    if not status and _GAVE_UP.search(words):
        permanent = False
    elif code := status or reply_code_in(words):
        permanent = code.startswith("5")
    else:
        permanent = assume_permanent or dead
    return Finding("bounced", address, permanent, permanent and dead, as_detail(words))
