"""Reading, storing and resolving preference rules."""

from itertools import permutations

import pytest

from mailsvc.model.errors import InvalidRequestError
from mailsvc.router.digests.schedule import parse_schedule
from mailsvc.router.recipients.preferences import (
    Preference,
    dump_rules,
    load_rules,
    parse_rules,
    resolve,
    rules_to_json,
)

NIGHT = {"start": "22:00", "end": "07:00", "days": ["fri", "sat"]}
WEEKLY = parse_schedule("weekly", "digest")


def rules(*written):
    return parse_rules({"rules": list(written)}, ["email", "inbox"])


def test_rules_come_back_as_they_were_written():
    written = [
        {"topic": "*", "channel": "*", "quiet_hours": NIGHT, "digest": {"cron": "0 9 * * MON"}},
        {"topic": "größe", "channel": "email", "enabled": False, "quiet_hours": "off"},
        {"topic": "news", "channel": "*", "digest": "off"},
    ]
    assert rules_to_json(load_rules(dump_rules(rules(*written)))) == {"rules": written}
    assert load_rules(None) == ()


def test_the_most_specific_rule_wins_in_any_order():
    scopes = [{"topic": "t", "channel": "email"}, {"topic": "t"}, {"channel": "email"}, {}]
    ladder = [{**scope, "digest": {"every": f"{n}m"}} for n, scope in enumerate(scopes, 1)]
    for top in range(4):
        for order in permutations(ladder[top:]):
            assert resolve(rules(*order), "t", "email", WEEKLY).digest.key == f"every {top + 1}m"


def test_each_field_is_resolved_on_its_own_and_unset_is_not_off():
    saved = rules(
        {"enabled": False, "quiet_hours": NIGHT},
        {"topic": "t", "enabled": True, "digest": None},
        {"topic": "t", "channel": "inbox", "digest": "off", "quiet_hours": "off"},
    )
    night = saved[0].quiet_hours
    assert resolve(saved, "t", "email", WEEKLY) == Preference(True, WEEKLY, night)
    assert resolve(saved, "t", "inbox", WEEKLY) == Preference(True, None, None)
    assert resolve(saved, "other", "inbox") == Preference(False, None, night)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ([{}, {"channel": "fax"}], "rules[1].channel: unknown channel 'fax'"),
        ([{"topic": ""}], "rules[0].topic: must have"),
        ([{"topic": "billing.*"}], "rules[0].topic: 'billing.*' would match nothing"),
        ([{"enabled": "no"}], "rules[0].enabled: expected bool"),
        ([{"muted": True}], "rules[0].muted: unknown field"),
        ([{"digest": {"cron": "x"}}], "rules[0].digest.cron: "),
        ([{"quiet_hours": {"start": "9:00", "end": "9:00"}}], "rules[0].quiet_hours.end: "),
        ([{"enabled": True}, {"enabled": False}], "rules[1].enabled: rules[0] sets it"),
        ([{}] * 501, "rules: at most 500"),
    ],
)
def test_a_bad_rule_is_named(written, message):
    with pytest.raises(InvalidRequestError) as caught:
        rules(*written)
    assert caught.value.message.startswith(message)
