"""Compares what the product does now with what the release did, which is kept in JSON files.

More fields, and more choices in an error message, are allowed. Anything removed or changed is not.

To pin something new, run its test on the released code with `RECORD_RELEASE=1`. That adds the
entries that are missing and never overwrites one. To correct a wrong result, edit its entry.
"""

import json
import os
import re
from pathlib import Path

FOLDER = Path(__file__).parent.parent / "released" / "recorded"

#: Prose, measurements and row numbers. Of these only the type is kept, and of a null nothing.
LOOSE = {
    *("error", "last_error", "reason", "hint", "reply", "detail", "description", "warnings"),
    *("health", "size", "session_db_id", "version", "pid", "port", "seconds", "message_id"),
}
#: Lists that may gain entries.
GROWING = {"events", "choices", "allow", "bases"}

_VOLATILE = {
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}": "<uuid>",
    r"127\.0\.0\.1:\d+": "<loopback>",
    r"whsec_[\w+/=]+": "whsec_<secret>",
    r"(?<=not valid JSON: ).*\(char \d+\)": "<the parser's words>",
    r"\bms_[\w-]+": "ms_<token>",
}
_CHOICES = re.compile(
    r"(expected |[;,] use (?:one of )?|those are |a filter \()(.+?)(, got .*|\)?$)"
)


class Pins:
    """One test's entries. `note` each thing that is seen, and `check` at the end."""

    def __init__(self, request):
        self._file = FOLDER / request.path.stem.removeprefix("test_")
        self._file /= re.sub(r"\W+", "_", request.node.name.removeprefix("test_")).strip("_")
        self._file = self._file.with_suffix(".json")
        self._seen = []
        #: Values that differ from run to run. Each is recorded as `<its name>`.
        self.names = {}

    def note(self, label, value, *, loose=(), growing=()):
        self._seen.append((label, value, LOOSE | set(loose), GROWING | set(growing)))

    def check(self):
        seen = {}
        for label, value, loose, growing in self._seen:
            label = first = self._masked(label)
            for number in range(2, len(seen) + 3):
                if label not in seen:
                    break
                label = f"{first} #{number}"
            seen[label] = self._plain(value, loose), growing
        released = json.loads(self._file.read_text()) if self._file.exists() else {}
        if os.environ.get("RECORD_RELEASE"):
            released = {label: value for label, (value, _) in seen.items()} | released
            lines = (f"{json.dumps(label)}: {json.dumps(released[label])}" for label in released)
            self._file.parent.mkdir(parents=True, exist_ok=True)
            self._file.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        problems = [f"{label}: is gone" for label in released if label not in seen]
        for label, was in released.items():
            if label in seen:
                problems += [f"{label}: {each}" for each in differences(was, *seen[label])]
        assert released, f"{self._file} is missing"
        assert not problems, "\n".join([f"changed since the release ({self._file}):", *problems])

    def _masked(self, text):
        for name, value in self.names.items():
            text = text.replace(str(value), f"<{name}>")
        for pattern, mask in _VOLATILE.items():
            text = re.sub(pattern, mask, text)
        return text

    def _plain(self, value, loose, *, types_only=False):
        if isinstance(value, dict):
            return {
                self._masked(key): self._plain(
                    member, loose, types_only=types_only or key.removeprefix(".") in loose
                )
                for key, member in value.items()
            }
        if isinstance(value, list | tuple):
            if types_only:
                return "<list>"
            return [self._plain(member, loose) for member in value]
        if types_only:
            kinds = {bool: "<boolean>", int: "<number>", float: "<number>", str: "<text>"}
            return "<any>" if value is None else kinds[type(value)]
        return self._masked(value) if isinstance(value, str) else value


def recorded(topic):
    """Every entry of a topic's tests, as (label, value)."""
    files = sorted((FOLDER / topic).glob("*.json"))
    return [entry for file in files for entry in json.loads(file.read_text()).items()]


def differences(was, now, growing=(), path=""):
    """A line for each part of `was` that `now` lacks or has changed."""
    key = path.rpartition(".")[2]
    if was == "<any>":
        return []
    if isinstance(was, dict) and isinstance(now, dict):
        found = [f"{path}.{name} is gone" for name in was if name not in now]
        for name in was.keys() & now.keys():
            found += differences(was[name], now[name], growing, f"{path}.{name}")
        return found
    if key == "needs":
        # What a caller must supply, so here it is an addition that breaks.
        return [f"{path} gained {new!r}" for new in now if new not in was]
    if isinstance(was, list) and isinstance(now, list) and key in growing:
        kept = (any(not differences(old, new, growing) for new in now) for old in was)
        return [
            f"{path} lost {old!r}" for old, is_kept in zip(was, kept, strict=True) if not is_kept
        ]
    if isinstance(was, list) and isinstance(now, list) and len(was) == len(now):
        pairs = enumerate(zip(was, now, strict=True))
        return [line for n, pair in pairs for line in differences(*pair, growing, f"{path}[{n}]")]
    if key == "message" and isinstance(was, str) and isinstance(now, str):
        same = _CHOICES.sub(r"\1\3", was) == _CHOICES.sub(r"\1\3", now)
        same = same and _choices(was) <= _choices(now)
    else:
        same = was == now and isinstance(was, bool) == isinstance(now, bool)
    return [] if same else [f"{path} was {was!r}, and is {now!r}"]


def _choices(message):
    return {word for found in _CHOICES.findall(message) for word in re.split(r"[ ,|]+", found[1])}
