"""A topic's steps as rows of its form.

Adding, removing or moving a row needs no script: the button posts the whole form, which is shown
again as it was typed, with its rows changed and nothing saved.
"""

from collections.abc import Sequence

from mailsvc.model.errors import InvalidRequestError
from mailsvc.router.decision import INBOX
from mailsvc.router.recipients.recipient import EMAIL
from mailsvc.router.steps.definition import MAX_STEPS
from mailsvc.web.console.forms import PostedForm

#: The fields of a step, with their labels.
COLUMNS = {"channel": "Channel", "after": "Wait", "unless": "Skip if", "template": "Template"}
LABELS = {
    f"steps[{number}].{name}": f"Step {number + 1}, {label}"
    for number in range(MAX_STEPS)
    for name, label in COLUMNS.items()
}


def posted_steps(posted: PostedForm) -> list[dict[str, str]]:
    """The rows as they were typed. There are none if the form showed channels instead."""
    return [
        {name: posted[f"steps[{number}].{name}"] for name in COLUMNS}
        for number in range(MAX_STEPS)
        if f"steps[{number}].channel" in posted
    ]


def edit_steps(posted: PostedForm, button: str, channels: Sequence[str]) -> int | None:
    """Does to the posted form what `button` asks. Returns the row that should have the focus."""
    rows = posted_steps(posted)
    action, _, place = button.partition(" ")
    row = next((number for number in range(len(rows)) if str(number) == place), None)
    if action == "start":
        # The inbox goes first, since later steps may depend on it.
        in_order = sorted(channels, key=lambda name: name != INBOX)[:MAX_STEPS]
        rows, row = [{"channel": name} for name in in_order or [INBOX]], 0
    elif action == "show":
        row = None
    elif action == "end":
        posted.values["channels"] = [each["channel"] for each in rows]
        rows = []
    elif action == "add" and len(rows) < MAX_STEPS:
        rows, row = [*rows, {"channel": EMAIL}], len(rows)
    elif action == "remove" and row is not None and len(rows) > 1:
        del rows[row]
        row = min(row, len(rows) - 1)
    elif action in ("up", "down") and row is not None:
        moved = rows.pop(row)
        row = max(row - 1, 0) if action == "up" else min(row + 1, len(rows))
        rows.insert(row, moved)
    else:
        raise InvalidRequestError("the steps cannot be changed in that way")
    posted.values = {name: typed for name, typed in posted.values.items() if name not in LABELS}
    for number, each in enumerate(rows):
        posted.values |= {f"steps[{number}].{name}": [each.get(name, "")] for name in COLUMNS}
    return row
