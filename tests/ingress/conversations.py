"""Odd things that devices say. A step is sent whole, and gets one reply."""

from base64 import b64encode

from tests.support.processes import ADMIN_KEY

USER, KEY = b64encode(b"device").decode(), b64encode(ADMIN_KEY.encode()).decode()
PLAIN = b64encode(f"\0device\0{ADMIN_KEY}".encode()).decode()
EHLO, AUTH = "EHLO scanner.example.com", f"AUTH PLAIN {PLAIN}"
MAIL, RCPT = "MAIL FROM:<scan@example.com>", "RCPT TO:<ada@example.com>"
FROM, TO = b"From: scan@example.com\r\n", b"To: ada@example.com\r\n"
REST = b"Subject: Scan\r\n\r\nHello\r\n"
MESSAGE = FROM + TO + REST
#: Text gets a CRLF, and bytes go as they are.
SEND = [MAIL, RCPT, "DATA", MESSAGE + b".\r\n"]


def greeting(*steps):
    return [*steps, *SEND]


def between(*steps):
    return [EHLO, AUTH, *steps, *SEND]


def mail(*steps):
    return [EHLO, AUTH, *steps, *SEND[1:]]


def rcpt(*steps):
    return [EHLO, AUTH, MAIL, *steps, *SEND[2:]]


def message(data, sender=MAIL):
    return [EHLO, AUTH, sender, RCPT, "DATA", data + b".\r\n"]


def with_lf(steps):
    return [f"{s}\n".encode() if isinstance(s, str) else s.replace(b"\r\n", b"\n") for s in steps]


