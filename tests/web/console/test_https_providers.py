"""The provider form, for the kinds that send by HTTPS."""

from mailsvc.providers.kinds import find_kind
from mailsvc.providers.values import flatten
from tests.support.vendors import KEY, VENDORS


async def test_each_kind_is_tested_and_then_saved_from_its_form(mail, admin):
    for kind, stand_in in VENDORS.items():
        with stand_in() as vendor:
            fields = flatten(find_kind(kind), vendor.settings()) | {"base_url": vendor.url}
            page = await admin.open(f"/new-provider/{kind}")
            assert set(page.find("//details//@name")) & fields.keys() == {"base_url"}
            page = await admin.press(page, "Send test mail", fields, to="ada@example.com")
            assert KEY not in page.response.text
            page = await admin.press(page, "Save provider")
            assert page.notice == f"Added the provider {kind}."
            assert (await mail.send_test(to="bo@example.com", provider=kind)).ok
            assert [t.recipients for t in vendor.taken] == [["ada@example.com"], ["bo@example.com"]]


async def test_the_form_for_ses_marks_a_missing_key(admin):
    page = await admin.press("/new-provider/ses_api", "Save provider", region="eu-west-1")
    assert page.marked == ["access_key_id"]
