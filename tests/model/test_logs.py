import logging

from mailsvc.model.logs import log


def test_a_line_obeys_the_hosts_level_and_quotes_what_users_wrote(caplog):
    caplog.set_level(logging.WARNING, "mailsvc")
    log(logging.INFO, "not shown")
    log(logging.WARNING, "refused 100%", to="ada@example.com", reply="no\nlevel=error", id=None)
    line = 'refused 100% to=ada@example.com reply="no\\nlevel=error"'
    assert caplog.record_tuples == [("mailsvc", logging.WARNING, line)]


def test_a_traceback_is_added_only_when_asked_for(caplog):
    try:
        raise KeyError("lost")
    except KeyError:
        log(logging.ERROR, "plain")
        assert "KeyError" not in caplog.text
        log(logging.ERROR, "traced", trace=True)
    assert "KeyError: 'lost'" in caplog.text
