"""`mailsvc test`."""

import pytest

from mailsvc.cli.output import printable
from tests.support import commands
from tests.support.smtp import DROP

command = commands.command


async def test_a_test_mail_arrives_and_the_reply_is_shown(command, smtp):
    result = await command("test", "ada@example.com")
    assert result.exit_code == 0
    assert "reply     250" in result.stdout
    assert smtp.messages[0].recipients == ["ada@example.com"]


async def test_a_failure_shows_the_stage_the_words_and_a_hint(command, smtp):
    smtp.login = ("user", "hunter2-secret")
    smtp.on("auth", "535 5.7.8 \x1b]0;title\x07Bad login")
    result = await command("test", "--to", "ada@example.com", smtp_url=smtp.url())
    assert result.exit_code == 1
    for words in ("was not sent", "stage     auth", "535 5.7.8", "Bad login", "hint "):
        assert words in result.stdout
    assert "\x1b" not in result.output
    assert "hunter2" not in result.output


async def test_a_provider_that_only_logs_does_not_pass(command, tmp_path):
    (tmp_path / "log.toml").write_text('[providers.quiet]\nkind = "log"')
    flags = ("--config", tmp_path / "log.toml", "--provider", "quiet")
    result = await command("test", "ada@example.com", *flags)
    assert result.exit_code == 1
    assert "was not sent" in result.stdout


@pytest.mark.parametrize("allowed", [None, "ada@example.com"], ids=["refused", "not allowed"])
async def test_a_test_mail_that_reached_only_one_of_two_says_so(command, smtp, allowed):
    smtp.on("rcpt", lambda to: "550 5.7.1 no" if to == "bo@example.com" else None)
    flags = ("ada@example.com", "--to", "bo@example.com")
    result = await command("test", *flags, allow_recipients=allowed)
    assert (result.exit_code, len(smtp.messages)) == (1, 1)
    assert "accepted the test mail, but it was not sent to bo@example.com." in result.stdout


async def test_a_test_mail_with_no_answer_is_not_called_unsent(command, smtp):
    smtp.on("dot", DROP)
    result = await command("test", "ada@example.com")
    assert result.exit_code == 1
    assert "may have arrived" in result.stdout and "not sent" not in result.stdout


def test_control_characters_are_spelled_out():
    assert printable("a\x1b[2J\x9b\u202e\ud83d\r\né") == r"a\x1b[2J\x9b\u202e\ud83d é"
