"""Asking people for labels, and keeping them."""

import asyncio
import sys
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from verdict.app.scores.cases import Cases
from verdict.domain.errors import InputError
from verdict.domain.ingest.records import ImportSummary, Outcome, Skip
from verdict.domain.paging import checked_page_size
from verdict.domain.ports.scores import ScoreRepository
from verdict.domain.redaction import Redactor
from verdict.domain.scores.judging import Case, Questions
from verdict.domain.scores.model import (
    MAX_NOTE_CHARACTERS,
    Evaluator,
    JudgedUnit,
    Label,
    choose_evaluator,
    find_evaluator,
)
from verdict.domain.traces.filters import Filter
from verdict.domain.values import Verdict, checked_id, is_id, utc_now


class QueueItem(Struct, frozen=True):
    """A trace to label. The judge's verdict is left out, since seeing it would sway the label."""

    trace_id: str
    case: Case


class LabelQueue(Struct, frozen=True):
    """The next traces to label, and the questions to answer about them."""

    evaluator: Evaluator
    dimensions: tuple[str, ...]
    items: list[QueueItem]
    # What a pass means on each dimension, where that is known.
    questions: dict[str, str] = {}


class _Evaluators(Struct, frozen=True):
    """A tenant's evaluators. `named` is the one that labels are for, unless they name their own."""

    evaluators: Sequence[Evaluator]
    questions: Questions
    named: Evaluator | None

    def asker_of(self, label: Label) -> Evaluator:
        """The evaluator whose question the label answers."""
        own, name = label.evaluator_fingerprint, label.dimension
        named = find_evaluator(self.evaluators, own) if own else self.named
        among = [named] if named else self.evaluators
        _checked_dimension(name, _dimensions(among))
        first, *others = askers = [each for each in among if name in each.dimensions]
        if not all(self.questions.are_same(first.fingerprint, each.fingerprint, name) for each in others):
            choices = "; ".join(f"{each.fingerprint[:12]} ({each.label})" for each in askers)
            raise InputError(
                f"Evaluators word {name} differently. Name the evaluator that was labelled: {choices}"
            )
        return first


