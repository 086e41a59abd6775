"""Scores the bounce reader on a folder of labelled bounces.

    python -m benchmarks.bounces FOLDER [--part tuning|held-out] [--list]

FOLDER holds the messages in `mail/`, and `expected.tsv` with the columns `file`, `recipient` and
`reason`. Reasons are named as in Sisimai, where `userunknown` is a dead mailbox. A third of the
files, chosen by a hash of the name, is `held-out`: change the rules while looking only at `tuning`.
"""

import argparse
import csv
import hashlib
from collections import Counter, defaultdict
from pathlib import Path

from mailsvc.mime.bounces.reports import read_report

DEAD = "userunknown"


def main() -> None:
    parser = argparse.ArgumentParser(description="Scores the bounce reader on labelled bounces.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--part", choices=("all", "tuning", "held-out"), default="all")
    parser.add_argument("--list", action="store_true", help="print each disagreement")
    options = parser.parse_args()
    if not (options.folder / "expected.tsv").is_file():
        parser.error(f"{options.folder} has no expected.tsv")

    found, total = 0, 0
    others: Counter[str] = Counter()
    for name, reasons in read_labels(options.folder).items():
        if options.part not in ("all", part_of(name)):
            continue
        report = read_report((options.folder / "mail" / name).read_bytes())
        findings = report.findings if report else ()
        # A finding with no address counts only where the service would apply it: to a sole one.
        sole = next(iter(reasons)) if len(reasons) == 1 else ""
        dead = {(f.address or sole).lower(): f.detail for f in findings if f.dead_mailbox}
        for address, reason in reasons.items():
            if reason == DEAD:
                total += 1
                found += address in dead
                if options.list and address not in dead:
                    print(f"missed\t{name}\t{address}")
        for address, detail in dead.items():
            if (reason := reasons.get(address, "unlisted address")) != DEAD:
                others[reason] += 1
                if options.list:
                    print(f"{reason}\t{name}\t{address}\t{detail}")
    print(f"{DEAD}: {found} of {total} found ({found / max(total, 1):.1%})")
    print(f"judged dead under another label: {others.total()} {dict(others.most_common())}")


def read_labels(folder: Path) -> dict[str, dict[str, str]]:
    """Each recipient's reason, by file."""
    labels: dict[str, dict[str, str]] = defaultdict(dict)
    with (folder / "expected.tsv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            labels[row["file"]][row["recipient"].lower()] = row["reason"]
    return labels


def part_of(name: str) -> str:
    return "held-out" if hashlib.sha256(name.encode()).digest()[0] % 3 == 0 else "tuning"


if __name__ == "__main__":
    main()
