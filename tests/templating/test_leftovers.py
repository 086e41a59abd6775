"""What editors and other template languages leave in a template."""

import pytest

from mailsvc.model.errors import InvalidRequestError
from mailsvc.templating.catalog import builtin_entries
from mailsvc.templating.library import Library
from mailsvc.templating.source import TemplateSource as Source

pytestmark = pytest.mark.asyncio(loop_scope="module")

#: Three lines, with the kinds of tag that Jinja's lexer trims or skips.
BEFORE = "{# a\r\n#}{% raw %}{{#if}}{% endraw %} {{ 1 -}}\n  {{- 2 }}<p>\n"
DEAD_LINK = '<a href="https://example.com/?t=%7B%7Btoken%7D%7D">'


@pytest.mark.parametrize(
    ("written", "cause", "mend"),
    [
        (DEAD_LINK, "braces are broken", "{{ token }}"),
        ("%7b%7b%20user.id%20%7d%7d", "braces are broken", "{{ user.id }}"),
        ("%257B%257Btoken%257D%257D", "braces are broken", "{{ token }}"),
        ("%7B%25%20if%20a%20%25%7D", "braces are broken", "{% if a %}"),
        ("%7B% endif %%7D", "braces are broken", "{% endif %}"),
        ("&#123;&#123; name &#125;&#125;", "braces are broken", "{{ name }}"),
        ("&lbrace;&lbrace;name&rbrace;&rbrace;", "braces are broken", "{{ name }}"),
        ('{<span lang="en">{name}</span>}', "braces are broken", "{{ name }}"),
        ("{\u200b{name}}", "braces are broken", "{{ name }}"),
        ("{name}}", "braces are broken", "{{ name }}"),
        ('<a href="{url}">', "braces are broken", "{{ url }}"),
        ('<!--[if mso]><v:rect href="%7B%7Burl%7D%7D"><![endif]-->', "broken", "{{ url }}"),
        ("{{%20token%20}}", "URL escapes", "{{ token }}"),
        ("{{&nbsp;name&nbsp;}}", "HTML entities", "{{ name }}"),
        ("{% if a &gt; 1 %}{% endif %}", "HTML entities", "{% if a > 1 %}"),
        ("{{ a | default(&quot;b&quot;) }}", "HTML entities", '{{ a | default("b") }}'),
        ("{{ a | default(“b”) }}", "curly quotes", '{{ a | default("b") }}'),
        ("{{ a | default(‘b’) }}", "curly quotes", "{{ a | default('b') }}"),
        ("{{ na\u200bme }}", "invisible character", "{{ name }}"),
        ('{{ <span style="color:red">name</span> }}', "HTML tags", "{{ name }}"),
        ("{{ name }</b>}", "HTML tags", "{{ name }}"),
        ("{{ first<wbr>name }}", "HTML tags", "{{ firstname }}"),
        ('{{ a | default("R&amp;D") }}', "would see &amp;", "'R&D'"),
        ('<a href=3D"https://example.com/">', "quoted-printable", "decoded HTML"),
        ("{{#each rows}}{{/each}}", "Handlebars", "{% for item in rows %}"),
        ("{{#if paid}}a{{else}}b{{/if}}", "Handlebars", "{% if paid %}"),
        ("{{#unless paid}}", "Handlebars", "{% if not paid %}"),
        ("{{#rows}}", "Mustache", "{% for item in rows %}"),
        ("{{^rows}}", "Mustache", "{% if not rows %}"),
        ("{{{body}}}", "Mustache", "{{ body | safe }}"),
        ("{{& body}}", "Mustache", "{{ body | safe }}"),
        ("{{> footer}}", "Mustache", '{% include "footer" %}'),
        ("{{! note }}", "Mustache", "{# … #}"),
        ("{% if a %}{{else}}{% endif %}", "Handlebars", "{% else %}"),
        ("{{formatDate due}}", "Handlebars helper", "{{ due | date }}"),
        ("{{ first name }}", "name with a space", "{{ first_name }}"),
        ("{{ .User.Name }}", "Go", "{{ User.Name }}"),
        ("{{if .Paid}}a{{end}}", "Go", "{% if Paid %}"),
        ("{{range .Rows}}{{end}}", "Go", "{% for item in Rows %}"),
        ('{{ name | default: "you" }}', "Liquid", "default(…)"),
        ('{{ due|date:"Y-m-d" }}', "Django", "date('d MMM y')"),
        ("{% assign a = 1 %}", "Liquid", "{% set a = … %}"),
        ("{% if a %}{% elsif b %}{% endif %}", "Liquid", "{% elif … %}"),
        ("{{ a | upcase }}", "Liquid", "upper"),
        ("{% if a %}{{ a | upcase }}{% endif %}", "Liquid", "upper"),
        ("{% for a in b %}{{ forloop.index }}{% endfor %}", "Liquid", "loop.index"),
        ("{% if a && b %}{% endif %}", "JavaScript", "and, or"),
        ("{{ $name }}", "Blade", "{{ name }}"),
        ("Hi *|FNAME|*", "Mailchimp", "{{ fname }}"),
        ("*|IF:PAID|*", "Mailchimp", "{% if … %}"),
        ('<a href="*%7CUNSUB%7C*">', "Mailchimp", "{{ unsub }}"),
        ("<%= @user.name %>", "ERB", "{{ user.name }}"),
        ("${user.name}", "JavaScript", "{{ user.name }}"),
        ("%recipient.first%", "Mailgun", "{{ first }}"),
        ("%%FirstName%%", "Marketing Cloud", "{{ FirstName }}"),
        ("{{ a | date('dd/mm/yyyy') }}", "date pattern", "the month is MM"),
        ("{{ a | date('d&nbsp;MMM') }}", "date pattern", "the character itself"),
        ("{{ a | time('HH:MM') }}", "date pattern", "minutes are mm"),
        ("{{ a | date(format='dddd, MMMM D') }}", "date pattern", "EEEE"),
        ("{{ a | date('02 Jan 2006') }}", "date pattern", "d MMM y"),
    ],
)
async def test_a_leftover_is_refused_with_its_line_and_the_mend(bench, written, cause, mend):
    with pytest.raises(InvalidRequestError) as caught:
        await bench.library.check(Source("t", html=f"{BEFORE}{written}\n</p>"))
    message = str(caught.value)
    assert message.startswith("template 't', html, line 4: ")
    assert cause in message
    assert mend in message.partition("; ")[2]


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("{% raw %}*|FNAME|* %7B%7Ba%7D%7D {{#if}}{% endraw %}", "*|FNAME|* %7B%7Ba%7D%7D {{#if}}"),
        ('{{ "*|FNAME|*" }}{# {{#each}} *|A|* #}', "*|FNAME|*"),
        ("{{\u00a0a\u00a0}} “{{ a }}”&nbsp;${{ a }}", "1 “1”&nbsp;$1"),
        ('{{ b | default("“it’s”") }}', "“it’s”"),
        ('{{ b | default("&nbsp;") | safe }}{{ "x&amp;" | replace("&amp;", "") }}', "&nbsp;x"),
        ("{{ {'k': {'l': a}}.k.l }} {{ 0<a<2 }} {{ 7 %20 }} {{ [a, 2][:1] | join }}", "1 True 7 1"),
        ("{% for end in [a] %}{{ end }}{% endfor %}", "1"),
        (
            "{{ '2027-01-04T09:05' | datetime(\"EEE d MMM y 'at' H:mm\") }}",
            "Mon 4 Jan 2027 at 9:05",
        ),
        ("<style>@media print{a{top:0}}@media x{#b{width:100%}}</style>", None),
        ('<script type="application/ld+json">{"a":{"b":{}}}</script>', None),
        ('<a href="/?q=%7B%22a%22%3A%7B%22b%22%3A1%7D%7D&k={keyword}&e=%E2%80%99">', None),
        ("<code>${name} &#123;&#123; name &#125;&#125;</code><!-- was *|FNAME|* -->", None),
        ("<kbd>${a}</kbd><samp>${a}</samp><tt>${a}</tt><textarea>${a}</textarea>", None),
        ("x^{y_{i}} or function f() { return {a}}", None),
        ('<a href="/view?style=3D">', None),
        ("GET /users/{id} needs ${HOME} or %APPDATA%; 10%% or 20%% off | *new* | *", None),
        ('<a href="%unsubscribe_url%"><%asm_group_unsubscribe_raw_url%>', None),
    ],
)
async def test_an_honest_template_is_saved_and_sent_as_written(bench, written, sent):
    await bench.library.check(Source("t", html=written))
    assert await bench.html(written, {"a": 1}) == (sent or written)


