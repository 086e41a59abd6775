"""Maps an SMTP reply or a connection error to a `Fault` and a hint.

`TABLE` is read from the top, and the first row that matches decides.
"""

import re
import socket
import ssl
from collections.abc import Collection
from dataclasses import dataclass

from mailsvc.providers.contract import Fault, Result, Stage
from mailsvc.providers.oauth2 import TokenError
from mailsvc.providers.redaction import redact
from mailsvc.providers.smtp.connection import (
    ConnectTimeoutError,
    GarbageError,
    ImplicitTlsError,
    No8BitError,
    NoAuthError,
    NoEhloError,
    NoSmtpUtf8Error,
    NoStartTlsError,
    NoTlsError,
    SilenceError,
    UnconfirmedError,
)

_ENHANCED = re.compile(r"#?([245]\.[0-9]{1,3}\.[0-9]{1,3})(?![.0-9])")  # RFC 3463 §2
#: Replies quote addresses and links, whose words (`suspended@…`) say nothing of the cause.
_QUOTED = re.compile(r"<[^<>]*>|(?<!\S)\S*(?:@|://)\S*")
_STATED_WAIT = re.compile(r"(?:enabled|again|retry) (?:in|after) ([0-9]{1,6}) seconds", re.I)


@dataclass(frozen=True, slots=True)
class Row:
    """A row matches when all of its conditions hold. The strings are regular expressions."""

    fault: Fault
    hint: str
    stages: tuple[Stage, ...] = ()
    code: str = ""
    enhanced: str = ""
    words: str = ""
    error: type[BaseException] | None = None
    #: Seconds to hold the provider back, unless the reply says how long.
    wait: float | None = None


_CONNECT, _TLS, _AUTH = (Stage.CONNECT,), (Stage.TLS,), (Stage.AUTH,)
_MAIL, _RCPT, _DATA = (Stage.SENDER,), (Stage.RECIPIENT,), (Stage.DATA,)
_ENVELOPE_OR_DATA = _MAIL + _RCPT + _DATA
_4XX, _5XX = "4..", "5.."
_ONE_MAILBOX = (
    r"(mailbox|receiving|recipient's)[\w ]{0,20}(quota|limit)"
    r"|for (this|the) (recipient|mailbox)"
)

_ADDRESS = "Check `host` and `port`, and that no firewall blocks the way."
_SIGN_IN = "The server wants a sign-in: set `username`, and `password` or `oauth2`."
_PASSWORD = (
    "Check `username`, and `password` or `oauth2`. If the password is right, try `auth` set to "
    "login: some servers offer a mechanism that does not work."
)
_SLOW_DOWN = "Lower `rate` or `connections` to what the provider allows."
_QUOTA = "The account's quota is spent: raise it, set `rate` to fit it, or add another provider."
_ACCOUNT = "The provider has stopped the account named by `username`: see its dashboard."
_BLOCKED = (
    "The provider has blocked the sending mailbox, usually on suspicion of spam: sign in to it, or "
    "have its administrator unblock it."
)
_SENDER = "Verify the `from` address or its domain with this provider, or set `from_domains`."
_RECIPIENT_LATER = "The server cannot take mail for this recipient now; it will be tried again."
_RECIPIENT = "The server refuses this recipient: check the address in `to`, `cc` or `bcc`."
_NO_MAILBOX = "This mailbox does not exist: correct the address in `to`, `cc` or `bcc`."
_TOO_LARGE = "The message is larger than this server allows: send smaller `attachments`."
_TOO_MANY = "The server takes fewer recipients at once: name fewer in `to`, `cc` and `bcc`."
_LATER = "The server cannot take the message now; it will be tried again."
_CONTENT = "The server refuses this message: check its `headers`, content and `attachments`."
_UNKNOWN = (
    "The server does not say whose fault it is: check the message's `from`, `headers`, content and "
    "`attachments`, and the account with the provider."
)
#: "Spam" alone is not among them, since providers also say it of an account.
_CONTENT_WORDS = (
    r"virus|malware|infected|phishing|\b(content|attachments?|headers?|mime)\b|malformed"
    r"|bare (lf|cr|line ?feed|newline)|spam (message|score)"
    r"|(message|mail)[\w ]{0,30} (as|is|like|contains|be) spam"
)
_SENDER_WORDS = (
    r"send ?as ?denied|send as this sender|sender (address )?(rejected|refused|denied|verify fail)"
    r"|(address|domain|sender|identity) is not verified|verified sender|sender signature"
    r"|(not allowed|not authori[sz]ed|not permitted) to send (as|from|on behalf|emails from)"
    r"|not owned by|(unverified|invalid|unauthori[sz]ed) (sender|.?from)|only send testing emails"
    r"|(sender|from) (address )?(is )?not (allowed|valid|authori[sz]ed)"
)

