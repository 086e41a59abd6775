"""Which API keys may do what, in the REST API and in the console alike."""

from enum import Enum

from mailsvc.model.callers import Caller, Permission

_SENDING, _READ_ONLY = Permission.SENDING, Permission.READ_ONLY
_SUPPORT, _FULL = Permission.SUPPORT, Permission.FULL
#: Stands in for the permission of a key that is bound to a tenant, which opens fewer routes.
BOUND = "bound to a tenant"


class Access(Enum):
    """The keys that may call a route."""

    PUBLIC = frozenset[str]()
    ANY_KEY = frozenset({*Permission, BOUND})
    SEND_EMAIL = frozenset({_SENDING, BOUND, _FULL})
    SEND = frozenset({_SENDING, _FULL})
    READ_NOTIFICATIONS = frozenset(Permission)
    READ_RECIPIENTS = frozenset({_SENDING, _SUPPORT, _FULL})
    READ_STATS = frozenset({BOUND, _READ_ONLY, _SUPPORT, _FULL})
    READ = frozenset({_READ_ONLY, _SUPPORT, _FULL})
    SUPPORT = frozenset({_SUPPORT, _FULL})
    ADMIN = frozenset({_FULL})

    def allows(self, caller: Caller) -> bool:
        return (BOUND if caller.tenant else caller.permission) in self.value
