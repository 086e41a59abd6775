"""What it costs to compose, sign, relay and derive text, each against a yardstick in one run."""

import asyncio
import base64
import email.policy
import random
import statistics
import time
import timeit
from collections.abc import Callable
from email.message import EmailMessage
from email.utils import formatdate
from functools import partial

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding
from msgspec.structs import replace

from benchmarks.harness import messages, report
from mailsvc.mime.attachments import read_attachment
from mailsvc.mime.dkim import Signer, generate_key, load_signer
from mailsvc.mime.read.relayed import prepare_relayed
from mailsvc.mime.text.derive import write_afresh
from mailsvc.mime.write.message import compose
from mailsvc.model.message import Address, Message

Work = Callable[[], object]

#: Tags that are never closed, or that close nothing, each of which slows some HTML parser down.
UNCLOSED = (
    *("<a><b>", "<font>x<br>", "<ul><li>x", "<div>x", "<table><tr><td>x", "<blockquote>x"),
    *("<span></p>", "<b><div></b>", '<a href="x:y"><table><td>x'),
)


def sample(times: int = 1) -> Message:
    fields = messages.message(1)
    return Message(
        sender=Address(fields["from"]),
        to=(Address(fields["to"][0]),),
        subject=fields["subject"],
        text=fields["text"] * times,
        html=fields["html"] * times,
        message_id="<1@example.com>",
        date=0,
    )


def receipt(rows: int) -> str:
    """Tables with inline styles, as email designers write them. 30 rows are about 12 kB."""
    cell = '<td style="padding:8px 0;border-bottom:1px solid #e4e6eb;font-size:15px;color:#3c414b">'
    items = "".join(
        f'<tr>\n{cell}<a href="https://example.com/items/{row}?from=receipt&amp;region=eu">'
        f"Teapot, size {row}</a></td>\n{cell}1</td>\n{cell}<b>€{row}.00</b></td>\n</tr>\n"
        for row in range(rows)
    )
    return f"<html><body><h1>Your receipt</h1><table>{items}</table><p>Thank you.</p></body></html>"


def text_growth(rounds: int) -> list[list[str]]:
    """The cost of deriving text from ten times the HTML, in a design that is new."""
    samples = {"a receipt": (receipt(300), receipt(30))}
    for tags in UNCLOSED:
        times = 16_000 // len(tags)
        samples[f"`{tags}`"] = (tags * times * 10, tags * times)
    rows = []
    for title, (large, small) in samples.items():
        works = partial(write_afresh, large), partial(write_afresh, small)
        size = f"{len(write_afresh(large)) / len(large):.2f}"
        rows.append([*compare(f"{title}, {len(small) // 1000} kB", *works, rounds), size])
    return rows


def with_stdlib(message: Message) -> bytes:
    mail = EmailMessage(policy=email.policy.SMTP)
    mail["From"], mail["To"] = message.sender.mailbox, message.to[0].mailbox
    mail["Subject"], mail["Message-ID"] = message.subject, message.message_id
    mail["Date"] = formatdate(message.date)
    mail.set_content(message.text)
    mail.add_alternative(message.html, subtype="html")
    return mail.as_bytes()


def relay(data: bytes) -> object:
    return prepare_relayed(data, received="by x", email_id="1", envelope_sender="", now=0)


def microseconds(work: Work) -> float:
    """Processor time a call, over about 30 ms of calls."""
    calls = max(3, round(0.03 / timeit.timeit(work, number=1)))
    return timeit.timeit(work, number=calls, timer=time.process_time) / calls * 1e6


def compare(title: str, work: Work, yardstick: Work, rounds: int) -> list[str]:
    """The two take turns, so that a busy moment weighs on both."""
    pairs = [(microseconds(work), microseconds(yardstick)) for _ in range(rounds)]
    medians = (f"{statistics.median(column):,.0f}" for column in zip(*pairs, strict=True))
    return [title, *medians, report.spread([first / second for first, second in pairs], 2)]


async def longest_stall(work: Work) -> float:
    """The longest time, in ms, between turns of the loop while `work` runs in a thread."""
    running = asyncio.ensure_future(asyncio.to_thread(work))
    longest, last = 0.0, time.perf_counter()
    while not running.done():
        await asyncio.sleep(0.001)
        now = time.perf_counter()
        longest, last = max(longest, now - last), now
    await running
    return longest * 1000


def send_file(content: str, signer: Signer) -> bytes:
    file = read_attachment(
        filename="a.pdf", content=content, content_type=None, content_id=None, field="file"
    )
    return signer.sign(compose(replace(sample(), attachments=(file,))))


async def main(rounds: int, megabytes: int) -> None:
    pem = generate_key()
    signer = load_signer("example.com", "mail", pem)
    key = serialization.load_pem_private_key(pem.encode(), password=None)
    data = compose(sample())
    ours, ten, hundred = (partial(compose, sample(times)) for times in (1, 10, 100))
    bare = partial(key.sign, data, padding.PKCS1v15(), hashes.SHA256())
    pairs = (
        ("EmailMessage / compose, 5 kB", partial(with_stdlib, sample()), ours),
        ("DKIM / the bare signature", partial(signer.sign, data), bare),
        ("compose, 50 kB / 5 kB", ten, ours),
        ("compose, 500 kB / 50 kB", hundred, ten),
        ("prepare to relay / compose", partial(relay, data), ours),
    )
    report.print_table(
        ("first / second", "first, µs", "second, µs", "ratio"),
        [compare(*pair, rounds) for pair in pairs],
    )

    report.print_table(
        ("text from HTML", "ten times as much, µs", "once, µs", "ratio", "text / HTML"),
        text_growth(rounds),
    )

    content = base64.b64encode(random.Random(0).randbytes(megabytes * 1_000_000)).decode()
    works = {
        "nothing but sleep": partial(time.sleep, 0.3),
        f"decode, compose and sign {megabytes} MB": partial(send_file, content, signer),
        "the stdlib's base64 alone, in one call": partial(base64.b64decode, content),
    }
    report.print_table(
        ("in a thread", "longest stall of the event loop, ms"),
        [
            (title, report.spread([await longest_stall(work) for _ in range(rounds)], 1))
            for title, work in works.items()
        ],
    )


if __name__ == "__main__":
    options = report.arguments(
        __doc__, rounds=(7, "times that each figure is taken"), megabytes=(25, "attachment size")
    ).parse_args()
    report.run(main(options.rounds, options.megabytes))
