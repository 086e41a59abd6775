"""Attachments in the forms in which clients send them."""

import base64
import random
from urllib.parse import quote

import pytest

from mailsvc.mime.attachments import read_attachment
from mailsvc.mime.transfer_encodings import CHUNK
from mailsvc.model.errors import InvalidRequestError


def read(content=b"x", filename="a.bin", content_type=None, content_id=None):
    return read_attachment(
        filename=filename,
        content=content,
        content_type=content_type,
        content_id=content_id,
        field="attachments[0]",
    )


FORMS = {
    "bytes": bytearray,
    "base64": lambda data: base64.b64encode(data).decode(),
    "lines": lambda data: base64.encodebytes(data).decode().replace("\n", "\r\n"),
    "unpadded and URL-safe": lambda data: base64.urlsafe_b64encode(data).decode().rstrip("="),
    "data URL": lambda data: "data:image/png;base64," + base64.b64encode(data).decode(),
    "percent-encoded data URL": lambda data: "data:," + quote(data),
    "list": list,
    "Buffer": lambda data: {"type": "Buffer", "data": list(data)},
}


@pytest.mark.parametrize("form", FORMS)
def test_content_is_intact_in_every_form_and_across_chunks(form):
    for size in (0, 1, 2, 3, CHUNK // 4 * 3 - 1, CHUNK // 4 * 3 + 1, 2 * CHUNK + 1):
        data = random.Random(size).randbytes(size)
        assert read(FORMS[form](data)).content == data


@pytest.mark.parametrize(
    "content", ["secret words!", "é", "A", "QQ==QQ==", [256], [-1], ["a"], 5, None, {"a": 1}]
)
def test_bad_content_is_refused_without_being_quoted(content):
    with pytest.raises(InvalidRequestError, match=r"^attachments\[0\]\.content: ") as error:
        read(content)
    assert error.value.name == "invalid_attachment"
    assert "secret" not in error.value.message


@pytest.mark.parametrize(
    ("filename", "content", "expected"),
    [
        ("A.PDF", b"%PDF", "application/pdf"),
        ("a.csv", "é".encode(), "text/csv; charset=utf-8"),
        ("a.csv", b"\xe9;", "text/csv"),
        ("a.ics", b"METHOD:REQUEST\r\n", "text/calendar; method=REQUEST; charset=utf-8"),
        ("pdf", b"", "application/octet-stream"),
        ("a", "data:image/png;base64,QQ==", "image/png"),
    ],
)
def test_a_missing_type_is_worked_out(filename, content, expected):
    assert read(content, filename).content_type == expected


def test_a_missing_name_follows_from_the_type():
    assert read(filename=None, content_type="application/pdf").filename == "attachment.pdf"


@pytest.mark.parametrize("written", ["logo", "<logo>", "cid:logo"])
def test_a_content_id_is_kept_bare(written):
    assert read(content_id=written).content_id == "logo"


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("content_type", "pdf"),
        ("content_type", "text/plain\r\nBcc: x@example.com"),
        ("content_id", "a>\r\nBcc: x@example.com"),
        ("filename", "x" * 1001),
    ],
    ids=range(4),
)
def test_a_bad_label_is_refused_by_name(field, value):
    with pytest.raises(InvalidRequestError, match=rf"^attachments\[0\]\.{field}: "):
        read(**{field: value})