STRANGERS = {
    "a stranger": greeting(EHLO),
    "a stranger with no greeting": greeting(),
    "a stranger with a wrong key": greeting(EHLO, "AUTH LOGIN", USER, USER),
    "a stranger who claims a login": [EHLO, f"{MAIL} AUTH=device", *SEND[1:]],
    "a stranger with bare LFs": with_lf(greeting("HELO scanner")),
    "a stranger who gives up": greeting("AUTH PLAIN", "*"),
}
CONVERSATIONS = {
    "by the book": between(),
    # Greeting and signing in
    "HELO after EHLO": greeting(EHLO, "HELO scanner", "AUTH LOGIN", USER, KEY),
    "HELO alone": greeting("HELO scanner", AUTH),
    "no greeting": greeting(AUTH),
    "EHLO twice": greeting(EHLO, EHLO, AUTH),
    "EHLO after AUTH": between(EHLO),
    "HELO after AUTH": between("HELO scanner"),
    "EHLO with no name": greeting("EHLO", AUTH),
    "HELO with no name": greeting("HELO", AUTH),
    "a name with spaces": greeting("EHLO Front Desk (2)", AUTH),
    "a name in Latin-1": greeting(b"EHLO b\xfcro_3\r\n", AUTH),
    "an address for a name": greeting("EHLO [192.0.2.1]", AUTH),
    "AUTH twice": between(AUTH),
    "AUTH in lower case": greeting(EHLO, "auth login", USER, KEY),
    "AUTH with more spaces": greeting(EHLO, f"AUTH  plain  {PLAIN} "),
    "AUTH LOGIN with the user": greeting(EHLO, f"AUTH LOGIN {USER}", KEY),
    "AUTH LOGIN with an empty user": greeting(EHLO, "AUTH LOGIN", "", KEY),
    "AUTH PLAIN in two steps": greeting(EHLO, "AUTH PLAIN", PLAIN),
    "AUTH given up": greeting(EHLO, "AUTH PLAIN", "*", AUTH),
    "AUTH LOGIN given up": greeting(EHLO, "AUTH LOGIN", USER, "*", AUTH),
    "other mechanisms first": greeting(EHLO, "AUTH CRAM-MD5", "AUTH NTLM", "AUTH GSSAPI", AUTH),
    "STARTTLS that is not offered": greeting(EHLO, "STARTTLS", AUTH),
    # Commands
    "lower case": [EHLO.lower(), AUTH, MAIL.lower(), RCPT.lower(), "data", SEND[-1]],
    "leading spaces": [f" {step}" for step in (EHLO, AUTH, *SEND[:3])] + SEND[3:],
    "trailing spaces": [f"{step} \t" for step in (EHLO, AUTH, *SEND[:3])] + SEND[3:],
    "tabs": [step.replace(" ", "\t") for step in (EHLO, AUTH, *SEND[:3])] + SEND[3:],
    "bare LFs in commands": with_lf(between()[:-1]) + SEND[3:],
    "bare LFs throughout": with_lf(between()),
    "bare LFs and dots": with_lf(message(MESSAGE + b"..\r\n..a\r\n.b\r\n")),
    "doubled CRs in commands": [f"{step}\r" for step in (EHLO, AUTH, *SEND[:3])] + SEND[3:],
    "a NUL after a command": mail(f"{MAIL}\0"),
    "empty lines": between("", ""),
    "unknown commands": between(*["XYZZY"] * 8),
    "HELP and the like": between("HELP", "EXPN staff", "TURN", "ETRN example.com"),
    "VRFY": between("VRFY ada@example.com"),
    "NOOP with a word": between("NOOP hello"),
    "RSET with a word": between("RSET all"),
    "RSET in a message": between(MAIL, RCPT, "RSET"),
    "EHLO in a message": between(MAIL, RCPT, EHLO),
    "HELO in a message": between(MAIL, RCPT, "HELO scanner"),
    "MAIL twice": mail(MAIL, MAIL),
    "RCPT before MAIL": between(RCPT, "DATA"),
    "DATA with a word": rcpt(RCPT, "DATA now"),
    "two messages": between(*SEND),
    "QUIT with a word": [*between(), "QUIT now"],
    "BDAT": [EHLO, AUTH, MAIL, RCPT, b"BDAT %d LAST\r\n%b" % (len(MESSAGE), MESSAGE)],
}
for argument in [
    " FROM: <scan@example.com>",
    "  FROM:  <scan@example.com>",
    " FROM :<scan@example.com>",
    " FROM <scan@example.com>",
    " FROM:scan@example.com",
    " FROM: scan@example.com SIZE=100",
    " FROM:< scan@example.com >",
    " FROM:<<scan@example.com>>",
    " FROM:<scan@example.com",
    " FROM:scan@example.com>",
    " FROM:<Scanner <scan@example.com>>",
    ' FROM:<"Front Desk" <scan@example.com>>',
    ' FROM:"Front Desk"<scan@example.com>',
    " FROM:Scanner<scan@example.com>",
    " FROM:Scanner <scan@example.com>",
    " FROM:<scan@example.com (Scanner)>",
    " FROM:<scan@example.com>(Scanner)",
    " FROM:<scan@example.com;>",
    " FROM:<scan@example.com.>",
    " FROM:<scan@EXAMPLE.com>",
    " FROM:<scan>",
    " FROM:scan",
    " FROM:<scan@>",
    " FROM:<@example.com>",
    " FROM:<scan@localhost>",
    " FROM:<scan@office_3.example.com>",
    " FROM:<scan@[192.0.2.1]>",
    " FROM:<scan@192.0.2.1>",
    " FROM:<front desk@example.com>",
    ' FROM:<"front desk"@example.com>',
    " FROM:<scan.@example.com>",
    " FROM:<sc..an@example.com>",
    " FROM:<@a.example.com,@b.example.com:scan@example.com>",
    " FROM:<>",
    " FROM:< >",
    " FROM:<<>>",
    " FROM:",
    " FROM:<scan@example.com>SIZE=100",
    *(
        f" FROM:<scan@example.com> {parameters}"
        for parameters in (
            *("RET=HDRS", "ret=full ENVID=a+2Bb", "RET=SOME", "SIZE=0", "size=100  body=8bitmime"),
            *("SIZE=", "SIZE=big", "BODY=7BIT", "BODY=BINARYMIME", "AUTH=<>", "AUTH=", "SMTPUTF8"),
            *("AUTH=<scan@example.com>", "XVERP", "REQUIRETLS", "COLOR=red"),
        )
    ),
]:
    CONVERSATIONS[f"MAIL{argument}"] = mail(f"MAIL{argument}")
