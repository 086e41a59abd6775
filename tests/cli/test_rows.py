"""Files as spreadsheets save them give the same rows, or a message that names the cause."""

import pytest

from mailsvc.cli.rows import read_rows
from mailsvc.model.errors import InvalidRequestError
from mailsvc.service.mailing import BadRow

PLAIN = "email,first_name\nada@example.com,Zoë\nbo@example.com,Bo\n"
LINES = (
    '{"email": "ada@example.com", "first_name": "Zoë"}\n'
    '{"Email": "bo@example.com", "First Name": "Bo"}\n'
)


@pytest.fixture
def read(tmp_path):
    def read(content, name="people.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_rows(tmp_path / name, **options))

    return read


def people(rows):
    return [(row.to, row.variables["first_name"]) for row in rows]


EXPECTED = [("ada@example.com", "Zoë"), ("bo@example.com", "Bo")]
SAME = {
    "plain": PLAIN,
    "semicolons": PLAIN.replace(",", ";"),
    "tabs": PLAIN.replace(",", "\t"),
    "sep line": "sep=:\n" + PLAIN.replace(",", ":"),
    "BOM": PLAIN.encode("utf-8-sig"),
    "UTF-16": PLAIN.replace(",", "\t").encode("utf-16"),
    "UTF-16 big-endian": ("\ufeff" + PLAIN).encode("utf-16-be"),
    "CRLF": PLAIN.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "header case and spaces": PLAIN.replace("email,first_name", " E-Mail , First Name"),
    "blank rows": "\n" + PLAIN.replace("\n", "\n,\n\n"),
    "title": "Customers, by email; 2026\n\n" + PLAIN.replace(",", ";"),
    "empty columns": PLAIN.replace("\n", ",,\n"),
    "padded quotes": PLAIN.replace("Zoë", ' "Zoë" '),
    "no last line end": PLAIN.strip(),
}


@pytest.mark.parametrize("kind", SAME)
def test_a_table_reads_the_same_however_it_was_saved(read, kind):
    assert people(read(SAME[kind])) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["people.jsonl", "people.txt"])
def test_json_lines_read_the_same(read, encoding, name):
    assert people(read(LINES.replace("\n", "\r\n\r\n").encode(encoding), name)) == EXPECTED


def test_an_encoding_and_an_address_column_can_be_named(read):
    content = PLAIN.replace("email", "Courriel privé").encode("cp1252")
    assert people(read(content, encoding="windows-1252", column="courriel privé")) == EXPECTED


def test_lines_are_counted_through_titles_and_quoted_breaks(read):
    notes = []
    content = 'Title\r\nemail,note\r\na@example.com,"x\r\n""y"" , z"\r\nb@example.com,Doe, Jane\r\n'
    first, second = read(content, note=notes.append)
    assert (first.line, first.variables["note"]) == (3, 'x\n"y" , z')
    assert second.line == 5
    assert "needs double quotes" in second.message
    assert notes == ["The header is on line 2; what is above it is skipped."]


def test_a_point_that_may_part_thousands_is_pointed_out(read):
    notes = []
    read("email;total\na@example.com;1.234\nb@example.com;2.345\n", note=notes.append)
    assert notes == ["line 2: a number filter reads the point in 1.234 as a decimal point"]


def test_each_bad_json_line_is_its_own_problem(read):
    rows = read(LINES + '{"email": \n7\n{"name": "Cy"}\n{"email": null}\n', "people.jsonl")
    assert rows[2:] == [
        BadRow(3, "not valid JSON: Expecting value (column 10)"),
        BadRow(4, "each line must be a JSON object"),
        BadRow(5, "no field is named 'email'; name the right one with --to-column"),
        BadRow(6, "'email' holds no address"),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (PLAIN.encode("cp1252"), "line 2 is not utf-8 .* --encoding windows-1252"),
        (PLAIN.encode("utf-16-le"), "--encoding utf-16-le"),
        (PLAIN.encode("utf-16")[:-1], "cut short"),
        (b"PK\x03\x04\x14\x00", r"workbook \(.xlsx"),
        (b"\xd0\xcf\x11\xe0\xa1", r"workbook \(.xls\)"),
        (" \n", "empty"),
        ("ada@example.com,Ada\n", "no header row .* --to-column"),
        ("email,to\n", "both 'email' and 'to'"),
        ("email,Name,name\n", "two columns are named 'name'"),
        (PLAIN.replace("Zoë", '"Zoë'), "line 2: a double quote is not closed"),
        ('[{"email": "ada@example.com"}]', "one JSON document"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(read, content, cause):
    with pytest.raises(InvalidRequestError, match=f"people.txt: .*{cause}"):
        read(content, "people.txt")


@pytest.mark.parametrize("written", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_overrides_the_named_encoding(read, written):
    assert people(read(PLAIN.encode(written), encoding="windows-1252")) == EXPECTED


@pytest.mark.parametrize("encoding", ["cp850", "utf-16-le", "utf_32_be", "mac_roman"])
def test_an_encoding_goes_by_its_name_in_python(read, encoding):
    assert people(read(PLAIN.encode(encoding), encoding=encoding)) == EXPECTED
