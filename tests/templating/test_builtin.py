"""The templates that ship with mailsvc."""

import itertools
import re

import pytest

from mailsvc.model.brand import DARK_CARD, LIGHT_CARD, Brand, contrast, palette
from mailsvc.model.errors import InvalidRequestError
from mailsvc.templating.source import TemplateSource

pytestmark = pytest.mark.asyncio(loop_scope="module")

URL = "https://example.com/?a=1&b=2"
LEAST = {
    "password_reset": {"url": URL},
    "verify_email": {"url": URL},
    "magic_link": {"url": URL},
    "invitation": {"url": URL},
    "two_factor_otp": {"code": "042913"},
    "email_change_notice": {},
    "notification": {"title": "Hello"},
    "digest": {"items": [{"topic": "a", "title": "Hello"}]},
}
LOCALES = ("en", "de", "es", "fr", "ja", "pt", "zh-CN")


@pytest.mark.parametrize("name", LEAST)
async def test_each_needs_little_and_speaks_every_language(bench, name):
    example = bench.library.example_variables(name)
    nulls = dict.fromkeys(example) | LEAST[name]
    for variables, brand in ((LEAST[name], Brand()), (nulls, Brand()), (example, Brand("Acme"))):
        mails = [await bench.named(name, variables, locale=each, brand=brand) for each in LOCALES]
        for locale, mail in zip(LOCALES, mails, strict=True):
            assert f'<html lang="{locale}"' in mail.html
            assert ("Acme" in mail.html) == ("Acme" in mail.text) == bool(brand.name)
            assert mail.subject and "  " not in mail.subject
            assert not re.search(r"None|<|\n\n\n|^\s", mail.text)
            for key in {"url", "code"} & LEAST[name].keys():
                assert variables[key] in mail.text
                assert variables[key].replace("&", "&amp;") in mail.html
    assert len({mail.text for mail in mails}) == len(LOCALES)


async def test_those_with_a_secret_are_sensitive_urgent_and_short_lived(bench):
    mails = {name: await bench.named(name, variables) for name, variables in LEAST.items()}
    secret = {name: (m.priority, m.expires_in) for name, m in mails.items() if m.sensitive}
    assert secret == {
        **dict.fromkeys(
            ("password_reset", "verify_email", "magic_link", "invitation"), ("high", "1h")
        ),
        "two_factor_otp": ("high", "10m"),
    }
    assert "042913" not in mails["two_factor_otp"].subject


@pytest.mark.parametrize("locale", LOCALES)
async def test_whatever_callers_write_stays_text(bench, locale):
    odd = '"><x>&'
    item = dict.fromkeys(("topic", "title", "body", "url", "severity"), odd)
    names = ("name", "inviter", "team", "code", "new_email", "unsubscribe_url", "preferences_url")
    variables = item | dict.fromkeys(names, odd) | {"items": [item]}
    for name in LEAST:
        mail = await bench.named(name, variables, locale=locale, brand=Brand(odd, odd))
        assert "<x>" not in mail.html
        assert "&amp;amp;" not in mail.html and "&amp;lt;" not in mail.html
        assert odd in mail.text


async def test_a_notification_keeps_line_breaks_and_leaves_out_absent_links(bench):
    variables = {"title": "T", "body": "one\ntwo", "url": None, "unsubscribe_url": None}
    mail = await bench.named("notification", variables)
    assert (mail.subject, mail.text) == ("T", "T\n\none\ntwo\n")
    assert "one<br>\ntwo" in mail.html
    assert "<a " not in mail.html


async def test_a_digest_groups_by_topic_and_counts_the_rest(bench):
    items = [
        {"topic": topic, "title": f"item{n}", "created_at": "2027-01-04T23:30:00Z"}
        for n, topic in enumerate(["mentions", "billing", "mentions"])
    ]
    mail = await bench.named("digest", {"items": items, "total": 10_000}, timezone="Asia/Tokyo")
    assert mail.subject == "10,000 new notifications"
    for part in (mail.text, mail.html.partition("<h1")[2]):
        order = re.findall(r"mentions|billing|item\d", part)
        assert order == ["mentions", "item0", "item2", "billing", "item1"]
        assert "And 9,997 more" in part
        assert "Jan 5, 2027, 8:30" in part
    assert "more" not in (await bench.named("digest", {"items": items, "total": 3})).text


async def test_the_layout_can_be_extended_and_hides_no_variable(bench):
    body = '{% extends "mailsvc_layout" %}{% block content %}{{ brand }}{% endblock %}'
    bench.library.load([TemplateSource("t", html=body, text=body)])
    mail = await bench.named("t", {"brand": "theirs"}, brand=Brand("Acme"))
    assert mail.text == "theirs\n\n---\nAcme\n"
    assert "theirs" in mail.html