async def test_a_code_sample_in_the_text_is_left_alone_and_the_rest_is_checked(bench):
    samples = "Use `${name}`, or:\n```\n<%= name %>\n```\n"
    assert await bench.text(samples) == samples
    with pytest.raises(InvalidRequestError, match=r"line 5: .* is a JavaScript"):
        await bench.text(samples + "Bye, ${name}")


async def test_the_built_in_templates_can_be_saved_as_ones_own(bench):
    for entry in builtin_entries():
        assert await bench.library.check(entry.source) is None


async def test_a_template_full_of_embedded_images_is_checked_to_its_end(bench):
    image = f'<img src="data:image/png;base64,{"iVBORw0K" * 500_000}">'
    with pytest.raises(InvalidRequestError, match=r"line 2: .* Mailchimp"):
        await bench.library.check(Source("t", html=f"{image}\n*|FNAME|*"))


async def test_the_subject_the_text_and_a_draft_are_checked_too(bench):
    with pytest.raises(InvalidRequestError, match=r"subject, line 1: \*\|FNAME"):
        await bench.library.check(Source("t", subject="Hi *|FNAME|*", text="Hi"))
    with pytest.raises(InvalidRequestError, match=r"text, line 1: .*see also line 3\)"):
        await bench.text("*|A|*\n\n${b}")


async def test_what_is_stored_or_in_a_file_keeps_rendering_and_is_reported(bench, tmp_path):
    (tmp_path / "file.html").write_text(f"\n{DEAD_LINK}")
    (tmp_path / "broken.html").write_text("{{#if a}}")
    library = bench.library = Library(tmp_path)
    library.load([Source("old", text="Hi *|FNAME|*"), Source("good", text="Hi")])
    try:
        assert (await bench.named("old")).text == "Hi *|FNAME|*"
        assert (await bench.named("file")).html == f"\n{DEAD_LINK}"
        assert [found.partition(":")[0] for found in await library.leftovers()] == [
            "template 'old', text, line 1",
            "template 'file', html, line 2",
        ]
        (problem,) = await library.problems()
        assert problem.startswith("template 'broken', html, line 1: {{#if a}} is Handlebars")
    finally:
        await library.close()