# fmt: off
TABLE = (
    # No reply at all.
    Row(Fault.UNCONFIRMED, "The server may have taken the message. A repeat has the same "
        "Message-ID.", error=UnconfirmedError),
    Row(Fault.PROVIDER, "Check the spelling of `host`, and this machine's DNS.",
        error=socket.gaierror),
    Row(Fault.PROVIDER, "Set `tls` to tls (smtps:// in a URL), or `port` to the server's STARTTLS "
        "port, usually 587.", error=ImplicitTlsError),
    Row(Fault.PROVIDER, "Set `tls` to starttls (smtp:// in a URL), or `port` to the server's "
        "implicit TLS port, usually 465.", error=NoTlsError),
    Row(Fault.PROVIDER, "Use a `port` that offers STARTTLS, usually 587. On a network that you "
        "trust, set `tls` to none (tls=none in a URL).", error=NoStartTlsError),
    Row(Fault.PROVIDER, "Set `host`, or else `tls_name`, to a name that is on the server's "
        "certificate.", words="mismatch", error=ssl.SSLCertVerificationError),
    Row(Fault.PROVIDER, "Renew the certificate of `host`, or correct this machine's clock.",
        words="expired|not yet valid", error=ssl.SSLCertVerificationError),
    Row(Fault.PROVIDER, "Set `ca_file` to a PEM file with the certificate of the authority that "
        "signed the server's.", error=ssl.SSLCertVerificationError),
    Row(Fault.PROVIDER, "Check `oauth2.tenant` or `oauth2.token_url`, `oauth2.client_id`, "
        "`oauth2.client_secret`, `oauth2.scope` and `oauth2.refresh_token`.", error=TokenError),
    Row(Fault.PROVIDER, "Check `port` and `tls`: most servers offer a sign-in only over TLS. If "
        "this one needs none, leave out `username`. If `auth` is set, it must be one that the "
        "server offers.", error=NoAuthError),
    Row(Fault.PROVIDER, "This server is too old for STARTTLS or a sign-in. On a network that you "
        "trust, set `tls` to none and leave out `username`.", error=NoEhloError),
    Row(Fault.SENDER, "Use an ASCII `from` address, or a provider that offers SMTPUTF8.", _MAIL,
        error=NoSmtpUtf8Error),
    Row(Fault.RECIPIENT_FOR_GOOD, "Name a provider that offers SMTPUTF8 in `providers`.",
        error=NoSmtpUtf8Error),
    Row(Fault.UNSUPPORTED, "Encode the message in 7 bits, or name a provider that offers "
        "8BITMIME in `providers`.", error=No8BitError),
    Row(Fault.PROVIDER, "Check that `host` and `port` are those of an SMTP server, and `tls`.",
        error=GarbageError),
    Row(Fault.PROVIDER, "Check `tls` and `port`; the server must speak TLS 1.2 or later.", _TLS,
        error=Exception),
    Row(Fault.PROVIDER, "This machine's hosting company or firewall may block the port: many block "
        "25, 465 and 587. Ask for it to be opened, or set `port` to another that the provider "
        "offers, such as 2525 or 2587. Check `host` too.", error=ConnectTimeoutError),
    Row(Fault.PROVIDER, "Check `host`, `port` and any firewall; for a slow server, raise "
        "`timeout`.", error=SilenceError),
    Row(Fault.PROVIDER, _ADDRESS, _CONNECT, error=Exception),
    Row(Fault.PROVIDER, "The server at `host` hung up. If it keeps on, lower `connections` or set "
        "`pipelining` to false.", error=Exception),
    Row(Fault.PROVIDER, "The server answered out of turn: set `pipelining` to false.",
        _ENVELOPE_OR_DATA, code="[^45].."),

    # The account's trouble, under codes that otherwise mean one mailbox, sender or message.
    Row(Fault.THROTTLED, "The account is on probation: set `rate` to the limit in the reply, and "
        "ask the provider to lift it.", words=r"(your|this) (account|domain)[\w ]{0,20} probation"),
    Row(Fault.THROTTLED, "The provider limits how often the account signs in, so it is left alone "
        "for a minute. Lower `connections`, and look for other programs that use the account.",
        _CONNECT + _AUTH, wait=60,
        words=r"too many (login|log-in|sign.?in|auth\w*) (attempts|requests)|too many logins"),
    Row(Fault.THROTTLED, "The provider has locked sign-ins after failed ones. Check `username` and "
        "`password`, here and in other programs that use the account.", _CONNECT + _AUTH, wait=60,
        words=r"too many (failed|bad|invalid) (login|auth)|too many (login|auth\w*) failures"),
    Row(Fault.THROTTLED, _SLOW_DOWN, words=r"peak smtp relay limit|verdict is throttle"),
    # Exchange Online throttles a sending address with 4.7.500 to 4.7.699 and 4.7.850 to 4.7.899.
    Row(Fault.THROTTLED, _SLOW_DOWN, code=_4XX, enhanced=r"[45]\.7\.([56]\d|8[5-9])\d"),
    Row(Fault.QUOTA, _QUOTA, words=r"refusequota|smtp relay (sending )?limit"),
    Row(Fault.PROVIDER, _BLOCKED, words=r"outboundspamexception|bad outbound sender"
        r"|unusual sending activity"),
    Row(Fault.PROVIDER, _BLOCKED, enhanced=r"5\.7\.50[123]", words="spam abuse|banned sender"),

    # Plainly about one mailbox, whatever words such as "quota" or "disabled" come with it.
    Row(Fault.SENDER, _SENDER, _ENVELOPE_OR_DATA, _5XX, r"5\.[12]\.\d+", _SENDER_WORDS),
    Row(Fault.NO_SUCH_MAILBOX, _NO_MAILBOX, _RCPT, _5XX, r"5\.1\.(1|6|10)"),
    Row(Fault.RECIPIENT_FOR_NOW, _RECIPIENT_LATER, _RCPT, "4(?!21)..", r"4\.2\.[0-2]"),
    Row(Fault.RECIPIENT_FOR_GOOD, _RECIPIENT, _RCPT, _5XX, r"5\.2\.[12]"),
    Row(Fault.RECIPIENT_FOR_NOW, _RECIPIENT_LATER, _RCPT, "4(?!21)..", words="gr[ae]y.?list"),
    Row(Fault.RECIPIENT_FOR_NOW, _RECIPIENT_LATER, _RCPT, "4(?!21)..", words=_ONE_MAILBOX),
    Row(Fault.RECIPIENT_FOR_GOOD, _RECIPIENT, _RCPT, _5XX, words=_ONE_MAILBOX),

    # The size, in words that would pass for a rate below.
    Row(Fault.TOO_LARGE, _TOO_LARGE, _MAIL + _DATA, _5XX,
        words=r"^(?!.*(quota|daily|hourly)).*(too much mail data|message size)"),

    # The account's limits.
    Row(Fault.QUOTA, _QUOTA, enhanced=r"5\.4\.5|5\.7\.23[23]"),
    Row(Fault.QUOTA, _QUOTA, words=r"(daily|monthly)[\w ]{0,30}(quota|limit)|submissionquota"
        r"|(quota|limit)[\w ]{0,30}(per day|for today|24 hours)|credits exceeded"
        r"|(sending|sender|relay|message) quota|(insufficient|not enough|out of) credits"),
    Row(Fault.THROTTLED, _SLOW_DOWN, code=_4XX, enhanced=r"4\.7\.28"),
    Row(Fault.PROVIDER, _ACCOUNT, enhanced=r"5\.2\.25[1345]|5\.7\.(70[58]|75[01])"),
    Row(Fault.THROTTLED, _SLOW_DOWN, words=r"throttl|rate.?limit|(sending|submission|message) rate"
        r"|rate exceeded|slow down|too (fast|quickly)|too much mail|thread limit"
        r"|too many (\w+ )?(connections|messages|mails|emails|requests)|connections? limit"
        r"|hourly[\w ]{0,30}(quota|limit)|sending limit"),

    # RFC 5321 §4.5.3.1.10: a 552 for too many recipients is to be read as 452.
    Row(Fault.THROTTLED, _SLOW_DOWN, words=r"too many recipients[\w ]{0,30} (hour|minute)"),
    Row(Fault.TOO_MANY_RECIPIENTS, _TOO_MANY, _RCPT + _DATA, "(?!421)...",
        words=r"too ?many ?recipients|recipient count exceed|max(imum)? number of recipients"),

    # The provider, or our account with it.
    Row(Fault.PROVIDER, "Turn on SMTP AUTH for the mailbox, and use `oauth2` instead of "
        "`password`.", words=r"smtpclientauthentication is disabled|basic authentication is"),
    Row(Fault.PROVIDER, "Set `password` to an app password, or use `oauth2`.", _AUTH,
        words="application-specific password"),
    Row(Fault.PROVIDER, "The server wants encryption: set `tls` to starttls.",
        _AUTH + _ENVELOPE_OR_DATA, words=r"starttls|(encryption|tls) (is )?required"),
    Row(Fault.PROVIDER, _ACCOUNT, words=r"^(?!.*recipient's).*(sending|account)[\w ]{0,30}"
        r"(suspended|paused)"
        r"|(your|smtp|sender|sending) account[\w ]{0,30}(disabled|locked|blocked|activated|review)"
        r"|domain[\w .-]{0,80} is not allowed to send|mailbox full; storedrv\.submission"
        r"|not authori[sz]ed to perform"),
    Row(Fault.PROVIDER, _ACCOUNT, _AUTH + _MAIL + _DATA,
        words=r"account[\w ]{0,30}(disabled|deactivated|locked|blocked|inactive)"),
    Row(Fault.QUOTA, _QUOTA, _MAIL, words="quota"),
    Row(Fault.QUOTA, _QUOTA, enhanced=r"[45]\.7\.\d+", words=r"^(?!.*(mailbox|recipient)).*quota"),
    Row(Fault.PROVIDER, _PASSWORD, _AUTH),
    Row(Fault.PROVIDER, "The server could not start TLS: check `tls` and `port`.", _TLS),
    Row(Fault.PROVIDER, "The server refuses our name: set `ehlo` to this machine's full name.",
        words=r"\b(helo|ehlo) (command rejected|name|argument|host)|invalid (helo|ehlo)"),
    Row(Fault.PROVIDER, "The server at `host` is turning connections away; if it lasts, check "
        "`port` and `connections`, and whether it allows this machine.", _CONNECT),
    Row(Fault.PROVIDER, "The server at `host` is closing the connection; if it keeps on, lower "
        "`connections` or `rate`.", code="421"),
    Row(Fault.PROVIDER, _SIGN_IN, code="53[0458]"),
    Row(Fault.PROVIDER, _SIGN_IN, enhanced=r"[45]\.7\.(8|57|139)"),
    Row(Fault.PROVIDER, _SIGN_IN, words=r"auth(entication)? (is )?required|authenticate first"
        r"|not authenticated|must (be )?authenticate|unauthenticated senders"),
    Row(Fault.PROVIDER, "The server will not relay for us: set `username` and `password`, or have "
        "it allow this machine.", words=r"relay(ing)? (access |is )?(denied|not |prohibited)"
        r"|(unable|not permitted|not allowed) to relay|(do not|don't|no) relay|allowed rcpthosts"
        r"|client host [\w \[\].:-]{0,60}(rejected|blocked)|credentials for relay"),

    # The sender.
    Row(Fault.SENDER, _SENDER, _ENVELOPE_OR_DATA, _5XX, words=_SENDER_WORDS),
    Row(Fault.MESSAGE_FOR_NOW, _SENDER, _ENVELOPE_OR_DATA, "4(?!21)..", words=_SENDER_WORDS),
    Row(Fault.SENDER, _SENDER, code=_5XX, enhanced=r"5\.1\.[78]|5\.7\.(27|60)|5\.2\.252"),
    Row(Fault.SENDER, _SENDER, _MAIL, _5XX, r"5\.1\.\d+"),
    Row(Fault.SENDER, _SENDER, _MAIL, "553"),

    # The message, or one recipient.
    Row(Fault.TOO_MANY_RECIPIENTS, _TOO_MANY, _RCPT + _DATA, enhanced=r"4\.5\.3"),
    Row(Fault.TOO_LARGE, _TOO_LARGE, code=_5XX, enhanced=r"5\.3\.4"),
    Row(Fault.TOO_LARGE, _TOO_LARGE, _MAIL + _DATA, _5XX, r"5\.2\.3"),
    Row(Fault.TOO_LARGE, _TOO_LARGE, _MAIL, "552"),  # RFC 1870 §6.1
    Row(Fault.TOO_LARGE, _TOO_LARGE, _MAIL + _DATA, _5XX,
        words="size|too (large|big|long)|exceeded storage allocation"),
    Row(Fault.RECIPIENT_FOR_NOW, _RECIPIENT_LATER, _RCPT, _4XX),
    Row(Fault.RECIPIENT_FOR_GOOD, _RECIPIENT, _RCPT),
    Row(Fault.MESSAGE_FOR_NOW, _LATER, code=_4XX),
    Row(Fault.MESSAGE_FOR_GOOD, _RECIPIENT, _DATA, enhanced=r"5\.1\.(1|2|3|6|10)"),
    Row(Fault.UNKNOWN, _UNKNOWN, words=r"account|reputation|\b(ip|(block|black)?listed)\b"),
    Row(Fault.MESSAGE_FOR_GOOD, _CONTENT, enhanced=r"5\.6\.\d+"),  # RFC 3463 §3.7
    Row(Fault.MESSAGE_FOR_GOOD, _CONTENT, _DATA, words=_CONTENT_WORDS),
    Row(Fault.UNKNOWN, _UNKNOWN),
)
# fmt: on

