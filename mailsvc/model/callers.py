"""Who is asking, and what they may do."""

from dataclasses import dataclass
from enum import StrEnum


class Permission(StrEnum):
    SENDING = "sending_access"
    READ_ONLY = "read_only"
    FULL = "full_access"


@dataclass(frozen=True, slots=True)
class Caller:
    #: The API key's id, which owns what it sends. None for the admin key and the library.
    key_id: str | None
    #: For the audit trail.
    name: str
    permission: Permission = Permission.FULL

    @property
    def limited_to(self) -> str | None:
        """The only owner whose mail this caller sees, or None for everyone's."""
        return self.key_id if self.permission is Permission.SENDING else None

    @property
    def may_send(self) -> bool:
        return self.permission is not Permission.READ_ONLY

    @property
    def reads_content(self) -> bool:
        return self.permission is not Permission.READ_ONLY

    def sees(self, owner: str | None) -> bool:
        return self.limited_to is None or self.limited_to == owner


#: Code that holds the `MailService` itself: the library and the command line.
LOCAL = Caller(None, "local")
ADMIN = Caller(None, "admin key")
