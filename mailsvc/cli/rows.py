"""Reads a CSV or JSON Lines file of people, a row at a time."""

import codecs
import csv
import io
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import webencodings

from mailsvc.model import limits
from mailsvc.model.errors import InvalidRequestError, quoted
from mailsvc.model.parsing import decode_json
from mailsvc.service.mailing import BadRow, MailingRow

ADDRESS_COLUMNS = ("email", "e_mail", "email_address", "e_mail_address", "emailaddress", "to")
_SEPARATORS = ",;\t|"
_HEADER_SEARCH_LINES = 50
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook (.xlsx or .ods) or a zip file",
    b"\xd0\xcf\x11\xe0": "an Excel workbook (.xls)",
    b"\x1f\x8b": "compressed with gzip",
}
#: In files separated by semicolons, `1.234` usually means 1234.
_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")
_UNDECODED = re.compile("[\0\udc80-\udcff]")


class Header(NamedTuple):
    """What a table's header row must be like."""

    #: It is the first row that has one of these columns.
    names: tuple[str, ...]
    #: What to do if there is none.
    hint: str
    #: Raises `InvalidRequestError` if the headings will not do.
    check: Callable[[Sequence[str]], object]
    #: Whether a template may read cells as numbers. If so, an ambiguous `1.234` gets a note.
    has_numbers: bool = False


class Record(NamedTuple):
    line: int
    #: By heading, as it is written.
    fields: dict[str, Any]
    #: Whether it is from a table, where every value is text, rather than from JSON.
    is_table: bool


def read_rows(
    file: Path,
    *,
    column: str | None = None,
    encoding: str = "utf-8",
    note: Callable[[str], object] = lambda _: None,
) -> Iterator[MailingRow | BadRow]:
    """The rows of a mailing: each has an address, and its other fields are variables."""
    wanted = (variable_name(column),) if column else ADDRESS_COLUMNS
    hint = "add one, or name the column of addresses with --to-column"

    def check_header(header: Sequence[str]) -> None:
        _address_column(header, wanted)

    records = read_records(
        file, Header(wanted, hint, check_header, True), encoding=encoding, note=note
    )
    for record in records:
        try:
            yield record if isinstance(record, BadRow) else _row(record, wanted)
        except InvalidRequestError as error:
            yield BadRow(record.line, error.message)


def read_records(
    file: Path, header: Header, *, encoding: str, note: Callable[[str], object]
) -> Iterator[Record | BadRow]:
    """Yields every row, good or bad. Raises `InvalidRequestError` if the rest is unreadable."""
    try:
        with file.open("rb") as data:
            lines = _lines(data, webencodings.Encoding(encoding, codecs.lookup(encoding)))
            top = list(islice(lines, _HEADER_SEARCH_LINES))
            start = "".join(top).lstrip()[:1]
            if not start:
                raise InvalidRequestError("the file is empty")
            suffix = file.suffix.lower()
            if "json" in suffix or (start in "{[" and suffix not in (".csv", ".tsv")):
                yield from _json_rows(chain(top, lines))
            else:
                yield from _table_rows(top, lines, header, note)
    except OSError as error:
        raise InvalidRequestError(f"cannot read {file}: {error.strerror}") from None
    except InvalidRequestError as error:
        raise InvalidRequestError(f"{file}: {error.message}") from None


