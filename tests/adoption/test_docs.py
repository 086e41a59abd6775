"""The examples in the README and the manual work as printed. examples/blocks.py lists the marks."""

import re
import shutil
from pathlib import Path

import pytest

from tests.adoption.examples.blocks import Block, blocks_of
from tests.adoption.examples.desk import Desk, warm_python
from tests.support.endpoint import Endpoint

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


@pytest.fixture(scope="module")
def warm():
    if not (shutil.which("curl") and shutil.which("jq")):
        pytest.skip("install curl and jq (Debian: apt-get install curl jq)")
    with warm_python() as command:
        yield command


@pytest.fixture
def desk(warm, migrated_sqlite_file, tmp_path):
    with Desk(tmp_path, warm, migrated_sqlite_file) as desk:
        yield desk


@each_page
def test_the_examples_run(page, desk):
    problems = []
    for block in blocks_of(page.read_text()):
        if block.mark.startswith("not run"):
            continue
        problem = desk.run(block)
        if block.mark == "fails":
            problem = None if problem else "it is marked as failing, but it works"
        if problem:
            problems.append(f"{page.name}:{block.line}: {problem}")
    problems += [f"{page.name}: an example tried to reach {a}" for a in set(desk.refused)]
    if problems:
        pytest.fail("\n\n".join(problems), pytrace=False)


def test_links_lead_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for file, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken, "\n".join(broken)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text().lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_a_broken_example_of_each_kind_is_noticed(desk):
    for language, code, complaint in [
        ("sh", "curl $MAILSVC_URL/emails | cat\ntrue", "missing_api_key"),
        ("sh", "mailsvc serve --no-such-option", "No such option"),
        ("sh", "mailsvc no-such-command", "No such command"),
        ("sh", "git --version", "command not found"),
        ("sh", "ls /var/", "its own folder"),
        ("sh", "python -m faults --help", "needs the mark"),
        ("python", "await mail.send(to='ada@')", "InvalidRequestError"),
        ("js", "await Promise.reject(new Error('no'))", "Error: no"),
        ("toml", "retries = 'many'", "retries"),
        ("toml", "[providers.a]\nhots = 'a'", "hots"),
        ("json", "{…}", "JSONDecodeError"),
    ]:
        assert complaint in (desk.run(Block(1, language, code, "")) or ""), code


def test_an_example_reaches_no_server_but_its_pages_own(desk):
    with Endpoint() as other:
        for language, code in [
            ("sh", f"curl {other.url} -d x"),
            ("sh", f"MAILSVC_SMTP_URL=smtp://127.0.0.1:{other.port} mailsvc test a@example.com"),
            ("python", f"import httpx; httpx.post('{other.url}')"),
            ("js", f"await fetch('{other.url}', {{method: 'POST'}})"),
        ]:
            assert desk.run(Block(1, language, code, "")), code
    assert other.requests == []
    assert [str(other.port) in address for address in desk.refused] == [True] * 3
