"""The settings page and providers' forms."""

from mailsvc.config.settings import LIVE
from mailsvc.providers.kinds import all_kinds
from mailsvc.web.formatting import with_code
from tests.support.waiting import reaches

MESSAGE = {"to": "ada@example.com", "subject": "Hi", "text": "Hello"}


def sources(mail):
    return {name for name, state in mail.settings.get().items() if state.source == "saved"}


async def test_only_a_changed_setting_is_saved_and_it_can_be_reset(mail, admin):
    page = await admin.open("/settings")
    await mail.settings.update(brand_name="Saved meanwhile")
    page = await admin.press(page, "Save changes", retries="5")
    assert page.notice == "Saved 1 setting."
    assert sources(mail) == {"retries", "brand_name"}
    assert mail.settings.current.brand.name == "Saved meanwhile"
    change = (await mail.audit.list()).data[0]
    assert (change.actor, change.subject) == ("admin key", "retries")
    page = await admin.press(page, "Reset: Retries")
    assert (page.value("retries"), sources(mail)) == ("300", {"brand_name"})
    assert not (await admin.open("/settings")).notice


async def test_every_live_setting_has_a_control(mail, admin):
    assert set(mail.settings.get()) <= set((await admin.open("/settings")).find("//@name"))


async def test_a_mistake_keeps_what_was_typed_and_marks_the_field(mail, admin):
    page = await admin.press("/settings", "Save changes", retries="7", keep_jobs="a week")
    assert (page.status, page.marked, sources(mail)) == (422, ["keep_jobs"], set())
    assert (page.value("retries"), page.value("keep_jobs")) == ("7", "a week")
    await admin.press(page, "Save changes", keep_jobs="14d")
    assert sources(mail) == {"retries", "keep_jobs"}


async def test_the_toggle_says_why_it_has_no_effect_in_memory(start, visitor_of):
    admin = visitor_of(await start(database_url="sqlite:///:memory:"))
    await admin.sign_in()
    assert "needs a durable database" in (await admin.open("/settings")).text


async def test_each_kinds_form_has_a_field_for_each_of_its_settings(admin):
    for name, kind in all_kinds().items():
        page = await admin.open(f"/new-provider/{name}")
        assert {setting.name for setting in kind.settings} <= set(page.find("//label/@for | //@id"))


async def test_a_typed_password_outlasts_a_test_and_a_mistake_unseen(mail, admin, smtp):
    smtp.login = ("shop", "hunter2 ")
    fields = {name: value for name, value in smtp.fields().items() if name != "kind"}
    page = await admin.press("/new-provider/smtp", "Send test mail", fields, to="ada@example.com")
    assert "smtp-2 accepted the mail" in page.text
    assert [p["name"] for p in (await mail.providers.list()).data] == ["smtp"]
    page = await admin.press(page, "Save provider", rate="fast")
    assert (page.marked, page.value("host")) == (["rate"], smtp.host)
    assert page.find("//details[@open]//*[@id='rate']")
    assert "hunter2" not in page.response.text
    await admin.press(page, "Save provider", rate="10/s", from_domains="example.com, example.org")
    saved = await mail.providers.get("smtp-2")
    assert (saved["rate"], saved["from_domains"]) == ("10/s", ["example.com", "example.org"])
    assert (await mail.send_test(to="ada@example.com", provider="smtp-2")).ok


async def test_a_failed_test_shows_the_hint_with_the_settings_that_it_names(admin, smtp):
    fields = {"host": smtp.host, "port": smtp.port, "to": "ada@example.com"}
    page = await admin.press("/new-provider/smtp", "Send test mail", fields)
    assert "Failed at the TLS stage" in page.text
    assert "port" in page.find("//*[@id='test-result']//code/text()")
    assert with_code("<b> `<i>`") == "&lt;b&gt; <code>&lt;i&gt;</code>"


