"""`Report`, the one form that all feedback takes, and finding the emails that it may be about."""

from collections.abc import Iterator

from msgspec import Struct
from sqlalchemy import Connection

from mailsvc.delivery import search
from mailsvc.mime.bounces.findings import Finding

#: Amazon SES and Postmark replace the Message-ID with their own id at one of these domains.
_REPLACING_DOMAINS = (".amazonses.com", ".mtasv.net")


class Report(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What one source says about one message. This is stored while it waits: rename no field."""

    findings: tuple[Finding, ...]
    #: What to record if none of the findings is about a recipient.
    fallback: Finding | None = None
    #: The provider that posted it. It matches only mail that was sent through that provider.
    provider: str | None = None
    email_id: str | None = None
    provider_message_id: str | None = None
    #: In angle brackets, likeliest first.
    message_ids: tuple[str, ...] = ()
    #: As in `providers.contract.Event`.
    address_is_to_header: bool = False


def candidates(conn: Connection, report: Report) -> list[str]:
    """The ids of the emails that the report may be about, likeliest first.

    Only our own id is unique: a provider may use an id again, and a caller a Message-ID.
    """
    if report.email_id:
        return [report.email_id]
    by_header = [id for m in report.message_ids for id in search.find_by_message_id(conn, m)]
    if len(by_header) == 1:
        return by_header
    by_provider = [
        match.email_id
        for id in _provider_ids(report)
        for match in search.find_by_provider_id(conn, id, report.provider)
    ]
    by_both = [id for id in by_provider if id in by_header]
    return list(dict.fromkeys(by_both or by_header + by_provider))


def _provider_ids(report: Report) -> Iterator[str]:
    if report.provider_message_id:
        yield report.provider_message_id
        return
    for message_id in report.message_ids:
        local, _, domain = message_id.strip("<>").rpartition("@")
        yield local if f".{domain.lower()}".endswith(_REPLACING_DOMAINS) else message_id
