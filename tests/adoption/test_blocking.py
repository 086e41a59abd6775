"""The library from synchronous code."""

import inspect
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from mailsvc import (
    BlockingMailService,
    ConfigError,
    InvalidRequestError,
    MailService,
    UnavailableError,
)
from tests.support.processes import environment
from tests.support.smtp import Hold

MAIL = {"to": "ada@example.com", "subject": "Hi", "text": "Hi"}


@pytest.fixture
def blocking(settings):
    with BlockingMailService(**settings, environ={}) as service:
        yield service


def program(source, settings):
    source = f"import mailsvc, os, sys\nMAIL = {MAIL}\n{textwrap.dedent(source)}"
    command = [sys.executable, "-c", source]
    return subprocess.Popen(
        command,
        env=environment(**settings),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def test_many_threads_share_one_service_from_its_first_use(settings, smtp):
    blocking = BlockingMailService(**settings, environ={})
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: blocking.send_inline(**MAIL), range(24)))
    assert [t.name for t in threading.enumerate()].count("mailsvc") == 1
    blocking.stop()
    assert len({result.id for result in results}) == len(smtp.messages) == 24
    assert "mailsvc" not in [thread.name for thread in threading.enumerate()]


def test_call_reaches_async_and_plain_methods(blocking):
    id = blocking.send(**MAIL, idempotency_key="a").id
    assert blocking.send(**MAIL, idempotency_key="a").id == id
    assert blocking.call(lambda mail: mail.emails.get(id)).subject == "Hi"
    assert blocking.call(lambda mail: mail.settings.get())["retries"].value == 300
    assert len(blocking.send_batch([MAIL, {}], permissive=True).errors) == 1
    told = blocking.notify(topic="news", to=[{"id": "ada", "email": "ada@example.com"}], title="Hi")
    assert blocking.call(lambda mail: mail.notifications.get(told.id)).topic == "news"


def test_errors_reach_the_caller_and_leave_the_service_running(blocking):
    with pytest.raises(InvalidRequestError, match="to:"):
        blocking.send(to="ada@", text="Hi")
    with pytest.raises(RuntimeError, match="inside call"):
        blocking.call(lambda mail: blocking.send(**MAIL))
    assert blocking.send_inline(**MAIL).status == "sent"


def test_a_bad_setting_is_raised_by_each_start():
    blocking = BlockingMailService(smtp_ulr="x", environ={})
    for _ in range(2):
        with pytest.raises(ConfigError, match="did you mean smtp_url"):
            blocking.start()


def test_stopping_lets_a_send_finish_and_refuses_later_ones(blocking, smtp):
    smtp.on("dot", hold := Hold())
    with ThreadPoolExecutor(2) as pool:
        sending = pool.submit(blocking.send_inline, **MAIL)
        assert hold.reached.wait(30)
        stopping = pool.submit(blocking.stop)
        hold.release()
        assert sending.result().status == "sent"
        stopping.result()
    with pytest.raises(UnavailableError, match="stopped"):
        blocking.send(**MAIL)


@pytest.mark.every_version
def test_a_program_that_just_ends_records_the_mail_in_flight(settings, smtp):
    smtp.on("dot", hold := Hold())
    source = """
        import threading
        print(mailsvc.BlockingMailService().send(**MAIL).id, flush=True)
        sys.stdin.readline()
        threading._register_atexit(lambda: print("exiting", flush=True))
    """
    with program(source, settings) as process:
        id = process.stdout.readline().strip()
        assert hold.reached.wait(30)
        process.stdin.close()
        assert process.stdout.readline() == "exiting\n"
        hold.release()
        assert (process.stdout.read(), process.wait()) == ("", 0)
    with BlockingMailService(**settings, environ={}, worker=False) as after:
        assert after.call(lambda mail: mail.emails.get(id)).status == "sent"


def test_a_fork_before_the_first_use_works_and_one_after_says_why_not(settings, smtp):
    source = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        mail = mailsvc.BlockingMailService()
        for _ in range(2):
            if not os.fork():
                try:
                    print("child", mail.send_inline(**MAIL).status)
                except mailsvc.UnavailableError as error:
                    print("child", error)
                sys.exit()
            os.wait()
            print("parent", mail.send_inline(**MAIL).status, flush=True)
    """
    with program(source, settings) as process:
        before, first, after, second = process.communicate()[0].splitlines()
    assert (before, first, second) == ("child sent", "parent sent", "parent sent")
    assert "started before the process forked" in after
    assert len(smtp.messages) == 3


def test_notify_takes_and_passes_on_each_keyword_of_the_async_one(monkeypatch):
    signature = inspect.signature(MailService.notify)
    assert inspect.signature(BlockingMailService.notify) == signature
    given = {name: object() for name in signature.parameters if name != "self"}
    mailer = BlockingMailService()
    monkeypatch.setattr(mailer, "call", lambda use: use(SimpleNamespace(notify=dict)))
    assert mailer.notify(**given) == given
