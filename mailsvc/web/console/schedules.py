"""A digest's schedule as one line of a form: `daily`, `every 10m`, or a cron expression."""

HELP = "daily, weekly, off, every 10m, or cron such as 0 9 * * 1."


def read_digest(typed: str) -> str | dict[str, str] | None:
    words = typed.lower().split()
    if len(words) < 2:
        return words[0] if words else None
    if words[0] in ("every", "cron"):
        return {words[0]: " ".join(words[1:])}
    return {"cron": " ".join(words)}


def write_digest(digest: str | dict[str, str] | None) -> str:
    if isinstance(digest, dict):
        return " ".join(f"{form} {text}" for form, text in digest.items())
    return digest or ""
