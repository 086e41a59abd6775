"""Reads templates from a folder, and notices when its files change.

`NAME.subject`, `NAME.html`, `NAME.txt` and `NAME.toml` make the default variant; the same names
in a folder such as `es-MX/` make that locale's.
"""

import json
import os
import stat
import time
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mailsvc.model import limits
from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.parsing import Shape, parse
from mailsvc.model.text import clean
from mailsvc.templating.catalog import CatalogEntry
from mailsvc.templating.locales import normalize_locale
from mailsvc.templating.source import TemplateSource, check_name, check_options

_ENDINGS = {
    ".subject": "subject",
    ".html": "html",
    ".htm": "html",
    ".txt": "text",
    ".toml": "options",
}
#: Scanning the folder takes at most a twentieth of the time, and is never put off for over 1 s.
_PAUSE_FACTOR = 20
_LONGEST_PAUSE = 1.0


class _Options(Shape, frozen=True):
    required: tuple[str, ...] = ()
    inline_css: bool = False
    sensitive: bool | None = None
    priority: str | None = None
    expires_in: str | None = None


class _File(NamedTuple):
    folder: str
    name: str
    size: int
    version: tuple[int, ...]

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.name}" if self.folder else self.name


class Directory:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._listing: list[_File | str] | None = None
        self._next_scan = 0.0
        self.entries: list[CatalogEntry] = []
        #: What is wrong with files that belong to no entry.
        self.stray_files: list[str] = []

    def refresh(self, *, force: bool = False) -> bool:
        """Reads the files again if they have changed, and says whether they had."""
        started = time.monotonic()
        if started < self._next_scan and not force:
            return False
        listing = list(self._list(""))
        ended = time.monotonic()
        # Idle time counts towards the pause, so only a burst of renders can see an edit late.
        rested = max(self._next_scan, ended - _LONGEST_PAUSE)
        self._next_scan = min(rested + (ended - started) * _PAUSE_FACTOR, ended + _LONGEST_PAUSE)
        if listing == self._listing:
            return False
        self._listing = listing
        self._load(listing)
        return True

    def _list(self, folder: str) -> Iterator[_File | str]:
        """Each template file, or a sentence about one that can't be looked at."""
        try:
            with os.scandir(self._root / folder) as found:
                items = sorted(found, key=lambda item: item.name)
        except OSError as error:
            yield f"{self._root / folder}: {error.strerror}"
            return
        for item in items:
            if item.name.startswith((".", "~", "#")):  # editors' and Kubernetes' own files
                continue
            try:
                status = item.stat()
            except OSError as error:
                yield f"{Path(folder, item.name)}: {error.strerror}"
                continue
            if stat.S_ISDIR(status.st_mode) and not folder:
                yield from self._list(item.name)
            elif stat.S_ISREG(status.st_mode) and _split(item.name)[1]:
                version = (status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
                yield _File(folder, item.name, status.st_size, version)

    def _load(self, listing: list[_File | str]) -> None:
        self.stray_files = [item for item in listing if isinstance(item, str)]
        groups: dict[tuple[str, str], dict[str, _File]] = {}
        for file in listing:
            if isinstance(file, str):
                continue
            name, role = _split(file.name)
            try:
                locale = file.folder and normalize_locale(file.folder, file.path)
                group = groups.setdefault((check_name(name, file.path), locale), {})
            except InvalidRequestError as error:
                self.stray_files.append(error.message)
                continue
            if group.setdefault(role, file) is not file:
                self.stray_files.append(
                    f"{file.path}: ignored, since {group[role].path} is the same part"
                )
        self.entries = []
        for (name, locale), group in groups.items():
            shared = groups.get((name, ""), {}).get("options") if locale else None
            if group.keys() != {"options"}:
                self.entries.append(self._entry(name, locale, group, shared))
            elif locale or sum(other == name for other, _ in groups) == 1:
                path = group["options"].path
                self.stray_files.append(f"{path}: there is no {name}.html or {name}.txt beside it")

    def _entry(
        self, name: str, locale: str, group: dict[str, _File], shared: _File | None
    ) -> CatalogEntry:
        try:
            fields = self._options(shared) | self._options(group.get("options"))
            fields |= {role: self._read(file) for role, file in group.items() if role != "options"}
            if group.keys().isdisjoint({"html", "text"}):
                path = group["subject"].path
                raise InvalidRequestError(
                    f"{path}: there is no {name}.html or {name}.txt beside it"
                )
        except InvalidRequestError as error:
            return CatalogEntry("file", TemplateSource(name, locale), error.message)
        if "subject" in fields:
            fields["subject"] = fields["subject"].strip()
        return CatalogEntry("file", TemplateSource(name, locale, **fields))

    def _options(self, file: _File | None) -> dict[str, Any]:
        if file is None:
            return {}
        text = self._read(file)
        try:
            written = tomllib.loads(text)
            options = parse(written, _Options)
            fields = {key: getattr(options, key) for key in written}
            check_options(TemplateSource("", **fields))
        except (tomllib.TOMLDecodeError, InvalidRequestError) as error:
            raise InvalidRequestError(f"{file.path}: {error}") from None
        return fields

    def _read(self, file: _File) -> str:
        if file.size > limits.RENDER_BYTES:
            raise InvalidRequestError(f"{file.path}: over {limits.RENDER_BYTES >> 20} MB")
        try:
            data = (self._root / file.path).read_bytes()
            text = data.decode(json.detect_encoding(data))  # UTF-8, -16 or -32, and any BOM
        except OSError as error:
            raise InvalidRequestError(f"{file.path}: {error.strerror}") from None
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise InvalidRequestError(
                f"{file.path}: line {line} is not UTF-8; save the file with the UTF-8 encoding"
            ) from None
        return clean(text).replace("\r\n", "\n").replace("\r", "\n")


def _split(filename: str) -> tuple[str, str]:
    """The template's name and the file's role, which is empty for any other kind of file."""
    stem, dot, ending = filename.rpartition(".")
    if ending.lower() == "txt" and stem.lower().endswith(".subject"):  # as Notepad saves it
        return _split(stem)
    return stem, _ENDINGS.get(dot + ending.lower(), "")
