"""Reading DATA, however the network cuts it up."""

import asyncio
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from mailsvc.ingress.submission import DataReader

LINES = st.lists(st.sampled_from([b"", b".", b"..", b".a", b"a.", b"\xff", b"a\r."]), max_size=8)


async def read(wire, cuts, most=1000):
    """The message, or None if it is over `most`, and what is left for the next command."""
    reader = asyncio.StreamReader()
    data = DataReader(reader)

    async def receive():
        return data.take() if await data.read(most) else await data.discard()

    receiving = asyncio.create_task(receive())
    for start, end in zip([0, *cuts], [*cuts, None], strict=True):
        reader.feed_data(wire[start:end])
        await asyncio.sleep(0)
    message = await receiving
    reader.feed_eof()
    return message, await reader.read()


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(LINES, st.lists(st.integers(0, 40), max_size=12).map(sorted), st.integers(0, 30))
def test_a_message_within_the_limit_comes_out_as_it_went_in(lines, cuts, most):
    message = b"".join(line + b"\r\n" for line in lines)
    stuffed = re.sub(rb"(?m)^\.", b"..", message)
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        found = runner.run(read(stuffed + b".\r\nQUIT\r\n", cuts, most))
    assert found == (message if len(stuffed) <= most else None, b"QUIT\r\n")


async def test_only_a_dot_between_two_crlfs_ends_a_message():
    message = b"a\n.\nb\n.\r\nc\r\n.\nd\r.\re\r\n"
    assert await read(message + b".\r\n", []) == (message, b"")
    assert await read(b"a\n..b\r\n.\r\n", []) == (b"a\n.b\r\n", b"")
