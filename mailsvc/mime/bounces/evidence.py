"""Decides whether a bounce shows that a mailbox does not exist.

Status codes and the server's words are both evidence, and where they disagree the answer is no:
mailing a dead address once more costs less than never mailing a live one. No pattern here may
backtrack without bound, so that the time stays in proportion to the text.
"""

import re

from mailsvc.mime.bounces.findings import DEAD_STATUSES, blames_sender, statuses_in

#: With these, the reply's text decides (RFC 3463 §3): "other or undefined", a bad address, a
#: mailbox that takes no mail, and a vendor's three-digit detail under "undefined" or "addressing".
_INCONCLUSIVE_STATUS = re.compile(r"5\.[0-35]\.0|5\.1\.3|5\.2\.1|5\.[01]\.[0-9]{3}")
#: RFC 5321 §4.2. Not a piece of a longer number, a name or a path.
_REPLY_CODE = re.compile(r"(?<![\w./=+#-])[45][0-5][0-9](?=[\s:,-]|\Z)")
#: An address, URL or host name. `spam@example.org` says nothing about the cause.
_NAME = re.compile(r"@|://|^\W*+[a-z0-9-]++\.[a-z0-9-]*?[a-z]")
_WORD = re.compile(r"[^\s<>()\[\]]++")

_WHO = r"(?:user(?: ?name| ?id)?|mailbox|recipient|account|(?<!ip )address(?:ee)?|alias)"
_NO_SUCH_USER = re.compile(
    rf"\b(?:no such|unknown(?: or illegal)?|invalid|non-?existent|not a (?:valid|known)) "
    rf"(?:(?:local|virtual|e-?mail|final|delivery) ){{0,2}}{_WHO}\b(?! error)|"
    rf"\b{_WHO}(?: name)?(?: that you tried to reach| you (?:entered|specified))?:? "
    r"(?:is |was )?(?:unknown|invalid|not (?:found|known|recogni[sz]ed|exist)|"
    r"(?:does(?: not|n't)|no longer) exist|(?:could(?: not|n't)|cannot) be found)|"
    r"no mailbox here|user doesn't have an? (?:\S{1,60} )?account|"
    r"not listed in (?:\w{1,20} |& ){0,4}(?:directory|address book)|"
    # The same in some other languages.
    r"(?:benutzer|empfänger) (?:ist )?unbekannt|unbekannter (?:benutzer|empfänger)|"
    r"(?:utilisateur|destinataire) (?:inconnu|invalide)|usu[aá]rio (?:desconocido|desconhecido)|"
    r"(?:ユーザー?|ディレクトリ)(?:が|は|には?)(?:見つかりません|存在しません)|用户不存在",
    re.I,
)
#: Gateways that look recipients up in a directory refuse the address and give no other reason.
_ADDRESS_REFUSED = re.compile(r"\b(?:recipient|5\.1\.0) address rejected\W{0,3}\Z", re.I)
#: How Exchange Online and Outlook.com say "no such user". With any other status, the same words
#: may be a policy's refusal.
_MICROSOFT_REPLIES = {
    "5.4.1": "recipient address rejected: access denied",
    "5.5.0": "requested action not taken: mailbox unavailable",
}
_OTHER_CAUSE = re.compile(
    # The mailbox is there.
    r"quota|\bfull\b(?! (?:e-?mail|address|name))|storage|disk space|preferences|"
    # It is about us, or this message.
    r"block(?:ed|ing|[ -]?list)|(?:black|gr[ae]y|deny|white|allow)[ -]?list|banned|"
    r"\b(?:rbl|dnsbl|spf|dkim|dmarc|ptr)\b|spam|virus|reputation|polic(?:y|ies)|reverse dns|"
    r"authenticat|(?:not |un)authori[sz]ed|not (?:allowed|permitted)|client host|\byour ip\b|"
    r"password|credentials|\blog ?in\b|"
    r"relay(?:ing)? (?:access )?(?:denied|prohibited)|too (?:many|large|big)|\blimit|"
    r"\b(?:sender|from|return[ -]path|reply-to)(?:'s)? (?:\w{1,20} ){0,2}"
    r"(?:unknown|invalid|rejected|not (?:found|exist))|\binvalid (?:from|return)|"
    # It may be temporary.
    r"temporar|try (?:again )?later|permission denied|"
    r"(?:can(?:no|')t|could(?: not|n't)|unable to) (?:create|open|write)|"
    r"(?:host|domain)(?: name)? "
    r"(?:unknown|not found|(?:does|could)(?: not|n't) (?:exist|be found))|"
    r"(?:no such|unknown) (?:host|domain)|nxdomain",
    re.I,
)
#: RFC 4954 §6: we were not signed in, whatever the words say of a user.
_SIGN_IN_CODES = ("530", "534", "535", "538")
#: A mailbox that exists, and may be opened again.
_CLOSED = re.compile(r"disabled|suspended|deactivated|frozen|\blocked", re.I)


def shows_dead_mailbox(status: str, words: str) -> bool:
    """`status` is the report's own status code, if it has one. `words` may quote others."""
    prose = _without_names(words)
    if reply_code_in(prose).startswith(("4", *_SIGN_IN_CODES)):
        return False
    if blames_sender(prose) or _OTHER_CAUSE.search(prose):
        return False
    statuses = {code for code in (status, *statuses_in(words)) if code.startswith(("4", "5"))}
    for code, reply in _MICROSOFT_REPLIES.items():
        if code in statuses and reply in prose.lower():
            statuses = statuses - {code} | {"5.1.1"}
    if not all(map(is_inconclusive, statuses - DEAD_STATUSES)):
        return False
    if _NO_SUCH_USER.search(prose) or _ADDRESS_REFUSED.search(prose):
        return True
    return bool(statuses & DEAD_STATUSES) and "5.2.1" not in statuses and not _CLOSED.search(prose)


def confirms_verdict(words: str) -> bool:
    """Whether a vendor's verdict of a dead mailbox stands, given the server's own words.

    The verdict weighs as the status 5.1.1 does: it is enough, unless the words name another cause.
    """
    return shows_dead_mailbox("5.1.1", words)


def is_inconclusive(status: str) -> bool:
    """Whether the status, which may be missing, speaks neither for a dead mailbox nor against."""
    return not status or bool(_INCONCLUSIVE_STATUS.fullmatch(status))


def reply_code_in(words: str) -> str:
    """The first SMTP reply code of a refusal, such as `550`, or an empty string."""
    return match[0] if (match := _REPLY_CODE.search(words)) else ""


def _without_names(words: str) -> str:
    return " ".join(word for word in _WORD.findall(words) if not _NAME.search(word))
