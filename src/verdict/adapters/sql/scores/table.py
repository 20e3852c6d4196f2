"""Writing the table of scores, and keeping each score with its target.

The caller holds the tenant's write lock.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from verdict.adapters.sql.aggregates.writes import HOUR_MICROS
from verdict.adapters.sql.database import Row, RowCodec, Transaction, insert_sql, upsert_sql
from verdict.domain.ingest.records import Outcome
from verdict.domain.runs.model import AgentEvent
from verdict.domain.scores.model import DECIDED
from verdict.domain.scores.run_events import SCORED_EVENTS, run_scores
from verdict.domain.scores.score import (
    IMPORTED_SOURCE,
    MAX_NAMES,
    RUN_SOURCE,
    WAITING_TIME,
    Kind,
    Score,
    Series,
    Target,
    judge_source,
)
from verdict.domain.traces.retention import Deleted
from verdict.domain.values import from_micros, to_micros, utc_now

SERIES = RowCodec(Series)
# The column of `traces` that names each kind of target.
CALL_COLUMNS = {**{each: each.value for each in Target}, Target.RUN: "agent_run_id"}
SCORE_KEY = ("target_id", "target", "name", "source")
STORED_SCORE = """
    s.target_id, s.target, s.name, s.source, s.number, s.category, s.comment, s.created_at,
    (SELECT n.kind FROM score_series n WHERE n.tenant_id = s.tenant_id AND n.key = s.series)
