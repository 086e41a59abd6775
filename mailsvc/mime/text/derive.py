"""Derives the text of a message from its HTML."""

from mailsvc.mime.text.designs import write_by_design
from mailsvc.mime.text.reader import read_steps
from mailsvc.mime.text.writer import TextWriter
from mailsvc.model.text import clean


def text_from_html(html: str) -> str:
    """What a reader of `html` sees, with each link's address after its words."""
    html = clean(html)
    text = write_by_design(html)
    return write_afresh(html) if text is None else text


def write_afresh(html: str) -> str:
    writer = TextWriter()
    for method, arguments in read_steps(html):
        method(writer, *arguments)
    return writer.text()
