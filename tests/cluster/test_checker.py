"""Each of the campaign's rules fails on evidence that breaks it, and on no other."""

from dataclasses import replace

import pytest

from faults.checker import check
from faults.evidence import Evidence, Ledger, Offer, OpenJob, Row

ADA = "ada@example.com"
SENT = Row("1", ADA, "<1>", "sent", 1, None, ("sent",))
TWICE = replace(SENT, attempt_count=2, outcomes=("unconfirmed", "sent"))
REFUSED = Row("1", ADA, "<1>", "failed", 1, f"{ADA}: 550 No", ("failed",))
DOUBTED = Row("1", ADA, "<1>", "failed", 3, "unconfirmed", ("unconfirmed",) * 3)
OTHER = replace(SENT, id="2", message_id="<2>")
COPY = Offer("250 Ok", "<1>", b"bytes")
NOTED = replace(COPY, notes=frozenset({"note"}))
NOTE = Ledger(notes={"note": ADA})
STOPPED = replace(NOTE, canceled={"note": True})
BOUNCED = Ledger(events={ADA: "bounced"})


def evidence(rows, offers, **changes):
    usual = {"ledger": Ledger({ADA: {"1"}}), "open_jobs": [], "faults": 1}
    return Evidence(rows=rows, offers={ADA: offers}, **usual | changes)


CASES = {
    "sent once": (evidence([SENT], [COPY]), set()),
    "repeated after a doubt": (evidence([TWICE], [COPY, COPY]), set()),
    "refused": (
        evidence([REFUSED], [Offer("550 No")], open_jobs=[OpenJob(1, "email", "failed", "1")]),
        set(),
    ),
    "three doubts": (evidence([DOUBTED], [COPY] * 3), set()),
    "notified": (evidence([TWICE], [NOTED, NOTED], ledger=NOTE), set()),
    "gone": (evidence([], []), {1, 2}),
    "called sent": (evidence([SENT], [replace(COPY, reply="451 Later")]), {1}),
    "failed for no reason given": (evidence([REFUSED], [Offer("451 Later")]), {1}),
    "given up too soon": (evidence([replace(DOUBTED, outcomes=("unconfirmed",) * 2)], []), {1}),
    "two rows": (evidence([SENT, OTHER], [COPY, replace(COPY, message_id="<2>")]), {2}),
    "two answers": (evidence([SENT], [COPY], ledger=Ledger({ADA: {"1", "2"}})), {2}),
    "an attempt not counted": (evidence([SENT], [Offer("451 Later"), COPY]), {2}),
    "a repeat unexplained": (
        evidence([replace(TWICE, outcomes=("deferred", "sent"))], [COPY, COPY]),
        {3},
    ),
    "a repeat with no fault": (evidence([TWICE], [COPY, COPY], faults=0), {3}),
    "another Message-ID": (evidence([TWICE], [COPY, replace(COPY, message_id="<2>")]), {3}),
    "other bytes": (evidence([TWICE], [COPY, replace(COPY, digest=b"other")]), {3}),
    "a notification lost": (evidence([SENT], [COPY], ledger=NOTE), {4}),
    "a notification twice": (
        evidence([SENT, OTHER], [NOTED, replace(NOTED, message_id="<2>")], ledger=NOTE),
        {4},
    ),
    "an email stuck": (evidence([replace(SENT, status="sending")], [COPY]), {5}),
    "a job stuck": (evidence([SENT], [COPY], open_jobs=[OpenJob(1, "x", "pending", None)]), {5}),
    "a job dead": (evidence([SENT], [COPY], open_jobs=[OpenJob(1, "x", "failed", None)]), {5}),
    "an event": (evidence([replace(SENT, feedback=("bounced",))], [COPY], ledger=BOUNCED), set()),
    "an event lost": (evidence([SENT], [COPY], ledger=BOUNCED), {7}),
    "an event twice": (
        evidence([replace(SENT, feedback=("bounced",) * 2)], [COPY], ledger=BOUNCED),
        {7},
    ),
    "stopped": (evidence([replace(SENT, status="canceled")], [], ledger=STOPPED), set()),
    "stopped, and sent": (evidence([SENT], [NOTED], ledger=STOPPED), {8}),
    "canceled unasked": (evidence([replace(SENT, status="canceled")], [], ledger=NOTE), {4}),
    "over a limit": (evidence([SENT], [COPY], limited={"ada": 3}), {8}),
    "a crash": (evidence([SENT], [COPY], crashes=["it ended by itself"]), {6}),
}


@pytest.mark.parametrize(("found", "broken"), CASES.values(), ids=CASES)
def test_the_checker_reports_just_the_rules_that_are_broken(found, broken):
    assert {violation.rule for violation in check(found)} == broken
