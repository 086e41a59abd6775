"""Unsubscribing: the headers, one click, and the page that needs no login."""

import re
import tomllib
from urllib.parse import urlencode

import lxml.html
import pytest

from mailsvc.model.clock import DAY
from mailsvc.model.shipped import shipped
from mailsvc.router.recipients.links import make_token
from tests.support.mail import sql
from tests.support.routing import NIGHT, add, delivery, move_to, notify, text_of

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


async def opened(visitor, link, **options):
    return lxml.html.fromstring((await visitor.get(link, **options)).text)


async def saved(visitor, link, page):
    """Posts the page's form as a browser would. Gives the status and the next page."""
    reply = await visitor.post(link, content=urlencode(page.forms[0].form_values()))
    return reply.status_code, lxml.html.fromstring(reply.text)


def said_of(page, title):
    """A topic's switches by label, and its notes."""
    [topic] = page.xpath("//fieldset[legend=$title]", title=title)
    labels = topic.xpath(".//label")
    switches = {e.text_content().strip(): bool(e.xpath("input/@checked")) for e in labels}
    return switches, topic.xpath("small/text()")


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


async def test_the_page_says_what_applies_and_saving_it_unchanged_pins_nothing(mail, visitor):
    await mail.topics.put("legal", mandatory=True)
    await mail.topics.put("likes", limit="5/h")
    await mail.topics.put("news", channels=["email", "inbox", "webhook"], digest={"every": "10m"})
    mute = {"topic": "offers", "channel": "email", "enabled": False}
    await add(mail, "ada", mute, {"quiet_hours": NIGHT}, timezone="Europe/Berlin")
    for topic in ("news", "offers", "legal", "likes"):
        await notify(mail, topic=topic)
    link = f"/u/{await token_for(mail, '*')}"

    page = await opened(visitor, link)
    assert said_of(page, "offers") == ({"In the app": True}, ["Email: Turned off for your account"])
    assert said_of(page, "legal") == ({}, ["Email, In the app: Always sent"])
    assert said_of(page, "likes")[1] == ["Email: At most 5 in 1 hour, then a digest"]
    assert said_of(page, "news")[1] == [
        "Webhook: We have no address for you",
        "Email: A digest every 10 minutes",
    ]
    for default in ("Default (22:00\u201307:00)", "Default (Germany \u2013 Berlin)"):
        assert default in page.text_content()
    before = await sql(mail, "SELECT * FROM mailsvc_preferences")
    assert (await saved(visitor, link, page))[0] == 200
    assert await sql(mail, "SELECT * FROM mailsvc_preferences") == before

    await mail.suppressions.add("ada@example.com")
    page = await opened(visitor, link)
    assert "Email: Sending to your address is blocked" in said_of(page, "legal")[1]
    assert not page.xpath("//input[starts-with(@value, 'email/')]")
    for language in ("de", "es", "fr", "ja", "pt", "zh-CN"):
        page = await opened(visitor, link, headers={"Accept-Language": language})
        assert page.get("lang") == language and "Default" not in page.text_content()


async def test_a_refused_form_marks_every_mistake_and_keeps_what_was_typed(mail, visitor):
    await add(mail)
    link = f"/u/{await token_for(mail, 'news')}"
    page = await opened(visitor, link)
    fields = page.forms[0].fields
    fields.update(quiet="own", start="", end="", days=[], digest="every 1h", timezone="Asia/Tokyo")
    fields["on"].remove("inbox/news")

    status, page = await saved(visitor, link, page)
    assert status == 422 and (await mail.choices.get("ada")).digest is None
    assert page.xpath("//*[@role='alert']//a/@href") == ["#start", "#end", "#days"]
    assert said_of(page, "news")[0] == {"Email": True, "In the app": False}

    page.forms[0].fields.update(start="00:00", end="00:00", days=["sun"])
    status, page = await saved(visitor, link, page)
    chosen = await mail.choices.get("ada")
    assert (status, chosen.digest, chosen.timezone) == (200, {"every": "1h"}, "Asia/Tokyo")
    assert chosen.quiet_hours == {"start": "00:00", "end": "24:00", "days": ["sun"]}
    assert [each.status for each in chosen.topics[0].channels] == ["on", "unsubscribed"]

    page.forms[0].fields.update(quiet="default", digest="", timezone="")
    await saved(visitor, link, page)
    assert await sql(mail, "SELECT choices FROM mailsvc_preferences") == [(None,)]


async def test_an_old_tab_saves_only_what_was_changed_in_it(mail, visitor):
    await add(mail)
    link = f"/u/{await token_for(mail, 'news')}"
    await mail.choices.update("ada", digest={"every": "90m"}, timezone="Asia/Calcutta")
    page = await opened(visitor, link)
    await visitor.post(f"{link}/unsubscribe")
    await mail.choices.update("ada", quiet_hours=NIGHT)
    await mail.topics.put("news", mandatory=True)
    page.forms[0].fields["on"] = ["email/*", "email/news"]

    status, page = await saved(visitor, link, page)
    assert status == 422 and "The options have changed" in page.text_content()
    assert (await saved(visitor, link, page))[0] == 200
    chosen = await mail.choices.get("ada")
    assert (chosen.digest, chosen.timezone) == ({"every": "90m"}, "Asia/Calcutta")
    assert chosen.quiet_hours == NIGHT and await unsubscribed(mail) == ["*", "news"]


def test_every_language_has_every_phrase_with_its_placeholder():
    words = tomllib.loads((shipped("templates") / "pages" / "words.toml").read_text("utf-8"))
    slots = [{key: text.count("{}") for key, text in each.items()} for each in words.values()]
    assert slots == [slots[0]] * 7
