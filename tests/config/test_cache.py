import asyncio

import pytest

from mailsvc import NotFoundError
from mailsvc.config.cache import Section
from mailsvc.config.queries import announce_change
from tests.support.waiting import eventually

pytestmark = pytest.mark.both_databases


def watch(mail):
    """The list of sections that `mail` reloads from now on."""
    reloaded = []
    for section in Section:
        mail.parts.core.cache.keep(section, lambda conn, section=section: section, reloaded.append)
    return reloaded


async def test_a_save_reloads_only_its_own_section_here_and_in_other_processes(start, smtp):
    mail, other = await start(), await start()
    here, there = watch(mail), watch(other)
    saves = {
        Section.TOPICS: lambda: mail.topics.put("news"),
        Section.CHANNELS: lambda: mail.channels.put("push", url="pover://user@token/{address}"),
        Section.SETTINGS: lambda: mail.settings.update(retries=7),
        Section.PROVIDERS: lambda: mail.providers.put("relay", smtp.fields()),
        Section.TEMPLATES: lambda: mail.templates.put("hi", subject="Hi", text="Hi"),
        Section.DKIM_KEYS: lambda: mail.dkim.create("example.com"),
        Section.TENANTS: lambda: mail.tenants.put("acme"),
        Section.API_KEYS: lambda: mail.keys.create(name="shop"),
        Section.WEBHOOKS: lambda: mail.webhooks.create(
            endpoint="https://example.com/hook", events=["email.sent"]
        ),
    }
    for save in saves.values():
        await save()
        await eventually(lambda: other.settings.version == mail.settings.version)
    assert here == there == list(saves)
    assert set(saves) == set(Section)
    assert "relay" in other.providers.names()


async def test_saves_made_at_once_by_two_processes_all_reach_both(start):
    one, two = await start(), await start()
    seen = watch(one), watch(two)
    await asyncio.gather(
        *(one.topics.put(f"topic-{n}") for n in range(5)), two.settings.update(retries=7)
    )
    for mail, reloaded in zip((one, two), seen, strict=True):
        await mail.settings.refresh()
        assert (len((await mail.topics.list()).data), mail.settings.retries) == (5, 7)
        assert set(reloaded) == {Section.TOPICS, Section.SETTINGS}


async def test_a_change_that_names_no_section_reloads_all_even_beside_one_that_does(mail):
    def change_twice(conn):
        announce_change(conn)
        announce_change(conn, Section.TOPICS)

    reloaded = watch(mail)
    await mail.parts.core.database.write(change_twice)
    await mail.settings.refresh()
    assert reloaded == list(Section)


async def test_a_change_that_is_refused_reloads_nothing(mail):
    reloaded = watch(mail)
    with pytest.raises(NotFoundError):
        await mail.topics.delete("never-declared")
    await mail.settings.update(retries=7)
    assert reloaded == [Section.SETTINGS]