"""
# The word of a verdict or label `{0}`: pass, fail, unclear or error.
WORD = "CASE {0}.number WHEN 1 THEN 'pass' WHEN 0 THEN 'fail' ELSE COALESCE({0}.undecided, 'unclear') END"

TargetKey = tuple[Target, str]
# When a target began, and the row of its first call.
_Place = tuple[int | None, int | None]

_NOWHERE: _Place = None, None
_EVENT = RowCodec(AgentEvent)
_ROW_KEY = ("tenant_id", *SCORE_KEY, "evaluator")
_COLUMNS = (
    *(*_ROW_KEY, "series", "number", "category", "comment"),
    *("created_at", "received_at", "stated_at", "target_at", "trace_row"),
)
_UPSERT = upsert_sql("scores", (*_COLUMNS, "import_id"), key=_ROW_KEY, keep=("import_id",))
_OF_ROW = " AND ".join(f"{column} = ?" for column in _ROW_KEY)
_OF_TARGET = "WHERE tenant_id = ? AND target = ? AND target_id = ?"
_MAX_SERIES = 20 * MAX_NAMES


class VerdictOrLabel(NamedTuple):
    """A judge's verdict on, or a person's label of, the call, conversation or run at `row`."""

    score: Score
    word: str
    evaluator: str
    row: int
    top_up: bool = False


async def save_scores(
    tx: Transaction, tenant_id: str, scores: Sequence[Score], import_id: str | None = None
) -> list[Outcome]:
    if not scores:
        return []
    now, targets = to_micros(utc_now()), [score.target for score in scores]
    await tx.execute(
        "DELETE FROM scores WHERE tenant_id = ? AND target_at IS NULL AND received_at < ?",
        *(tenant_id, to_micros(utc_now() - WAITING_TIME)),
    )
    refusals = await _refusals(tx, tenant_id, scores)
    places = await _places(tx, tenant_id, set(targets))
    stored = await tx.fetch(
        f"SELECT {', '.join(SCORE_KEY)}, number, category, comment, stated_at, evaluator FROM scores "
        "WHERE tenant_id = ? AND target_id IN ?",
        *(tenant_id, list({target_id for _, target_id in targets})),
    )
    in_order = sorted(stored, key=lambda row: row[7])
    latest = {tuple(row[:4]): (tuple(row[4:7]), row[7], row[8]) for row in in_order}
    rows, written, repeats, outcomes = [], [], [], []
    for score, target, refusal in zip(scores, targets, refusals, strict=True):
        key, created_at = key_of(score), to_micros(score.created_at)
        value = (None, score.value) if isinstance(score.value, str) else (float(score.value), None)
        # A time in the future must not keep a score from ever being replaced.
        said, at = (*value, score.comment), min(created_at, now)
        old, old_at, evaluator = latest.get(key, (None, at, ""))
        # A table's row has the time of its call, which says nothing of when it was scored.
        if refusal or (at <= old_at if old == said else at < old_at and score.source != IMPORTED_SOURCE):
            outcomes.append(refusal or Outcome.ALREADY_STORED)
            continue
        outcomes.append(Outcome.ALREADY_STORED if old == said else Outcome.STORED)
        latest[key], row_key = (said, at, evaluator), (tenant_id, *key, evaluator)
        if old == said:
            repeats.append(key)
        else:
            place = places.get(target, _NOWHERE)
            written.append(place[0])
            rows.append((*row_key, score.series, *said, created_at, now, at, *place, import_id))
    await tx.execute_many(_UPSERT, rows)
    await _drop_sums(tx, tenant_id, written)
    # A repeat keeps `created_at`, which measures lateness, but no score from before it may replace it.
    await tx.execute_many(
        f"UPDATE scores SET stated_at = ? WHERE {_OF_ROW}",
        [(latest[key][1], tenant_id, *key, latest[key][2]) for key in repeats],
    )
    return outcomes


async def save_answers(
    tx: Transaction,
    tenant_id: str,
    answers: Sequence[VerdictOrLabel],
    column: Literal["judged_row", "labelled_row"],
) -> None:
    """None is refused. One that is undecided, or that no series has room for, is only left out of the series."""
    now = to_micros(utc_now())
    # Nothing says that two judgments without a fingerprint came from the same judge.
    decided = [each for each in answers if each.word in DECIDED and each.score.source != judge_source("")]
    refusals = await _refusals(tx, tenant_id, [each.score for each in decided])
    counted = {each for each, refusal in zip(decided, refusals, strict=True) if not refusal}
    places = await _places(tx, tenant_id, {each.score.target for each in answers})
    # An export of scores names no evaluator, so the same answer may be stored without one.
    await tx.execute_many(
        f"DELETE FROM scores WHERE {_OF_ROW} AND labelled_row IS NULL",
        [(tenant_id, *key_of(each.score), "") for each in answers],
    )
    rows = []
    for each in answers:
        score, at = each.score, to_micros(each.score.created_at)
        number, undecided = (float(score.value), None) if each.word in DECIDED else (None, each.word)
        rows.append(
            (
                *(tenant_id, *key_of(score), each.evaluator, score.series if each in counted else None),
                *(number, None, score.comment, at, now, min(at, now), *places.get(score.target, _NOWHERE)),
                *(undecided, each.row, int(each.top_up)),
            )
        )
    await tx.execute_many(
        upsert_sql("scores", (*_COLUMNS, "undecided", column, "top_up"), key=_ROW_KEY), rows
    )
    await _drop_sums(tx, tenant_id, (at for at, _ in places.values()))


async def remove_scores(tx: Transaction, tenant_id: str, condition: str, *params: object) -> int:
    """Counts those that were in a series."""
    query = f"DELETE FROM scores WHERE tenant_id = ? AND {condition} RETURNING series, target_at"
    gone = await tx.fetch(query, tenant_id, *params)
    await _drop_sums(tx, tenant_id, (at for _, at in gone))
    return sum(series is not None for series, _ in gone)


async def drop_sums_of(tx: Transaction, tenant_id: str, condition: str, *params: object) -> None:
    """Drops the stored sums that count the scores which meet the condition."""
    query = f"SELECT DISTINCT target_at FROM scores WHERE tenant_id = ? AND {condition}"
    await _drop_sums(tx, tenant_id, (at for (at,) in await tx.fetch(query, tenant_id, *params)))


async def _drop_sums(tx: Transaction, tenant_id: str, times: Iterable[int | None]) -> None:
    hours = {at // HOUR_MICROS * HOUR_MICROS for at in times if at is not None}
    await tx.execute_many(
        "DELETE FROM score_sums WHERE tenant_id = ? AND until > ? AND since < ?",
        [(tenant_id, hour, hour + HOUR_MICROS) for hour in hours],
    )


def key_of(score: Score) -> tuple[str, str, str, str]:
    """The columns of SCORE_KEY."""
    target, target_id = score.target
    return target_id, target.value, score.name, score.source


def unclaimed_scores(tenant_id: str, cutoff: int) -> tuple[str, tuple[str | int, ...]]:
    """A query for the keys of the scores without a target that are older than the cutoff, or have waited in vain."""
    return (
        f"SELECT {', '.join(SCORE_KEY)} FROM scores "
        "WHERE tenant_id = ? AND target_at IS NULL AND (created_at < ? OR received_at < ?)",
        (tenant_id, cutoff, max(cutoff, to_micros(utc_now() - WAITING_TIME))),
    )


def stored_score(row: Row) -> Score:
    """Reads the columns of STORED_SCORE."""
    target_id, target, name, source, number, category, comment, created_at, kind = row[:9]
    value = Kind(kind).value_of(number, category)
    return Score(
        name, value, source=source, comment=comment, created_at=from_micros(created_at), **{target: target_id}
    )


async def series_of(tx: Transaction, tenant_id: str) -> dict[str, Series]:
    """By key, oldest first."""
    query = f"SELECT {SERIES.select('n')} FROM score_series n WHERE tenant_id = ? ORDER BY created_at, key"
    return {each.key: each for each in map(SERIES.record, await tx.fetch(query, tenant_id))}


async def add_series(tx: Transaction, tenant_id: str, known: dict[str, Series], new: Series) -> bool:
    """False if there is no room for it. Runs' names, those of judges and labels, and all others each have their own."""
    alike = sum(
        bool(each.rater) == bool(new.rater) and each.is_of_runs == new.is_of_runs for each in known.values()
    )
    if new.is_of_runs and new.name in known:
        new = replace(new, lower_is_better=known[new.name].lower_is_better)
    if alike >= (_MAX_SERIES if new.rater else MAX_NAMES):
        return False
    query = insert_sql("score_series", ("tenant_id", *SERIES.columns, "created_at"))
    await tx.execute(query, tenant_id, *SERIES.row(new), to_micros(utc_now()))
    known[new.key] = new
    return True


