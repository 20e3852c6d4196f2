"""What Verdict needs of a price table."""

from typing import Protocol

from verdict.domain.traces.model import Trace


class Prices(Protocol):
    """Estimates what calls cost."""

    def cost_usd(self, trace: Trace) -> float | None:
        """An estimate from the call's model and tokens, or None if either is unknown."""

    def is_own(self, trace: Trace) -> bool:
        """Whether the user gave the prices of this call's model."""
