"""Short fault campaigns, and the two defects that the checker must find."""

import pytest

from faults import report
from faults.campaign import run_campaign
from faults.checker import repeats
from faults.plan import FAULTS, Plan
from tests.support import postgres

pytestmark = pytest.mark.timeout(400)


@pytest.fixture
def campaign(tmp_path):
    def campaign(**terms):
        if terms["database"] == "postgresql" and not postgres.programs():
            pytest.skip(postgres.INSTALL)
        return run_campaign(Plan(**terms), tmp_path, print)

    return campaign


@pytest.mark.parametrize("database", FAULTS)
async def test_every_guarantee_holds_under_every_kind_of_fault(database, campaign):
    result = await campaign(database=database, messages=900, faults=len(FAULTS[database]))
    assert list(report.violations(result)) == []
    assert set(result.injected) == set(FAULTS[database])
    ledger = result.evidence.ledger
    assert (len(ledger.emails), len(ledger.notes)) == (810 + 36, 90)
    assert ledger.events and ledger.canceled and result.evidence.limited
    # The faults were felt.
    assert ledger.retries
    assert any("unconfirmed" in row.outcomes for row in result.evidence.rows)
    assert "| violations | 0 | 0 |" in report.figures([result])


async def test_with_no_fault_nothing_is_repeated(campaign):
    result = await campaign(database="sqlite", messages=300, faults=0)
    assert (result.violations, repeats(result.evidence)) == ([], 0)


async def test_the_checker_finds_a_service_with_no_fencing(campaign):
    result = await campaign(database="sqlite", messages=500, faults=2, defect="no-fencing")
    assert {violation.rule for violation in result.violations} >= {2, 3}


async def test_the_checker_finds_a_row_and_its_job_in_separate_transactions(campaign):
    result = await campaign(database="sqlite", messages=300, faults=1, defect="split-transaction")
    assert {violation.rule for violation in result.violations} >= {1, 5}


def test_a_seed_fixes_the_faults():
    one, same, other = (
        Plan(database="postgresql", messages=1000, faults=30, seed=seed).schedule()
        for seed in (1, 1, 2)
    )
    assert one == same != other
    assert len(one) == 30