async def forget_unused_series(tx: Transaction, tenant_id: str) -> None:
    await tx.execute(
        "DELETE FROM score_series AS n WHERE n.tenant_id = ? AND n.is_defined = 0 "
        "AND NOT EXISTS (SELECT 1 FROM scores s WHERE s.tenant_id = n.tenant_id AND s.series = n.key)",
        tenant_id,
    )


async def _refusals(tx: Transaction, tenant_id: str, scores: Sequence[Score]) -> list[Outcome | None]:
    known = await series_of(tx, tenant_id)
    if any(score.series not in known for score in scores):
        await forget_unused_series(tx, tenant_id)
        known = await series_of(tx, tenant_id)
    refusals: list[Outcome | None] = []
    for score in scores:
        key = score.series
        if key in known and known[key].kind is None:
            known[key] = replace(known[key], kind=score.kind)
            query = "UPDATE score_series SET kind = ? WHERE tenant_id = ? AND key = ?"
            await tx.execute(query, score.kind.value, tenant_id, key)
        if key in known or await add_series(tx, tenant_id, known, Series(key, score.name, score.kind)):
            refusals.append(None if known[key].admits(score) else Outcome(f"wrong_kind:{known[key].kind}"))
        else:
            refusals.append(Outcome.TOO_MANY_NAMES)
    return refusals


async def _places(tx: Transaction, tenant_id: str, targets: Collection[TargetKey]) -> dict[TargetKey, _Place]:
    """Those that are not stored are left out."""
    ids: dict[Target, list[str]] = defaultdict(list)
    for target, target_id in targets:
        ids[target].append(target_id)
    places: dict[TargetKey, _Place] = {}
    for target, named in ids.items():
        found = "SELECT {0}, started_at, id FROM {1} WHERE {0} IN ? AND tenant_id = ?"
        calls = await tx.fetch(found.format(CALL_COLUMNS[target], "traces"), named, tenant_id)
        for target_id, started_at, row in sorted(map(tuple, calls), reverse=True):
            places[target, target_id] = started_at, row
        if target in (Target.RUN, Target.SESSION):
            for target_id, started_at, _ in await tx.fetch(
                found.format(target, "agent_runs"), named, tenant_id
            ):
                at, row = places.get((target, target_id), _NOWHERE)
                places[target, target_id] = started_at if at is None else min(at, started_at), row
        bare = [each for each in named if (target, each) not in places]
        if bare and target in (Target.REQUEST, Target.SESSION):
            spans = f"SELECT {target}, MIN(started_at) FROM spans WHERE {target} IN ? AND tenant_id = ? GROUP BY 1"
            for target_id, started_at in await tx.fetch(spans, bare, tenant_id):
                places[target, target_id] = started_at, None
    return places