for argument in [
    " <ada@example.com>",
    "ada@example.com",
    "<<ada@example.com>>",
    "<Ada Lovelace <ada@example.com>>",
    '<"Lovelace, Ada" <ada@example.com>>',
    "<ada@example.com >",
    "<ada@example.com.>",
    "<ada@example.com,>",
    "<ada@example.com, bo@example.com>",
    "<ada@example.com;bo@example.com>",
    "<ada@example.com> <bo@example.com>",
    "<'ada@example.com'>",
    "<ada>",
    "<Postmaster>",
    "<>",
    "<ada@example..com>",
    "<ada@office_3.example.com>",
    "<ada..l.@example.com>",
    '<"ada"@example.com>',
    '<"a>b"@example.com>',
    "<ada@b@example.com>",
    "<a/b=?c@example.com>",
    "<@a.example.com:ada@example.com>",
    "<ada@example.com> NOTIFY=FAILURE",
    "<ada@example.com> notify=never",
    "<ada@example.com> NOTIFY=FAILURE,DELAY ORCPT=rfc822;ada+40example.com",
    "<ada@example.com> NOTIFY=SOMETIMES",
    "<ada@example.com> COLOR=red",
]:
    CONVERSATIONS[f"RCPT TO:{argument}"] = rcpt(f"RCPT TO:{argument}")

MBOX = b"From scan@example.com Fri Jan 15 08:00:00 2027\r\n"
UTF8 = FROM + TO + "Subject: Grüße\r\n\r\nHello\r\n".encode()
CONVERSATIONS |= {
    "a recipient twice": rcpt(RCPT, RCPT),
    "a bad recipient among good": rcpt("RCPT TO:<>", RCPT),
    "an mbox line": message(MBOX + MESSAGE),
    "two mbox lines": message(MBOX + b">" + MBOX + MESSAGE),
    "an escaped mbox line": message(b">" + MBOX + MESSAGE),
    "a byte order mark": message(b"\xef\xbb\xbf" + MESSAGE),
    "no From": message(TO + REST),
    "no From and no sender": message(TO + REST, "MAIL FROM:<>"),
    "an empty From": message(b"From:\r\n" + TO + REST),
    "a From with no domain": message(b"From: root (Cron Daemon)\r\n" + TO + REST),
    "two Froms": message(FROM + MESSAGE),
    "no To": message(FROM + REST),
    "its own Date and Message-ID": message(b"Date: today\r\nMessage-ID: 1\r\n" + MESSAGE),
    "Bcc": message(b"Bcc: bo@example.com,\r\n cy@example.com\r\n" + MESSAGE),
    "Return-Path": message(b"Return-Path: <scan@example.com>\r\n" + MESSAGE),
    "no headers": message(b"The toner is low\r\n"),
    "an empty line first": message(b"\r\n" + MESSAGE),
    "an indented first line": message(b" The toner is low\r\n"),
    "nothing at all": message(b""),
    "no body": message(FROM + TO),
    "no empty line": message(FROM + TO + b"The toner is low\r\n"),
    "a broken header": message(FROM + b"Sent by scanner\r\n" + TO + REST),
    "a Bcc after a broken header": message(FROM + b"Sent by\r\nBcc: bo@example.com\r\n" + REST),
    "a space before the colon": message(b"From : scan@example.com\r\n" + TO + REST),
    "a header in Latin-1": message(FROM + TO + b"Subject: Gr\xfc\xdfe\r\n\r\nGr\xfc\xdfe\r\n"),
    "UTF-8 headers": message(UTF8),
    "UTF-8 headers with SMTPUTF8": message(UTF8, f"{MAIL} SMTPUTF8"),
    "a UTF-8 sender": message(MESSAGE, "MAIL FROM:<büro@example.com> SMTPUTF8"),
    "a UTF-8 sender with no SMTPUTF8": message(MESSAGE, "MAIL FROM:<büro@example.com>"),
    "a NUL": message(FROM + TO + b"Subject: a\0b\r\n\r\nc\0d\r\n"),
    "bare LFs in a message": message(MESSAGE.replace(b"\r\n", b"\n") + b"\r\n"),
    "doubled CRs in a message": message(MESSAGE.replace(b"\r\n", b"\r\r\n")),
    "a bare CR": message(MESSAGE + b"a\rb\r\n"),
    "a long line": message(MESSAGE + b"x" * 999 + b"\r\n"),
    "a dot that is not doubled": message(MESSAGE + b".a\r\n"),
    "more than its SIZE": message(MESSAGE + b"%b\r\n" % (b"x" * 900) * 1300, f"{MAIL} SIZE=10"),
}
