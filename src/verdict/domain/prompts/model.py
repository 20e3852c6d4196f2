"""A prompt and its versions, as people read them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime

from msgspec import Struct
from msgspec.structs import replace

from verdict.domain.prompts.edits import edited_lines, unified_diff
from verdict.domain.prompts.template import shown
from verdict.domain.scores.summaries import ScoreSummary
from verdict.domain.traces.filters import any_of_text, term_text
from verdict.domain.traces.model import is_found_version
from verdict.domain.values import stable_id

FIELD = "prompt_version"
# Of more versions than this, those that were used last are listed.
MAX_VERSIONS = 1000
_MOST_IN_A_FILTER = 200
_OPENING = 100

# A service and a step, each '' if it is unknown.
Scope = tuple[str, str]


class VersionDay(Struct, frozen=True):
    """How many calls a version took on one UTC day."""

    day: date
    calls: int


class PromptVersion(Struct, frozen=True):
    """The fixed text of a system prompt, with its tools and settings. `{…}` stands for what varies between calls.

    It is `named` if the application named it. `template` is None if its calls have no system prompt on record.
    `filter` finds its calls. A figure that none of them reports is None.
    A score of a request, run or session is in the `scores` of each version that one of its calls used.
    """

    version_id: str
    calls: int
    first_seen: datetime
    last_seen: datetime
    error_rate: float | None
    refusal_rate: float | None
    truncation_rate: float | None
    average_latency_ms: float | None
    average_input_tokens: float | None
    average_output_tokens: float | None
    average_cost_usd: float | None
    daily: list[VersionDay]
    template: str | None = None
    settings: str | None = None
    named: bool = False
    replaces: str | None = None
    filter: str = ""
    scores: list[ScoreSummary] = []


class Prompt(Struct, frozen=True):
    """The versions of one prompt, oldest first."""

    prompt_id: str
    service_name: str | None
    step: str | None
    calls: int
    versions: list[PromptVersion]

    @property
    def title(self) -> str:
        names = " / ".join(filter(None, (self.service_name, self.step)))
        return " ".join(names.split()) or "No service or step"

    @property
    def opening(self) -> str:
        """How the newest template begins, on one line."""
        text = " ".join((self.versions[-1].template or "").split())
        return text[:_OPENING] + "…" * (len(text) > _OPENING)

    @property
    def filter(self) -> str:
        """Finds its calls, or those of its newest versions if a filter cannot name them all."""
        version_ids = [each.version_id for each in self.versions[-_MOST_IN_A_FILTER:]]
        return _filter((self.service_name or "", self.step or ""), version_ids)


class VersionText(Struct, frozen=True):
    """A version's template in one step, with the prompt that it belongs to and the version that it was made from."""

    scope: Scope
    version_id: str
    prompt_id: str
    text: str | None
    parent_id: str | None = None


def named_prompt_id(scope: Scope, version_id: str) -> str:
    """Versions named `support@3` and `support@4` are of one prompt, as are `v1` and `v2`."""
    return stable_id(*scope, version_id.rpartition("@")[0])[:10]


def prompts_of(
    versions: Mapping[tuple[Scope, str], PromptVersion], texts: Iterable[VersionText]
) -> list[Prompt]:
    """The prompts with the most calls come first."""
    grouped: dict[tuple[Scope, str], list[VersionText]] = defaultdict(list)
    for each in texts:
        if (each.scope, each.version_id) in versions:
            grouped[each.scope, each.prompt_id].append(each)
    prompts = []
    for (scope, prompt_id), own in grouped.items():
        own.sort(key=lambda each: (versions[each.scope, each.version_id].first_seen, each.version_id))
        ids = [each.version_id for each in own]
        listed = [_described(versions[scope, each.version_id], each, ids[:at]) for at, each in enumerate(own)]
        calls = sum(each.calls for each in listed)
        prompts.append(Prompt(prompt_id, scope[0] or None, scope[1] or None, calls, listed))
    return sorted(prompts, key=lambda each: (-each.calls, each.prompt_id))


def diff_of(old: Sequence[VersionText], new: Sequence[VersionText]) -> str | None:
    """Each side is one version, which may be in several steps. None if a template is unknown."""
    old, new = ([each for each in side if each.text is not None] for side in (old, new))
    if not (old and new):
        return None
    pairs = [(a, b) for a in old for b in new if a.scope == b.scope] or [(old[0], new[0])]

    # Steps that differ alike are shown once.
    distinct = {
        tuple(edited_lines(unified_diff(a.text or "", b.text or "", "", ""))): (a, b) for a, b in pairs[::-1]
    }
    distinct.pop((), None)

    def title(each: VersionText) -> str:
        step = f" ({' / '.join(filter(None, each.scope))})" * (len(distinct) > 1)
        return " ".join(f"{each.version_id}{step}".split())

    return "\n".join(
        unified_diff(a.text or "", b.text or "", title(a), title(b)) for a, b in distinct.values()
    )


def _described(version: PromptVersion, text: VersionText, earlier: list[str]) -> PromptVersion:
    template, settings = (None, None) if text.text is None else shown(text.text)
    return replace(
        version,
        template=template,
        settings=settings or None,
        named=not is_found_version(version.version_id),
        replaces=text.parent_id if text.parent_id in earlier else earlier[-1] if earlier else None,
        filter=_filter(text.scope, [version.version_id]),
    )


def _filter(scope: Scope, version_ids: list[str]) -> str:
    """Other steps may have the same versions."""
    service, step = (each or None for each in scope)
    return f"{any_of_text(FIELD, version_ids)} {term_text('service_name', service)} {term_text('step', step)}"
