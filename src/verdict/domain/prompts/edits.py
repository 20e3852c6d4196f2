"""How two templates differ, leaving out what is only another value of a variable."""

import difflib
import re
from enum import Enum, auto

from msgspec import Struct

from verdict.domain.prompts.families import fixed_words, is_value
from verdict.domain.prompts.template import (
    ANY_SLOT,
    SETTINGS,
    SLOT,
    details,
    sentences,
    shared_text,
    shown,
    slot_values,
    words,
)

# Each side's slots get a mark of their own, so that they always fall inside a difference.
_OLD_SLOT, _NEW_SLOT = "\U0010fff0", "\U0010fff1"
_MARKS = str.maketrans(dict.fromkeys((_OLD_SLOT, _NEW_SLOT), SLOT))
_NEIGHBOURS = re.compile(rf"{SLOT}(?:[^\w{SLOT}\x1e]*+{SLOT})+")
_EDGE_SLOTS = re.compile(rf"^\W*{SLOT}\W*|\W*{SLOT}\W*$")
_OF_A_PERSON = re.compile(
    r"(?i)(?:\b(?:(?<!your )name[ds]?|user|customer|client|caller|patient|student|member|guest|tenant|account|company"
    r"|(?:talk|speak|chatt?|work)(?:s|ing)? (?:to|with|for)|(?:help|assist|serv|greet)(?:s|e|ing)?|hello|hi|dear)"
    r"(?:'s)?(?:[ _](?:is|id|called|named?))*)\W{1,4}(?:(?-i:[A-Z])\w+\W){0,2}$"
)
_LONG_LINE = 240


class EditKind(Enum):
    # Other words, where both have some.
    REWORDED = auto()
    # Added or removed words, or another number or word.
    CHANGED = auto()
    NAME = auto()
    BESIDE_SLOT = auto()
    SETTING = auto()


class PromptChange(Struct, frozen=True):
    """One place where the fixed text differs."""

    kind: EditKind
    old: str
    new: str


class TextDifference(Struct, frozen=True):
    """`likeness` is the share of the system prompt's words that stayed. `inherited` is the new template, with a
    slot wherever the old one had one and the new one's few calls happened to agree.
    """

    changes: list[PromptChange]
    likeness: float
    shared: str
    inherited: str


def difference(old: str, new: str) -> TextDifference:
    # Tools and settings that were not on record may have been there all along.
    unknown = "" if details(old) else details(new)
    new = new.removesuffix(unknown)
    sides = ANY_SLOT.sub(_OLD_SLOT, old), ANY_SLOT.sub(_NEW_SLOT, new)
    shared = _NEIGHBOURS.sub(SLOT, shared_text(sides))
    fixed = shared.split(SLOT)
    olds, news = ([each.translate(_MARKS) for each in slot_values(fixed, side) or []] for side in sides)
    changes, inherited = [], fixed[0]
    removed = added = 0.0
    for was, now, after in zip(olds, news, fixed[1:], strict=True):
        in_settings = SETTINGS in inherited
        kind = _kind(inherited, was, now)
        if kind:
            changes.append(PromptChange(EditKind.SETTING if in_settings else kind, was, now))
        if not in_settings:
            # Fixed text that became a slot may have been a passage that the first calls all retrieved.
            removed += fixed_words(was) * (1 if kind else 0.2)
            added += fixed_words(now) if kind else 0
        inherited += (now if kind or SLOT in now else SLOT) + after
    kept = fixed_words(shared)
    likeness = kept / (kept + max(removed, added)) if kept else 0.0
    return TextDifference(changes, likeness, shared, inherited + unknown)


def unified_diff(old: str, new: str, old_name: str, new_name: str) -> str:
    """A paragraph is compared sentence by sentence, so that the edit is easy to see."""
    return "\n".join(difflib.unified_diff(_lines(old), _lines(new), old_name, new_name, n=2, lineterm=""))


def edited_lines(diff: str) -> list[str]:
    """The added and removed lines of a diff, each with its sign."""
    return [line for line in diff.split("\n")[2:] if line.startswith(("+", "-"))]


def _kind(before: str, old: str, new: str) -> EditKind | None:
    """The kind of edit that turns `old` into `new`. None if they are just two values of one variable."""
    bare = [_EDGE_SLOTS.sub("", each) for each in (old, new)]
    if all(words(each) and SLOT not in each and is_value(each) for each in bare):
        old, new = bare
    if SLOT in old or SLOT in new:
        for slot, other in ((old, new), (new, old)):
            if SLOT in slot and not words(slot) and (_could_fill_slot(other) or _fills_lines(slot, other)):
                return None
        return EditKind.BESIDE_SLOT
    if not (words(old) and words(new)):
        return EditKind.CHANGED
    if not (is_value(old) and is_value(new)):
        return EditKind.REWORDED
    is_name = all(each[0].isupper() for each in words(f"{old} {new}")) or all(map(_is_code, (old, new)))
    if is_name and _OF_A_PERSON.search(before[-80:]):
        return None
    return EditKind.NAME if is_name else EditKind.CHANGED


def _could_fill_slot(text: str) -> bool:
    # A name that stays beside a value that varies is one customer's batch of calls, and no edit.
    found = words(text)
    is_name = len(found) <= 3 and all(each[0].isupper() for each in found) and not set(text) & set(":\n")
    if SLOT not in text or not found or is_name:
        return True
    # Whole sentences with a slot on either side are a passage among others.
    first, *between, last = [*sentences(text), ""][: max(2, len(sentences(text)))]
    return all(SLOT in each and not words(each) for each in (first, last)) and not any(
        SLOT in each and words(each) for each in between
    )


def _fills_lines(slots: str, text: str) -> bool:
    """Whether a whole line stands where the other has a line that varies, as a popular passage does."""
    lines = text.split("\n")
    return len(lines) == slots.count("\n") + 1 > 1 and not any(SLOT in each and words(each) for each in lines)


def _is_code(text: str) -> bool:
    return bool(re.fullmatch(r"[\w@.-]*[\d_@][\w@.-]*", text))


def _lines(template: str) -> list[str]:
    system, settings = shown(template)
    lines = [*system.split("\n"), *(["", *settings.split("\n")] if settings else [])]
    is_paragraph = "\n" not in system.strip()
    return [
        part
        for line in lines
        for part in (
            re.split(r"(?<=[^\d][.!?]) +", line) if is_paragraph or len(line) > _LONG_LINE else [line]
        )
    ]
