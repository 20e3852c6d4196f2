"""How two sets of answers differ, in words. Differences describe, and raise no alarm."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from verdict.domain.drift.answers import AnswerText, Trait, Traits, bare, tokens_of, written
from verdict.domain.drift.frame import Floats, Ints, Mask, numbered
from verdict.domain.drift.model import AnswerPair, Difference, Quote
from verdict.domain.statistics import cohens_h
from verdict.domain.traces.languages import OTHER
from verdict.domain.values import percent, unit_key

# Of each side.
MOST_ANSWERS = 1_000
_FEWEST_ANSWERS = 5
_MOST_DIFFERENCES = 5
_EXAMPLES = 3
_QUOTE_CHARACTERS = 400

# Wording is proposed apart from the other traits, since it would crowd them out.
_PROPOSALS = 60
_MOST_TRIED = 600
_PROPOSED_SCORE = 2.0
_LEVEL = 0.02
_CLEAR_SCORE = 4.5
_LEAST_COHENS_H = 0.25
_LEAST_CHANGE = 0.03
# Traits whose answers correlate this much describe the same calls.
_SAME_CALLS = 0.7
# A prompt with less than this share of a side is not in use there.
_HARDLY = 0.02

_QUESTION_WORDS = 1_000
_RIDGE = 0.5
# A difference is the answers' own if this part of it remains among like questions.
_OWN_SHARE = 0.6
# Words tell a question's topic only roughly, so more must remain of a trait that follows them.
_OWN_SHARE_IF_PREDICTED = 0.85
# If the questions predict their side and leave less than this part of its variance, the sides are not comparable.
_LEAST_DOUBT = 0.35
_SENTENCE_END = re.compile(r"(?<=[.?!:])\s+|(?<=[。？！\n])")

_VERBS = {
    "tool": "call {}",
    "key": 'have the JSON key "{}"',
    "whole": 'are just "{}"',
    "opening": 'open with "{}"',
    "ending": 'end with "{}"',
    "phrase": 'say "{}"',
}


def answer_differences(reference: Sequence[AnswerText], current: Sequence[AnswerText]) -> list[Difference]:
    """The clearest ways in which the current answers differ. A sample of a large side is read.

    Half of the conversations propose differences, and the other half must confirm them.
    """
    before, after = (_sample(side) for side in (reference, current))
    if min(len(before), len(after)) < _FEWEST_ANSWERS:
        return []
    return _Sides(before, after).differences()


def _sample(answers: Sequence[AnswerText]) -> list[AnswerText]:
    answered = [each for each in answers if each.text.strip() or each.tools]
    return [answered[at] for at in sorted(np.random.default_rng(0).permutation(len(answered))[:MOST_ANSWERS])]


class _Found(NamedTuple):
    """`steps` marks the answers of the steps that have the trait. The rates are theirs, at the current mix."""

    trait: Trait
    held: Mask
    steps: Mask
    before: float
    after: float

    @property
    def rose(self) -> bool:
        return self.after > self.before

    @property
    def size(self) -> float:
        return abs(self.after - self.before)


class _Sides:
    def __init__(self, reference: list[AnswerText], current: list[AnswerText]) -> None:
        self._answers = answers = [*reference, *current]
        self._current = np.arange(len(answers)) >= len(reference)
        self._kinds = _kinds(answers, self._current)
        keys = np.array([unit_key(each.unit or each.trace_id) for each in answers])
        self._units = np.unique(keys, return_inverse=True)[1]
        self._proposing = self._units % 2 == 0
        self._traits = Traits(answers)
        self._everyone = np.ones(len(answers), bool)

    def differences(self) -> list[Difference]:
        proposed = list(self._proposals())
        # Bonferroni's adjustment, since beside many real differences a false discovery rate would let noise in.
        bar = -NormalDist().inv_cdf(_LEVEL / max(len(proposed), 1))
        confirmed = [
            self._found(trait, held)
            for trait, held, rose in proposed
            if self._score(held, ~self._proposing) * (1 if rose else -1) >= bar
        ]
        large = [
            each
            for each in confirmed
            if each.size >= _LEAST_CHANGE and abs(cohens_h(each.before, each.after)) >= _LEAST_COHENS_H
        ]
        return list(map(self._described, self._clearest([each for each in large if self._is_own(each)])))

    def _proposals(self) -> Iterator[tuple[Trait, Mask, bool]]:
        traits, half = self._traits, self._proposing
        side = _centred(self._current, self._kinds, half)
        shift, spread, held = (
            np.bincount(traits.columns, each[traits.rows], len(traits.is_wording))
            for each in (side, side**2, half)
        )
        # Not quite a z score: it also prefers what is common, as a reader would.
        score = np.abs(shift) / np.sqrt(spread * (1 - held / (half.sum() + 1)) + 1)
        for wording in (False, True):
            ranked = np.argsort(-score * (traits.is_wording == wording), kind="stable")[:_MOST_TRIED]
            taken: list[Trait] = []
            for column in ranked[(score[ranked] >= _PROPOSED_SCORE) & (traits.is_wording[ranked] == wording)]:
                rose = bool(shift[column] > 0)
                found = traits.trait(column, half & (self._current == rose))
                if found and found[0] not in taken:
                    taken.append(found[0])
                    yield *found, rose
                if len(taken) == _PROPOSALS:
                    break

    def _score(self, held: Mask, among: Mask) -> float:
        """Mantel-Haenszel's z within steps, with the variance between conversations if that is larger."""
        side, trait = (_centred(each, self._kinds, among) for each in (self._current, held))
        sizes = np.bincount(self._kinds, among)
        alone = (
            np.bincount(self._kinds, side**2) * np.bincount(self._kinds, trait**2) / np.maximum(sizes - 1, 1)
        )
        together = np.bincount(self._units, side * trait)
        variance = max(float(alone.sum()), float(together @ together))
        return float(side @ trait) / math.sqrt(variance) if variance else 0.0

    def _found(self, trait: Trait, held: Mask) -> _Found:
        kinds = self._kinds
        n, hits = (
            np.array([np.bincount(kinds, each & side) for side in (~self._current, self._current)])
            for each in (self._everyone, held)
        )
        having = (n > 0).all(axis=0) & (hits.sum(axis=0) > 0)
        before, after = (hits / np.maximum(n, 1)) @ (n[1] * having) / max(n[1] @ having, 1)
        return _Found(trait, held, having[kinds], min(float(before), 1), min(float(after), 1))

    def _is_own(self, found: _Found) -> bool:
        """Whether the questions fail to explain it."""
        richer = self._current == found.rose
        for word in filter(str.isalnum, found.trait.tokens):
            if not (asked := np.array([word in each for each in self._question_words])).any():
                continue
            rates = self._found(found.trait, asked)
            poor, rich = (rates.before, rates.after)[:: 1 if found.rose else -1]
            # The answers repeat a word that came to the questions, or left them.
            if poor < rich / 2 and asked[found.held & richer].mean() >= _SAME_CALLS:
                return False
        plain = [_centred(each, self._kinds, found.steps) for each in (self._current, found.held)]
        side, trait = (self._unexplained @ each for each in plain)
        if side @ side < _LEAST_DOUBT * (plain[0] @ plain[0]):
            return False
        remains = (side @ trait) / (side @ side) / ((plain[0] @ plain[1]) / (plain[0] @ plain[0]))
        follows_questions = trait @ trait < _OWN_SHARE_IF_PREDICTED * (plain[1] @ plain[1])
        return bool(remains >= (_OWN_SHARE_IF_PREDICTED if follows_questions else _OWN_SHARE))

    @cached_property
    def _question_words(self) -> list[set[str]]:
        return [set(tokens_of(each.question)) for each in self._answers]

    @cached_property
    def _unexplained(self) -> Floats:
        """Takes a value for each answer to the part that a ridge regression on its question's words cannot predict.

        Each answer is predicted by the others of its step.
        """
        result = np.zeros((len(self._answers),) * 2)
        for kind in np.unique(self._kinds):
            rows = np.flatnonzero(self._kinds == kind)
            asked = _without_template([self._answers[row].question for row in rows], self._current[rows])
            vectors = _word_vectors(asked)
            inverse = _inverse_kernel(np.column_stack((vectors, np.ones(len(rows), np.float32))))
            result[np.ix_(rows, rows)] = inverse / np.diag(inverse)[:, None]
        return result

    def _clearest(self, found: list[_Found]) -> list[_Found]:
        """One for each thing that a reader would notice, and no aspect twice before another has had its turn."""
        languages = [each for each in found if each.trait.aspect == "language"]
        lost = sum(each.size for each in languages if not each.rose)
        # Answers that grow long enough to have a language did not switch to it.
        kept = [each for each in languages if each.rose and lost >= each.size / 2]
        # After a switch, wording is compared only among the answers that are still in the old language.
        as_before = np.asarray(np.any([each.held for each in languages if not each.rose], axis=0))

        def rank(each: _Found) -> float:
            # Of those about as clear, the one that says more, and what is new before what has gone.
            return each.size * (1 + 0.02 * min(len(each.trait.tokens), 8) + 0.01 * each.rose)

        # A stock answer, such as a refusal, makes all the usual wording rarer. That is no further difference.
        stock = [
            each.held
            for each in found
            if each.trait.aspect == "whole" and each.rose and each.after < _SAME_CALLS
        ]
        if stock:
            rest = np.asarray(~np.any(stock, axis=0))
            found = [
                each
                for each in found
                if each.rose or not each.trait.tokens or self._score(each.held, rest) <= -_CLEAR_SCORE
            ]
        switched = bool(kept)
        for each in sorted(found, key=rank, reverse=True):
            if each.trait.aspect == "language" or any(self._repeats(each, other) for other in kept):
                continue
            if switched and each.trait.tokens and abs(self._score(each.held, as_before)) < _CLEAR_SCORE:
                continue
            kept.append(each)
        turns: Counter[str] = Counter()

        def turn(each: _Found) -> int:
            turns[each.trait.aspect] += 1
            return turns[each.trait.aspect]

        return sorted(kept, key=turn)[:_MOST_DIFFERENCES]

    def _repeats(self, one: _Found, other: _Found) -> bool:
        if not (one.trait.tokens and other.trait.tokens):
            return one.trait.aspect == other.trait.aspect == "length"
        words, others = (" ".join(bare(each.trait.tokens)) for each in (one, other))
        follows = other.rose and abs(self._score(one.held, ~other.held)) < _CLEAR_SCORE
        if one.rose != other.rose:
            # An old opening is rarer only because something now stands before it.
            displaced = follows and one.trait.aspect != "phrase" and other.after < _SAME_CALLS
            return displaced or (words in others and one.trait.aspect == other.trait.aspect)
        shared = set(bare(one.trait.tokens)) & set(bare(other.trait.tokens))
        overlaps = words in others or others in words or len(shared) > len(set(bare(one.trait.tokens))) / 2
        if overlaps and (follows or (one.held & other.held).sum() >= _SAME_CALLS * one.held.sum()):
            return True
        alike = bool(np.corrcoef(one.held, other.held)[0, 1] >= _SAME_CALLS)
        return alike and (overlaps or one.trait.aspect in (other.trait.aspect, "phrase"))

    def _described(self, found: _Found) -> Difference:
        trait, answers = found.trait, self._answers
        verb = _VERBS.get(trait.aspect, "{}").format(trait.text)
        if trait.aspect == "language":
            what = f"switched to {'another language' if trait.text == OTHER else trait.text}"
        elif found.rose:
            what = f"{'now' if found.before <= found.after / 5 else 'more often'} {verb}"
        else:
            what = f"{'no longer' if found.after <= found.before / 10 else 'less often'} {verb}"
        what = re.sub(r"^(now|no longer|more often|less often) are ", r"are \1 ", what)
        steps = {answers[row].step for row in np.flatnonzero(found.steps)}
        if len(steps) == 1 and (others := {each.step for each in answers} - steps):
            own = (
                name
                for at, name in enumerate(next(iter(steps)))
                if name and any(each[at : at + 1] != (name,) for each in others)
            )
            what += f", in {place}" if (place := " / ".join(own)) else ""
        examples = self._examples(found)
        return Difference(
            description=f"{what}: {_share(found.before)} → {_share(found.after)}",
            reference_value=found.before,
            current_value=found.after,
            example_trace_ids=[each.after.trace_id for each in examples],
            before_trace_ids=[each.before.trace_id for each in examples],
            examples=examples,
        )

    def _examples(self, found: _Found) -> list[AnswerPair]:
        """Pairs that show it, each from other conversations. Answers to the same question come first."""
        telling = found.steps & (found.held == (self._current == found.rose))
        before, after = (np.flatnonzero(telling & side).tolist() for side in (~self._current, self._current))
        asked = [
            (int(kind), each.question.strip()) for kind, each in zip(self._kinds, self._answers, strict=True)
        ]
        earlier = {asked[row]: row for row in reversed(before) if asked[row][1]}
        same = [(earlier[asked[row]], row) for row in after if asked[row] in earlier]
        alike = ((old, new) for new in after for old in before if asked[old][0] == asked[new][0])
        pairs: list[AnswerPair] = []
        used: set[tuple[bool, int]] = set()
        for source in (same, alike):
            for old, new in source:
                if used.isdisjoint(units := {(False, int(self._units[old])), (True, int(self._units[new]))}):
                    used |= units
                    first, second = (_quote(self._answers[row], found.trait) for row in (old, new))
                    pairs.append(AnswerPair(first, second, same_question=source is same))
                if len(pairs) == _EXAMPLES:
                    return pairs
        return pairs


