"""The example TOML file, the page on configuration and the systemd unit agree with the code."""

import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

from mailsvc.cli.serve import serve
from mailsvc.config.settings import LIVE, NAMES, SETTINGS
from tests.adoption.examples.blocks import service_from

ROOT = Path(__file__).parents[2]
EXAMPLE = (ROOT / "config/mailsvc.example.toml").read_text()
#: The example's lines with their # removed.
LINES = re.findall(r"^#([^ \n].*)", EXAMPLE, re.MULTILINE)
UNIT = (ROOT / "config/mailsvc.service").read_text()
PAGE = (ROOT / "docs/configuration.md").read_text()


def defaults_in(markdown):
    """Each setting that the tables name, with its cell in the column of defaults."""
    rows = re.findall(r"^\| (`.*?) \| (.*?) \|", markdown, re.MULTILINE)
    return {name: default for names, default in rows for name in re.findall(r"`(\w+)`", names)}


def test_the_example_and_the_manual_name_every_setting_and_no_other():
    assert set(tomllib.loads("\n".join(LINES))) == set(NAMES)
    assert set(defaults_in(PAGE)) == set(NAMES)


def test_the_manual_lists_the_live_settings_as_live():
    section = PAGE.partition("## Live settings")[2].partition("\n## ")[0]
    assert set(defaults_in(section)) == set(LIVE)


def test_the_defaults_that_the_manual_shows_are_the_real_ones():
    shown = defaults_in(PAGE)
    for name, setting in SETTINGS.items():
        if literal := re.fullmatch(r"`(.*)`", shown[name]):
            assert setting.read(literal[1], name) == setting.default, name
        else:
            assert setting.default in (None, "", (), {}), name


@pytest.mark.parametrize("secrets", ["in the file", "in files of their own"])
def test_the_example_loads_with_its_settings_turned_on(secrets, tmp_path):
    pointers = [name for name in NAMES if name.endswith("_file")]
    left_out = pointers if secrets == "in the file" else [p.removesuffix("_file") for p in pointers]
    lines = [line for line in LINES if line.split()[0] not in left_out]
    config = service_from("\n".join(lines), tmp_path).config
    assert (config.public_url, list(config.providers)) == ("https://mail.example.com", ["ses"])


def test_the_defaults_that_the_example_shows_are_the_real_ones(tmp_path):
    def in_force(toml):
        mail = service_from(toml, tmp_path)
        return replace(mail.config, live={}, environ={}), mail.settings.current

    before_tables = LINES[: LINES.index("[providers.ses]")]
    defaults = [line for line in before_tables if not line.endswith("# example")]
    assert in_force("\n".join(defaults)) == in_force(EXAMPLE) == in_force("")


def test_the_units_command_is_one_that_mailsvc_takes():
    _, command, *options = shlex.split(re.search(r"^ExecStart=(.*)", UNIT, re.MULTILINE)[1])
    assert command == serve.name
    assert serve.make_context(command, options).params["config"].name == "mailsvc.toml"


def test_systemd_accepts_the_unit_and_finds_it_hardened(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("install systemd-analyze (Debian: apt-get install systemd)")
    unit = tmp_path / "mailsvc.service"
    unit.write_text(UNIT.replace("/opt/mailsvc/bin", str(Path(sys.executable).parent)))

    def analyze(*arguments):
        return subprocess.run(["systemd-analyze", *arguments, unit], capture_output=True, text=True)

    verified = analyze("verify")
    assert (verified.returncode, "mailsvc" in verified.stderr) == (0, False), verified.stderr
    rated = analyze("security", "--offline=true", "--threshold=25")
    assert rated.returncode == 0, rated.stdout
