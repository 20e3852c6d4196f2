"""Scores that name another tool's span or trace. They go to its call, or to its request if it is no call."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from verdict.adapters.sql.database import Transaction
from verdict.adapters.sql.scores.table import STORED_SCORE, delete_scores, key_of, save_scores, stored_score
from verdict.domain.ingest.records import Outcome
from verdict.domain.ingest.spans.model import RESPONSE_PREFIX, SpanNode, response_alias
from verdict.domain.scores.score import (
    OF_RESPONSE_SOURCE,
    OTEL_SOURCE,
    SPAN_PREFIX,
    Score,
    Target,
    span_target,
)

_RESPONSE = re.compile(RESPONSE_PREFIX + "([0-9]+)")
_OF_RESPONSE = re.compile(OF_RESPONSE_SOURCE + "([0-9a-f]+(?:_[0-9a-f]+)*)")
_SPANS = """
    SELECT span_id, request_id, response,
        (SELECT trace_id FROM traces t WHERE t.tenant_id = s.tenant_id AND t.id = s.trace_row)
    FROM source_spans s WHERE tenant_id = ? AND
"""


async def save_span_scores(
    tx: Transaction, tenant_id: str, scores: Sequence[Score], import_id: str | None = None
) -> list[Outcome]:
    """Like `save_scores`. A score whose span is not stored waits under the span's ID."""
    span_ids = {
        name.removeprefix(SPAN_PREFIX).partition(" ")[0]
        for each in scores
        for name in (each.trace_id, _response_target(each))
        if name and name.startswith(SPAN_PREFIX)
    }
    if span_ids:
        responses = [
            int(found[1]) for found in map(_RESPONSE.fullmatch, span_ids) if found and int(found[1]) < 2**62
        ]
        spans = await tx.fetch(
            f"{_SPANS} span_id IN ? UNION {_SPANS} response IN ?",
            tenant_id,
            list(span_ids),
            tenant_id,
            responses,
        )
        targets = {name: target for span in spans for name, target in _targets(*span).items()}
        scores = [_placed(each, targets) for each in scores]
    if trace_ids := list({each.trace_id for each in scores if each.trace_id}):
        requests = await tx.fetch(
            "SELECT DISTINCT r.request_id FROM traces r WHERE r.request_id IN ? AND r.tenant_id = ? AND NOT EXISTS "
            "(SELECT 1 FROM traces t WHERE t.tenant_id = r.tenant_id AND t.trace_id = r.request_id)",
            *(trace_ids, tenant_id),
        )
        if targets := _request_targets(request_id for (request_id,) in requests):
            scores = [replace(each, **targets.get(each.trace_id or "", {})) for each in scores]
    return await save_scores(tx, tenant_id, scores, import_id)


async def adopt_span_scores(
    tx: Transaction, tenant_id: str, nodes: Sequence[SpanNode], dropped_traces: list[str]
) -> None:
    """Gives these spans the scores that waited for them, and those of the calls that they no longer are.

    The nodes must not have been saved yet.
    """
    waiting = "SELECT 1 FROM scores WHERE tenant_id = ? AND target_at IS NULL LIMIT 1"
    if not (dropped_traces or await tx.fetch(waiting, tenant_id)):
        return
    by_span = {
        each.span: _targets(each.span_id, each.request_id, each.response, each.trace_id) for each in nodes
    }
    targets = {name: target for own in by_span.values() for name, target in own.items()}
    for trace_id, span in await tx.fetch(
        "SELECT t.trace_id, s.span FROM traces t CROSS JOIN source_spans s "
        "WHERE t.trace_id IN ? AND t.tenant_id = ? AND s.tenant_id = t.tenant_id AND s.trace_row = t.id",
        *(dropped_traces, tenant_id),
    ):
        if own := by_span.get(span):
            targets[trace_id] = next(iter(own.values()))
    requests = _request_targets({each.request_id for each in nodes} - {each.trace_id for each in nodes})
    rows = await tx.fetch(
        f"SELECT {STORED_SCORE}, s.import_id, s.target_at FROM scores s "
        "WHERE s.tenant_id = ? AND s.target_id IN ? AND s.target = ? "
        # Verdicts and labels go with the trace that they were given to.
        "AND COALESCE(s.judged_row, s.labelled_row) IS NULL",
        *(tenant_id, [*targets, *requests], Target.CALL.value),
    )
    rows, targets = [row for row in rows if row[0] in targets or row[-1] is None], requests | targets
    for import_id in {row[-2] for row in rows}:
        waited = [stored_score(row) for row in rows if row[-2] == import_id]
        # One that now waits for a response may find it stored.
        await save_span_scores(tx, tenant_id, [_placed(each, targets) for each in waited], import_id)
        await delete_scores(tx, tenant_id, list(map(key_of, waited)))


def _placed(score: Score, targets: dict[str, dict[str, Any]]) -> Score:
    """The score with the target that its span has. It is as it was while that is unknown."""
    target = targets.get(score.trace_id or "", {})
    if not (response := _response_target(score)):
        return replace(score, **target)
    if not target.get("trace_id"):
        target = targets.get(response) or (target and {"trace_id": response})
    return replace(score, **target, source=OTEL_SOURCE) if target else score


def _response_target(score: Score) -> str | None:
    found = _OF_RESPONSE.fullmatch(score.source)
    return span_target(response_alias(int(found[1], 16))) if found else None


def _request_targets(request_ids: Iterable[str | None]) -> dict[str, dict[str, Any]]:
    """Other tools call a request a trace, so their users give its ID as `trace_id`."""
    return {each: {"trace_id": None, "request_id": each} for each in request_ids if each}


def _targets(
    span_id: str | None, request_id: str | None, response: int | None, trace_id: str | None
) -> dict[str, dict[str, Any]]:
    """The fields of a span's scores, by each ID under which they may name it."""
    if not span_id or not (trace_id or request_id):
        return {}
    target = {"trace_id": trace_id, "request_id": None if trace_id else request_id}
    names = [span_target(span_id), span_target(span_id, request_id)]
    return dict.fromkeys([*names, span_target(response_alias(response))] if response else names, target)
