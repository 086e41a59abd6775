"""A rate such as `14/s`, as providers, keys, tenants and recipients' limits have one."""

import re
from dataclasses import dataclass
from typing import Self

from mailsvc.model.clock import DAY, HOUR, MINUTE, SECOND
from mailsvc.model.errors import InvalidRequestError, quoted

#: Bulk mail may use this much of a rate, which leaves room for more urgent mail.
BULK_SHARE = 0.8

_PERIODS = {"s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY}
_RATE = re.compile(r"([0-9]{1,9}) ?/ ?([smhd])")


@dataclass(frozen=True, slots=True)
class Rate:
    """At most `count` messages in `period` milliseconds."""

    count: int
    period: int

    @classmethod
    def parse(cls, text: object) -> Self:
        match = _RATE.fullmatch(text.strip()) if isinstance(text, str) else None
        if not match or not int(match[1]):
            raise InvalidRequestError(
                f"rate: {quoted(text)} is not a rate; write it like 14/s, 30/m, 500/h or 2000/d"
            )
        return cls(int(match[1]), _PERIODS[match[2]])

    def __str__(self) -> str:
        units = {period: unit for unit, period in _PERIODS.items()}
        return f"{self.count}/{units.get(self.period, f'{self.period}ms')}"
