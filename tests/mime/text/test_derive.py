"""The text part that is derived from HTML."""

import random
import re
from functools import partial
from html import escape
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mailsvc.mime.text.derive import text_from_html
from mailsvc.model.brand import Brand
from mailsvc.templating.library import Library
from tests.support import browser as chromium
from tests.support.waiting import reaches

URL = "https://example.com/r?t=abc&timestamp=17&region=eu&copy=1&amp;x=%20"


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<h1>Hi</h1><p>Tom &amp; Jerry<br>again</p>", "Hi\n\nTom & Jerry\nagain"),
        ('<a href="https://e.test/?a=1&amp;b=2">Pay</a>.', "Pay (https://e.test/?a=1&b=2)."),
        ('<a href="https://e.test/">https://e.test</a>', "https://e.test"),
        ('<a href="mailto:a@e.test">a@e.test</a> <a href="#top">Top</a>', "a@e.test Top"),
        ('<a href="https://e.test"><img alt="Shop"></a>', "Shop (https://e.test)"),
        ('<a href="https://e.test"><img src="cid:x"></a>', "https://e.test"),
        ("<title>T</title><style>p{}</style><script>x()</script>Hi", "Hi"),
        ('<div style="DISPLAY: none !important"><a href="x:y">Peek</a></div>Hi', "Hi"),
        ('<div style="max-height:0;overflow:hidden">Peek</div><p hidden>x</p>Hi', "Hi"),
        ("$19<sup>99</sup>, 1<sup>st</sup>, m<sup>2</sup>, 4<sup></sup>2", "$19^99, 1st, m2, 42"),
        ('<span class="preheader">Peek</span>Hi' + "&zwnj;&nbsp;" * 20, "Hi"),
        ('<div style="font-size:0;mso-hide:all;opacity:0.9">Hi</div>', "Hi"),
        ("<!--[if mso]>Old<![endif]--><!--[if !mso]><!-->New<!--<![endif]-->", "New"),
        ("<table><tr><td>Tea</td><td>3</td></tr><tr><td>Jam</td><td>4</td></tr>", "Tea 3\nJam 4"),
        ("<ol><li>One<li>Two</ol>", " 1. One\n 2. Two"),
        ("<pre>a\n  b</pre>", "a\n  b"),
        ('<?xml version="1.0" encoding="latin1"?><meta charset="gbk"><p>é語😀', "é語😀"),
        ("<html><body><p>Hi</p></body></html><p>Footer</p>", "Hi\n\nFooter"),
        ("<html><p>Hi</p></html>", "Hi"),
        ("<html><head><title>T</title></head>Hi</html>\n</html><p>Footer", "Hi\n\nFooter"),
        ("👨\u200d👩\u200d👧", "👨\u200d👩\u200d👧"),
        ('<p style="margin-left:99999999em">Hi', "Hi"),
        ("&amp;lt;b&amp;gt; &amp;times", "&lt;b&gt; &times"),
        ('<a href="x:?a&timestamp=1&region=2">Go</a>', "Go (x:?a&timestamp=1&region=2)"),
        ('<a href=" x:a\n/b c&nbsp;d ">Go</a>', "Go (x:a/b%20c%C2%A0d)"),
        ('<a href="x://e.test/a/">x://e.test/a</a>', "x://e.test/a (x://e.test/a/)"),
        ('请点<a href="x://e.test">x://e.test</a>继续', "请点 x://e.test 继续"),
        ('(<a href="x://e.test">x://e.test</a>).', "(x://e.test)."),
        ('<a href="x:1">A</a><a href="x:2">B</a>', "A (x:1) B (x:2)"),
        ('<a href="x:1">A <a href="x:2">B', "A (x:1) B (x:2)"),
        ('<a href="x:1"><p>A</p></a>B', "A (x:1)\n\nB"),
        ('<a href="x:1"><p>A</a> B</p>', "A (x:1) B"),
        ('<a href="x:1"><table><td><a href="x:2">A</a></table></a>', "A (x:2) (x:1)"),
        ('<map><area href="x:1" alt="Shop"></map>', "Shop (x:1)"),
        ("<ul><li>A<br>a<ol start=9><li>B<li>C</ol><li>D", " * A\n   a\n    9. B\n    10. C\n * D"),
        ('<ul style="list-style:none"><li>A<li>B</ul>', "A\nB"),
        ("<div>A</div><div>&nbsp;</div><div>B</div><div><br></div>C", "A\n\nB\n\nC"),
        ("<pre><b>a</b> <b>b</b>\n  <b>c</b></pre>", "a b\n  c"),
        ('<p style="white-space: pre-line">a\nb</p>c\nd', "a\nb\n\nc d"),
        ("<noscript><b>Hi</b> &amp; bye</noscript>", "Hi & bye"),
        ("<svg><title>T</title><path/></svg>A<svg/>B<svg><p>C", "AB\n\nC"),
        ('<body style="display:none">Hi', "Hi"),
        ("", ""),
        ("<!-- only -->", ""),
    ],
)
def test_the_text_is_what_a_reader_sees(html, text):
    assert text_from_html(html) == text


