"""`mailsvc erase`."""

from tests.support import commands
from tests.support.mail import count_rows, drained, send_many

command = commands.command


async def test_it_erases_only_once_the_operator_has_agreed(command, mail):
    await send_many(mail, 2)
    await drained(mail)
    await mail.suppressions.add(email="ada@example.com")

    assert (await command("erase", "--yes")).exit_code == 2
    assert (await command("erase", "ada@example.com", input="n\n")).exit_code == 1
    assert await count_rows(mail, "emails") == 2

    done = await command("erase", "ada@example.com", input="y\n")

    assert "2 deleted" in done.stdout
    assert "stays on the suppression list" in done.stdout
    assert await count_rows(mail, "emails") == 0


async def test_it_says_whom_it_found_and_what_it_left(command, mail):
    for id in ("ada", "twin"):
        await mail.recipients.put(id, email="ada@example.com")

    first = await command("erase", "--recipient", "ada", "--yes")
    again = await command("erase", "--recipient", "ada", "--yes")

    assert first.stdout.startswith("Deleted 1 recipient.")
    assert "ada@example.com may be someone else's too" in first.stdout
    assert (again.exit_code, again.stdout.startswith("There is no recipient ada.")) == (0, True)
