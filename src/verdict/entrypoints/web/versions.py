"""The models, releases and prompt versions that Compare offers, each kind with a likely pair."""

from collections.abc import Sequence

from msgspec import Struct

from verdict.app.reports import ValueInUse
from verdict.domain.drift.frame import undated
from verdict.domain.prompts.model import FIELD, Prompt
from verdict.domain.traces.filters import term_text

_OFFERED = 200


class Picker(Struct, frozen=True):
    """`reference` and `current` are the filters of the two values to suggest."""

    noun: str
    values: Sequence[ValueInUse]
    reference: str
    current: str


def model_picker(models: Sequence[ValueInUse]) -> Picker | None:
    """Suggests the two busiest. Of two snapshots of a model, the older is the reference whenever it was called."""
    busiest = sorted(models, key=lambda each: -each.calls)[:_OFFERED]
    if len(busiest) < 2:
        return None
    pair = busiest[:2]
    old, new = sorted(
        pair, key=lambda each: each.name if _are_snapshots(pair) else f"{each.first}{each.name}"
    )
    return Picker("Model", sorted(busiest, key=lambda each: each.name), old.filter, new.filter)


def one_replaced_the_other(models: Sequence[ValueInUse]) -> bool:
    """Whether there are just two models, and no split by time would say as much as comparing them."""
    return len(models) == 2 and (_are_snapshots(models) or models[0].last < models[1].first)


def release_picker(releases: Sequence[ValueInUse]) -> Picker | None:
    newest = releases[::-1][:_OFFERED]
    return Picker("Release", newest, newest[1].filter, newest[0].filter) if len(newest) > 1 else None


def prompt_picker(prompts: Sequence[Prompt]) -> Picker | None:
    """Suggests the latest edit of a prompt, since two different prompts are expected to differ."""
    found = [(prompt, each) for prompt in prompts for each in prompt.versions]
    values: dict[str, ValueInUse] = {}
    for prompt, each in sorted(found, key=lambda pair: pair[1].first_seen, reverse=True):
        # Several prompts may share a version's name, and its filter finds the calls of all.
        other = values.get(each.version_id)
        values[each.version_id] = ValueInUse(
            each.version_id if other else f"{each.version_id}, {prompt.title}",
            term_text(FIELD, each.version_id),
            each.calls + (other.calls if other else 0),
            each.first_seen.date(),
            each.last_seen.date(),
        )
    if len(values) < 2:
        return None
    edits = [each for _, each in found if each.replaces in values]
    latest = max(edits, key=lambda each: each.first_seen, default=None)
    new, old = (latest.version_id, str(latest.replaces)) if latest else list(values)[:2]
    offered = [each for at, (name, each) in enumerate(values.items()) if at < _OFFERED or name in (old, new)]
    return Picker("Prompt version", offered, values[old].filter, values[new].filter)


def _are_snapshots(models: Sequence[ValueInUse]) -> bool:
    return len({undated(each.name) for each in models}) == 1