UNCLOSED = ["<a><b>", "<font>", "<ul>", "<ol><li>", "<div>", "<table><tr><td>", "<blockquote>"]


@pytest.mark.parametrize("tags", UNCLOSED)
def test_words_links_and_hiding_survive_tags_that_are_never_closed(tags):
    end = '<style>p{}</style><span hidden><b>Peek</b></span><a href="x:y">end</a>'
    words = text_from_html(f"{tags}word<br>" * 3000 + end).replace("1.", "").split()
    assert words == ["word"] * 3000 + ["end", "(x:y)"]


def test_nesting_past_the_deepest_that_is_tracked_loses_nothing():
    html = "<div>x" * 21_000 + '<p hidden>Peek</p><a href="x:y">end</a>'
    assert text_from_html(html).split() == ["x"] * 21_000 + ["end", "(x:y)"]


@pytest.mark.parametrize(
    "opening",
    [
        *(pytest.param(tags * 900, id=tags) for tags in (*UNCLOSED, "<ul><li>x")),
        pytest.param(f'<p><a href="x:{"y" * 5000}">', id="a link that browsers reopen"),
    ],
)
@pytest.mark.parametrize("line", ["x<br>", "<p>x"])
def test_the_text_grows_in_proportion_to_the_html(opening, line):
    html = opening + line * 3000
    text = text_from_html(html)
    assert text.split().count("x") >= 3000
    assert len(text) < 4 * len(html)


#: Names that HTML reads as characters even with no semicolon, and other things that look special.
AWKWARD = st.sampled_from(
    [
        *"&<>\"'%#;()",
        "&times",
        "&reg",
        "&copy=",
        "&not",
        "&amp;",
        "&#38;",
        "&lt;b&gt;",
        "<!--",
        "</a>",
    ]
)
PLACES = st.sampled_from(
    [
        "{}",
        "<p>{}",
        "<table><tr><td>{}</table>",
        "<pre>{}</pre>",
        "<h1><b>{}</h1>",
        "<font>" * 600 + "{}",
    ]
)


def strings(characters):
    return st.lists(AWKWARD | characters, min_size=1, max_size=12).map("".join)


#: With no spaces, controls or invisible padding, which a reader doesn't see as written.
WORDS = strings(st.characters(categories=["L", "M", "N", "P", "S"], exclude_characters="\u034f"))


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(WORDS, min_size=1, max_size=4).map(" ".join), WORDS, PLACES)
def test_any_text_and_any_url_survive(words, query, place):
    url = f"https://example.com/?{query}"
    link = f'<a href="{escape(url)}">'
    assert text_from_html(place.format(escape(words))) == words
    assert text_from_html(place.format(f"{link}{escape(words)}</a>")) == f"{words} ({url})"
    assert text_from_html(place.format(f"{link}{escape(url)}</a>")) == url
    assert text_from_html(place.format(f'{link}<img alt="{escape(words)}">')) == f"{words} ({url})"


@settings(derandomize=True, database=None, deadline=None)
@given(strings(st.sampled_from([*" \x08\x0b\x1c\x85\xa0\u2028\u3000", "\u200b" * 3])))
def test_a_url_with_spaces_or_invisible_characters_stays_one_word_and_the_same_address(path):
    url = f"https://example.com/{path}/x"
    (written,) = text_from_html(f'<a href="{escape(url)}"></a>').split()
    assert unquote(written) == unquote(url)


@pytest.mark.parametrize("source", ["html", "template"])
async def test_a_link_arrives_exact_in_both_parts(api, mail, smtp, source):
    body = {"html": f'<a href="{escape(URL)}">Reset</a>'}
    if source == "template":
        saved = await api.put("/templates/reset", json={"html": '<a href="{{ url }}">Reset</a>'})
        saved.raise_for_status()
        body = {"template": {"id": "reset", "variables": {"url": URL}}}
    sent = await api.post("/emails", json={"to": "ada@example.com", "subject": "Hi", **body})
    await reaches(mail, sent.json()["id"], "sent")
    message = smtp.messages[0].parsed
    assert message.get_body(["plain"]).get_content().strip() == f"Reset ({URL})"
    assert escape(URL) in message.get_body(["html"]).get_content()


