"""A campaign's figures, as a Markdown table, and its violations."""

from collections import Counter
from collections.abc import Iterator, Sequence

from faults.campaign import Result
from faults.checker import MOST_UNCONFIRMED, RULES, repeats
from faults.plan import FAULTS

_EXAMPLES = 5


def figures(results: Sequence[Result]) -> Iterator[str]:
    columns = [_figures(result) for result in results]
    yield f"| | {' | '.join(result.plan.database for result in results)} | total |"
    yield "|---" + "|--:" * (len(results) + 1) + "|"
    for name in columns[0]:
        values = [column[name] for column in columns]
        yield f"| {name} | {' | '.join(f'{value:,}' for value in (*values, sum(values)))} |"


def violations(result: Result) -> Iterator[str]:
    for rule, words in RULES.items():
        broken = [violation for violation in result.violations if violation.rule == rule]
        if broken:
            yield f"{result.plan.database}: rule {rule} broken {len(broken):,} times ({words})"
            yield from (f"  {violation.detail}" for violation in broken[:_EXAMPLES])


def _figures(result: Result) -> dict[str, int]:
    found = result.evidence
    unconfirmed = {row.id: row.outcomes.count("unconfirmed") for row in found.rows}
    failed = Counter(
        unconfirmed[row.id] >= MOST_UNCONFIRMED for row in found.rows if row.status == "failed"
    )
    return {
        "emails accepted": len(found.ledger.emails),
        "notifications accepted": len(found.ledger.notes),
        "emails and digests made of them": len(found.rows) - len(found.ledger.emails),
        "notifications canceled": len(found.ledger.canceled),
        "emails with a vendor's event": len(found.ledger.events),
        "faults": found.faults,
        **{f"… {kind}": result.injected[kind] for kind in FAULTS["postgresql"]},
        "requests retried": found.ledger.retries,
        "sent": sum(row.status == "sent" for row in found.rows),
        "failed, refused by the server": failed[False],
        "failed, three times unconfirmed": failed[True],
        "unconfirmed attempts": sum(unconfirmed.values()),
        "repeats": repeats(found),
        "violations": len(result.violations),
        "seconds": round(result.seconds),
    }
