"""Who is asking, and what they may do."""

from dataclasses import dataclass
from enum import StrEnum

from mailsvc.model.errors import InvalidRequestError, quoted


class Permission(StrEnum):
    SENDING = "sending_access"
    READ_ONLY = "read_only"
    SUPPORT = "support"
    FULL = "full_access"


@dataclass(frozen=True, slots=True)
class Caller:
    #: The API key's id, which owns what it sends. None for the admin key and the library.
    key_id: str | None
    #: For the audit trail.
    name: str
    permission: Permission = Permission.FULL
    #: The tenant that a sending key is bound to.
    tenant: str | None = None

    @property
    def limited_to(self) -> str | None:
        """The only owner whose mail this caller sees. None if it sees all, or all of a tenant's."""
        return self.key_id if self.permission is Permission.SENDING and not self.tenant else None

    @property
    def may_send(self) -> bool:
        return self.permission in (Permission.SENDING, Permission.FULL)

    @property
    def reads_subjects(self) -> bool:
        return self.permission is not Permission.READ_ONLY

    @property
    def reads_content(self) -> bool:
        return self.may_send

    def sees(self, owner: str | None, tenant: str | None) -> bool:
        return self.limited_to in (None, owner) and self.tenant in (None, tenant)

    def tenant_for(self, asked: str | None) -> str | None:
        """The tenant that a request is about. A bound key may name no other, real or not."""
        if self.tenant and asked not in (None, self.tenant):
            raise InvalidRequestError(f"tenant: this key is bound to {quoted(self.tenant)}")
        return self.tenant or asked


#: Code that holds the `MailService` itself: the library and the command line.
LOCAL = Caller(None, "local")
ADMIN = Caller(None, "admin key")
