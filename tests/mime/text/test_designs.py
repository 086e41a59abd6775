"""Text that is written from a remembered design is the text that a fresh reading gives."""

import random
import tracemalloc

import pytest

from mailsvc.mime.text.derive import text_from_html, write_afresh
from mailsvc.mime.text.designs import write_by_design

PADDING = f"<meta name={'x' * 500}>"
#: Each `%` is a place for a content.
MARKUP = (
    *("<p>%", "</p>%", "<td>%", "<tr>", "<table>", "</table>%", "<br>%", "<sup>%", "</sup>%"),
    *("<ol><li>%", "<li>%", "</ol>", "<pre>%", "</pre>", "<b>%", "<div hidden>%", "</div>%"),
    *('<a href="%">%', "</a>%", '<img src="%" alt="%">%', '<area alt="%" href="%">', "\n  "),
    *("<title>%</title>", "<textarea>%</textarea>", "<script>%</script>", "<style>%</STYLE>"),
    *('<!--[if mso]><v:rect href="%">%</v:rect><![endif]-->', '<i class="x">%'),
)
AWKWARD = (
    *("<xmp>%</xmp>", "<noscript>%</noscript>", "<plaintext>%", "<script><!--<b>%<i>", "<style>%"),
    *('<b title="a>%<i>">', "<b title='alt=\"%\"'>", '<b x=alt="%">', '<a href="%" href="%">'),
    *("<!--", "-->%", "<!x>%", '<!doctype src="%">', '<?x alt="%">', "</>%", "< %", '</a alt="%">'),
    *('href="%"', "<", ">", '"', "&am"),
)
CONTENTS = (
    *("", " ", "Tea", " two\r\n words ", "7", ". ", "x://e.test", "#top", "cid:logo", "\ufeff&lt;"),
    *("&amp;", "&nbsp;", "?a&copy=1", "&notit;", "&#32;", "&#0;", "&", "p;", "\r", "é😀", "\x01"),
    *("'", "--", "--!", "a b=c", ".x{display:none}", '" hidden="', "-->", "<b>", "\u2003"),
)


def filled(design, rng):
    first, *rest = design.split("%")
    return PADDING + first + "".join(rng.choice(CONTENTS) + piece for piece in rest)


@pytest.mark.parametrize("pieces", [MARKUP, MARKUP + AWKWARD], ids=["tidy", "awkward"])
def test_no_contents_in_any_design_give_another_text(pieces):
    rng, remembered = random.Random(1), 0
    for _ in range(1500):
        design = "".join(rng.choices(pieces, k=rng.randrange(1, 9))) + "<hr>"
        for _ in range(10):
            html = filled(design, rng)
            if (text := write_by_design(html)) is not None:
                remembered += 1
                assert text == write_afresh(html), html
    assert remembered > 2000


def test_a_designers_mail_is_written_from_its_design_from_the_second_time():
    design = (
        "<style>td > a { color: red } .peek { display: none }</style><title>Order %</title>"
        '<script type="application/ld+json">{"order": %}</script><div class="peek">Peek %</div>'
        '<!--[if mso]><v:roundrect href="x:%">Pay %</v:roundrect><![endif]-->'
        '<table><tr><td><a href="x:?n=%&amp;m">Pay %</a><img src="x:%" alt="Tea %"></table>'
    )
    first, *later = (PADDING + design.replace("%", str(number)) for number in range(3))
    assert write_by_design(first) is None
    assert [*map(write_by_design, later)] == [f"Pay {n} (x:?n={n}&m) Tea {n}" for n in (1, 2)]


def test_many_designs_take_bounded_memory():
    tracemalloc.start()
    for number in range(400):
        html = f"<p id={number} title={'x' * 50_000}>Hi</p>"
        assert text_from_html(html) == text_from_html(html) == "Hi"
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 3 * 2**20