def _centred(values: Mask, kinds: Ints, among: Mask) -> Floats:
    """Each value less the mean of its kind, and zero outside `among`."""
    means = np.bincount(kinds, values & among) / np.maximum(np.bincount(kinds, among), 1)
    return np.asarray((values - means[kinds]) * among)


def _kinds(answers: Sequence[AnswerText], current: Mask) -> Ints:
    """Numbers the sets of answers that do the same work."""
    # A part of the step that the sides do not share at all is what is being compared.
    parts = [
        [each.step[at : at + 1] for each in answers] for at in range(max(len(each.step) for each in answers))
    ]
    size = int((~current).sum())
    shared = [part for part in parts if set(part[:size]) & set(part[size:])]
    steps = numbered(zip(*shared, strict=True))[0] if shared else np.zeros(len(answers), np.int64)
    prompts, _ = numbered(each.prompt for each in answers)
    for step in np.unique(steps):
        prompts[steps == step] = _with_successors(prompts[steps == step], current[steps == step])
    return numbered(zip(steps.tolist(), prompts.tolist(), strict=True))[0]


def _with_successors(prompts: Ints, current: Mask) -> Ints:
    """Joins each prompt that came or went to the one whose share moved the other way, and rare ones together."""
    sizes = np.bincount(prompts)
    prompts = np.where(sizes[prompts] < max(_FEWEST_ANSWERS, _HARDLY * len(prompts) / 2), len(sizes), prompts)
    while len(present := np.unique(prompts)) > 1:
        old, new = (np.bincount(prompts, side)[present] / max(side.sum(), 1) for side in (~current, current))
        lone = np.minimum(old, new) < np.minimum(_HARDLY, np.maximum(old, new) / 5)
        if not lone.any():
            break
        at = int(np.where(lone, old + new, -1).argmax())
        moved = (new - old) / (new + old) * np.sign(new[at] - old[at])
        # Among prompts that all went, it replaces the one of about its own size.
        fit = moved + 0.1 * np.abs(np.abs(new - old) - abs(new[at] - old[at]))
        fit[at] = np.inf
        prompts = np.where(prompts == present[at], present[fit.argmin()], prompts)
    return prompts


