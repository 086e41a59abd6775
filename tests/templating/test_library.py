"""Choosing, checking and rendering templates."""

from dataclasses import dataclass
from enum import Enum
from uuid import UUID

import pytest
from markupsafe import Markup

from mailsvc.model.brand import Brand
from mailsvc.model.errors import InvalidRequestError, NotFoundError
from mailsvc.templating.source import Rendered
from mailsvc.templating.source import TemplateSource as Source

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_only_html_is_escaped(bench):
    bench.library.load([Source("t", subject="{{ a }}", html="{{ a }}", text="{{ a }}\n")])
    assert await bench.named("t", {"a": "Tom & Jerry's"}) == Rendered(
        "Tom & Jerry's", "Tom &amp; Jerry&#39;s", "Tom & Jerry's\n"
    )


async def test_a_variable_stays_text(bench):
    assert await bench.text("{{ a }}", {"a": "{{ 7*7 }}"}) == "{{ 7*7 }}"
    assert await bench.html("{{ a }}", {"a": Markup("<b>")}) == "&lt;b&gt;"
    assert await bench.text("{{ a }}", {"a": "x\0\ud83d"}) == "x\ufffd"


async def test_a_subject_is_one_line(bench):
    bench.library.load([Source("t", subject="{{ a }}\n", text="")])
    assert (await bench.named("t", {"a": "Hi\r\nBcc: x"})).subject == "Hi Bcc: x"


async def test_a_blank_body_beside_a_real_one_is_left_out(bench):
    bench.library.load([Source("t", html=" \n", text="a"), Source("u", html="a", text="")])
    assert await bench.named("t") == Rendered(text="a")
    assert await bench.named("u") == Rendered(html="a", derived_text="a")


async def test_null_prints_nothing_and_a_key_beats_a_method(bench):
    variables = {"a": None, "order": {"items": [1, 2]}}
    assert await bench.text("[{{ a }}]{{ order.items | sum }}", variables) == "[]3"


async def test_python_values_arrive_as_plain_data(bench):
    @dataclass
    class Line:
        id: UUID
        size: Enum

    line = Line(UUID(int=1), Enum("Size", {"L": "large"}).L)
    text = await bench.text(
        "{{ a[0].size }} {{ a[0].id[-2:] }} {{ n }}", {"a": (line,), "n": 2**70}
    )
    assert text == f"large 01 {2**70}"
    with pytest.raises(InvalidRequestError, match="variable 'a' holds a value of type object"):
        await bench.text("", {"a": [object()]})
    endless = []
    endless.append(endless)
    with pytest.raises(InvalidRequestError, match="variable 'a' is nested more than 64 deep"):
        await bench.text("", {"a": endless})


async def test_an_unknown_template_is_not_found(bench):
    with pytest.raises(NotFoundError, match="no template named 'nope'"):
        await bench.named("nope")


@pytest.mark.parametrize(
    ("locale", "text"), [("es_mx", "mx"), ("es-AR", "es"), ("fr", "default"), (None, "default")]
)
async def test_the_nearest_locale_is_chosen(bench, locale, text):
    variants = {"": "default", "es": "es", "es-MX": "mx"}
    bench.library.load([Source("t", key, text=value) for key, value in variants.items()])
    assert (await bench.named("t", locale=locale)).text == text


async def test_with_no_default_english_stands_in_or_the_locales_are_named(bench):
    bench.library.load([Source("t", "es", text="es"), Source("u", "en", text="en")])
    assert (await bench.named("u", locale="fr")).text == "en"
    with pytest.raises(InvalidRequestError, match="none for fr; its locales are es"):
        await bench.named("t", locale="fr")


async def test_an_override_hides_a_built_in_but_keeps_its_protection(bench):
    bench.library.load([Source("two_factor_otp", text="{{ pin }}")])
    assert await bench.named("two_factor_otp", {"pin": 1}, locale="es") == Rendered(
        "Tu código de verificación", None, "1", True, "high", "10m"
    )
    assert [origin for origin, _ in bench.library.variants("two_factor_otp")] == ["api"]

    bench.library.load([Source("two_factor_otp", text="", sensitive=False, expires_in="2m")])
    own = await bench.named("two_factor_otp")
    assert (own.sensitive, own.priority, own.expires_in) == (False, "high", "2m")


async def test_one_added_locale_leaves_the_others_built_in(bench):
    bench.library.load([Source("magic_link", "fr", subject="Lien", text="{{ url }}")])
    assert (await bench.named("magic_link", {"url": "u"})).subject == "Your sign-in link"
    assert [(origin, each.locale) for origin, each in bench.library.variants("magic_link")] == [
        ("built-in", ""),
        ("built-in", "de"),
        ("built-in", "es"),
        ("api", "fr"),
        ("built-in", "ja"),
        ("built-in", "pt"),
        ("built-in", "zh-CN"),
    ]


async def test_layouts_and_includes_follow_the_part_the_locale_and_edits(bench):
    body = '{% extends "frame" %}{% block b %}{{ a }}{% endblock %}'
    frame = '{% block b %}{% endblock %}|{% include "sign.txt" %}'
    sources = [
        Source("t", html=body, text=body),
        Source("frame", html=f"<p>{frame}</p>", text=frame),
        Source("sign", text="Bye {{ a }}"),
    ]
    bench.library.load(sources)
    mail = await bench.named("t", {"a": "<"}, locale="es")
    assert (mail.html, mail.text) == ("<p>&lt;|Bye &lt;</p>", "<|Bye <")
    bench.library.load([*sources, Source("sign", "es", text="Adiós")])
    assert (await bench.named("t", {"a": "<"}, locale="es")).text == "<|Adiós"