async def follow_targets(tx: Transaction, tenant_id: str, targets: Collection[TargetKey]) -> int:
    """Moves the scores of targets that came or changed, deletes those of targets that went, and counts these."""
    if not targets:
        return 0
    scored = await tx.fetch(
        "SELECT target, target_id, target_at, trace_row FROM scores WHERE tenant_id = ? AND target_id IN ?",
        *(tenant_id, list({target_id for _, target_id in targets})),
    )
    before = [((Target(row[0]), row[1]), (row[2], row[3])) for row in scored]
    places = await _places(tx, tenant_id, {key for key, _ in before})
    # Even a score that stays where it is may now be in another stratum.
    await _drop_sums(tx, tenant_id, (at for at, _ in (*(place for _, place in before), *places.values())))
    if runs := [target_id for target, target_id in targets if target is Target.RUN]:
        # A session without calls of its own takes its stratum from its run's first call.
        sessions = "target_id IN (SELECT session_id FROM agent_runs WHERE tenant_id = ? AND run_id IN ?)"
        await drop_sums_of(tx, tenant_id, sessions, tenant_id, runs)
    changed = [key for key, place in before if places.get(key, _NOWHERE) != place]
    await tx.execute_many(
        f"UPDATE scores SET target_at = ?, trace_row = ? {_OF_TARGET}",
        [(*places[key], tenant_id, key[0].value, key[1]) for key in set(changed) & places.keys()],
    )
    gone = [(tenant_id, key[0].value, key[1]) for key in changed if key not in places]
    await tx.execute_many(f"DELETE FROM scores {_OF_TARGET}", list(set(gone)))
    return len(gone)


async def follow_spans(tx: Transaction, tenant_id: str, spans: Sequence[Row]) -> int:
    """Like `follow_targets`, for the request ID and the session ID of each span that came or went."""
    kinds = Target.REQUEST, Target.SESSION
    targets = {(kind, each) for span in spans for kind, each in zip(kinds, span, strict=False) if each}
    return await follow_targets(tx, tenant_id, targets)


async def copy_run_scores(tx: Transaction, tenant_id: str, run_ids: Sequence[str]) -> int:
    """Makes the runs' own scores agree with their events, and says how many fewer there are."""
    if not run_ids:
        return 0
    rows = await tx.fetch(
        f"SELECT {_EVENT.select('e')}, run_id FROM agent_events e "
        "WHERE tenant_id = ? AND run_id IN ? AND event_type IN ? ORDER BY occurred_at, sequence",
        *(tenant_id, list(run_ids), SCORED_EVENTS),
    )
    own, sources = f"SUBSTR(source, 1, {len(RUN_SOURCE) + 1})", [RUN_SOURCE + end for end in ("", ":", "/")]
    removed = await remove_scores(tx, tenant_id, f"target_id IN ? AND {own} IN ?", list(run_ids), sources)
    events = [(row[-1], _EVENT.record(row)) for row in rows]
    saved = await save_scores(tx, tenant_id, list(run_scores(events, await series_of(tx, tenant_id))))
    return removed - saved.count(Outcome.STORED)


async def delete_scores(tx: Transaction, tenant_id: str, keys: Sequence[tuple[str, ...]]) -> Deleted:
    """Each key has the columns of SCORE_KEY."""
    await drop_sums_of(tx, tenant_id, "target_id IN ?", [key[0] for key in keys])
    own = " AND ".join(f"{column} = ?" for column in ("tenant_id", *SCORE_KEY))
    await tx.execute_many(f"DELETE FROM scores WHERE {own}", [(tenant_id, *key) for key in keys])
    return Deleted(scores=len(keys))


async def forget_comments(tx: Transaction, tenant_id: str, targets: Collection[TargetKey]) -> None:
    await tx.execute_many(
        f"UPDATE scores SET comment = NULL {_OF_TARGET} AND comment IS NOT NULL",
        [(tenant_id, target.value, target_id) for target, target_id in targets],
    )
