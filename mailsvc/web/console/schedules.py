"""Reads a digest's schedule from one line of a form: `daily`, `every 10m`, or a cron expression."""

HELP = "daily, weekly, off, every 10m, or cron such as 0 9 * * 1."


def read_digest(typed: str) -> str | dict[str, str] | None:
    words = typed.lower().split()
    if len(words) < 2:
        return words[0] if words else None
    if words[0] in ("every", "cron"):
        return {words[0]: " ".join(words[1:])}
    return {"cron": " ".join(words)}
