"""Working on a template: languages, example variables and earlier versions."""

from playwright.async_api import expect

from tests.support.browser import button


async def test_a_language_is_added_and_an_earlier_version_restored(mail, browse):
    await mail.templates.put("hi", subject="Hi", html="<p>Hi</p>")

    async def drive(page):
        subject = page.get_by_label("Subject")
        await page.get_by_label("Language to add").fill("es_mx")
        await button(page, "Add a language").click()
        await expect(page.get_by_text("There is no es-MX variant yet.")).to_be_visible()
        for words in ("Hola", "Adiós"):
            await subject.fill(words)
            async with page.expect_navigation():
                await button(page, "Save template").click()
        await page.get_by_role("link", name="View", exact=True).click()
        await expect(subject).to_have_value("Hola")
        await button(page, "Restore").click()
        await expect(page.get_by_text("Restored.")).to_be_visible()

    await browse(mail, "/templates/hi", drive)
    assert [mail.templates.get("hi", each).subject for each in (None, "es-MX")] == ["Hi", "Hola"]
    assert len(await mail.templates.versions("hi", "es-MX")) == 2


async def test_the_default_tab_never_overwrites_the_only_language(mail, admin):
    await mail.templates.put("hi", locale="es", subject="Hola", text="Hola")
    assert (await admin.open("/templates")).find("//a[.='hi']/@href")[0].endswith("?locale=es")
    await admin.press("/templates/hi", "Save template", subject="Hi")
    assert [mail.templates.get("hi", each).subject for each in (None, "es")] == ["Hi", "Hola"]


async def test_a_language_that_was_saved_meanwhile_is_not_overwritten(mail, admin):
    await mail.templates.put("hi", subject="Hi", text="Hi")
    page = await admin.open("/templates/hi?locale=es")
    await mail.templates.put("hi", locale="es", subject="Hola", text="Hola")
    page = await admin.press(page, "Save template", subject="Mine")
    assert (page.status, page.value("subject")) == (409, "Mine")
    assert mail.templates.get("hi", "es").subject == "Hola"


async def test_a_built_in_warns_of_its_translations_and_its_text_follows(mail, admin):
    page = await admin.open("/templates/invitation")
    assert "Saving this stops its translations from applying: de, es" in page.text
    page = await admin.press(page, "Save template", html="<p>New wording</p>")
    assert "stops its translations" not in page.text
    rendered = await mail.templates.render(
        "invitation", mail.templates.example_variables("invitation")
    )
    assert rendered.text.strip() == "New wording"


async def test_example_variables_are_saved_and_outlive_a_deploy(mail, admin):
    html = "{{ lines | sum(attribute='price') }} euros"
    variables = '{"lines": [{"price": 3}, {"price": 4}]}'
    await admin.press(
        "/new-template",
        "Save template",
        name="bill",
        subject="Bill",
        html=html,
        variables=variables,
    )
    await mail.templates.put("bill", subject="Bill", html=html)
    assert "7 euros" in (await admin.open("/templates/bill/preview")).response.text
    assert await mail.templates.versions("bill") == []
