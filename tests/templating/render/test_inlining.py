"""HTML from email designers, with and without CSS inlining."""

import re

import pytest

pytestmark = pytest.mark.asyncio(loop_scope="module")

CONDITIONS = [
    "<!--[if gte mso 9]><xml><o:AllowPNG/></xml><![endif]-->",
    '<!--[if mso | IE]><table><tr><td width="600"><![endif]-->',
    "<!--[if !mso]><!--><i>a</i><!--<![endif]-->",
    "<!--[if !mso]><!-- --><i>b</i><!--<![endif]-->",
    "<![if !mso]><i>c</i><![endif]>",
]
CSS = "p{color:red}@media (max-width:600px){#menu a{width:100%}}@media print{#top{margin:0}}"
EXPORT = (
    f"<!DOCTYPE html>\n<html><head><style>{CSS}</style></head>"
    f"<body>{''.join(CONDITIONS)}<p>Hi</p></body></html>\n"
)


async def test_an_export_passes_through_unchanged(bench):
    assert await bench.html(EXPORT) == EXPORT


async def test_minified_css_and_real_comments_are_told_apart(bench):
    assert await bench.html(EXPORT + "{# a #}{#b#}{#old {{ c }} #}") == EXPORT
    assert await bench.html("{% raw %}" + EXPORT + "{% endraw %}") == EXPORT
    assert await bench.html(CSS) == CSS


async def test_inlining_keeps_media_queries_and_conditions(bench):
    html = await bench.html(EXPORT, inline_css=True)
    assert '<p style="color: red;">Hi</p>' in html
    assert CSS in html
    assert "".join(CONDITIONS) in html


async def test_inlining_comes_after_loops(bench):
    source = (
        "<style>td{color:red}</style>"
        "<table>{% for n in (1, 2) if n > 0 %}<tr><td>{{ n }}</td></tr>{% endfor %}</table>"
    )
    assert (await bench.html(source, inline_css=True)).count('<td style="color: red;">') == 2


async def test_inlining_loads_no_stylesheet(bench, tmp_path):
    sheet = tmp_path / "site.css"
    sheet.write_text("p{color:teal}")
    source = f'<link rel="stylesheet" href="{sheet}"><style>@import "{sheet}";</style><p>Hi</p>'
    html = await bench.html(source, inline_css=True)
    assert "<p>Hi</p>" in html
    assert f'href="{sheet}"' in html


@pytest.mark.parametrize("important", ["!important", " ! IMPORTANT "])
async def test_a_dark_mode_rule_can_beat_an_important_one_that_was_inlined(bench, important):
    css = (
        f"p{{color:#000{important}}}"
        "@media (prefers-color-scheme:dark){p{color:#fff !important}}"
    )
    html = await bench.html(f"<style>{css}</style><p>Hi</p>", inline_css=True)
    assert '<p style="color: #000;">' in html
    assert f"<style>{css}</style>" in html


async def test_an_important_rule_still_wins_where_the_style_element_is_dropped(bench):
    source = (
        "<style>p{margin-top:1px !important;color:red !important} #a{color:blue}</style>"
        '<p id="a" style="margin:3px;top:0 !important;background:url(a;b)">Hi !important'
    )
    html = await bench.html(source, inline_css=True)
    declarations = re.search('style="(.*?);"', html)[1].replace(": ", ":")
    assert declarations.endswith(";margin-top:1px;color:red")
    assert "top:0 !important" in declarations
    assert "url(a;b)" in declarations
    assert "blue" not in declarations
    assert "Hi !important" in html


async def test_a_style_element_for_dark_mode_is_not_inlined(bench):
    style = '<style media="(prefers-color-scheme: dark)">p{color:#fff !important}</style>'
    html = await bench.html(f"{style}<p>Hi</p>", inline_css=True)
    assert style in html
    assert "<p>Hi</p>" in html


@pytest.mark.parametrize(
    "start",
    [
        "<!doctype html>",
        '<!DOCTYPE html PUBLIC "-//W3C//DTD XHTML 1.0 Transitional//EN"\n "xhtml1.dtd">',
        '<?xml version="1.0"?>\n<!-- a -->\n<!DOCTYPE HTML PUBLIC "-//W3C//DTD HTML 4.01//EN">',
        "",
    ],
)
async def test_inlining_keeps_the_doctype(bench, start):
    html = await bench.html(f"{start}<html><style>p{{top:0}}</style><p>Hi", inline_css=True)
    assert html.startswith(f"{start}<html>")
    assert '<p style="top: 0;">' in html
