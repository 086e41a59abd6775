"""The architecture page names only files that exist."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_every_file_on_the_architecture_page_exists():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    paths = set(re.findall(r"`((?!migrations)\w+/[\w/]+\.py)`", page))
    assert len(paths) > 30
    assert [p for p in paths if not ((ROOT / "mailsvc" / p).exists() or (ROOT / p).exists())] == []
