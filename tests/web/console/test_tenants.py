"""The pages for tenants, figures and support."""

from mailsvc.model.brand import Brand
from tests.support.mail import drained, hello, send_many
from tests.support.routing import add, notify
from tests.support.waiting import reaches


async def test_with_no_tenants_the_everyday_pages_do_not_mention_them(mail, admin):
    await add(mail)
    await notify(mail)

    for path in (
        "",
        "/emails",
        "/stats",
        "/notifications",
        "/recipients/ada",
        "/keys",
        "/new-template",
    ):
        assert "tenant" not in (await admin.open(path)).text.lower(), path


async def test_a_tenant_is_added_with_every_mistake_shown_at_once(mail, admin):
    typed = {"id": "acme", "brand.color": "teal", "rate": "fast", "data": "[", "brand.name": "Acme"}

    refused = await admin.press("/new-tenant", "Save tenant", typed)
    assert refused.marked == ["brand.color", "rate", "data"]
    saved = await admin.press(
        refused, "Save tenant", {"brand.color": "#0F766E", "rate": "5/s", "data": ""}
    )

    assert saved.notice == "Saved the tenant acme."
    assert mail.tenants.brand("acme") == Brand("Acme", "", "#0f766e")
    await admin.press("/keys", "Create key", name="theirs", tenant="acme")
    assert "It still has 1 API key." in (await admin.open("/tenants/acme")).text


async def test_a_rule_for_a_tenant_is_saved_beside_the_general_one(mail, admin):
    await mail.tenants.put("acme")
    await add(mail, "ada", {"digest": "daily"})

    page = await admin.press("/recipients/ada", "Save rule", tenant="acme", enabled="false")

    assert "every channel, for acme" in page.text
    assert [rule.get("tenant") for rule in (await mail.recipients.preferences("ada")).rules] == [
        None,
        "acme",
    ]


async def test_the_overview_warns_of_bounces_and_the_figures_say_whose(mail, admin):
    await mail.tenants.put("acme")
    ids = await send_many(mail, 20, tenant="acme")
    await drained(mail)
    assert "has bounced" not in (await admin.open("")).text

    await mail.feedback.record(ids[0], type="bounced")

    assert "5% of the mail sent has bounced" in (await admin.open("")).text
    figures = await admin.open("/stats?by=tenant")
    assert "acme 20 20 0 0 0 5% 1 0" in figures.text
    listed = await admin.open(figures.find("//td/a/@href")[0].removeprefix("/admin"))
    assert len(listed.find("//tbody/tr")) == 20


async def test_support_finds_the_cause_lifts_it_and_sends_the_mail_on(mail, visitor_of):
    await mail.suppressions.add("ada@example.com", "typo", origin="bounce")
    email = await mail.send(**hello())
    support = visitor_of(mail)
    await support.sign_in((await mail.keys.create(name="desk", permission="support")).token)

    assert (
        "on the suppression list (bounce): typo"
        in (await support.open("/activity?to=ada@example.com")).text
    )
    await support.press("/suppressions", "Remove")
    await support.press(f"/emails/{email.id}", "Retry")

    await reaches(mail, email.id, "sent")


async def test_a_saved_template_that_hides_a_file_is_pointed_out(
    start, visitor_of, command, tmp_path
):
    (folder := tmp_path / "mail").mkdir()
    (folder / "hi.html").write_text("<p>From git</p>")
    mail = await start(templates_dir=folder)
    admin = visitor_of(mail)
    await admin.sign_in()
    warning = "saved template 'hi' hides the file"
    await mail.templates.put("hi", locale="de", html="<p>Hallo</p>")
    assert "hides the file" not in (await admin.open("/templates")).text

    await mail.templates.put("hi", html="<p>Saved</p>")

    for path in ("/templates", "/templates/hi"):
        assert warning in (await admin.open(path)).text
    assert warning in (await command("doctor", templates_dir=folder)).output
