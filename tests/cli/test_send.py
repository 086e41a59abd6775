"""`mailsvc send` for one email, with no server or worker running."""

import pytest

from mailsvc.model.clock import Clock
from tests.support import commands
from tests.support.smtp import DROP
from tests.support.waiting import eventually

command = commands.command
HELLO = ("send", "--to", "ada@example.com", "--subject", "Hi", "--text", "Hello")


async def test_every_flag_reaches_the_mail(command, smtp, start, tmp_path):
    (tmp_path / "Übersicht.pdf").write_bytes(b"%PDF\0\xff")
    (tmp_path / "logo.png").write_bytes(b"\x89PNG")
    (tmp_path / "body.html").write_text('<img src="cid:logo.png">Grüße', "utf-16")
    result = await command(
        *HELLO,
        *("--cc", "bo@example.com", "--bcc", "cy@example.com", "--from", "Me <me@example.com>"),
        *("--reply-to", "help@example.com", "--html-file", tmp_path / "body.html"),
        *("--attach", tmp_path / "Übersicht.pdf", "--inline", tmp_path / "logo.png"),
        *("--header", "X-Order: 7: a", "--tag", "kind=receipt", "--tag", "vip"),
        *("--priority", "high", "--session-id", "s1", "--expires-in", "15m"),
    )
    assert result.exit_code == 0
    assert "cy@example.com: sent (250" in result.stdout
    [received] = smtp.messages
    parsed = received.parsed
    assert received.recipients == ["ada@example.com", "bo@example.com", "cy@example.com"]
    assert (parsed["From"], parsed["Reply-To"]) == ("Me <me@example.com>", "help@example.com")
    assert (parsed["Subject"], parsed["X-Order"]) == ("Hi", "7: a")
    assert "Grüße" in parsed.get_body(("html",)).get_content()
    files = {part.get_filename(): part for part in parsed.walk()}
    assert files["Übersicht.pdf"].get_content() == b"%PDF\0\xff"
    assert files["logo.png"]["Content-ID"] == "<logo.png>"
    mail = await start(worker=False)
    email = await mail.emails.get((await mail.emails.list()).data[0].id)
    assert (email.priority, email.session_id, email.expires_in) == ("high", "s1", "15m")
    assert [(tag.name, tag.value) for tag in email.tags] == [("kind", "receipt"), ("vip", "")]


async def test_a_piped_body_goes_with_only_an_smtp_url_set(command, smtp, tmp_path, monkeypatch):
    (tmp_path / "new").mkdir()
    monkeypatch.chdir(tmp_path / "new")
    unset = dict.fromkeys(("database_url", "data_dir", "admin_key", "secret_key", "from_"))
    result = await command(*HELLO[:3], "--from", "me@example.com", input="Grüße\n", **unset)
    assert result.exit_code == 0
    assert smtp.messages[0].parsed.get_content().strip() == "Grüße"


async def test_a_template_takes_variables_and_a_locale(command, smtp, tmp_path):
    (tmp_path / "t/es").mkdir(parents=True)
    (tmp_path / "t/es/hi.txt").write_text("Hola {{ name }} {{ n + 1 }}")
    flags = (
        "--template",
        "hi",
        "--var",
        "name=A=B",
        "--variables",
        '{"n": 1}',
        "--locale",
        "es-MX",
    )
    await command(*HELLO[:3], *flags, templates_dir=tmp_path / "t")
    assert smtp.messages[0].parsed.get_content().strip() == "Hola A=B 2"


async def test_a_refused_recipient_is_named_in_inert_words(command, smtp):
    smtp.on("rcpt", lambda to: "550 5.1.1 \x1b[2Jno such user" if to.startswith("bo") else None)
    result = await command(*HELLO, "--to", "bo@example.com")
    assert result.exit_code == 1
    assert "ada@example.com: sent" in result.stdout
    assert "bo@example.com: failed (550 5.1.1" in result.stdout
    assert "\x1b" not in result.output


async def test_a_failed_email_exits_with_the_servers_words(command, smtp):
    smtp.on("dot", "554 5.6.0 content refused")
    result = await command(*HELLO)
    assert result.exit_code == 1
    assert "content refused" in result.stdout


async def test_mail_that_cannot_go_now_is_called_queued_and_goes_later(command, smtp, start):
    smtp.on("mail", "421 4.7.0 Too many messages, slow down")
    result = await command(*HELLO, "--wait", "100ms")
    assert (result.exit_code, smtp.messages) == (3, [])
    assert "queued, not sent yet" in result.stdout
    assert "mailsvc worker" in result.stdout
    smtp.reset()
    await (await start(clock=Clock())).queue.process()
    await eventually(lambda: smtp.messages)


