"""An agent run's feedback and outcomes as scores, one for each event."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from verdict.domain.errors import InputError
from verdict.domain.runs.model import AgentEvent, AgentEventType
from verdict.domain.scores.score import MAX_NAME_CHARACTERS, RUN_SOURCE, Score, Series, check_score

SCORED_EVENTS = [AgentEventType.FEEDBACK.value, AgentEventType.OUTCOME.value]
# The name of the category that holds the kind of each feedback event.
FEEDBACK = "feedback"


def run_scores(events: Sequence[tuple[str, AgentEvent]], known: Mapping[str, Series]) -> Iterator[Score]:
    """`events` are in order, each with its run's ID. Their sources differ, so that none replaces another.

    An event cannot be refused as a score can, so a value of another kind than its name's gets a series of its own.
    """
    scores = [score for each in events if (score := _score(*each))]
    kinds = {key: each.kind for key, each in known.items()}
    total, seen = (Counter((each.run_id, each.name) for each in some) for some in (scores, ()))
    for score in scores:
        seen[key := (score.run_id, score.name)] += 1
        kind = "" if kinds.setdefault(score.series, score.kind) is score.kind else f":{score.kind}"
        number = f"/{seen[key]}" if seen[key] < total[key] else ""
        yield replace(score, source=RUN_SOURCE + kind + number)


def _score(run_id: str, event: AgentEvent) -> Score | None:
    name = str(event.attributes.get("name") or "")[:MAX_NAME_CHARACTERS]
    value: Any = event.attributes.get("value")
    if event.event_type is AgentEventType.FEEDBACK:
        name, value = FEEDBACK, f"{'not_' * (value is False)}{event.attributes.get('kind', 'no_signal')}"
    score = Score(name, value, run_id=run_id, source=RUN_SOURCE, created_at=event.occurred_at)
    try:
        check_score(score)
    except InputError:  # an outcome may be any value, such as a document
        return None
    return score
