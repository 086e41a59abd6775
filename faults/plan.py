"""What a campaign will do. The seed fixes the messages, the faults and their order."""

import random
from dataclasses import dataclass
from pathlib import Path

_EVERYWHERE = (
    "kill-worker",
    "kill-api",
    "freeze",
    "freeze-sending",
    "full-disk",
    "toggle",
    "smtp-stall",
    "smtp-drop",
    "smtp-defer",
    "api-stall",
    "api-drop",
    "api-throttle",
    "clock-step",
    "heavy",
)
FAULTS = {
    "sqlite": _EVERYWHERE,
    "postgresql": (*_EVERYWHERE, "restart-database", "cut-connections"),
}
#: API nodes and workers.
NODES = {"sqlite": (1, 2), "postgresql": (2, 3)}
#: Each defect that the launcher can put in, and the fault that brings it out.
DEFECTS = {"no-fencing": "freeze-sending", "split-transaction": "kill-api"}


@dataclass(frozen=True, slots=True)
class Fault:
    kind: str
    #: It strikes when the clients reach this message, so always under load.
    at: int
    #: For its own choices: whom to strike, and for how long.
    seed: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    database: str
    messages: int
    faults: int
    seed: int = 1
    #: Empty for every kind.
    kinds: tuple[str, ...] = ()
    defect: str | None = None
    #: A checkout to start the nodes from. They are replaced under load, which is the only fault.
    upgrade_from: Path | None = None

    @property
    def lease_seconds(self) -> float:
        """Short, so that faults make leases run out. With no faults, none may run out."""
        return 2 if self.faults else 30

    @property
    def faults_at_once(self) -> int:
        """Only one when looking for a defect, since a second fault could hide it."""
        return 1 if self.defect else 3

    def schedule(self) -> list[Fault]:
        """Every kind comes once before any comes again."""
        if self.upgrade_from:
            return [Fault("upgrade", self.messages // 5, self.seed)]
        rng = random.Random(f"faults {self.seed} {self.database}")
        wanted = self.kinds or ((DEFECTS[self.defect],) if self.defect else FAULTS[self.database])
        kinds = [kind for kind in wanted if kind in FAULTS[self.database]]
        order: list[str] = []
        while kinds and len(order) < self.faults:
            order += rng.sample(kinds, len(kinds))
        return [
            Fault(kind, number * self.messages // (self.faults + 1), rng.getrandbits(32))
            for number, kind in enumerate(order[: self.faults], 1)
        ]
