"""Offers one message on one connection: MAIL, RCPT and DATA (RFC 5321 §3.3)."""

from mailsvc.providers.contract import Outgoing, Result, Stage
from mailsvc.providers.redaction import redact
from mailsvc.providers.smtp.connection import (
    Connection,
    ConversationError,
    LostError,
    No8BitError,
    NoSmtpUtf8Error,
    SilenceError,
    SmtpReply,
    UnconfirmedError,
)
from mailsvc.providers.smtp.faults import asks_to_reconnect, judge_error, judge_reply
from mailsvc.providers.smtp.queue_ids import read_queue_id

_DATA = b"DATA\r\n"


class SpentConnectionError(Exception):
    """A pooled connection is dead and the message was not sent, so a new one may be tried."""


class MailTransaction:
    """`run` leaves the connection either ready for another or with its `failure` set."""

    def __init__(self, connection: Connection, mail: Outgoing, *, pooled: bool) -> None:
        self._connection = connection
        self._mail = mail
        self._pooled = pooled
        self._results: dict[str, Result] = {}
        self._stage = Stage.SENDER
        #: The replies to pipelined commands that have not been looked at yet, last first.
        self._ahead: list[SmtpReply] | None = None

    async def run(self) -> dict[str, Result]:
        """A result for each recipient. A refusal of one stands whatever happens to the others."""
        try:
            result = await self._offer()
        except ConversationError as error:
            # A timeout on the first command suggests a dead pooled connection. A later one means a
            # slow server, where reconnecting would only double the wait.
            unheard = isinstance(error, SilenceError) and self._stage is Stage.SENDER
            if self._pooled and (unheard or isinstance(error, LostError)):
                raise SpentConnectionError from error
            result = judge_error(self._stage, error, self._connection.secrets)
        if self._ahead and any(reply.code in (354, 421) for reply in self._ahead):
            # The server accepted the pipelined DATA, but there is nothing to send. Hang up, since a
            # lone dot might deliver an empty message.
            self._connection.abort()
        if result is None:
            return self._results
        return self._mail.for_all(result) | self._results

    async def _offer(self) -> Result | None:
        """The result for the recipients who have none yet, or None if all have one."""
        connection, mail = self._connection, self._mail
        recipients, data, mail_from = self._fit_to_server()
        if not recipients:
            return None
        commands = [mail_from, *(_command(f"RCPT TO:<{to}>") for to in recipients), _DATA]
        if connection.needs_reset:
            await self._reset()
        connection.needs_reset = True
        if "pipelining" in connection.extensions:
            # RFC 2920 §3.1: DATA may end a group. Nothing is handed over until the final dot.
            mail.check_lease()
            self._ahead = (await connection.ask(commands))[::-1]

        reply = await self._reply_to(mail_from)
        if reply.code // 100 != 2:
            return self._refusal(reply)
        self._stage = Stage.RECIPIENT
        accepted = 0
        for recipient, command in zip(recipients, commands[1:], strict=False):
            reply = await self._reply_to(command)
            if reply.code // 100 == 2:
                accepted += 1
            elif _ends_conversation(reply):
                return self._refusal(reply)
            else:
                self._results[recipient] = self._refusal(reply)
        if not accepted:
            return None

        self._stage = Stage.DATA
        if self._ahead is None:
            mail.handing_over()
        reply = await self._reply_to(_DATA)
        if reply.code != 354:
            return self._refusal(reply)
        reply = await connection.send_message(data, before_dot=mail.handing_over)
        if reply.code // 100 == 2:
            connection.needs_reset = False
            return self._acceptance(reply)
        if reply.code // 100 not in (4, 5):
            connection.abort()
            raise UnconfirmedError(f"{reply.code} {reply.text}")
        return self._refusal(reply)

    def _fit_to_server(self) -> tuple[tuple[str, ...], bytes, bytes]:
        """The recipients, message bytes and MAIL command that suit this server's extensions."""
        mail, extensions = self._mail, self._connection.extensions
        recipients, data, options = mail.recipients, mail.data, ""
        has_utf8_headers = mail.ascii_data is not None or mail.message.smtputf8
        if has_utf8_headers or not (mail.sender + "".join(recipients)).isascii():
            if "smtputf8" in extensions:  # RFC 6531 §3.4
                options = " SMTPUTF8"
            elif not mail.sender.isascii():
                raise _needs_smtputf8(mail.sender)
            else:
                data = mail.ascii_data or data
                for to in recipients:
                    if not to.isascii():
                        self._results[to] = judge_error(Stage.RECIPIENT, _needs_smtputf8(to))
                recipients = tuple(to for to in recipients if to.isascii())
        if not data.isascii():
            if "8bitmime" in extensions:  # RFC 6152 §3
                options += " BODY=8BITMIME"
            elif not options:
                self._stage = Stage.DATA
                raise No8BitError(
                    "The message has 8-bit data, and the server does not offer 8BITMIME"
                )
        if "size" in extensions:  # RFC 1870 §6: it can refuse before the upload.
            options += f" SIZE={len(data)}"
        return recipients, data, _command(f"MAIL FROM:<{mail.sender}>{options}")

    async def _reset(self) -> None:
        replies = await self._connection.ask([b"RSET\r\n"])
        if not replies or replies[0].code != 250:
            raise SpentConnectionError

    async def _reply_to(self, command: bytes) -> SmtpReply:
        replies = await self._connection.ask([command]) if self._ahead is None else self._ahead
        if not replies:
            raise self._connection.failure or LostError()
        return replies.pop()

    def _acceptance(self, reply: SmtpReply) -> Result:
        mail, text = self._mail, redact(reply.text, self._connection.secrets)
        id = read_queue_id(text)
        # Some servers only repeat what we sent, as Microsoft does with a Message-ID that it keeps.
        if id in (mail.message.message_id.strip("<>"), mail.sender, *mail.recipients):
            id = None
        return Result(f"{reply.code} {text}".rstrip(), provider_message_id=id)

    def _refusal(self, reply: SmtpReply) -> Result:
        if self._pooled and asks_to_reconnect(*reply):
            raise SpentConnectionError
        if _ends_conversation(reply):
            self._connection.abort()
        return judge_reply(self._stage, reply.code, reply.text, self._connection.secrets)


def _ends_conversation(reply: SmtpReply) -> bool:
    """The server is closing, or its replies are out of step with our commands."""
    return reply.code == 421 or reply.code // 100 not in (4, 5)


def _command(line: str) -> bytes:
    if "\r" in line or "\n" in line:
        raise ValueError("an envelope address holds a line break")
    return f"{line}\r\n".encode()


def _needs_smtputf8(address: str) -> NoSmtpUtf8Error:
    return NoSmtpUtf8Error(f"{address} needs SMTPUTF8, which the server does not offer")
