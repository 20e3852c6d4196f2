"""Finding a step's prompt versions, one block of calls at a time.

The result depends only on the calls and their order in time, so reading a block again gives the same versions.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from verdict.domain.prompts.edits import EditKind, TextDifference, difference
from verdict.domain.prompts.families import (
    FEWEST_UNITS,
    Calls,
    PromptCall,
    families,
    lasting_edge,
    stretches_of,
    units_of,
)
from verdict.domain.prompts.template import (
    ANY_SLOT,
    LINES,
    SLOT,
    details,
    example_of,
    pieces,
    sentences,
    shared_text,
    size_of,
    sized,
    slot_values,
    undated,
)
from verdict.domain.values import stable_id

BLOCK_CALLS = 256
# Of a step's templates, only the newest are matched.
MOST_TEMPLATES = 200
# A template of fewer conversations is found afresh with each block, until it has these.
_SETTLED_UNITS = 20
_UNITS_BESIDE_SLOT, _UNITS_OF_A_NAME = 10, 8
# How unlikely the calls' times must be, had their text always been there. The more a change looks like a variable,
# the more it takes.
_CHANCE, _CHANCE_OF_AN_EDIT, _CHANCE_OF_A_REWORDING = 1e-4, 0.01, 0.05
_SIDE_BY_SIDE_SHARE = 0.15
# A prompt that ran beside another from the start must be more like it, to be a version of it, than a newcomer.
_LIKE_AN_OLD_PROMPT, _LIKE_A_NEWCOMER = 2 / 3, 0.25
_COMPARED = 6
# A place that has had this many values in turn holds a variable that changes slowly.
_NAMES_IN_TURN, _VALUES_IN_TURN = 4, 7


class Template(Struct, frozen=True):
    """One form of a version. A version gets another when its slots prove wider than they seemed.

    `born` is the position of its first call, or its first with tools on record, and
    `place` identifies the value that its edit changed.
    `absorbs` lists versions that proved to be this one.
    """

    text: str
    version_id: str
    prompt_id: str
    born: int
    parent_id: str | None = None
    place: str | None = None
    absorbs: tuple[str, ...] = ()


class Findings(Struct, frozen=True):
    """The new templates, the template of each row that has one, and the calls to look at again."""

    templates: list[Template]
    matches: dict[int, Template]
    waiting: Calls


def find(scope: tuple[str, str], known: Sequence[Template], calls: Calls, *, is_last: bool) -> Findings:
    """Matches calls to the known templates, and learns new templates from those that fit none.

    `calls` are those that were waiting and then the next block's. `scope` is their service and step.
    """
    if len({each.unit for each in calls}) < FEWEST_UNITS:
        # With so few conversations, as when one person is trying a prompt, each call counts on its own.
        calls = [PromptCall(each.row, each.position, str(each.row), each.text) for each in calls]
    finder = _Finder(scope, known, calls)
    finder.learn(_SETTLED_UNITS)
    if is_last:
        finder.learn(FEWEST_UNITS if known or len(calls) >= FEWEST_UNITS else 1)
    matches = {call.row: match.template for call, match in finder.matches.items() if match}
    used = set(matches.values())
    waiting = [call for call, match in finder.matches.items() if not (match and match.fits)]
    # A template that no call has would keep text that no erasure finds.
    return Findings([each for each in finder.new if each in used], matches, waiting[-BLOCK_CALLS:])


def main_template(calls: Calls) -> str | None:
    """The template of a version that its application named. If that covers several prompts, the commonest one's."""
    if not calls:
        return None
    found = list(families(calls, 1 if len(calls) < FEWEST_UNITS else FEWEST_UNITS))
    if not found:
        return shared_text(each.undated for each in calls)
    return max(found, key=lambda each: len(each[1]))[0]


def current_ids(templates: Sequence[Template]) -> dict[str, str]:
    """Maps each version to the version that later absorbed it, or else to itself."""
    ids = {each.version_id: each.version_id for each in templates}
    for template in templates:
        ids |= {old: ids[template.version_id] for old, now in ids.items() if now in template.absorbs}
    return ids


class _Match(Struct, frozen=True):
    """It `fits` unless a slot holds more than it ever did, which may be a line that was added beside the slot."""

    template: Template
    values: list[str]
    fits: bool


