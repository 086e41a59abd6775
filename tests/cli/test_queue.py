"""`mailsvc queue`."""

import json

import pytest

from mailsvc.model.clock import Clock
from tests.support import commands
from tests.support.mail import drained, send_many, sql
from tests.support.smtp import Hold
from tests.support.waiting import eventually, reaches

command = commands.command


async def test_dead_letters_are_listed_replayed_and_purged(command, start, smtp):
    mail = await start(clock=Clock())
    smtp.on("rcpt", "550 5.7.1 go away", times=3)
    first, _ = await send_many(mail, 2)
    [bos] = await send_many(mail, 1, to="bo@example.com")
    await drained(mail)
    await sql(mail, "UPDATE mailsvc_jobs SET error = error || :escape", escape="\x1b[2J")

    listed = (await command("queue", "failed", "--limit", "2")).stdout
    assert listed.count("go away") == 2
    assert "--after" in listed
    assert "\x1b" not in listed
    assert (await command("queue", "purge")).exit_code == 2

    assert (await command("queue", "replay", first)).stdout == "Replayed 1.\n"
    by_address = await command("queue", "replay", "--to", "bo@example.com", "--json")
    assert json.loads(by_address.stdout) == {"replayed": 1, "skipped": 0}
    for id in (first, bos):
        await reaches(mail, id, "sent")
    assert (await command("queue", "purge", "--all")).stdout == "Purged 1.\n"
    assert (await command("queue", "failed")).stdout == "No dead letters.\n"


async def test_the_queue_is_paused_inspected_canceled_and_resumed(command, mail, api, smtp):
    assert (await command("queue", "pause", "--priority", "bulk")).stdout == "Paused: bulk.\n"
    await eventually(lambda: mail.settings.paused)
    await send_many(mail, 2, priority="bulk", session_id="import")
    [kept] = await send_many(mail, 1, priority="bulk")

    shown = (await command("queue", "state")).stdout
    assert shown.startswith("3 pending, 0 processing, 0 failed, 0 stuck\nPaused: bulk.\n")
    assert kept in shown
    as_json = json.loads((await command("queue", "state", "--json")).stdout)
    assert as_json == (await api.get("/queue/state")).json()

    assert (await command("queue", "cancel", "import")).stdout == "Canceled 2.\n"
    assert (await command("queue", "resume")).stdout == "Nothing is paused.\n"
    await drained(mail)
    assert len(smtp.messages) == 1


async def test_process_makes_a_waiting_retry_go_now(command, start, smtp, clock):
    clock.set(clock.now() * 2)  # So that the retry is far off by the command's own clock.
    mail = await start()
    smtp.on("rcpt", "451 4.2.0 later", times=1)
    [id] = await send_many(mail, 1)

    async def deferred():
        return (await mail.emails.get(id)).last_event == "delivery_delayed"

    await eventually(deferred)

    assert "made 1 due now" in (await command("queue", "process")).stdout
    assert (await reaches(mail, id, "sent")).attempt_count == 2


@pytest.mark.parametrize(("verb", "done"), [("replay", "replayed"), ("purge", "purged")])
async def test_an_id_that_is_no_dead_letter_fails_the_command_but_not_the_others(
    command, mail, smtp, verb, done
):
    smtp.on("rcpt", "550 5.7.1 go away", times=1)
    [dead] = await send_many(mail, 1)
    await drained(mail)

    result = await command("queue", verb, "999", dead, dead)

    assert (result.exit_code, result.stdout) == (1, f"{done.title()} 1.\n")
    assert result.stderr == f"Error: no dead letter was {done} for 999\n"
    assert (await command("queue", verb, "--all")).exit_code == 0


async def test_a_list_says_when_it_is_not_the_whole(command, mail):
    await mail.queue.pause()
    await send_many(mail, 23)

    assert (await command("queue", "state")).stdout.endswith("And 3 more.\n")
    assert (await command("queue", "failed", "--tag", "a")).stdout == "No dead letters match.\n"


async def test_cancel_tells_of_mail_under_way_and_of_a_session_with_none(command, mail, smtp):
    smtp.on("mail", hold := Hold())
    await send_many(mail, 1, session_id="import")
    await eventually(hold.reached.is_set)

    assert "Too late for 1 under way" in (await command("queue", "cancel", "import")).stdout
    assert "Nothing is waiting" in (await command("queue", "cancel", "improt")).stdout
    hold.release()