async def test_a_kept_password_is_of_no_use_in_another_session(mail, admin, smtp, visitor_of):
    fields = {"host": smtp.host, "port": "x", "username": "shop", "password": "hunter2"}
    page = await admin.press("/new-provider/smtp", "Save provider", fields)
    other = visitor_of(mail)
    token = (await other.sign_in()).find("//input[@name='_csrf_token']/@value")[0]
    page = await other.press(page, "Save provider", _csrf_token=token, port=smtp.port)
    assert page.marked == ["password"]


async def test_editing_keeps_a_stored_secret_but_not_for_another_port(mail, admin, smtp):
    await mail.providers.put("relay", smtp.fields(username="shop", password="hunter2"))
    page = await admin.press("/providers/relay", "Save provider", connections="2", pipelining="")
    saved = await mail.providers.get("relay")
    assert (saved["connections"], saved["pipelining"]) == (2, False)
    assert saved["secrets_set"] == ["password"]
    assert "hunter2" not in page.response.text
    assert (await admin.press(page, "Save provider", port="1")).marked == ["password"]
    await admin.press(page, "Save provider", {"username": "", "remove.password": "on"})
    assert (await mail.providers.get("relay"))["secrets_set"] == []
    await admin.press(page, "Delete")
    assert len((await mail.providers.list()).data) == 1


async def test_a_new_provider_never_replaces_one_of_the_same_name(mail, admin, smtp):
    await mail.providers.put("relay", smtp.fields())
    page = await admin.press("/new-provider/log", "Save provider", name="relay")
    assert page.marked == ["name"]
    assert (await mail.providers.get("relay"))["kind"] == "smtp"


async def test_a_boot_provider_can_be_tested_and_switched_off_only(mail, admin, smtp):
    page = await admin.press("/providers/smtp", "Send test mail", to="ada@example.com")
    assert "smtp accepted the mail" in page.text
    assert len(smtp.messages) == 1
    assert "Save provider" not in page.text
    await admin.press(page, "Enabled")
    assert not (await mail.providers.get("smtp"))["enabled"]


async def test_a_log_provider_says_everywhere_that_it_sends_nothing(start, visitor_of):
    mail = await start(smtp_url=[], providers={"quiet": {"kind": "log"}})
    admin = visitor_of(mail)
    await admin.sign_in()
    sent = await mail.send(**MESSAGE)
    await reaches(mail, sent.id, "sent")
    for path in ("", "/settings", "/providers/quiet", f"/emails/{sent.id}"):
        assert (await admin.open(path)).find("//span[.='Sends nothing']"), path
    assert "Logged, not sent" in (await admin.open("/emails")).text
    tested = await admin.press("/settings", "Send test mail", to="ada@example.com")
    assert "quiet sends nothing" in tested.text
    tested = await admin.press("/new-template", "Send test", to="ada@example.com")
    assert "its provider sends nothing" in tested.text


async def test_the_form_has_a_control_for_each_live_setting(admin):
    page = await admin.open("/settings")
    assert set(page.find("//main//@name")) >= set(LIVE)


async def test_a_reset_says_what_the_setting_went_back_to(mail, admin):
    await mail.settings.update(queue_delivery=False)
    page = await admin.press("/settings", "Reset: Queued delivery")
    assert page.notice == "Queued delivery is back to its default: on."


async def test_the_allowed_sites_are_edited_as_one_line(mail, admin):
    typed = "https://a.example.com/ http://localhost:3000"
    page = await admin.press("/settings", "Save changes", cors_origins=typed)
    assert page.value("cors_origins") == "https://a.example.com, http://localhost:3000"
    assert (await admin.press(page, "Save changes")).notice == "Nothing had changed."
    wrong = await admin.press(page, "Save changes", cors_origins="a.example.com")
    assert wrong.marked == ["cors_origins"]
    await admin.press(page, "Save changes", cors_origins="")
    assert not mail.settings.current.cors_origins
