"""The console's word on what editors leave in templates."""

from mailsvc.templating.source import TemplateSource


async def test_a_leftover_is_refused_at_its_field_with_the_mend(mail, admin):
    html = '<a href="https://example.com/?t=%7B%7Btoken%7D%7D">Go</a>'
    page = await admin.press("/new-template", "Save template", name="hi", html=html)
    assert page.marked == ["html"]
    assert "write {{ token }}" in page.text
    assert "hi" not in mail.templates.library.names()


async def test_the_list_warns_of_a_leftover_that_was_saved_earlier(mail, admin):
    mail.templates.library.load([TemplateSource("old", text="Hi *|FNAME|*")])
    assert "is a Mailchimp merge tag" in (await admin.open("/templates")).text
