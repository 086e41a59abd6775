"""Which API keys may do what, in the REST API and in the console alike."""

from enum import Enum

from mailsvc.model.callers import Permission


class Access(Enum):
    """The permissions that may call a route."""

    PUBLIC = frozenset[Permission]()
    ANY_KEY = frozenset(Permission)
    SEND = frozenset({Permission.SENDING, Permission.FULL})
    READ = frozenset({Permission.READ_ONLY, Permission.FULL})
    ADMIN = frozenset({Permission.FULL})
