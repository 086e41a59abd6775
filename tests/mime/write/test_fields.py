"""The checks on a subject and on custom headers."""

import pytest

from mailsvc.mime.write.fields import check_headers, clean_subject
from mailsvc.model.errors import InvalidRequestError


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
        ("Hi\r\nBcc: x@example.com", "Hi Bcc: x@example.com"),
        ("Hi\n", "Hi"),
        ("a\u2028b", "a b"),
        ("a\0b \ud83d", "ab \ufffd"),
    ],
    ids=range(4),
)
def test_a_subject_becomes_one_clean_line(typed, kept):
    assert clean_subject(typed) == kept


def test_a_subject_over_the_limit_is_refused():
    with pytest.raises(InvalidRequestError, match=r"^subject: at most 2000"):
        clean_subject("x" * 2001)


@pytest.mark.parametrize("written", ["<a@example.com>", " a@example.com\n"])
def test_a_given_message_id_is_used(written):
    assert check_headers({"message-id": written, "X-A": "1"}) == (
        (("X-A", "1"),),
        "<a@example.com>",
    )


@pytest.mark.parametrize(
    "headers",
    [
        {"From": "a@example.com"},
        {"bcc": "a@example.com"},
        {"Content-Type": "text/html"},
        {"X-A\r\nBcc": "a@example.com"},
        {"X-A\n": "1"},
        {"Bcc ": "a@example.com"},
        {"": "1"},
        {"Message-ID": "<a@example.com>\r\nBcc: x@example.com"},
        {"Message-ID": "a@example.com", "message-id": "b@example.com"},
        {"Date": "tomorrow"},
        {"Sender": "nobody"},
        {"References": "<é@example.com>"},
        {"List-Unsubscribe": f"<https://example.com/{'x' * 1000}>"},
        {"X-A": "x" * 16_001},
        {f"X-{number}": "1" for number in range(101)},
    ],
)
def test_a_header_that_cannot_be_sent_is_refused(headers):
    with pytest.raises(InvalidRequestError, match=r"^headers[.:]"):
        check_headers(headers)


@pytest.mark.parametrize(
    ("name", "typed", "kept"),
    [
        ("X-A", "a\r\n b\nBcc: c", "a b Bcc: c"),
        ("List-Help", "<https://bücher.example/ü>", "<https://xn--bcher-kva.example/%C3%BC>"),
        ("List-Id", "Bücher <l.example.com>", "=?utf-8?b?QsO8Y2hlcg==?= <l.example.com>"),
        ("References", "<a@example.com>" * 99, " ".join(["<a@example.com>"] * 99)),
    ],
    ids=range(4),
)
def test_a_value_is_made_fit_for_its_header(name, typed, kept):
    assert check_headers({name: typed}) == (((name, kept),), None)