class _Finder:
    def __init__(self, scope: tuple[str, str], known: Sequence[Template], calls: Calls) -> None:
        self._scope = scope
        self._templates = list(known)
        self._calls = calls
        self.new: list[Template] = []
        self.matches = self._matched()

    def learn(self, fewest: int) -> None:
        found = [each for doubtful in self._doubtful() for each in families(doubtful, fewest)]
        for text, calls in sorted(found, key=lambda each: each[1][0].position):
            template = self._template(text, calls)
            if all(each.text != template.text for each in self._templates):
                self._templates.append(template)
                self.new.append(template)
                self.matches = self._matched()

    def _matched(self) -> dict[PromptCall, _Match | None]:
        # The one with the most fixed text comes first, and of equals the newest.
        ordered = sorted(self._templates, key=lambda each: sum(map(len, pieces(each.text)[0])))[::-1]
        forms = [(each, *pieces(each.text)) for each in ordered]
        by_text = {text: _match(forms, text) for text in {each.text for each in self._calls}}
        return {each: by_text[each.text] for each in self._calls}

    def _doubtful(self) -> Iterator[Calls]:
        """Sets of calls in which a new template may lie."""
        unfit: dict[Template | None, Calls] = defaultdict(list)
        fitting: dict[Template, dict[PromptCall, list[str]]] = defaultdict(dict)
        for call, match in self.matches.items():
            if not (match and match.fits):
                unfit[match.template if match else None].append(call)
            if match:
                fitting[match.template][call] = match.values
        yield from unfit.values()
        for own in fitting.values():
            for values in zip(*own.values(), strict=True):
                sizes = set(map(size_of, values))
                # Where the number of lines never varies, a line that stays is a popular passage.
                if (len(sizes) > 1 or max(sizes) <= LINES) and lasting_edge(list(own), list(values)):
                    # A date lasts too. Masking dates is slow, so it comes second.
                    part = lasting_edge(list(own), list(map(undated, values)))
                    yield [each for each in own if each in part]

    def _template(self, text: str, calls: Calls) -> Template:
        """A family's template: a new version of the nearest known one, a wider form of it, or a new prompt."""
        texts = {each.text for each in calls}
        parent, change = self._nearest(text)
        if parent and change:
            is_new = self._is_new(parent, calls, change)
            replaces_it = is_new and bool(self._scope[1]) and self._takes_turns(parent, calls)
            is_one_line = len(change.changes) == 1 and not (change.changes[0].old and change.changes[0].new)
            least = _LIKE_A_NEWCOMER if is_new or is_one_line else _LIKE_AN_OLD_PROMPT
            if replaces_it or change.likeness >= least or (not is_new and _has_text_of(parent, calls)):
                if change.changes and (is_new or self._runs_beside(calls, change)):
                    return self._edited(parent, change, calls)
                if details(text) and not details(parent.text):
                    return replace(parent, text=sized(change.inherited, texts), born=calls[0].position)
                # Calls with and without tools stay apart, so that an edit of a tool is still seen.
                if change.changes and all(each.kind is EditKind.SETTING for each in change.changes):
                    return replace(parent, text=sized(change.inherited, texts))
                return _widened(parent, calls)
        # Steps that share a prompt share its versions too, so that one edit is one version.
        version_id = _version_id(text)
        return Template(sized(text, texts), version_id, stable_id(*self._scope, text)[:10], calls[0].position)

    def _nearest(self, text: str) -> tuple[Template | None, TextDifference | None]:
        own = set(sentences(text))
        # Once a version's tools are on record, other tools are compared with those.
        recorded = {each.version_id for each in self._templates if details(each.text) and details(text)}
        newest_first = [
            each for each in self._templates[::-1] if details(each.text) or each.version_id not in recorded
        ]
        near = sorted(newest_first, key=lambda each: len(own ^ set(sentences(ANY_SLOT.sub(SLOT, each.text)))))
        compared = [(each, difference(each.text, text)) for each in newest_first if each in near[:_COMPARED]]

        def distance(pair: tuple[Template, TextDifference]) -> tuple[bool, int, float]:
            return pair[1].likeness < _LIKE_A_NEWCOMER, len(pair[1].changes), -round(pair[1].likeness, 1)

        return min(compared, key=distance, default=(None, None))

    def _positions(self, parent: Template, calls: Calls) -> list[int]:
        """The positions of the other calls that matched the parent's version."""
        own = set(calls)
        return [
            call.position
            for call, match in self.matches.items()
            if match and match.template.version_id == parent.version_id and call not in own
        ]

    def _takes_turns(self, parent: Template, calls: Calls) -> bool:
        """Whether the parent had no call while these ran."""
        first, last = calls[0].position, calls[-1].position
        # Of earlier blocks only the calls that wait are in hand, and the rest may be the parent's.
        in_hand = sum(first <= each.position <= last for each in self._calls)
        between = (first < each < last for each in self._positions(parent, calls))
        return 2 * in_hand > last - first and not any(between)

    def _is_new(self, parent: Template, calls: Calls, change: TextDifference) -> bool:
        """Whether these calls lie too close together, in the life of the parent, to be a case that was always there."""
        units, kinds = units_of(calls), {each.kind for each in change.changes}
        first, last = calls[0].position, calls[-1].position
        life = max(last, parent.born, *self._positions(parent, calls)) - min(first, parent.born) + 1
        span = last - first + 1
        # In a long life, a few calls will some time have the same unusual value in a slot.
        is_in_slots = _has_text_of(parent, calls)
        if is_in_slots and units < _UNITS_BESIDE_SLOT and life > units * _UNITS_BESIDE_SLOT:
            return False
        if (
            (kinds - {EditKind.NAME} or units >= _UNITS_OF_A_NAME)
            and change.changes
            and life >= span + FEWEST_UNITS
            and self._takes_turns(parent, calls)
        ):
            return True
        units, since = stretches_of(calls), 1 - max(first - parent.born, 0) / life
        chance = units * (span / life) ** (units - 1)
        if not kinds - {EditKind.NAME} or is_in_slots:
            return bool(chance <= _CHANCE)
        most = _CHANCE_OF_A_REWORDING if EditKind.REWORDED in kinds else _CHANCE_OF_AN_EDIT
        return bool(min(chance, since**units) <= most)

    def _runs_beside(self, calls: Calls, change: TextDifference) -> bool:
        """Two wordings that were both there from the start are two versions on trial."""
        share = len(calls) / (calls[-1].position - calls[0].position + 1)
        return share >= _SIDE_BY_SIDE_SHARE and any(each.kind is EditKind.REWORDED for each in change.changes)

    def _edited(self, parent: Template, change: TextDifference, calls: Calls) -> Template:
        """A new version, unless its place has had so many values in turn that it is a variable."""
        place = None
        match change.changes:
            case [only] if only.kind in (EditKind.NAME, EditKind.CHANGED) and only.old and only.new:
                place = stable_id(change.shared)
                earlier = [each for each in self._templates if each.place == place]
                ids = tuple(dict.fromkeys(each.version_id for each in earlier))
                if len(ids) + 2 >= (_NAMES_IN_TURN if only.kind is EditKind.NAME else _VALUES_IN_TURN):
                    first = next(
                        (each for each in self._templates if each.version_id == earlier[0].parent_id), parent
                    )
                    return replace(_widened(first, calls), absorbs=ids)
        # By the edit and not by the whole text, which is less sure while the version has few calls.
        edit = [text.replace(SLOT, " ").split() for each in change.changes for text in (each.old, each.new)]
        text = sized(change.inherited, [example_of(parent.text), *(each.text for each in calls)])
        version_id = _version_id(parent.version_id, edit)
        return Template(text, version_id, parent.prompt_id, calls[0].position, parent.version_id, place)


def _match(forms: list[tuple[Template, list[str], list[int]]], text: str) -> _Match | None:
    best = None
    for template, fixed, sizes in forms:
        if (values := slot_values(fixed, text)) is None or (
            best and best.template.version_id != template.version_id
        ):
            continue
        if all(size_of(value) <= size for value, size in zip(values, sizes, strict=True)):
            return _Match(template, values, fits=True)
        best = best or _Match(template, values, fits=False)
    return best


def _has_text_of(parent: Template, calls: Calls) -> bool:
    """Whether these calls differ from the parent's only inside its slots."""
    return slot_values(pieces(parent.text)[0], calls[0].text) is not None


def _widened(parent: Template, calls: Calls) -> Template:
    text = shared_text([ANY_SLOT.sub(SLOT, parent.text), *(each.undated for each in calls)])
    return replace(parent, text=sized(text, [example_of(parent.text), *(each.text for each in calls)]))


def _version_id(*parts: object) -> str:
    return f"pv-{stable_id(*parts)[:10]}"