async def test_a_pause_is_named(command, smtp, start):
    await start(worker=False, paused=True)
    result = await command(*HELLO)
    assert (result.exit_code, smtp.connections) == (3, 0)
    assert "mailsvc queue resume" in result.stdout


@pytest.mark.parametrize("flags", [["--queue-only"], ["--scheduled-at", "2999-01-01T09:00:00Z"]])
async def test_asking_only_to_store_succeeds_and_says_not_sent(command, smtp, flags):
    result = await command(*HELLO, *flags)
    assert (result.exit_code, smtp.connections) == (0, 0)
    assert "not sent yet" in result.stdout


async def test_withheld_mail_is_never_called_sent(command, smtp, tmp_path):
    (tmp_path / "log.toml").write_text('[providers.log]\nkind = "log"')
    logged = await command(*HELLO, "--config", tmp_path / "log.toml", smtp_url=None)
    barred = await command(*HELLO, allow_recipients="example.org")
    assert (logged.exit_code, barred.exit_code, smtp.connections) == (4, 4, 0)
    assert "only logs" in logged.stdout
    assert "ALLOW_RECIPIENTS" in barred.stdout


async def test_an_idempotency_key_sends_one_copy(command, smtp):
    results = [await command(*HELLO, "--idempotency-key", "k") for _ in range(2)]
    assert [result.exit_code for result in results] == [0, 0]
    assert len(smtp.messages) == 1


async def test_a_dry_run_names_whom_the_mail_would_be_withheld_from(command, mail):
    await mail.suppressions.add(email="bo@example.com")
    result = await command(*HELLO, "--cc", "bo@example.com", "--dry-run")
    assert result.stdout.count("would be withheld") == 1
    assert "withheld from bo@example.com: on the suppression list" in result.stdout


@pytest.mark.parametrize(
    ("flags", "status", "words"), [([], 0, ": sent."), (["--queue-only"], 4, ": canceled")]
)
async def test_a_repeat_after_an_erasure_tells_what_became_of_the_mail(
    command, flags, status, words
):
    line = (*HELLO, "--idempotency-key", "once", *flags)
    await command(*line)
    await command("erase", "ada@example.com", "--yes")
    result = await command(*line)
    assert (result.exit_code, words in result.stdout) == (status, True)


async def test_a_repeat_tells_of_a_bounce_since(command, start):
    mail = await start(worker=False)
    await command(*HELLO, "--idempotency-key", "once")
    [email] = (await mail.emails.list()).data
    await mail.news.record(email.id, type="bounced", address="ada@example.com")
    assert "and then bounced" in (await command(*HELLO, "--idempotency-key", "once")).stdout


async def test_mail_with_no_answer_is_said_to_have_perhaps_arrived(command, smtp):
    smtp.on("dot", DROP)
    result = await command(*HELLO, retries=0)
    assert (result.exit_code, "may have arrived" in result.stdout) == (1, True)


async def test_a_dry_run_or_a_refusal_stores_nothing(command, smtp, start):
    assert (await command(*HELLO, "--dry-run")).exit_code == 0
    no_provider = await command(*HELLO, smtp_url=None)
    bad_address = await command(*HELLO, "--cc", "bo@")
    assert (no_provider.exit_code, bad_address.exit_code) == (1, 1)
    assert "MAILSVC_SMTP_URL" in no_provider.stderr
    assert "cc: 'bo@'" in bad_address.stderr
    assert (await (await start(worker=False)).emails.list()).data == []


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "name a recipient"),
        ([*HELLO[1:], "--header", "X-Order 7"], "NAME:VALUE"),
        ([*HELLO[1:], "--var", "a=b"], "--var needs --template"),
        ([*HELLO[1:], "--template", "t"], "--template or --text, not both"),
        ([*HELLO[1:3], "--template", "t", "--variables", "[1]"], "a JSON object"),
        ([*HELLO[1:3], "--template", "t", "--subject", "{{ a }}"], "sent as written"),
        ([*HELLO[1:], "--attach", "absent.pdf"], "absent.pdf"),
        ([*HELLO[1:], "--encoding", "klingon"], "'klingon' is unknown"),
        (["--rows", __file__, "--template", "t"], "needs --session-id"),
        (["--rows", __file__, "--template", "t", "--bcc", "a@example.com"], "not both"),
    ],
)
async def test_flags_that_make_no_sense_are_named(command, flags, cause):
    result = await command("send", *flags)
    assert result.exit_code == 2
    assert cause in result.stderr
