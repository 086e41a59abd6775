"""How signals are written between processes."""

from mailsvc.store.signals import Signal, read_signals, write_signals
from mailsvc.store.sqlite.signals import SignalPipes
from tests.support.waiting import eventually


def test_messages_can_be_read_run_together():
    sent = [{Signal.JOBS}, {12, 999_999}, {34}, {Signal.SETTINGS, 0}]
    assert read_signals("".join(map(write_signals, sent))) == set().union(*sent)


def test_a_message_with_no_inbox_is_as_the_release_wrote_it():
    assert write_signals({Signal.SETTINGS}) == "s"


def test_too_many_inboxes_for_one_write_become_every_inbox():
    most = {*Signal, *range(900_000, 900_070)}
    assert read_signals(write_signals(most)) == most
    assert len(write_signals(most)) <= 512
    assert read_signals(write_signals({Signal.JOBS, *range(71)})) == {Signal.JOBS, Signal.INBOXES}


async def test_a_pipe_that_overflowed_stands_for_every_signal(tmp_path):
    listener, heard = SignalPipes(tmp_path), set()
    listener.open(heard.add)
    try:
        for _ in range(200):
            SignalPipes(tmp_path).send(range(900_000, 900_070))
        await eventually(lambda: Signal.INBOXES in heard)
    finally:
        listener.close()