OURS = Brand("Acme", "https://acme.example/logo.png", "#aa0000")


@pytest.mark.parametrize("name", LEAST)
async def test_a_callers_brand_gives_the_mail_that_the_same_settings_would(bench, name):
    theirs = {"name": "Zenith", "logo_url": "https://zenith.example/z.png", "color": "#0A7"}
    as_settings = Brand("Zenith", theirs["logo_url"], "#00aa77")
    for locale in LOCALES:
        mail = await bench.named(name, LEAST[name] | {"brand": theirs}, locale=locale, brand=OURS)
        assert mail == await bench.named(name, LEAST[name], locale=locale, brand=as_settings)
        assert "Zenith" in mail.text


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ({"color": "#00aa77", "name": None}, Brand("Acme", OURS.logo_url, "#00aa77")),
        ({"name": "Zenith"}, Brand("Zenith", "", OURS.color)),
        ("Zenith", Brand("Zenith", "", OURS.color)),
        ({"name": "Acme"}, OURS),
        ({"logo_url": ""}, Brand("Acme", "", OURS.color)),
        (None, OURS),
    ],
)
async def test_the_settings_fill_in_a_brand_but_never_with_anothers_logo(bench, given, shown):
    mail = await bench.named("magic_link", {"url": URL, "brand": given}, brand=OURS)
    assert mail == await bench.named("magic_link", {"url": URL}, brand=shown)


async def test_a_callers_brand_reaches_the_layout_and_imports_and_not_the_next_mail(bench):
    body = (
        '{% extends "mailsvc_layout" %}{% import "sign" as s %}'
        "{% block content %}{{ brand.name }} {{ s.by() }}{% endblock %}"
    )
    sign = "{% macro by() %}{{ brand.name }}{% endmacro %}"
    bench.library.load([TemplateSource("t", text=body), TemplateSource("sign", text=sign)])
    mail = await bench.named("t", {"brand": {"name": "Zenith"}}, brand=OURS)
    assert mail.text == "Zenith Zenith\n\n---\nZenith\n"
    assert (await bench.named("t", brand=OURS)).text == "Acme Acme\n\n---\nAcme\n"


@pytest.mark.parametrize(
    ("key", "value"), [("color", "red;x:y"), ("logo_url", "logo.png"), ("name", ["a"])]
)
async def test_a_brand_that_cannot_be_shown_is_refused_only_where_it_would_be(bench, key, value):
    variables = {"url": URL, "brand": {key: value}}
    with pytest.raises(InvalidRequestError, match=f"variable 'brand.{key}' must be"):
        await bench.named("magic_link", variables)
    assert await bench.text("{{ brand." + key + " }}", variables) == str(value)


@pytest.mark.parametrize(
    "data",
    [
        "Zenith",
        {"name": "Zenith", "id": 3},
        {"name": "Zenith", "color": "red"},
        {"name": {"en": "Zenith"}},
        {"logo_url": "/zenith.png"},
    ],
)
async def test_a_brand_that_is_the_templates_own_data_leaves_the_layout_alone(bench, data):
    body = '{% extends "mailsvc_layout" %}{% block content %}Back in stock{% endblock %}'
    bench.library.load([TemplateSource("t", html=body, text=body)])
    assert await bench.named("t", {"brand": data}, brand=OURS) == await bench.named("t", brand=OURS)


async def test_a_digest_heads_a_topic_with_its_title_if_it_has_one(bench):
    items = [
        {"topic": "cmt_v2", "topic_title": "Comments_2.0", "title": "a"},
        {"topic": "new_bill", "topic_title": None, "title": "b"},
    ]
    mail = await bench.named("digest", {"items": items})
    assert re.findall("== (.*) ==", mail.text) == ["Comments_2.0", "new bill"]
    assert re.findall(">([^<]*)</h2>", mail.html) == ["Comments_2.0", "new bill"]


async def test_a_links_lifetime_is_exact_or_refused(bench):
    mail = await bench.named("magic_link", {"url": URL, "valid_minutes": "1.5"})
    assert "valid for 90 seconds" in mail.text
    with pytest.raises(InvalidRequestError, match="variable 'valid_minutes'"):
        await bench.named("magic_link", {"url": URL, "valid_minutes": "15 minutes"})


async def test_buttons_and_links_are_legible_in_any_brand_colour():
    assert contrast("#000000", "#ffffff") == pytest.approx(21)
    for channels in itertools.product(range(0, 256, 51), repeat=3):
        colors = palette("#" + bytes(channels).hex())
        assert contrast(colors.button, colors.button_text) >= 4.5
        assert contrast(colors.dark_button, colors.dark_button_text) >= 4.5
        assert contrast(colors.link, LIGHT_CARD) >= 4.5
        assert contrast(colors.dark_link, DARK_CARD) >= 4.5
