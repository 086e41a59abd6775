"""Templates kept as files."""

import pytest

from mailsvc.model.errors import InvalidRequestError, NotFoundError
from mailsvc.templating.library import Library
from mailsvc.templating.source import Rendered, TemplateSource


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())


async def test_files_make_variants_that_follow_edits(folder_bench, tmp_path):
    write(
        tmp_path,
        {
            "order.new.subject": "Order {{ n }}\n",
            "order.new.html": "<p>{{ n }}</p>",
            "order.new.toml": 'required = ["n"]\npriority = "bulk"',
            "pt_br/order.new.txt": "Pedido {{ n }}",
        },
    )
    bench, library = folder_bench, folder_bench.library
    assert await bench.named("order.new", {"n": 1}) == Rendered(
        "Order 1", "<p>1</p>", priority="bulk", derived_text="1"
    )
    assert await bench.named("order.new", {"n": 1}, locale="pt-BR") == Rendered(
        "Order 1", None, "Pedido 1", priority="bulk"
    )
    with pytest.raises(InvalidRequestError, match="required variable 'n'"):
        await bench.named("order.new", locale="pt-BR")

    write(tmp_path, {"order.new.html": "edited", "magic_link.txt": "file"})
    assert await library.problems() == []
    assert (await bench.named("order.new", {"n": 1})).html == "edited"
    link = await bench.named("magic_link")
    assert (link.text, link.sensitive) == ("file", True)
    library.load([TemplateSource("magic_link", text="api")])
    assert (await bench.named("magic_link")).text == "api"

    write(tmp_path, {"fresh.txt": "new"})
    assert (await bench.named("fresh")).text == "new"
    (tmp_path / "fresh.txt").unlink()
    assert "fresh" not in library.names()
    with pytest.raises(NotFoundError):
        await bench.named("fresh")


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32"]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_read_the_same_however_an_editor_saves_them(tmp_path, encoding, newline):
    files = {
        "t.subject.txt": "Grüße\n",
        "t.HTML": "Café\n€\n",
        "t.toml": "# é\ninline_css = true\n",
    }
    write(tmp_path, {k: v.replace("\n", newline).encode(encoding) for k, v in files.items()})
    assert Library(tmp_path).variants("t") == [
        ("file", TemplateSource("t", subject="Grüße", html="Café\n€\n", inline_css=True))
    ]


async def test_broken_files_are_named_and_spoil_only_their_own_template(folder_bench, tmp_path):
    write(
        tmp_path,
        {
            "good.txt": "fine",
            "password_reset.html": "a\nCafé".encode("cp1252"),
            "syntax.txt": "\n{% if %}",
            "typo.txt": "",
            "typo.toml": "inline = true",
            "late.txt": "",
            "late.toml": 'expires_in = "soon"',
            "alone.toml": "",
            "bare.subject": "Hi",
            "partials/foot.html": "",
            "my mail.html": "",
            ".good.txt.swp": b"\xff",
            "images/logo.png": b"\xff",
        },
    )
    expected = [
        "password_reset.html: line 2 is not UTF-8; save the file with the UTF-8 encoding",
        "template 'syntax', text, line 2: syntax error",
        "typo.toml: inline: unknown field",
        "late.toml: expires_in: 'soon' is not a duration",
        "alone.toml: there is no alone.html",
        "bare.subject: there is no bare.html",
        "partials/foot.html: 'partials' is not a locale",
        "my mail.html: 'my mail' is not a template name",
    ]
    problems = await folder_bench.library.problems()
    assert [part for part in expected if part not in "\n".join(problems)] == []
    assert len(problems) == len(expected)
    assert (await folder_bench.named("good")).text == "fine"
    with pytest.raises(InvalidRequestError, match="is not UTF-8"):
        await folder_bench.named("password_reset", {"url": "u"})


async def test_a_missing_folder_is_a_problem_and_leaves_the_built_ins(tmp_path):
    library = Library(tmp_path / "gone")
    assert await library.problems() == [f"{tmp_path / 'gone'}: No such file or directory"]
    assert "password_reset" in library.names()


async def test_an_empty_file_is_reported_if_it_would_be_sent_as_a_mail(folder_bench, tmp_path):
    write(tmp_path, {"a.subject": "Hi", "a.html": "", "footer.html": "", "magic_link.txt": "\n"})
    assert await folder_bench.library.leftovers() == [
        f"template {name!r}: its file is empty; for a mail with no body, write {{# no body #}}"
        for name in ("a", "magic_link")
    ]