class Labelling:
    """Picks traces for people to label, and checks and stores their labels."""

    def __init__(self, scores: ScoreRepository, cases: Cases, redactor: Redactor) -> None:
        self._scores = scores
        self._cases = cases
        self._redactor = redactor

    async def queue(
        self, tenant_id: str, evaluator: str | None = None, size: int = 1, dimension: str | None = None
    ) -> LabelQueue:
        """The next traces to label, at random from the evaluator's uniform sample.

        The same ones come back until they are labelled. To pass over one, label it UNCLEAR.
        """
        chosen = choose_evaluator(await self._scores.evaluators(tenant_id), evaluator)
        dimensions = (_checked_dimension(dimension, chosen.dimensions),) if dimension else chosen.dimensions
        trace_ids = await self._scores.draw_for_labelling(
            tenant_id, chosen.fingerprint, dimensions, checked_page_size(size)
        )
        cases = await self._cases.of(tenant_id, chosen.unit, trace_ids)
        items = [QueueItem(*each) for each in cases.items()]
        wording = (await self._scores.questions(tenant_id)).wording(chosen.fingerprint)
        return LabelQueue(chosen, dimensions, items, wording)

    async def item(self, tenant_id: str, evaluator: Evaluator, trace_id: str) -> QueueItem | None:
        """One that a person chose, or None if there is none. A conversation or run must be as the judge saw it."""
        unit, named = evaluator.unit, list(filter(is_id, [trace_id]))
        if unit is not JudgedUnit.CALL and await self._scores.pending(
            tenant_id, evaluator.fingerprint, Filter(), sys.maxsize, 1, named, unit
        ):
            raise InputError(
                f"The judge has not read this {unit.noun} as it now stands. Run the evaluator again"
            )
        cases = await self._cases.of(tenant_id, unit, named)
        return QueueItem(trace_id, cases[trace_id]) if cases else None

    async def save(
        self,
        tenant_id: str,
        trace_id: str,
        verdicts: Mapping[str, Verdict],
        labelled_by: str,
        note: str | None = None,
        evaluator: str | None = None,
    ) -> None:
        """Stores one person's labels on any trace, replacing their earlier ones, and their note if one is given.

        `evaluator` is needed where evaluators word a dimension differently.
        """
        known, now = await self._known(tenant_id, evaluator), utc_now()
        labels = [
            self._sanitized(Label(trace_id, name, verdict, labelled_by, note or "", now), known)
            for name, verdict in verdicts.items()
        ]
        if not labels:
            raise InputError("Give a verdict for at least one dimension")
        if await self._scores.save_labels(tenant_id, labels, drawn=False, keep_notes=note is None):
            raise InputError("There is no such trace")

    async def import_all(
        self,
        tenant_id: str,
        items: Iterable[tuple[str, list[Label]] | Skip],
        *,
        random: bool = False,
        evaluator: str | None = None,
    ) -> ImportSummary:
        """Stores labels from a file's rows. `random` says that their traces were picked at random."""
        known, summary = await self._known(tenant_id, evaluator), ImportSummary()
        rows = await asyncio.to_thread(lambda: [self._sanitized_row(item, known) for item in items])
        labels = [label for row in rows if not isinstance(row, Skip) for label in row[1]]
        unknown = await self._scores.save_labels(tenant_id, labels, drawn=random)
        for row in rows:
            if isinstance(row, Skip):
                summary.count_skip(row)
            elif row[1][0].trace_id in unknown:
                summary.count_skip(
                    Skip(row[0], Outcome.UNKNOWN_TRACE.value, "this tenant has no trace with its ID")
                )
            else:
                summary.count_stored()
        return summary

    async def of_trace(self, tenant_id: str, trace_id: str) -> list[Label]:
        """Everyone's labels, newest first."""
        return (await self.of_traces(tenant_id, [trace_id]))[0]

    async def answers(
        self, tenant_id: str, trace_id: str, fingerprint: str, labelled_by: str
    ) -> dict[str, Label]:
        """One person's labels on an evaluator's questions, by dimension."""
        questions = await self._scores.questions(tenant_id)
        return {
            each.dimension: each
            for each in reversed(
                await self._scores.labels_of(tenant_id, [trace_id], questions.unit(fingerprint))
            )
            if each.labelled_by == labelled_by and questions.counts_for(each, fingerprint)
        }

    async def of_traces(self, tenant_id: str, trace_ids: Sequence[str]) -> list[list[Label]]:
        found: dict[str, list[Label]] = {trace_id: [] for trace_id in trace_ids}
        for label in await self._scores.labels_of(tenant_id, list(filter(is_id, found))):
            found[label.trace_id].append(label)
        return [found[trace_id] for trace_id in trace_ids]

    async def dimensions(self, tenant_id: str) -> list[str]:
        """What can be labelled: the dimensions that some evaluator scores."""
        return _dimensions((await self._known(tenant_id, None)).evaluators)

    async def _known(self, tenant_id: str, evaluator: str | None) -> _Evaluators:
        evaluators = await self._scores.evaluators(tenant_id)
        if not evaluators:
            raise InputError("Labels measure a judge, and nothing is judged yet. Run verdict pipeline first")
        named = find_evaluator(evaluators, evaluator) if evaluator else None
        return _Evaluators(evaluators, await self._scores.questions(tenant_id), named)

    def _sanitized_row(
        self, item: tuple[str, list[Label]] | Skip, known: _Evaluators
    ) -> tuple[str, list[Label]] | Skip:
        if isinstance(item, Skip):
            return item
        location, labels = item
        try:
            return location, [self._sanitized(label, known) for label in labels]
        except InputError as error:
            return Skip(location, "invalid_label", str(error))

    def _sanitized(self, label: Label, known: _Evaluators) -> Label:
        checked_id("trace_id", label.trace_id)
        if label.verdict not in tuple(Verdict):
            raise InputError(f"A label is one of {', '.join(Verdict)}")
        if len(label.note) > MAX_NOTE_CHARACTERS:
            raise InputError(f"A note may have at most {MAX_NOTE_CHARACTERS:,} characters")
        return replace(
            label,
            verdict=Verdict(label.verdict),
            labelled_by=checked_id("The name of who labelled", label.labelled_by.strip()),
            note=self._redactor.text(label.note),
            evaluator_fingerprint=known.asker_of(label).fingerprint,
        )


def _dimensions(evaluators: Sequence[Evaluator]) -> list[str]:
    return list(dict.fromkeys(name for each in evaluators for name in each.dimensions))


def _checked_dimension(name: str, known: Sequence[str]) -> str:
    if name not in known:
        raise InputError(f"{name[:80]!r} is not among the judged dimensions: {', '.join(known)}")
    return name