@lru_cache(maxsize=1024)
def variable_name(heading: str) -> str:
    """`First Name` is `first_name`."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFC", heading).lower()).strip("_")


def _lines(data: io.BufferedReader, stated: webencodings.Encoding) -> Iterator[str]:
    head = data.peek(4)
    for mark, kind in _NOT_TEXT.items():
        if head.startswith(mark):
            raise InvalidRequestError(f'this is {kind}; save it as "CSV UTF-8"')
    # A byte order mark overrides the stated encoding.
    encoding, number = webencodings.decode(head, stated)[1].name, 0
    with io.TextIOWrapper(data, encoding, errors="surrogateescape") as text:
        try:
            while line := text.readline(limits.RENDER_BYTES):
                number += 1
                if _UNDECODED.search(line):
                    likely = "utf-16-le" if "\0" in line else "windows-1252"
                    cause = "has a NUL character" if "\0" in line else f"is not {encoding} text"
                    raise InvalidRequestError(
                        f'line {number} {cause}; save the file as "CSV UTF-8", '
                        f"or name its encoding, such as --encoding {likely}"
                    )
                if len(line) == limits.RENDER_BYTES:
                    raise InvalidRequestError(f"line {number} is over {len(line) >> 20} MB long")
                # On any line, since files joined with `cat` each keep their byte order mark.
                yield line.removeprefix("\ufeff")
        except UnicodeError:
            raise InvalidRequestError(f"it is cut short, or is not {encoding} text") from None


def _json_rows(lines: Iterable[str]) -> Iterator[Record | BadRow]:
    is_first = True
    for number, line in enumerate(lines, 1):
        if not (line := line.strip()):
            continue
        if is_first and (line == "{" or line.startswith("[")):
            raise InvalidRequestError(
                "this is one JSON document; JSON Lines has a whole object on each line "
                "(`jq -c '.[]'` makes it from a list)"
            )
        is_first = False
        try:
            fields = decode_json(line)
            if not isinstance(fields, dict):
                raise InvalidRequestError("each line must be a JSON object")
            yield Record(number, fields, False)
        except InvalidRequestError as error:
            yield BadRow(number, _json_error(line, error))


def _json_error(line: str, error: InvalidRequestError) -> str:
    """Rewords a JSON error, whose own message would say "line 1" whichever line it is."""
    try:
        json.loads(line)
    except json.JSONDecodeError as fault:
        return f"not valid JSON: {fault.msg} (column {fault.colno})"
    except (ValueError, RecursionError):
        pass
    return error.message.replace("the body", "the line")


def _table_rows(
    top: list[str], rest: Iterator[str], wanted: Header, note: Callable[[str], object]
) -> Iterator[Record | BadRow]:
    above, separator = _find_header(top, wanted)
    if any(re.search(r"\w", line) and not _stated_separator(line) for line in top[:above]):
        note(f"The header is on line {above + 1}; what is above it is skipped.")
    records = _csv_records(chain(top[above:], rest), separator, above)
    _, header = next(records)
    while not header[-1]:
        header.pop()
    names = [variable_name(heading) for heading in header]
    if twice := next((name for name in names if name and names.count(name) > 1), None):
        raise InvalidRequestError(f"line {above + 1}: two columns are named {quoted(twice)}")
    wanted.check(header)
    may_mislead = wanted.has_numbers and separator == ";"
    for number, cells in records:
        if may_mislead and (value := next(filter(_THOUSANDS.fullmatch, cells), None)):
            may_mislead = False
            note(f"line {number}: a number filter reads the point in {value} as a decimal point")
        if any(cells[len(header) :]):
            yield BadRow(
                number,
                f"more cells than the header's {len(header)}; "
                f"a value with {quoted(separator)} in it needs double quotes",
            )
        elif any(cells):
            # Some spreadsheets leave out the empty cells at a row's end.
            cells += [""] * (len(header) - len(cells))
            yield Record(number, {k: v for k, v in zip(header, cells, strict=False) if k}, True)


def _csv_records(
    lines: Iterable[str], separator: str, above: int
) -> Iterator[tuple[int, list[str]]]:
    """Yields each record with the line that it starts on, since a cell may span several lines."""
    # Spaces after a closing quote are harmless, but would fail the strict reading.
    padding = re.compile(rf'((?:^|{re.escape(separator)}) *"(?:[^"]|"")*+") +(?=\n|\Z|[,;\t|])')
    tidy = (padding.sub(r"\1", line) if '" ' in line else line for line in lines)
    reader = csv.reader(tidy, delimiter=separator, skipinitialspace=True, strict=True)
    number = above + 1
    try:
        for cells in reader:
            yield number, [cell.strip() for cell in cells]
            number = above + reader.line_num + 1
    except csv.Error as error:
        raise InvalidRequestError(
            f'line {number}: a double quote is not closed, or not doubled ("") inside its cell, '
            f"or a cell is too long ({error})"
        ) from None


def _find_header(top: list[str], wanted: Header) -> tuple[int, str]:
    """How many lines are above the first that names a wanted column, and its separator."""
    separators = _stated_separator(top[0]) or _SEPARATORS
    for index in range(len(top)):
        fitting = {}
        for separator in separators:
            try:
                cells = next(csv.reader(top[index:], delimiter=separator, skipinitialspace=True))
            except csv.Error:
                continue
            if any("\n" not in c.strip() and variable_name(c) in wanted.names for c in cells):
                fitting[separator] = len(cells)
        if fitting:
            return index, max(fitting, key=fitting.__getitem__)
    first = next(line.strip() for line in top if line.strip())
    raise InvalidRequestError(
        f"no header row has a column named {quoted(wanted.names[0])} "
        f"(the file starts {quoted(first)}); {wanted.hint}"
    )


def _stated_separator(line: str) -> str | None:
    match = re.match(r'"?sep=([^"\n])', line, re.IGNORECASE)
    return match[1] if match else None


def _address_column(headings: Iterable[str], wanted: tuple[str, ...]) -> str:
    found = [heading for heading in headings if variable_name(heading) in wanted]
    if len(found) == 1:
        return found[0]
    cause = (
        f"both {quoted(found[0])} and {quoted(found[1])} could be the address"
        if found
        else f"no field is named {quoted(wanted[0])}"
    )
    raise InvalidRequestError(f"{cause}; name the right one with --to-column")


def _row(record: Record, wanted: tuple[str, ...]) -> MailingRow | BadRow:
    number, fields = record.line, record.fields
    address = _address_column(fields, wanted)
    to = fields[address]
    if not isinstance(to, str) or not to.strip():
        return BadRow(number, f"{quoted(address)} holds no address")
    # A template may use a column's name as written, or as `variable_name` spells it.
    return MailingRow(
        number, to, {variable_name(name): value for name, value in fields.items()} | fields
    )