async def test_nothing_carries_over_from_one_render_to_the_next(bench):
    bench.library.load([Source("state", text="{% set seen = [] %}")])
    source = (
        '{% import "state" as s %}{{ s.seen.append(a) }}{{ s.seen | join }}'
        "{{ brand.name }}{{ brand.update(name=a) }}"
    )
    assert [await bench.text(source, {"a": a}) for a in "xy"] == ["x", "y"]


async def test_a_draft_is_rendered_as_if_saved_and_is_not_kept(bench):
    bench.library.load([Source("t", subject="old", text="saved")])
    assert await bench.named("t", draft=Source("t", text="draft")) == Rendered(text="draft")
    assert (await bench.named("t")).text == "saved"


async def test_a_callers_variables_win_over_those_provided(bench):
    source = "{{ brand }} {{ mailsvc.brand.name }} {{ locale }}"
    assert await bench.text(source, {"brand": "x"}, brand=Brand("Acme"), locale="de") == "x Acme de"


async def test_every_missing_required_variable_is_named(bench):
    bench.library.load([Source("t", text="", required=("a", "b", "user.name", "zero"))])
    with pytest.raises(InvalidRequestError) as caught:
        await bench.named("t", {"b": None, "user": {}, "zero": 0})
    assert str(caught.value) == "template 't': required variables 'a', 'b', 'user.name' are missing"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("a\n{{ nope }}", "template 't', text, line 2: variable 'nope' is missing"),
        ("{% if nope %}{% endif %}", "variable 'nope' is missing"),
        ("{{ user.name }}", "variable 'user.name' is missing"),
        ("{{ user['name'].first }}", "user['name']"),
        ("{{ user.items }}", "variable 'user.items' is missing"),
        ("{{ nope | date }}", "variable 'nope' is missing"),
        ("{{ nope | currency('EUR') }}", "variable 'nope' is missing"),
        ("{{ [nope] }}", "variable 'nope' is missing"),
        ("{{ nope | tojson }}", "variable 'nope' is missing"),
        ("{{ user[pin] }}", "a key or index that is looked up here is missing"),
        ("{{ pin + 1 }}", "can only concatenate str"),
        ("{{ range(**user) }}", "line 1"),
        ("{{ pin | date }}", "the date filter needs a value like"),
        ("{{ pin | number }}", "the number filter needs a number"),
        ("{{ 1 | number(locale=pin) }}", "locale must be written like"),
        ("{{ [].index(pin) }}", "ValueError"),
        ("{{ [1] | map(pin) | list }}", "No filter named"),
        ("{{ user | attr(pin) }}", "is missing"),
        ("{{ 1 / 0 }}", "division by zero"),
        ("{% include pin %}", "there is no template of that name"),
        ("{% include 'gone' %}", "there is no template 'gone'"),
        ("{% include 'inner' %}", "text, in template 'inner', text, line 3: variable 'deep'"),
        ("{{ pin.__class__ }}", "may not use that attribute"),
        ("{{ '{0.__class__}'.format(pin) }}", "may not use that attribute"),
    ],
)
async def test_a_mistake_is_placed_and_shows_no_value(bench, source, message):
    bench.library.load([Source("inner", text="\n\n{{ deep }}")])
    with pytest.raises(InvalidRequestError) as caught:
        await bench.text(source, {"pin": "hunter2", "user": {"hunter2x": "hunter2"}})
    assert message in str(caught.value)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (Source("t", "es", html="a\nb\n{% if %}"), r"template 't' \(es\), html, line 3: syntax"),
        (Source("t", subject="{{ a | nope }}"), "subject, line 1: .*No filter named 'nope'"),
        (Source("t", text="{{" + "(" * 5000 + "}}"), "nested too deeply"),
        (Source("t", text="x" * 6_000_000), "text: over the limit of 5 MB"),
        (Source("t", text="", priority="urgent"), "^priority: 'urgent'"),
        (Source("t", text="", expires_in="soon"), "^expires_in: 'soon'"),
        (Source("../t", text=""), "^name: "),
        (Source("t"), "give it html, text or a subject"),
    ],
)
async def test_a_broken_template_is_refused_before_it_is_saved(bench, source, message):
    with pytest.raises(InvalidRequestError, match=message):
        await bench.library.check(source)


async def test_a_template_may_be_saved_before_its_layout(bench):
    assert await bench.library.check(Source("t", html='{% extends "later" %}')) is None


async def test_guessed_variables_are_enough_for_a_preview(bench):
    text = (
        "{% set n = 1 %}{{ user.name.upper() }} {{ due | date }} {{ brand.name }}{{ n }}"
        "{% for line in order.items %}{{ line.price | currency(currency) }}{{ loop.index }}"
        "{{ line.count * 2 }}{% endfor %}{% include 'foot' %}"
    )
    bench.library.load([Source("t", text=text), Source("foot", text="{{ help_url }}")])
    example = bench.library.example_variables("t")
    assert example.keys() == {"user", "due", "order", "currency", "help_url"}
    assert (await bench.named("t", example)).text == (
        "[NAME] Jan 4, 2027 1€1,234.5014https://example.com/"
    )
