"""Refusals that are about the account: mail is held or failed over, and health says why."""

import pytest

from mailsvc.model.clock import HOUR, SECOND
from tests.support.mail import HELLO, drained, send_many
from tests.support.smtp import SmtpServer
from tests.support.waiting import at_rest, reaches

PROBATION = "554 Your account is on probation and domains are limited to 100 messages / hour"
SPAM = (
    "554 5.2.0 STOREDRV.Submission.Exception:OutboundSpamException; Failed to process message due "
    "to a permanent exception with message WASCL UserAction verdict is not None. Actual verdict is"
)
LOGINS = "454 4.7.0 Too many login attempts, please try again later."
TROUBLES = {
    "probation": ("dot", PROBATION, "held", "probation"),
    "refuse-quota": ("dot", f"{SPAM} RefuseQuota, ShowTierUpgrade.", "held", "quota"),
    "suspend": ("dot", f"{SPAM} Suspend, ShowTierUpgrade.", "down", "blocked"),
    "outbound": ("rcpt", "550 5.1.8 Bad outbound sender", "down", "blocked"),
    "logins": ("auth", LOGINS, "held", "how often"),
    "peak": ("rcpt", "450 4.2.1 Peak SMTP relay limit exceeded for customer.", "held", "`rate`"),
    "busy": ("rcpt", "451 4.7.500 Access denied, please try again later", "held", "`rate`"),
}


@pytest.fixture
def account():
    with SmtpServer(login=("mailer", "correct horse")) as server:
        yield server


@pytest.mark.parametrize("trouble", TROUBLES)
async def test_mail_is_held_until_the_account_works_again(start, account, clock, trouble):
    stage, reply, state, advice = TROUBLES[trouble]
    mail = await start(smtp_url=account.url(connections=1))
    account.on(stage, reply)
    await send_many(mail, 12)
    await at_rest(mail)
    health = (await mail.providers.get("smtp"))["health"]
    assert health["state"] == state
    assert reply in health.values()
    assert advice in health["hint"]
    offers = sum(command.startswith(("MAIL", "AUTH")) for command in account.commands)
    assert offers <= (2 if state == "held" else 10)
    account.reset()
    clock.advance(HOUR)
    assert ((await drained(mail)).total_failed, len(account.messages)) == (0, 12)
    assert (await mail.suppressions.list()).data == []


async def test_the_next_provider_takes_what_a_troubled_account_refuses(start, account, smtp):
    providers = {"first": account.fields(), "second": smtp.fields()}
    mail = await start(smtp_url=None, providers=providers)
    account.on("dot", PROBATION)
    record = await reaches(mail, (await mail.send(**HELLO)).id, "sent")
    assert (record.provider, record.attempt_count, len(smtp.messages)) == ("second", 1, 1)


@pytest.mark.parametrize(
    ("reply", "seconds"),
    [(LOGINS, 60), (f"535 5.7.0 {PROBATION[4:]}. Account will be enabled in 341 seconds", 341)],
    ids=["logins", "stated"],
)
async def test_nobody_signs_in_until_the_wait_is_over(start, account, clock, reply, seconds):
    mail = await start(smtp_url=account.url(connections=1))
    account.on("auth", reply, times=1)
    await send_many(mail, 3)
    await at_rest(mail)
    clock.advance((seconds - 1) * SECOND)
    await at_rest(mail)
    assert sum(command.startswith("AUTH") for command in account.commands) == 1
    clock.advance(2 * SECOND)
    assert ((await drained(mail)).total_failed, len(account.messages)) == (0, 3)