_SPENT_CONNECTION = re.compile(
    r"(messages|mails|transactions)[\w ]{0,20} (per|in|for|on) (\w+ )?(session|connection)"
    r"|(session|token) (has )?expired",
    re.IGNORECASE,
)


def judge_reply(stage: Stage, code: int, text: str, secrets: Collection[str] = ()) -> Result:
    """Classifies an unexpected reply. `text` is what follows the code."""
    row = _find_row(stage, str(code), text, None)
    wait = row.wait
    if row.fault in (Fault.THROTTLED, Fault.QUOTA) and (stated := _STATED_WAIT.search(text)):
        wait = int(stated[1])
    return Result(f"{code} {redact(text, secrets)}".rstrip(), row.fault, stage, row.hint, wait)


def judge_error(stage: Stage, error: Exception, secrets: Collection[str] = ()) -> Result:
    text = str(error) or type(error).__name__
    row = _find_row(stage, "", text, error)
    return Result(redact(text, secrets), row.fault, stage, row.hint)


def asks_to_reconnect(code: int, text: str) -> bool:
    """Whether a refusal, on a connection that has been used, is only about that connection."""
    return code == 421 or (code >= 400 and bool(_SPENT_CONNECTION.search(text)))


def blames_password(code: int, text: str) -> bool:
    """Whether a reply to AUTH refuses the credentials for good, and gives no other cause."""
    return code >= 500 and _find_row(Stage.AUTH, str(code), text, None).hint == _PASSWORD


def _find_row(stage: Stage, code: str, text: str, error: Exception | None) -> Row:
    status = _ENHANCED.match(text)
    enhanced = status[1] if status else ""
    words = " ".join(_QUOTED.sub(" ", text[:2000]).lower().split())
    return next(
        row
        for row in TABLE
        if (not row.stages or stage in row.stages)
        and (isinstance(error, row.error) if row.error else error is None)
        and (not row.code or re.fullmatch(row.code, code))
        and (not row.enhanced or re.fullmatch(row.enhanced, enhanced))
        and (not row.words or re.search(row.words, words))
    )
