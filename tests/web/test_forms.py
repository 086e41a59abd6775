"""Reading a posted form."""

import random
import tracemalloc
from urllib.parse import parse_qs, urlencode

from mailsvc.web.forms import _parse


def test_a_form_is_read_as_the_standard_library_reads_it():
    pieces, rng = (*"&=+%aé;", "%C3", "%A9", "%2B", "%26", "%3D", "%2"), random.Random(1)
    for _ in range(2000):
        written = "".join(rng.choices(pieces, k=12))
        found = parse_qs(written, keep_blank_values=True).items()
        filled = {name: [value for value in values if value] for name, values in found}
        expected = {name: each if len(each) > 1 else "".join(each) for name, each in filled.items()}
        assert _parse(written.encode()) == expected


def test_a_long_value_is_read_whole_in_little_memory():
    html = "<p>Wörds, 😀</p>" * 40_000
    body = urlencode({"html": html}).encode()
    tracemalloc.start()
    form = _parse(body)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert form == {"html": html}
    assert peak < 12 * len(body)
