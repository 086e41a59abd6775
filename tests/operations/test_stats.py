"""The overview, /metrics and the alert rules."""

import re
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from mailsvc.model.clock import DAY, HOUR, MINUTE, SECOND, to_datetime
from mailsvc.model.errors import InvalidRequestError
from tests.support.mail import count_rows, drained, hello, send_many, sql, statements_of
from tests.support.smtp import Hold
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]


async def scrape(mail):
    """Each sample's value, by its name and its labels' values."""
    families = text_string_to_metric_families((await mail.metrics.exposition()).decode())
    return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


@pytest.mark.both_databases
async def test_a_process_with_no_worker_reports_what_the_workers_did(start, smtp):
    front, *_workers = await start(worker=False), await start(), await start()
    smtp.on("rcpt", lambda to: "550 5.7.1 no" if to.startswith("bo@") else None)
    await front.suppressions.add(email="cy@example.com")
    [first, *_] = await send_many(front, 5)
    await send_many(front, 2, to="bo@example.com")
    await front.send(**hello(to="cy@example.com"))
    await drained(front)
    await front.news.record(first, type="complained")

    overview, samples = await front.metrics.overview(), await scrape(front)

    assert (overview.sent, overview.failed, overview.suppressed) == (5, 2, 1)
    assert (overview.dead_letters, overview.pending, overview.complained) == (2, 0, 1)
    ended = [samples["mailsvc_emails_total", s] for s in ("sent", "failed", "suppressed")]
    assert ended == [5, 2, 1]
    assert samples["mailsvc_email_news_total", "complained"] == 1
    assert samples["mailsvc_queue_dead_letters",] == 2
    assert samples["mailsvc_providers_usable",] == 1


@pytest.mark.both_databases
async def test_mail_falls_in_the_bucket_of_when_it_was_accepted(mail, clock):
    for wait, count in ((0, 1), (10 * DAY, 2), (3 * DAY, 3), (2 * HOUR, 4)):
        clock.advance(wait)
        await send_many(mail, count)
        await drained(mail)

    day, week, month = [await mail.metrics.overview(span) for span in ("24h", "7d", "30d")]

    assert [bucket.sent for bucket in day.buckets] == [0] * 21 + [3, 0, 4]
    assert day.buckets[-1].start == to_datetime(clock.now())
    assert (len(week.buckets), week.sent, week.buckets[-13].sent) == (28, 9, 2)
    assert (len(month.buckets), month.sent, month.buckets[-1].sent) == (30, 10, 7)
    with pytest.raises(InvalidRequestError, match="span"):
        await mail.metrics.overview("2y")


async def test_time_to_delivery_counts_from_when_mail_was_due(mail, clock):
    assert (await mail.metrics.overview()).median_seconds is None
    await mail.queue.pause()
    await send_many(mail, 2)
    await send_many(mail, 18, scheduled_at=to_datetime(clock.now() + 10 * MINUTE))
    clock.advance(10 * MINUTE + 3 * SECOND)
    await mail.queue.resume()
    await drained(mail)

    overview, samples = await mail.metrics.overview(), await scrape(mail)

    assert 2 < overview.median_seconds <= 5
    assert 300 < overview.p95_seconds <= 900
    within = [samples["mailsvc_delivery_seconds_bucket", le] for le in ("2.0", "5.0", "+Inf")]
    assert within == [0, 18, 20]
    assert samples["mailsvc_delivery_seconds_sum",] == 18 * 3 + 2 * 603


@pytest.mark.both_databases
async def test_the_oldest_wait_leaves_out_mail_that_is_not_due(start, clock):
    mail = await start(worker=False, paused=True)
    await mail.send(**hello(scheduled_at=to_datetime(clock.now() + DAY)))
    assert (await mail.metrics.overview()).oldest_wait_seconds is None
    await mail.send(**hello())
    bare = "INSERT INTO mailsvc_jobs (payload, created_at) VALUES ('{}', :at)"
    await sql(mail, bare, at=clock.now() - 10 * SECOND)
    clock.advance(MINUTE)

    overview, samples = await mail.metrics.overview(), await scrape(mail)

    assert (overview.pending, overview.oldest_wait_seconds) == (3, 70)
    assert overview.paused == ["high", "normal", "bulk"]
    assert samples["mailsvc_queue_oldest_wait_seconds", "email.send"] == 70
    assert samples["mailsvc_queue_paused", "bulk"] == 1


async def test_a_hanging_attempt_shows_as_stuck(mail, start, smtp, clock):
    smtp.on("dot", hold := Hold())
    await mail.send(**hello())
    await eventually(hold.reached.is_set)
    later = await start(worker=False, clock=type(clock)(clock.now() + 6 * MINUTE))

    assert (await later.metrics.overview()).stuck == (await scrape(later))["mailsvc_queue_stuck",]
    assert (await later.metrics.overview()).stuck == 1


async def test_a_provider_that_refuses_everything_shows_as_down(mail, smtp):
    smtp.on("mail", "530 5.7.0 Authentication required")
    [name] = [provider["name"] for provider in (await mail.providers.list()).data]
    await send_many(mail, 6)

    async def is_down():
        return (await scrape(mail))["mailsvc_provider_state", name, "down"]

    await eventually(is_down)
    assert (await scrape(mail))["mailsvc_providers_usable",] == 0


async def test_accepting_counts_nothing_and_figures_read_no_email(start):
    mail = await start(worker=False)
    with statements_of(mail) as accepting:
        await send_many(mail, 3)
    with statements_of(mail) as reading:
        await mail.metrics.overview("30d")
        await mail.metrics.exposition()

    assert accepting
    assert not [s for s in accepting if "mailsvc_tallies" in s]
    assert reading
    # The count of deferred mail joins the waiting jobs to their emails, and so reads no history.
    history = [s for s in reading if "FROM mailsvc_jobs JOIN" not in s]
    assert not [s for s in history if re.search("mailsvc_(email|attempt)", s)]


@pytest.mark.both_databases
async def test_counters_never_fall_when_history_is_pruned(mail, clock):
    for _ in range(3):
        await send_many(mail, 2)
        await drained(mail)
        clock.advance(HOUR)
    clock.advance(100 * DAY)

    assert (await mail.retention.run()).tallies == 3

    assert (await count_rows(mail, "emails"), await count_rows(mail, "tallies")) == (0, 1)
    assert (await scrape(mail))["mailsvc_emails_total", "sent"] == 6


async def test_every_metric_and_label_in_the_alert_rules_exists(api):
    reply = await api.get("/metrics")
    assert reply.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    samples = [s for f in text_string_to_metric_families(reply.text) for s in f.samples]
    assert all(sample.name.startswith("mailsvc_") for sample in samples)
    used = re.findall(r"(mailsvc_\w+)(?:\{(.*?)\})?", (ROOT / "config/alerts.yml").read_text())

    assert len(used) > 10
    for name, selector in used:
        labels = [sample.labels for sample in samples if sample.name == name]
        assert labels, name
        for label, values in re.findall(r'(\w+)=~?"(.*?)"', selector):
            assert set(values.split("|")) <= {found.get(label) for found in labels}, name


async def test_the_manual_lists_every_metric(api):
    names = re.findall(r"# TYPE (\w+)", (await api.get("/metrics")).text)

    assert set(names) == set(
        re.findall(r"\| `(mailsvc_\w+)", (ROOT / "docs/operating.md").read_text())
    )