BUILT_IN = (
    *("password_reset", "verify_email", "magic_link", "invitation", "two_factor_otp"),
    *("email_change_notice", "notification", "digest"),
)
#: End tags that are left out or misplaced, and the ways to hide things.
UNTIDY = (
    "<p hidden>a<p>b<div>c</div>d</p>e",
    "<ul><li hidden>a<ul><li>b</ul>c<li>d</ul><dl><dt hidden>e<dd>f</dl>",
    "<table><tr><td hidden><div>a<td>b<tr hidden><td>c<tr><td>d</div>e</table>f",
    "<div hidden><table><tr><td></div>a</table>b</div>c",
    "<div><span hidden>a</div>b<h1 hidden>c</h2>d<b hidden><p>e</b>f",
    "<table><tr><td hidden><table><tr><td>a</td></tr></table>b</td><td>c</table>",
    '<div style="visibility:hidden">a<p style="visibility:visible">b</p></div>c',
    '<p style="display:none;display:block">a<p hidden style="display:block">b<img hidden>c',
    'a<span style="display:block">b</span>c<wbr>d</br>e<template><p>f</template>g',
    "<style>/* .d{display:none} */ .a, .b{display:none} p .d{color:red}"
    "@media (max-width:400px){.a{display:block} .d{display:none}} .c{display:none}"
    "@media (min-width:400px){.b{display:block}}</style>"
    "<p class=a>a<p class=b>b<p class='x c'>c<p class=d>d",
)


async def shown(documents, page):
    """Each document's `innerText` and links. Capitals that come from a style are left out."""
    seen = []
    for html in documents:
        await page.set_content(html)
        await page.add_style_tag(content="* { text-transform: none !important }")
        links = await page.evaluate("[...document.links].map(a => a.getAttribute('href'))")
        seen.append((await page.evaluate("document.body.innerText"), links))
    return seen


def lines(text):
    return [line.split() for line in text.splitlines() if line.strip()]


async def test_the_text_has_the_lines_and_links_that_chromium_shows():
    if not chromium.program():
        pytest.skip(chromium.INSTALL)
    documents, library = [f"<!DOCTYPE html>{html}" for html in UNTIDY], Library(None)
    try:
        for name in BUILT_IN:
            variables = library.example_variables(name) | {"url": URL}
            for locale in ("en", "ja"):
                mail = await library.render(
                    name, variables, locale=locale, timezone="UTC", brand=Brand("Acme")
                )
                documents.append(mail.html)
    finally:
        await library.close()
    with chromium.Browser() as browser:
        seen = await browser.run(None, partial(shown, documents))
    assert any(URL in links for _, links in seen)
    for html, (inner_text, links) in zip(documents, seen, strict=True):
        text = text_from_html(html)
        for link in links:
            assert re.search(rf"(?<![^\s(]){re.escape(link)}(?![^\s)])", text)
            text = text.replace(f" ({link})", "")
        assert lines(text.replace(" * ", "")) == lines(inner_text)


def test_odd_html_gives_storable_text():
    pieces = (
        *'<>&"\0\x08\ud83d\uffff',
        *("<td>", "</td>", "<li value=x>", "<ol>", "</ul>", "<a href='&#8;x'>", "</a>", "<table>"),
        *(
            "<img alt='&#1;'>",
            "&#xd800;",
            "&#11;",
            "<o:p>",
            *(
                "<noscript>",
                "</noscript>",
                "<svg>",
                "<p hidden>",
                "</p>",
                "<tr>",
                "</table>",
                "<pre>",
            ),
            "<![if x]>",
            "<?x",
            "<p \x01=1 {a}b=2>",
        ),
    )
    rng = random.Random(1)
    for _ in range(2000):
        assert b"\0" not in text_from_html("".join(rng.choices(pieces, k=12))).encode()


def test_any_order_of_start_and_end_tags_gives_text():
    names = [
        "html",
        "head",
        "body",
        "p",
        "a",
        "b",
        "li",
        "ol",
        "table",
        "tr",
        "td",
        "br",
        "img",
        "svg",
        "template",
        "pre",
        "h1",
        "option",
    ]
    tags = [form.format(name) for name in names for form in ("<{}>", "</{}>", "<{}/>")]
    chance = random.Random(1)
    for _ in range(2000):
        html = "".join(chance.choices(tags, k=chance.randint(1, 8)))
        assert text_from_html("Hi" + html) == "Hi", html