def _without_template(questions: list[str], current: Mask) -> list[str]:
    """A sentence in most questions of a side is the application's own, unless there is nothing else."""
    split = [
        [each.strip() for each in _SENTENCE_END.split(re.sub(r"\d+", "0", text[-4000:]))]
        for text in questions
    ]
    template = set()
    for side in (current, ~current):
        counts = Counter(each for at in np.flatnonzero(side) for each in set(split[at]))
        template |= {each for each, times in counts.items() if times >= 0.9 * side.sum()}
    return [" ".join([each for each in parts if each not in template] or parts) for parts in split]


def _word_vectors(texts: list[str]) -> Floats:
    """Unit vectors of TF-IDF weights."""
    words = [dict.fromkeys(bare(tokens_of(text))) for text in texts]
    counts = Counter(word for each in words for word in each)
    columns = {word: at for at, (word, times) in enumerate(counts.most_common(_QUESTION_WORDS)) if times > 1}
    vectors = np.zeros((len(texts), len(columns)), np.float32)
    for row, each in enumerate(words):
        vectors[row, [columns[word] for word in each if word in columns]] = 1
    vectors *= np.log((len(texts) + 1) / np.maximum(vectors.sum(axis=0), 1))
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9))


def _inverse_kernel(vectors: Floats) -> Floats:
    """(XXᵀ + λI)⁻¹ times λ, by way of the words, which are fewer than the questions."""
    gram = vectors.T @ vectors + _RIDGE * np.eye(vectors.shape[1], dtype=np.float32)
    return np.asarray(np.eye(len(vectors), dtype=np.float32) - vectors @ np.linalg.solve(gram, vectors.T))


def _quote(answer: AnswerText, trait: Trait) -> Quote:
    """The part of the answer in which the trait is, or would be."""
    text = answer.text.strip()
    match = written(trait.tokens).search(text[:100_000]) if trait.aspect == "phrase" else None
    start = len(text) if trait.aspect == "ending" else match.start() - _QUOTE_CHARACTERS // 3 if match else 0
    return Quote(
        answer.trace_id, _excerpt(answer.question.strip(), 0), _excerpt(text, start), list(answer.tools)
    )


def _excerpt(text: str, start: int) -> str:
    start = max(0, min(start, len(text) - _QUOTE_CHARACTERS))
    end = start + _QUOTE_CHARACTERS
    return "…" * (start > 0) + text[start:end] + "…" * (end < len(text))


def _share(rate: float) -> str:
    return f"{rate:.0%}" if rate in (0, 1) or 0.01 <= rate <= 0.99 else percent(rate)
