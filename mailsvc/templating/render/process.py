"""A render process: answers batches from its standard input until the service closes it or dies.

Time is counted as processor time, by the kernel. So a busy machine never fails a good template,
and a calculation that never returns to the interpreter is stopped all the same.
"""

import decimal
import pickle
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, NoReturn

import msgspec

from mailsvc.mime.text.derive import text_from_html
from mailsvc.model import limits
from mailsvc.model.errors import MailError, NotFoundError
from mailsvc.templating.render import protocol
from mailsvc.templating.render.errors import OutOfTime
from mailsvc.templating.render.protocol import Answer, Batch, Derive, Render, Work
from mailsvc.templating.render.renderer import Renderer
from mailsvc.templating.source import Rendered

#: How long past the limit a render may ignore the exception before the kernel ends the process.
_GRACE_SECONDS = 0.2


def serve(requests: BinaryIO, answers: BinaryIO) -> None:
    renderer = Renderer()
    answers.write(protocol.frame(b""))  # ready
    answers.flush()
    while header := requests.read(protocol.LENGTH.size):
        batch: Batch = pickle.loads(requests.read(protocol.LENGTH.unpack(header)[0]))
        if batch.catalog is not None:
            renderer.catalog = batch.catalog
        turn_ends = time.monotonic() + protocol.TURN_SECONDS
        for number, work in enumerate(batch.work, 1):
            answer = _answer(renderer, work)
            answer.last = number == len(batch.work) or time.monotonic() > turn_ends
            answers.write(protocol.frame(msgspec.msgpack.encode(answer)))
            answers.flush()
            if answer.last:
                break


def _answer(renderer: Renderer, work: Work) -> Answer:
    if isinstance(work, Derive):
        return Answer(Rendered(derived_text=text_from_html(work.html)))
    try:
        with _time_limit():
            if not isinstance(work, Render):
                renderer.check(work.source, leftovers=work.leftovers)
                return Answer()
            rendered = renderer.render(work)
    except MailError as error:
        return Answer(error=error.message, not_found=isinstance(error, NotFoundError))
    except OutOfTime:
        return Answer(error=f"template {work.name!r}: {protocol.TOO_SLOW}")
    if rendered.text is None and rendered.html and len(rendered.html) <= protocol.LONGEST_DERIVED:
        rendered = msgspec.structs.replace(rendered, derived_text=text_from_html(rendered.html))
    return Answer(rendered)


@contextmanager
def _time_limit() -> Iterator[None]:
    if sys.platform == "win32":  # it has no such timers, so the pool watches the clock
        yield
        return
    signal.setitimer(signal.ITIMER_VIRTUAL, limits.RENDER_SECONDS + _GRACE_SECONDS)
    signal.setitimer(signal.ITIMER_PROF, limits.RENDER_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.setitimer(signal.ITIMER_PROF, 0)


def _out_of_time(*_: object) -> NoReturn:
    raise OutOfTime


def _confine() -> None:
    if sys.platform == "win32":
        return
    import resource

    signal.signal(signal.SIGPROF, _out_of_time)
    signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGPROF, signal.SIGVTALRM})
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would hold variables
    with suppress(ValueError, OSError):  # the limit is already lower, or this is macOS
        resource.setrlimit(resource.RLIMIT_AS, (protocol.MEMORY_BYTES, protocol.MEMORY_BYTES))


if __name__ == "__main__":
    _confine()
    # Prices round half up, as on a till; Babel would round half to even.
    decimal.setcontext(decimal.Context(prec=60, rounding=decimal.ROUND_HALF_UP))
    # A stream of its own, so that nothing is left for the interpreter to flush if the service dies.
    with suppress(BrokenPipeError), open(sys.stdout.fileno(), "wb", closefd=False) as output:
        serve(sys.stdin.buffer, output)
