"""The alert rules, run by Prometheus's own `promtool`."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

RULES = Path(__file__).parents[2] / "config" / "alerts.yml"
SENT = 'mailsvc_emails_total{status="sent"}'
#: For each alert: readings a minute apart that must raise it, and others that must not.
CASES = {
    "MailsvcDown": ({"up{}": "0x240"}, {"up{}": "1x240"}),
    "MailsvcNoUsableProvider": (
        {"mailsvc_providers_usable{}": "0x240"},
        {"mailsvc_providers_usable{}": "1x240"},
    ),
    "MailsvcProviderDown": (
        {'mailsvc_provider_state{state="down"}': "1x240"},
        {'mailsvc_provider_state{state="ok"}': "1x240"},
    ),
    "MailsvcQueueBehind": (
        {'mailsvc_queue_oldest_wait_seconds{kind="email.send"}': "0+60x240"},
        {
            'mailsvc_queue_oldest_wait_seconds{kind="email.send"}': "0+60x240",
            "mailsvc_queue_paused{}": "1x240",
        },
    ),
    "MailsvcSlowDelivery": tuple(
        {
            'mailsvc_delivery_seconds_bucket{le="300"}': f"0+{quick}x240",
            'mailsvc_delivery_seconds_bucket{le="900"}': "0+10x240",
            'mailsvc_delivery_seconds_bucket{le="+Inf"}': "0+10x240",
        }
        for quick in (2, 8)
    ),
    "MailsvcManyFailures": tuple(
        {SENT: "0+100x240", 'mailsvc_emails_total{status="failed"}': f"0+{n}x240"} for n in (6, 4)
    ),
    "MailsvcBounces": tuple(
        {SENT: "0+100x240", 'mailsvc_email_news_total{type="bounced"}': f"0+{n}x240"}
        for n in (5, 3)
    ),
    "MailsvcComplaints": tuple(
        {SENT: f"0+{n}x240", 'mailsvc_email_news_total{type="complained"}': "0+1x240"}
        for n in (900, 2000)
    ),
    "MailsvcNewDeadLetters": (
        {"mailsvc_queue_dead_letters{}": "0+1x240"},
        {"mailsvc_queue_dead_letters{}": "9x240"},
    ),
    "MailsvcMailDeferred": (
        {"mailsvc_queue_deferred{}": "5x240"},
        {"mailsvc_queue_deferred{}": "1x240"},
    ),
    "MailsvcJobsStuck": ({"mailsvc_queue_stuck{}": "1x240"}, {"mailsvc_queue_stuck{}": "0x240"}),
    "MailsvcPaused": (
        {"mailsvc_queue_paused{}": "1x240"},
        {"mailsvc_queue_paused{}": "0x200 1x40"},
    ),
    "MailsvcRetentionNotRunning": (
        {"mailsvc_maintenance_age_seconds{}": "0+60x240"},
        {"mailsvc_maintenance_age_seconds{}": "3000x240"},
    ),
}


@pytest.fixture
def promtool():
    if not (program := shutil.which("promtool")):
        pytest.skip("promtool is missing: apt-get install prometheus")

    def run(*arguments):
        done = subprocess.run([program, *arguments], capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def scenario(alert, readings, *, fires):
    series = [
        {"series": name.replace("{", '{job="mailsvc",'), "values": values}
        for name, values in readings.items()
    ]
    firing = f'count(ALERTS{{alertname="{alert}", alertstate="firing"}})'
    samples = [{"labels": "{}", "value": 1}] if fires else []
    checks = [{"expr": firing, "eval_time": "4h", "exp_samples": samples}]
    return {"interval": "1m", "input_series": series, "promql_expr_test": checks}


def test_each_alert_fires_when_it_should_and_not_otherwise(promtool, tmp_path):
    assert set(CASES) == set(re.findall(r"alert: (\w+)", RULES.read_text()))
    tests = [
        scenario(alert, readings, fires=fires)
        for alert, pair in CASES.items()
        for readings, fires in zip(pair, (True, False), strict=True)
    ]
    (tmp_path / "tests.json").write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))

    promtool("check", "rules", RULES)
    promtool("test", "rules", tmp_path / "tests.json")


async def test_the_rules_name_only_metrics_that_exist(mail):
    served = set(re.findall(r"^mailsvc_\w+", (await mail.metrics.exposition()).decode(), re.M))

    assert set(re.findall(r"mailsvc_\w+", RULES.read_text())) <= served
