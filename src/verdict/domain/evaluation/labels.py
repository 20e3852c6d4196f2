"""A label is a person's verdict on one dimension of one trace. It stands beside judgments, and replaces none."""

from datetime import datetime

from msgspec import Struct, field

from verdict.domain.judgment import Verdict
from verdict.domain.times import utc_now

MAX_NOTE_CHARACTERS = 4000

DECIDED = (Verdict.PASS, Verdict.FAIL)


class Label(Struct, frozen=True):
    """Where several people have labelled the same thing, the latest label stands."""

    trace_id: str
    dimension: str
    verdict: Verdict
    labelled_by: str
    note: str = ""
    labelled_at: datetime = field(default_factory=utc_now)
    # The evaluator whose question it answers. It counts for every other that words the question alike.
    evaluator_fingerprint: str = ""


class LabelledVerdict(Struct, frozen=True):
    """A standing label, and the judge's word on the same thing: pass, fail, unclear, error, or None if unjudged."""

    label: Label
    judged: str | None
    # The trace's unit of independence.
    unit: int
    row: int = 0
    cluster_id: str | None = None
    # Drawn at random from the uniform sample.
    is_random: bool = False

    @property
    def both_decided(self) -> bool:
        return self.label.verdict in DECIDED and self.judged in DECIDED

    @property
    def outcome(self) -> tuple[bool, bool]:
        """Whether the person, and whether the judge, said PASS."""
        return self.label.verdict == Verdict.PASS, self.judged == Verdict.PASS
