"""`mailsvc import`."""

import pytest

from tests.support.mail import count_rows, sql

PEOPLE = """\
User ID,E-mail,First Name,Last Name,Language,Groups,unsubscribed,unsubscribes,rules,data.plan,Notes
7,ada@example.com,Ada,King,en,staff; beta,no,news,"[{""topic"":""sales"",""enabled"":true}]",pro,x
8,jörg@bücher.example,Jörg,,de,,TRUE,,,,
"""


@pytest.fixture
def run(command, tmp_path):
    async def run(kind, text, *flags, name="rows.csv", encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding)
        return await command("import", kind, tmp_path / name, *flags)

    return run


async def held(mail):
    return [
        await sql(mail, f"SELECT * FROM mailsvc_{t}")
        for t in ("recipients", "preferences", "memberships", "suppressions", "audit")
    ]


@pytest.mark.both_databases
async def test_recipients_come_with_their_preferences_and_a_second_run_changes_nothing(mail, run):
    dry = await run("recipients", PEOPLE, "--dry-run")
    assert (
        dry.stdout
        == "Dry run of 2 recipients: 2 added, 0 changed, 0 unchanged. Nothing was stored.\n"
    )
    assert await count_rows(mail, "recipients") == 0

    first = await run("recipients", PEOPLE, encoding="utf-16")
    stored = await held(mail)
    second = await run("recipients", PEOPLE)

    # The oldest rich ends even a hidden progress bar with an empty line.
    assert (first.exit_code, first.stderr.strip()) == (0, "These columns are left out: Notes")
    assert second.stdout == "Imported 2 recipients: 0 added, 0 changed, 2 unchanged.\n"
    assert await held(mail) == stored
    ada = await mail.recipients.get("7")
    assert (ada.name, ada.groups, ada.data) == ("Ada King", ["beta", "staff"], {"plan": "pro"})
    for id, expected in (("7", ("news", "*")), ("8", ("*", "email"))):
        assert [(u.topic, u.channel) for u in (await mail.recipients.unsubscribes(id)).data] == [
            expected
        ]


async def test_an_import_neither_unmutes_nor_clears_what_has_changed_since(mail, run):
    await run("recipients", PEOPLE)
    rules = [
        {"topic": "sales", "channel": "*", "enabled": False},
        {"topic": "*", "channel": "*", "digest": "daily"},
    ]
    await mail.recipients.set_preferences("7", rules)
    await mail.recipients.update("8", groups=["new"])

    again = await run("recipients", PEOPLE.replace("TRUE", "false"))

    assert "2 unchanged" in again.stdout
    assert (await mail.recipients.preferences("7")).rules == rules
    assert len((await mail.recipients.unsubscribes("8")).data) == 1


async def test_each_bad_row_is_reported_by_its_line_and_nothing_is_stored(mail, run):
    text = "id,email,timezone\na,a@example.com,\nb,nobody,\n\nc,,Mars\na,z@example.com,\n"
    text += ",d@example.com,\n1.23E+11,,\na,a@example.com,\n"

    result = await run("recipients", text)

    named = [line.split(": ")[:2] for line in result.stderr.splitlines()[:-1]]
    fields = {3: "email", 5: "timezone", 6: "id", 7: "id", 8: "id"}
    assert named == [[f"line {line}", field] for line, field in fields.items()]
    assert (result.exit_code, await count_rows(mail, "recipients")) == (1, 0)
    anyway = await run("recipients", text, "--skip-bad-rows")
    assert anyway.stdout.endswith(
        "1 added, 0 changed, 0 unchanged; 1 repeated row left out; 5 bad rows left out.\n"
    )


async def test_a_column_about_consent_is_never_left_out(run):
    result = await run("recipients", "email,Opted Out\na@example.com,yes\n")

    assert result.exit_code == 1
    assert "'Opted Out' may say who has opted out" in result.stderr


async def test_json_lines_are_entries_of_a_batch_and_an_address_may_be_the_id(mail, run):
    lines = '{"id": 7, "unsubscribes": [{"topic": "a"}]}\n{"id": "b", "nmae": "B"}\n'

    assert "line 2: nmae: unknown field" in (await run("recipients", lines, name="a.jsonl")).stderr
    await run("recipients", lines, "--skip-bad-rows", name="a.jsonl")
    await run("recipients", "email\nAda <ADA@example.com>\n")

    assert [each.id for each in (await mail.recipients.list()).data] == ["ada@example.com", "7"]


@pytest.mark.both_databases
async def test_suppressions_keep_their_origin_and_are_only_ever_widened(mail, run):
    await mail.suppressions.add("old@example.com", "first cause", origin="bounce")
    await mail.suppressions.add("some@example.com", scope="optional")
    text = (
        "Address;Origin;Reason;Scope\nOLD@example.com;manual;later;optional\nsome@example.com;;;\n"
        "a@example.com;Hard Bounce;550;\nb@example.com;;COMPLAINT;Optional\n"
        "a@example.com;bounce;;\n"
    )

    first = await run("suppressions", text)
    stored = await held(mail)
    second = await run("suppressions", text)

    assert "2 added, 1 changed, 1 unchanged; 1 repeated row" in first.stdout
    assert "0 added, 0 changed, 4 unchanged" in second.stdout
    assert await held(mail) == stored
    found = {s.email[:-12]: (s.origin, s.scope) for s in (await mail.suppressions.list()).data}
    assert found == {
        "old": ("bounce", "all"),
        "some": ("manual", "all"),
        "a": ("bounce", "all"),
        "b": ("complaint", "optional"),
    }
    assert (
        "line 2: origin: "
        in (await run("suppressions", "email,origin\nc@example.com,soft\n")).stderr
    )
