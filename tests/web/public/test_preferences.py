"""Unsubscribing: the headers, one click, and the page that needs no login."""

import re
import tomllib

import pytest

from mailsvc.model.clock import DAY
from mailsvc.model.shipped import shipped
from mailsvc.router.recipients.subscriptions import make_token
from tests.support.mail import sql
from tests.support.routing import add, delivery, move_to, notify, text_of

BASE = "https://mail.example.com"
ONE_CLICK = {"List-Unsubscribe": "One-Click"}


@pytest.fixture
async def mail(start):
    return await start(public_url=BASE)


@pytest.fixture
def visitor(mail, client_for):
    return client_for(mail, key=None)


async def unsubscribed(mail, id="ada"):
    return [each.topic for each in (await mail.recipients.unsubscribes(id)).data]


async def token_for(mail, *topics):
    [(salt,)] = await sql(mail, "SELECT link_salt FROM mailsvc_recipients WHERE id = 'ada'")
    return make_token(mail.core.vault, "ada", *topics, salt=salt)


def link_in(message):
    return str(message.parsed["List-Unsubscribe"]).strip(" <>").removeprefix(BASE)


@pytest.mark.both_databases
async def test_one_click_unsubscribes_for_good_and_a_get_changes_nothing(mail, visitor, smtp):
    await add(mail)
    await notify(mail)
    [message] = smtp.messages
    link = link_in(message)
    assert message.parsed["List-Unsubscribe-Post"] == "List-Unsubscribe=One-Click"
    assert BASE + link in text_of(message)
    for method in ("GET", "HEAD"):
        assert (await visitor.request(method, link)).status_code == 200
    assert await unsubscribed(mail) == []

    assert (await visitor.post(link, data=ONE_CLICK)).status_code == 200
    multipart = {name: (None, value) for name, value in ONE_CLICK.items()}
    assert "You are unsubscribed" in (await visitor.post(link, files=multipart)).text
    await mail.recipients.delete("ada")
    await add(mail, "ada", {"topic": "news", "enabled": True})
    id = await notify(mail)
    assert await unsubscribed(mail) == ["news"]
    assert "unsubscribed" in (await delivery(mail, id)).reason
    assert (await delivery(mail, id, "inbox")).status == "sent"


async def test_mandatory_mail_has_no_link_and_a_digest_unsubscribes_from_its_own_topics(
    mail, visitor, smtp, clock
):
    longest = "é" * 128
    await mail.topics.put("legal", mandatory=True)
    await add(mail, longest, {"topic": "a", "digest": "daily"}, email="a@example.com")
    await mail.topics.put("b", digest="daily")
    for topic in ("legal", longest, "a", "b"):
        await notify(mail, topic=topic, to=longest)
    await move_to(mail, clock.now() + DAY)

    mandatory, single, digest = smtp.messages
    assert mandatory.parsed["List-Unsubscribe"] is None and "/u/" not in text_of(mandatory)
    for message in (single, digest):
        await visitor.post(link_in(message), data=ONE_CLICK)
    assert await unsubscribed(mail, longest) == ["a", "b", longest]


async def test_a_digests_page_names_its_topics_and_undoes_them_all(mail, visitor):
    await add(mail)
    await mail.topics.put("a", title="<b>Art")
    page = f"/u/{await token_for(mail, 'a', 'b')}"
    await visitor.post(page, data={"shown": ["a"]})
    assert "Unsubscribe from &lt;b&gt;Art, b?" in (await visitor.get(f"{page}/unsubscribe")).text

    done = await visitor.post(f"{page}/unsubscribe")
    assert await unsubscribed(mail) == ["a", "b"]
    undo = "&".join(map("=".join, re.findall(r'<input.* name="(.+)" value="(.+)">', done.text)))
    await visitor.post(page, content=undo)
    assert await unsubscribed(mail) == []


async def test_topics_too_many_for_one_link_are_unsubscribed_from_as_a_whole(mail, visitor):
    await add(mail)
    token = await token_for(mail, *(f"topic-{n}" for n in range(100)))
    done = await visitor.post(f"/u/{token}/unsubscribe")
    assert "only essential emails" in done.text and await unsubscribed(mail) == ["*"]


async def test_with_no_public_url_mail_goes_without_links(start, smtp):
    await add(mail := await start())
    await notify(mail)
    assert smtp.messages[0].parsed["List-Unsubscribe"] is None


async def test_the_page_shows_only_their_topics_as_text_and_saves_choices(mail, visitor):
    await add(mail, locale="es-MX")
    await mail.topics.put("news", title="<script>News")
    await mail.topics.put("internal")
    await mail.topics.put("legal", mandatory=True)
    for topic in ("offers", "legal"):
        await notify(mail, topic=topic)
    link = f"/u/{await token_for(mail, 'news')}"

    page = await visitor.get(link)
    assert "&lt;script&gt;News" in page.text and "Guardar" in page.text
    assert "offers" in page.text and "internal" not in page.text
    assert page.headers["referrer-policy"] == "no-referrer"
    shown = ["*", "news", "offers", "legal", "invented"]
    await visitor.post(link, data={"shown": shown, "wanted": ["*", "offers"]})
    assert await unsubscribed(mail) == ["news"]
    await visitor.post(link, data={"shown": ["*", "news"], "wanted": ["news"]})
    assert await unsubscribed(mail) == ["*"]
    assert (await visitor.post(link, content=b"x" * 300_000)).status_code == 413


async def test_a_link_that_was_altered_or_outlived_its_recipient_is_a_polite_404(mail, visitor):
    await add(mail)
    ada, gone = await token_for(mail, "news"), make_token(mail.core.vault, "gone", "news")
    swapped = f"{ada.rpartition('.')[0]}.{gone.rpartition('.')[2]}"
    for token in (gone, swapped, ada[:-1], "é", "%00"):
        reply = await visitor.post(f"/u/{token}/unsubscribe", headers={"Accept-Language": "ja,en"})
        assert reply.status_code == 404 and 'lang="ja"' in reply.text
    assert await unsubscribed(mail) == []


@pytest.mark.both_databases
@pytest.mark.parametrize("how", ["erased", "deleted"])
@pytest.mark.parametrize("has_salt", [True, False], ids=["salted", "from before salts"])
async def test_a_link_lasts_as_long_as_its_recipient_and_never_serves_the_ids_next_holder(
    mail, visitor, smtp, how, has_salt
):
    await add(mail)
    if not has_salt:
        await sql(mail, "UPDATE mailsvc_recipients SET link_salt = NULL")
    await notify(mail)
    link = link_in(smtp.messages[0])
    page = link.removesuffix("/unsubscribe")
    await add(mail, email="moved@example.com")
    assert "moved@example.com" in (await visitor.get(page)).text

    if how == "erased":
        await mail.erasures.erase(recipient_id="ada")
    else:
        await mail.recipients.delete("ada")
    await notify(mail, to=[{"id": "ada", "email": "next@example.com"}])

    replies = [await visitor.request(m, path) for m in ("GET", "POST") for path in (page, link)]
    assert [(r.status_code, "next@" in r.text) for r in replies] == [(404, False)] * 4
    assert await unsubscribed(mail) == []
    await visitor.post(link_in(smtp.messages[1]), data=ONE_CLICK)
    assert await unsubscribed(mail) == ["news"]


def test_every_language_has_every_phrase_with_its_placeholder():
    words = tomllib.loads((shipped("templates") / "pages" / "words.toml").read_text("utf-8"))
    slots = [{key: text.count("{}") for key, text in each.items()} for each in words.values()]
    assert slots == [slots[0]] * 7
