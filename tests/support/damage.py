"""Damages a real SQLite file, as a bad sector does."""

MARKER = b"this page will be lost"
#: Long enough that the marker lies in a page which holds nothing else.
LONG_TEXT = "word " * 3000 + MARKER.decode() + " word" * 3000
_PAGE = 4096


def damage(file, marker=MARKER):
    """Zeroes the page that holds `marker`. No service may be running on the file."""
    zero_page(file, file.read_bytes().index(marker) // _PAGE)


def zero_page(file, index):
    with file.open("r+b") as opened:
        opened.seek(index * _PAGE)
        opened.write(bytes(_PAGE))
