"""Finds leftovers in a template, and suggests a fix for each.

A leftover is syntax from another template language, or a tag that an HTML editor has mangled. Some
are valid Jinja that would be sent unchanged; `find_leftovers` lists those. The rest are syntax
errors, which `explain_syntax` explains.
"""

import html
import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

from jinja2 import Environment, nodes

from mailsvc.templating.render.dates import pattern_mistake
from mailsvc.templating.source import Part


class Leftover(NamedTuple):
    line: int
    message: str


_AS_IT_IS = "to send it as it is, put it between {% raw %} and {% endraw %}"
_INVISIBLE = "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"
_PLAIN_CHARACTERS = str.maketrans("“”„«»‘’‚\u00a0\u202f", '"""""\'\'\'  ', _INVISIBLE)
_ENTITY = re.compile(r"&(?:[A-Za-z]{2,8}|#[0-9]{2,6}|#[xX][0-9A-Fa-f]{2,5});")
_HTML_TAG = re.compile(
    r"</?(?:span|font|strong|em|b|i|u|br|wbr|div|p|o:p)(?: +[\w-]+=[^<>]{0,300})? ?/?>", re.I
)
_STRING = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""", re.DOTALL)

# Text that would be sent with a placeholder still in it.

_OPEN = r"(?:\{|%(?:25)?7B|&(?:amp;)?(?:#0*123|#x0*7B|lbrace|lcub);|｛)"
_CLOSE = r"(?:\}|%(?:25)?7D|&(?:amp;)?(?:#0*125|#x0*7D|rbrace|rcub);|｝)"
_PERCENT = r"(?:%25|%|&#0*37;|&percnt;)"
_GAP = rf"(?:[{_INVISIBLE}]|</?[a-z][^<>]{{0,300}}>){{0,6}}"
_INSIDE = r"(?:(?!%7B)[^{}\n]){1,400}?"
_BROKEN_BRACES = re.compile(
    rf"{_OPEN}{_GAP}(?:{_OPEN}{_INSIDE}{_CLOSE}"
    rf"|{_PERCENT}(?:-|\+|\s|%20|&nbsp;)*+(?:end)?(?:if|elif|else|for|set|block|include)"
    rf"(?![a-z])[^{{}}\n]{{0,400}}?{_PERCENT}){_GAP}{_CLOSE}"
    r"|\{ \{ ?[a-z_][\w.]{0,80} ?\} ?\}|\{ ?[a-z_][\w.]{0,80} ?\}\}"
    r"""|\{(?:(?<=href=["']\{)|(?<=src=["']\{))[a-z_][\w.]{0,80}\}(?=["'])""",
    re.IGNORECASE,
)
#: Trying the pattern only at these is several times as fast as searching with it.
_MAYBE_OPEN = re.compile(r"\{(?!\0)|%(?:25)?7[Bb]|&(?:amp;)?[#l]|｛")
_NAME = r"(?P<name>[A-Za-z_][\w.]{0,80})"
_PLACEHOLDERS = [
    (re.compile(pattern), language)
    for pattern, language in (
        (rf"\*(?:\||%7[Cc]){_NAME}(?::[^|\n]{{0,80}}?)?(?:\||%7[Cc])\*", "a Mailchimp merge tag"),
        (rf"(?:<|&lt;)%[=-] ?@?{_NAME}[^%\n]{{0,200}}%(?:>|&gt;)", "ERB or EJS"),
        (rf"<\?(?:=|php echo) ?\${_NAME}[^?\n]{{0,200}}\?>", "PHP"),
        (rf"\{{(?:!! ?)?\${_NAME}(?: ?!!)?\}}", "Smarty or Blade"),
        # A name in capitals is more likely a shell's variable, in a mail for programmers.
        (rf"\$(?:\{{|%7B)(?=[a-z]){_NAME}(?:\}}|%7D)", "a JavaScript or FreeMarker placeholder"),
        (rf"%recipient\.{_NAME}%", "a Mailgun variable"),
        (rf"%%(?![0-9A-Fa-f]{{2}}%){_NAME}%%", "a Marketing Cloud placeholder"),
        (rf"\{{!{_NAME}\}}", "a Salesforce merge field"),
        (rf"\[{_NAME}, ?fallback=[^\]\n]{{0,80}}\]", "a Campaign Monitor tag"),
    )
]
_EMBEDDED_IMAGE = re.compile(r";base64,[A-Za-z0-9+/=]{1000,}")
_QUOTED_PRINTABLE = re.compile(r"""=3D(?:(?<=\shref=3D)|(?<=\ssrc=3D)|(?<=\sstyle=3D))["']""")
#: Code samples show such things on purpose, and no reader sees a comment, unless it is Outlook's.
_SAMPLE_OR_COMMENT = re.compile(
    r"<(code|pre|kbd|samp|tt|textarea)\b.*?(?:</\1|\Z)|<!--(?!\[if|>|<!).*?(?:-->|\Z)",
    re.DOTALL | re.IGNORECASE,
)
#: Plain text marks its code samples as Markdown does.
_SAMPLE_IN_TEXT = re.compile(r"```.*?```|`[^`\n]+`", re.DOTALL)

# Tags of other languages, with their strings emptied. `\1` in a fix is the pattern's group.

_PATH = r"([\w.]+)"
_HANDLEBARS = "Handlebars or Mustache"
_GO = "a Go template"
_LIQUID = "Liquid or Django"
_FOREIGN_TAGS = [
    (re.compile(pattern), language, fix)
    for pattern, language, fix in (
        (rf"^{{{{~?\s*#\s*each\s+{_PATH}", "Handlebars", r"{% for item in \1 %} … {% endfor %}"),
        (rf"^{{{{~?\s*#\s*if\s+{_PATH}", "Handlebars", r"{% if \1 %} … {% endif %}"),
        (rf"^{{{{~?\s*#\s*unless\s+{_PATH}", "Handlebars", r"{% if not \1 %} … {% endif %}"),
        (rf"^{{{{~?\s*#\s*with\s+{_PATH}", "Handlebars", r"each name in full, as {{ \1.name }}"),
        (
            rf"^{{{{\s*#\s*{_PATH}\s*}}}}",
            _HANDLEBARS,
            r"{% if \1 %} … {% endif %}, or for a list {% for item in \1 %} … {% endfor %}",
        ),
        (
            r"^{{~?\s*#",
            "Handlebars",
            "{% if a == b %} … {% endif %}, or {% for … %} … {% endfor %}",
        ),
        (rf"^{{{{\s*\^\s*{_PATH}", _HANDLEBARS, r"{% if not \1 %} … {% endif %}"),
        (r"^{{~?\s*/\s*each", "Handlebars", "{% endfor %}"),
        (r"^{{~?\s*/(?!\*)", _HANDLEBARS, "{% endif %} or {% endfor %}"),
        (r"^{{\s*(?:>|&gt;)\s*([\w.-]+)", _HANDLEBARS, r'{% include "\1" %}'),
        (r"^{{!", _HANDLEBARS, "a comment as {# … #}"),
        (
            rf"^{{{{(?:{{|\s*&(?!\w+;))\s*{_PATH}\s*}}}}",
            _HANDLEBARS,
            r"{{ \1 }}, or {{ \1 | safe }} for HTML that you trust",
        ),
        (r"^{{\s*@(?:index|key|first|last)", "Handlebars", "{{ loop.index0 }} or the like"),
        (r"^{{\s*(?:\.|\.\./.*)\s*}}", _HANDLEBARS, "the variable's name, as {{ item }}"),
        (r"^{{~", "Handlebars", "{{- and -}} to trim spaces"),
        (r"^{{-?\s*else\s*-?}}", "Handlebars or Go", "{% else %}"),
        (r"^{{-?\s*else if\s", "Handlebars or Go", "{% elif … %}"),
        (rf"^{{{{-?\s*range\s[^.]*\.{_PATH}", _GO, r"{% for item in \1 %} … {% endfor %}"),
        (rf"^{{{{-?\s*(?:if|with)\s[^.]*\.{_PATH}", _GO, r"{% if \1 %} … {% endif %}"),
        (r"^{{-?\s*(?:template|define|block)\s+\"", _GO, '{% include "name" %} or {% block … %}'),
        (r"^{{-?\s*/\*", _GO, "a comment as {# … #}"),
        (rf"^{{{{-?\s*\.{_PATH}", _GO, r"{{ \1 }}"),
        (rf"^{{{{-?\s*\${_PATH}", "Blade or Go", r"{{ \1 }}"),
        (r"^{%-?\s*assign\s+(\w+)", "Liquid", r"{% set \1 = … %}"),
        (r"^{%-?\s*capture\s+(\w+)", "Liquid", r"{% set \1 %} … {% endset %}"),
        (r"^{%-?\s*unless\s", "Liquid", "{% if not … %} … {% endif %}"),
        (r"^{%-?\s*(?:elsif|elseif|else if)\s", "Liquid or Twig", "{% elif … %}"),
        (r"^{%-?\s*(?:case|when)\s", "Liquid", "{% if … %} … {% elif … %} … {% endif %}"),
        (r"^{%-?\s*comment\b", _LIQUID, "a comment as {# … #}"),
        (r"^{%-?\s*render\s", "Liquid", '{% include "name" %}'),
        (r"^{%-?\s*empty\b", "Django", "{% else %}"),
        (r"^{%-?\s*(?:load|url|static|trans|blocktrans)\b", "Django", "the text or URL itself"),
        (r"^{%-?\s*(?:el)?if\s.*\scontains\s", "Liquid", "{% if part in whole %}"),
        (r"^{%-?\s*for\s.*\s(?:limit|offset):", "Liquid", "a slice, as {% for x in rows[:3] %}"),
        (r"\|\s*date\s*:", _LIQUID, "date('long'), or a pattern such as date('d MMM y')"),
        (r"\|\s*(\w+)\s*:", _LIQUID, r"the filter's arguments in brackets, as \1(…)"),
        (r"\bforloop\.", _LIQUID, "loop.index, loop.first or loop.last"),
        (r"&&|\|\||[=!]==|\?.*:", "JavaScript", "and, or, == and (a if test else b)"),
        (
            r"^{{\s*(?!not\b)(\w+) +(?!(?:if|is|in|or|and|not)\b)([A-Za-z_][\w.]*)[\w.\s\"]*}}",
            "a Handlebars helper, or a name with a space",
            r"a filter, as {{ \2 | date }}, or a name such as {{ \1_\2 }}",
        ),
    )
]
_LIQUID_FILTERS = {
    "upcase": "upper",
    "downcase": "lower",
    "size": "length",
    "strip": "trim",
    "strip_html": "striptags",
    "newline_to_br": "nl2br",
    "linebreaksbr": "nl2br",
    "url_encode": "urlencode",
    "money": "currency('USD')",
    "json": "tojson",
    "raw": "safe",
}
#: Jinja reads `{{if .Paid}}` as a field of a variable named `if`, and `a<br>b` as a comparison.
_VALID_BY_CHANCE = re.compile(
    r"^{{-?\s*(?:else\s*-?}}|(?:if|range|with)\s+\.)|(?<![\w.])forloop\.|\w<(?:w?br|span|b|i)>\w"
)
_ANY_TAG = re.compile(
    r"\{%[-+]?\s*raw\s*[-+]?%\}.*?(?:endraw|\Z)|\{#\s.*?(?:#\}|\Z)"
    r"|(\{\{.{0,600}?\}(?:<[^<>]{1,200}>){0,4}\}\}?|\{%.{0,600}?%\})",
    re.DOTALL,
)


def find_leftovers(sandbox: Environment, text: str, part: Part) -> list[Leftover]:
    """The leftovers in a template that compiles, in the order of their lines."""
    text = _EMBEDDED_IMAGE.sub("", text)  # most of a large template, and of no interest
    literal, tags = _split(sandbox, text)
    samples = _SAMPLE_OR_COMMENT if part == "html" else _SAMPLE_IN_TEXT
    literal = samples.sub(lambda found: " " + "\n" * found[0].count("\n"), literal)
    found = [*_in_text(literal), *_in_expressions(sandbox, text, part)]
    for line, tag in tags:
        # It compiled, so most patterns could match it only by mistake.
        if _VALID_BY_CHANCE.search(_STRING.sub('""', tag)) and (
            message := _editor_damage(tag) or _other_language(tag)
        ):
            found.append(Leftover(line, message))
    return sorted(found)


def explain_syntax(text: str, line: int) -> str | None:
    """What was meant by the tag that Jinja refused on `line`, if it is a known leftover."""
    text = re.sub(r"\r\n?", "\n", text)
    first, position = 1, 0
    for match in _ANY_TAG.finditer(text):
        first += text.count("\n", position, match.start())
        position = match.start()
        if first > line:
            break
        if (tag := match[1]) and line <= first + tag.count("\n"):
            message = _editor_damage(tag) or _other_language(tag) or _liquid_filter(tag)
            if message:
                return message
    return None


def _split(sandbox: Environment, text: str) -> tuple[str, list[tuple[int, str]]]:
    """The text outside tags and raw blocks, on its own lines; and each tag with its line."""
    literal: list[str] = []
    tags: list[tuple[int, list[str]]] = []
    reached, is_raw = 1, False
    for line, kind, value in sandbox.lex(sandbox.preprocess(text)):
        if kind in ("raw_begin", "raw_end"):
            is_raw = kind == "raw_begin"
        elif kind in ("variable_begin", "block_begin"):
            tags.append((line, [value]))
        elif kind != "data":
            if not kind.startswith("comment"):
                tags[-1][1].append(value)
        elif not is_raw:
            # The empty braces keep a pattern from matching across a tag.
            literal += ("\n" * (line - reached), value, "\0{\0}\0")
            reached = max(line, reached) + value.count("\n")
    return "".join(literal), [(line, "".join(tokens).strip()) for line, tokens in tags]


def _in_text(literal: str) -> Iterator[Leftover]:
    """Leftovers in the text outside tags. Only the first of each kind is reported."""

    def at(match: re.Match[str], message: str) -> Leftover:
        line = literal.count("\n", 0, match.start()) + 1
        return Leftover(line, f"{_shown(match[0])} {message}; {_AS_IT_IS}")

    tries = (_BROKEN_BRACES.match(literal, each.start()) for each in _MAYBE_OPEN.finditer(literal))
    if match := next((each for each in tries if each and not _is_nested(each)), None):
        fix = _retyped(unquote(match[0]).replace("｛", "{").replace("｝", "}"))
        if not fix.startswith("{%"):
            fix = "{{ " + fix.strip("{} ") + " }}"
        yield at(match, f"would not be filled in, as its braces are broken; write {_shown(fix)}")
    for pattern, language in _PLACEHOLDERS:
        if match := pattern.search(literal):
            name = match["name"].lower() if match["name"].isupper() else match["name"]
            is_test = name in ("if", "ifnot", "elseif", "else", "end")
            fix = "{% if … %} … {% endif %}" if is_test else "{{ " + name + " }}"
            yield at(match, f"is {language}, and would not be filled in; write {fix}")
    if match := _QUOTED_PRINTABLE.search(literal):
        yield at(match, "is quoted-printable, from a mail's source; paste the decoded HTML")


def _is_nested(match: re.Match[str]) -> bool:
    """Whether the last brace of `{n}}` closes one from earlier on its line, as in `x^{y_{n}}`."""
    before = match.string[max(match.start() - 400, 0) : match.start()].rpartition("\n")[2]
    has_spare_brace = match[0].count("}") > match[0].count("{")
    return has_spare_brace and before.count("{") > before.count("}")


def _in_expressions(sandbox: Environment, text: str, part: Part) -> Iterator[Leftover]:
    tree = sandbox.parse(text)
    for use in tree.find_all(nodes.Filter):
        # Jinja lets an unknown filter pass in a branch, until a mail takes that branch.
        if use.name in _LIQUID_FILTERS and (message := _liquid_filter(f"| {use.name}")):
            yield Leftover(use.lineno, message)
        if use.name in ("date", "time", "datetime"):
            for given in (*use.args[:1], *(k.value for k in use.kwargs if k.key == "format")):
                pattern = _constant(given)
                if fix := pattern_mistake(pattern):
                    message = f"{_shown(pattern)!r} is a date pattern that would go wrong; {fix}"
                    yield Leftover(use.lineno, message)
    if part == "html" and not tree.find(nodes.ScopedEvalContextModifier):  # `{% autoescape %}`
        for output in tree.find_all(nodes.Output):
            for printed in (each for node in output.nodes for each in _printed(node)):
                words = _constant(printed)
                if (entity := _ENTITY.search(words)) and html.unescape(entity[0]) != entity[0]:
                    yield Leftover(
                        printed.lineno,
                        f"readers would see {entity[0]} in {_shown(words)!r}, since values are "
                        f"escaped; write {_shown(html.unescape(words))!r}",
                    )


def _printed(node: nodes.Node | None) -> Iterator[nodes.Node]:
    """The fallbacks and branches that an expression may print unchanged."""
    if isinstance(node, nodes.Filter) and node.name in ("default", "d"):
        yield from node.args[:1]
    elif isinstance(node, nodes.Or):
        yield node.right
    elif isinstance(node, nodes.CondExpr):
        yield from (branch for branch in (node.expr1, node.expr2) if branch)


def _constant(node: nodes.Node) -> str:
    return node.value if isinstance(node, nodes.Const) and isinstance(node.value, str) else ""


def _editor_damage(tag: str) -> str | None:
    code = _STRING.sub('""', tag)
    if _HTML_TAG.search(code):
        damage = "HTML tags"
    elif _ENTITY.search(code) and not re.match(r"{{\s*&gt;", code):
        damage = "HTML entities"
    elif re.search(r"^{{%20|%20.*%20|%7C|\(%2[27]", code):
        damage = "URL escapes"
    elif re.search("[“”„«»‘’‚]", code):
        damage = "curly quotes"
    elif re.search(f"[{_INVISIBLE}]", code):
        damage = "an invisible character"
    else:
        return None
    fix = _retyped(tag if damage == "URL escapes" else tag.replace("%", "%25"))
    return f"an editor has put {damage} inside {_shown(tag)}; write {_shown(fix)}"


def _other_language(tag: str) -> str | None:
    code = _STRING.sub('""', tag)[:600]
    for pattern, language, fix in _FOREIGN_TAGS:
        if match := pattern.search(code):
            return (
                f"{_shown(tag)} is {language}, and templates are Jinja; write {match.expand(fix)}"
            )
    return None


def _liquid_filter(tag: str) -> str | None:
    for name in re.findall(r"\|\s*(\w+)", _STRING.sub('""', tag)):
        if fix := _LIQUID_FILTERS.get(name):
            return f"{name!r} is a filter of Liquid or its like, not of Jinja; write {fix}"
    return None


def _retyped(tag: str) -> str:
    """`tag` as it was typed, before an editor saved it."""
    plain = html.unescape(html.unescape(unquote(_HTML_TAG.sub("", tag))))
    return plain.translate(_PLAIN_CHARACTERS)


def _shown(text: str) -> str:
    return text if len(text) <= 120 else text[:119] + "…"
