import inspect
import stat

import msgspec
import pytest

from mailsvc import ConfigError, InvalidRequestError
from mailsvc.config.secrets import Vault
from mailsvc.config.settings import LIVE
from mailsvc.model.clock import SECOND
from tests.support.mail import HELLO, sql
from tests.support.waiting import eventually


def default_as_json(name):
    default = LIVE[name].default
    return list(default) if isinstance(default, tuple) else default


def shown(mail, name):
    state = mail.settings.get()[name]
    return state.value, state.source


async def test_each_switch_chooses_inline_delivery(start, client_for, tmp_path):
    file = tmp_path / "mailsvc.toml"
    file.write_text("queue_delivery = false")
    for switch in (
        {"queue_delivery": False},
        {"environ": {"MAILSVC_QUEUE_DELIVERY": "false"}},
        {"config": file},
    ):
        assert (await (await start(**switch)).send(**HELLO)).status == "sent"
    api = client_for(await start())
    assert (await api.post("/emails", json=HELLO)).json()["status"] == "queued"
    answer = (await api.patch("/settings", json={"queue_delivery": False})).json()
    assert answer["queue_delivery"] == {"value": False, "source": "saved", "effective": False}
    assert (await api.post("/emails", json=HELLO)).json()["status"] == "sent"


@pytest.mark.both_databases
async def test_only_what_was_saved_overrides_a_boot_value(start):
    await (await start(retries=1, timezone="Asia/Tokyo")).settings.update(retries=9)
    mail = await start(retries=2, environ={"MAILSVC_TIMEZONE": "Europe/Paris"})
    assert shown(mail, "retries") == (9, "saved")
    assert shown(mail, "timezone") == ("Europe/Paris", "environment")
    await mail.settings.reset("retries")
    assert shown(mail, "retries") == (2, "argument")


@pytest.mark.both_databases
@pytest.mark.parametrize("worker", [True, False])
async def test_a_change_reaches_other_nodes_even_if_its_signal_is_lost(start, clock, worker):
    mail, other = await start(), await start(worker=worker)
    await mail.settings.update(retries=7)
    await eventually(lambda: other.settings.retries == 7)
    await sql(mail, "UPDATE mailsvc_settings SET value = '8'")
    await sql(mail, "UPDATE mailsvc_cluster SET version = version + 1")
    clock.advance(30 * SECOND)
    await eventually(lambda: other.settings.retries == 8)


@pytest.mark.parametrize(
    "change",
    [
        {"retries": -1},
        {"retries": True},
        {"queue_delivery": "perhaps"},
        {"queue_delivery": None},
        {"from": "nobody"},
        {"timezone": "Mars/Olympus"},
        {"brand_color": "red; x"},
        {"brand_logo_url": "javascript:alert(1)"},
        {"keep_jobs": 7},
        {"secret_key": "x"},
    ],
    ids=str,
)
async def test_a_bad_value_is_named_and_saves_nothing(mail, api, change):
    before = mail.settings.get()
    answer = await api.patch("/settings", json={"brand_name": "Shop"} | change)
    assert answer.status_code == 422
    assert next(iter(change)) in answer.json()["message"]
    assert mail.settings.get() == before


async def test_generated_keys_are_private_and_last(start, tmp_path):
    first, second = [await start(admin_key=None, secret_key=None) for _ in range(2)]
    assert first.core.admin_key == second.core.admin_key
    modes = [stat.S_IMODE((tmp_path / name).stat().st_mode) for name in ("admin.key", "secret.key")]
    assert modes == [0o600, 0o600]
    with pytest.raises(ConfigError, match="different secret key"):
        await start()


def test_a_sealed_secret_opens_only_with_its_key():
    sealed = Vault("a" * 32).seal(b"password")
    assert Vault("a" * 32).unseal(sealed) == b"password"
    with pytest.raises(ValueError, match="secret key"):
        Vault("b" * 32).unseal(sealed)


async def test_each_live_setting_can_be_saved_by_its_keyword(mail):
    keywords = set(inspect.signature(mail.settings.update).parameters)
    keywords -= {"changes", "caller", "unknown"}
    assert {keyword.removesuffix("_") for keyword in keywords} == set(LIVE)
    for keyword in keywords:
        name = keyword.removesuffix("_")
        assert shown(mail, name)[1] != "saved"
        await mail.settings.update(**{keyword: LIVE[name].default})
        assert shown(mail, name) == (default_as_json(name), "saved")


async def test_an_unknown_keyword_is_refused_by_name(mail):
    with pytest.raises(InvalidRequestError, match="'retrys' is not a live setting"):
        await mail.settings.update(retrys=3)


@pytest.mark.parametrize("name", LIVE)
def test_a_live_settings_default_is_valid_for_its_reader_and_its_schema(name):
    setting = LIVE[name]
    assert setting.read(setting.default, name) == setting.default
    assert msgspec.convert(setting.default, setting.type) == default_as_json(name)
