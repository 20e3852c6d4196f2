"""Judgments, labels and judge runs in SQL."""

from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import datetime
from typing import Any

import msgspec

from verdict.adapters.sql.database import Row, RowCodec, Transaction, insert_sql, to_json, upsert_sql
from verdict.adapters.sql.prompts.finding import reading
from verdict.adapters.sql.scores.filters import check_filter
from verdict.adapters.sql.scores.reads import ScoreReads
from verdict.adapters.sql.scores.table import WORD, VerdictOrLabel, save_answers
from verdict.adapters.sql.scores.units import UNIT_ROWS
from verdict.adapters.sql.scores.writes import JUDGMENT, judgments_by_trace_row, load_evaluators
from verdict.adapters.sql.traces.filters import Sql, condition, field_sql
from verdict.adapters.sql.traces.repository import matching_rows
from verdict.adapters.sql.traces.rows import rows_by_trace_id
from verdict.domain.errors import InputError
from verdict.domain.scores.calibration import EvaluatorHealthRecord, ScoreCounts
from verdict.domain.scores.judging import Questions, Rubric
from verdict.domain.scores.model import Evaluator, JudgedUnit, Judgment, Label, LabelledVerdict
from verdict.domain.scores.planning import (
    FULL_SAMPLE,
    LEASE,
    Backlog,
    JudgeRun,
    KeptEvaluator,
    PipelineConfig,
    RunStatus,
    Stratum,
    uniform_sample,
)
from verdict.domain.scores.score import LABEL_SOURCE_PREFIX, Score
from verdict.domain.statistics import UnitSums
from verdict.domain.traces.filters import Filter
from verdict.domain.values import Verdict, from_micros, to_micros, utc_now

_HEALTH = RowCodec(EvaluatorHealthRecord)

# A bound, unlike IS NOT NULL, has SQLite read only the index of verdicts or of labels.
_VERDICTS = "s.tenant_id = ? AND s.judged_row >= 0 AND s.evaluator = ?"
_LABELS = "b.tenant_id = ? AND b.labelled_row >= 0"
_LABEL = f"b.name, {WORD.format('b')}, b.source, b.comment, b.created_at, b.evaluator"
_MARK_DRAWN = insert_sql("label_draws", ("tenant_id", "trace_row")) + " ON CONFLICT DO NOTHING"
_JUDGED_UNIFORMLY = f"""
    SELECT DISTINCT s.judged_row FROM scores s WHERE {_VERDICTS} AND s.top_up = 0 AND {WORD.format("s")} <> 'error'
"""
_DECIDED = "s.number IN (0, 1)"

_RUN = RowCodec(JudgeRun)
_ALIVE = "r.status = 'running' AND r.updated_at > ?"
_CLAIM_KEY = ("tenant_id", "trace_row", "evaluator_fingerprint")
_EVALUATOR_KEY = ("tenant_id", "evaluator_fingerprint")


class SqlScoreRepository(ScoreReads):
    """Implements `ScoreRepository`. Verdicts are summed in SQL, within each conversation first."""

    async def evaluators(self, tenant_id: str) -> list[Evaluator]:
        async with self._database.read() as tx:
            return await load_evaluators(tx, tenant_id)

    async def judgments_of(
        self, tenant_id: str, trace_ids: Sequence[str], unit: JudgedUnit = JudgedUnit.CALL
    ) -> dict[str, list[Judgment]]:
        async with self._database.read() as tx:
            trace_rows = await UNIT_ROWS[unit].by_id(tx, tenant_id, trace_ids)
            found = await judgments_by_trace_row(tx, tenant_id, list(trace_rows.values()))
        return {judgments[0].trace_id: judgments[::-1] for judgments in found.values()}

    async def stream_judgments(self, tenant_id: str, where: Filter) -> AsyncIterator[list[Judgment]]:
        async for tx, rows in matching_rows(self._database, tenant_id, where):
            yield [
                each
                for group in (await judgments_by_trace_row(tx, tenant_id, rows)).values()
                for each in group
                if each.unit is JudgedUnit.CALL
            ]

    async def questions(self, tenant_id: str) -> Questions:
        async with self._database.read() as tx:
            return await _questions(tx, tenant_id)

    async def save_labels(
        self, tenant_id: str, labels: Sequence[Label], *, drawn: bool, keep_notes: bool = True
    ) -> set[str]:
        async with self._database.write(tenant_id) as tx:
            questions, unknown = await _questions(tx, tenant_id), set()
            for unit in JudgedUnit:
                if own := [each for each in labels if questions.unit(each.evaluator_fingerprint) is unit]:
                    rows = await _save_labels(tx, tenant_id, own, questions, keep_notes)
                    unknown |= {each.trace_id for each in own} - rows.keys()
                    if drawn:
                        await tx.execute_many(_MARK_DRAWN, [(tenant_id, row) for row in rows.values()])
        return unknown

    async def draw_for_labelling(
        self, tenant_id: str, fingerprint: str, dimensions: Sequence[str], size: int
    ) -> list[str]:
        async with self._database.read() as tx:
            found = await tx.fetch(
                f"SELECT {_LABEL}, b.labelled_row FROM scores b WHERE {_LABELS} AND b.name IN ?",
                *(tenant_id, list(dimensions)),
            )
            questions = await _questions(tx, tenant_id)
            labelled = {row[-1] for row in found if questions.counts_for(_label("", row), fingerprint)}
            units = UNIT_ROWS[questions.unit(fingerprint)]
            in_order = await tx.fetch(
                f"SELECT t.id, t.trace_id FROM ({_JUDGED_UNIFORMLY}) judged CROSS JOIN {units.table} t "
                f"WHERE t.tenant_id = ? AND t.id = judged.judged_row AND {units.failures} < 0 "
                "ORDER BY t.sample_position LIMIT ?",
                *(tenant_id, fingerprint, tenant_id, fingerprint, len(labelled) + size),
            )
        waiting = [place for place, (row, _) in enumerate(in_order) if row not in labelled][:size]
        drawn = in_order[: waiting[-1] + 1] if len(waiting) == size else in_order
        async with self._database.write(tenant_id) as tx:
            still_there = await units.by_id(tx, tenant_id, [trace_id for _, trace_id in drawn])
            await tx.execute_many(_MARK_DRAWN, [(tenant_id, row) for row in still_there.values()])
        return [in_order[place][1] for place in waiting]

    async def labels_of(
        self, tenant_id: str, trace_ids: Sequence[str], unit: JudgedUnit = JudgedUnit.CALL
    ) -> list[Label]:
        async with self._database.read() as tx:
            return await _labels_of(tx, tenant_id, trace_ids, unit)

    async def labelled_verdicts(
        self, tenant_id: str, fingerprint: str, where: Filter
    ) -> list[LabelledVerdict]:
        async with reading(self._database, tenant_id, where) as tx:
            await check_filter(tx, tenant_id, where)
            questions = await _questions(tx, tenant_id)
            units = UNIT_ROWS[questions.unit(fingerprint)]
            cluster, matching = units.cluster(tx.dialect), units.matching(tx.dialect, tenant_id, where)
            rows = await tx.fetch(
                f"""
                SELECT {_LABEL}, t.trace_id, CASE WHEN s.name IS NOT NULL THEN {WORD.format("s")} END, t.unit, t.id,
                    {cluster.text}, COALESCE(d.trace_row IS NOT NULL AND s.top_up = 0, FALSE)
                FROM scores b CROSS JOIN {units.table} t
                LEFT JOIN label_draws d ON d.tenant_id = b.tenant_id AND d.trace_row = b.labelled_row
                LEFT JOIN scores s ON s.tenant_id = b.tenant_id AND s.judged_row = b.labelled_row
                    AND s.evaluator = ? AND s.name = b.name
                WHERE {_LABELS} AND t.tenant_id = b.tenant_id AND t.id = b.labelled_row AND {matching.text}
                ORDER BY b.created_at, b.source
                """,
                *(*cluster.params, fingerprint, tenant_id, *matching.params),
            )
        standing = {}
        for *fields, trace_id, judged, unit, trace_row, cluster_id, is_random in rows:
            label = _label(trace_id, fields)
            if questions.counts_for(label, fingerprint):
                standing[trace_id, label.dimension] = LabelledVerdict(
                    label, judged, unit, trace_row, cluster_id, bool(is_random)
                )
        return list(standing.values())

    async def score_counts(
        self,
        tenant_id: str,
        evaluator: Evaluator,
        where: Filter,
        sample_rate: float,
        own: Filter,
        newest_labelled: Mapping[str, int],
        *,
        by_cluster: bool,
    ) -> dict[tuple[str | None, str], ScoreCounts]:
        dialect, units = self._database.dialect, UNIT_ROWS[evaluator.unit]
        group = units.cluster(dialect) if by_cluster else Sql("CAST(NULL AS TEXT)")
        matching = units.matching(dialect, tenant_id, where)
        in_sample = units.matching(dialect, tenant_id, uniform_sample(sample_rate) & own)
        # A conversation or run that has a verdict could be judged, which is dear to test again.
        is_call = evaluator.unit is JudgedUnit.CALL
        below = Sql("t.sample_position < ?", (sample_rate,))
        in_reach = (
            in_sample if is_call else Sql.join(" AND ", [below, units.matching(dialect, tenant_id, own)])
        )
        newer = [Sql("(s.name = ? AND t.id > ?)", pair) for pair in newest_labelled.items()]
        is_newer = Sql.join(" OR ", [Sql("FALSE"), *newer])
        async with reading(self._database, tenant_id, where & own) as tx:
            due = await tx.fetch(
                f"SELECT {group.text}, COUNT(*) FROM {units.table} t "
                f"WHERE {matching.text} AND {in_sample.text} GROUP BY 1",
                *(*group.params, *matching.params, *in_sample.params),
            )
            rows = await tx.fetch(
                f"""
                SELECT grouped, dimension, COUNT(*) FILTER (WHERE m > 0), SUM(m), SUM(x), SUM(m * m), SUM(x * x),
                    SUM(x * m), SUM(unclear), SUM(errors), SUM(reached), SUM(top_ups), SUM(newer)
                FROM (
                    SELECT {group.text} AS grouped, s.name AS dimension,
                        COUNT(*) FILTER (WHERE {_DECIDED}) AS m,
                        COUNT(*) FILTER (WHERE s.number = 1) AS x,
                        COUNT(*) FILTER (WHERE {WORD.format("s")} = 'unclear') AS unclear,
                        COUNT(*) FILTER (WHERE {WORD.format("s")} = 'error') AS errors,
                        COUNT(*) FILTER (WHERE {in_reach.text}) AS reached,
                        SUM(s.top_up) AS top_ups,
                        COUNT(*) FILTER (WHERE {_DECIDED} AND ({is_newer.text})) AS newer
                    FROM scores s CROSS JOIN {units.table} t
                    WHERE {_VERDICTS} AND s.top_up <= ?
                        AND t.tenant_id = s.tenant_id AND t.id = s.judged_row AND {matching.text}
                    GROUP BY 1, 2, t.unit
                ) units GROUP BY 1, 2
                """,
                *(*group.params, *in_reach.params, *is_newer.params),
                *(tenant_id, evaluator.fingerprint, int(by_cluster), *matching.params),
            )
        sampled = {row[0]: row[1] for row in due}
        counts = {
            (key, name): ScoreCounts(missing=traces) for key, traces in due for name in evaluator.dimensions
        }
        for grouped, dimension, *numbers in rows:
            *sums, unclear, errors, reached, top_ups, after_labels = map(int, numbers)
            missing = sampled.get(grouped, 0) - reached
            counts[grouped, dimension] = ScoreCounts(
                UnitSums(*sums), unclear, errors, missing, top_ups, after_labels
            )
        return counts

    async def sample_rate(self, tenant_id: str, fingerprint: str) -> float:
        async with self._database.read() as tx:
            return await _stored_sample_rate(tx, tenant_id, fingerprint) or FULL_SAMPLE

    async def health(
        self, tenant_id: str | None, fingerprint: str | None = None, limit: int = 100
    ) -> list[EvaluatorHealthRecord]:
        wanted = {"tenant_id": tenant_id, "evaluator_fingerprint": fingerprint}
        terms = [Sql(f"{column} = ?", (value,)) for column, value in wanted.items() if value is not None]
        matching = Sql.join(" AND ", [Sql("TRUE"), *terms])
        async with self._database.read() as tx:
            rows = await tx.fetch(
                f"SELECT {_HEALTH.select('h')} FROM evaluator_health h WHERE {matching.text} "
                "ORDER BY evaluated_at DESC, health_id LIMIT ?",
                *(*matching.params, limit),
            )
        return [_HEALTH.record(row) for row in rows]

    async def add_health(self, tenant_id: str, record: EvaluatorHealthRecord) -> None:
        async with self._database.write(tenant_id, "judging") as tx:
            query = insert_sql("evaluator_health", ("tenant_id", *_HEALTH.columns))
            await tx.execute(query, tenant_id, *_HEALTH.row(record))

    async def save_rubric(self, tenant_id: str, fingerprint: str, rubric: Rubric) -> None:
        async with self._database.write(tenant_id, "judging") as tx:
            query = upsert_sql("evaluator_rubrics", (*_EVALUATOR_KEY, "rubric"), key=_EVALUATOR_KEY)
            await tx.execute(query, tenant_id, fingerprint, to_json(rubric))

    async def keep_evaluator(self, tenant_id: str, fingerprint: str, config: PipelineConfig) -> None:
        async with self._database.write(tenant_id, "judging") as tx:
            query = upsert_sql(
                "evaluator_rubrics", (*_EVALUATOR_KEY, "config", "kept_at"), key=_EVALUATOR_KEY
            )
            await tx.execute(query, tenant_id, fingerprint, to_json(config), to_micros(utc_now()))

    async def kept_evaluators(self, tenant_id: str) -> list[KeptEvaluator]:
        async with self._database.read() as tx:
            rows = await tx.fetch(
                "SELECT evaluator_fingerprint, config FROM evaluator_rubrics "
                "WHERE tenant_id = ? AND config IS NOT NULL ORDER BY kept_at DESC",
                tenant_id,
            )
        return [KeptEvaluator(row[0], msgspec.json.decode(row[1], type=PipelineConfig)) for row in rows]

    async def call_ids(self, tenant_id: str, unit: JudgedUnit, named: str) -> list[str]:
        async with self._database.read() as tx:
            return await UNIT_ROWS[unit].call_ids(tx, tenant_id, named)

    async def run_ids(self, tenant_id: str, run_id: str) -> list[str]:
        async with self._database.read() as tx:
            rows = await tx.fetch(
                "SELECT c.run_id FROM agent_runs t CROSS JOIN agent_runs c WHERE t.tenant_id = ? AND t.run_id = ? "
                "AND c.tenant_id = t.tenant_id AND c.session_id = t.session_id ORDER BY +c.started_at, c.id",
                *(tenant_id, run_id),
            )
        return [each for (each,) in rows]

    async def unscored(self, tenant_id: str, scorer: str, where: Filter) -> list[tuple[str, str | None]]:
        matching = condition(self._database.dialect, tenant_id, where)
        async with reading(self._database, tenant_id, where) as tx:
            await check_filter(tx, tenant_id, where)
            rows = await tx.fetch(
                f"""
                SELECT t.trace_id, k.failed_in FROM traces t
                LEFT JOIN scorer_calls k ON k.tenant_id = t.tenant_id AND k.trace_row = t.id AND k.scorer = ?
                WHERE {matching.text} AND (k.scorer IS NULL OR k.failed_in IS NOT NULL) ORDER BY t.sample_position
                """,
                *(scorer, *matching.params),
            )
        return [(row[0], row[1]) for row in rows]

    async def mark_scored(self, tenant_id: str, scorer: str, failed_in: Mapping[str, str | None]) -> None:
        key = "tenant_id", "trace_row", "scorer"
        async with self._database.write(tenant_id) as tx:
            rows = await rows_by_trace_id(tx, tenant_id, list(failed_in))
            await tx.execute_many(
                upsert_sql("scorer_calls", (*key, "failed_in"), key=key),
                [(tenant_id, row, scorer, failed_in[trace_id]) for trace_id, row in rows.items()],
            )

    async def backlog(
        self,
        tenant_id: str,
        fingerprint: str,
        where: Filter,
        most_errors: int,
        unit: JudgedUnit = JudgedUnit.CALL,
    ) -> Backlog:
        units = UNIT_ROWS[unit]
        matching = units.matching(self._database.dialect, tenant_id, where)
        async with reading(self._database, tenant_id, where) as tx:
            await check_filter(tx, tenant_id, where)
            rows = await tx.fetch(
                f"SELECT {units.failures}, COUNT(*) FROM {units.table} t WHERE {matching.text} GROUP BY 1",
                *(fingerprint, *matching.params),
            )
        return Backlog(
            judged=sum(traces for failures, traces in rows if failures < 0),
            pending=sum(traces for failures, traces in rows if 0 <= failures < most_errors),
            given_up=sum(traces for failures, traces in rows if failures >= most_errors),
        )

    async def pending(
        self,
        tenant_id: str,
        fingerprint: str,
        where: Filter,
        most_errors: int,
        limit: int,
        among: Sequence[str] | None = None,
        unit: JudgedUnit = JudgedUnit.CALL,
    ) -> list[str]:
        units = UNIT_ROWS[unit]
        matching = units.matching(self._database.dialect, tenant_id, where)
        if among is not None:
            named = f"t.id IN (SELECT id FROM {units.table} named WHERE trace_id IN ? AND tenant_id = ?)"
            matching = Sql.join(" AND ", [matching, Sql(named, (list(among), tenant_id))])
        async with reading(self._database, tenant_id, where) as tx:
            rows = await tx.fetch(
                f"""
                SELECT trace_id FROM (
                    SELECT t.trace_id, t.sample_position, {units.failures} AS failures
                    FROM {units.table} t WHERE {matching.text}
                ) found
                WHERE failures BETWEEN 0 AND ? ORDER BY failures, sample_position LIMIT ?
                """,
                *(fingerprint, *matching.params, most_errors - 1, limit),
            )
        return [trace_id for (trace_id,) in rows]

    async def strata(self, tenant_id: str, where: Filter, first: int) -> list[Stratum]:
        cluster = field_sql(self._database.dialect, "cluster_id")
        matching = condition(self._database.dialect, tenant_id, where)
        async with reading(self._database, tenant_id, where) as tx:
            rows = await tx.fetch(
                f"""
                SELECT cluster_id, size, trace_id FROM (
                    SELECT cluster_id, trace_id, COUNT(*) OVER (PARTITION BY cluster_id) AS size,
                        ROW_NUMBER() OVER (PARTITION BY cluster_id ORDER BY sample_position) AS place
                    FROM (
                        SELECT {cluster.text} AS cluster_id, t.trace_id, t.sample_position
                        FROM traces t WHERE {matching.text}
                    ) members WHERE cluster_id IS NOT NULL
                ) placed WHERE place <= ? ORDER BY cluster_id, place
                """,
                *(*cluster.params, *matching.params, first),
            )
        strata: dict[str, Stratum] = {}
        for cluster_id, size, trace_id in rows:
            strata.setdefault(cluster_id, Stratum(cluster_id, size, [])).first_trace_ids.append(trace_id)
        return list(strata.values())

    async def save_run(self, tenant_id: str, run: JudgeRun) -> None:
        query = upsert_sql("judge_runs", ("tenant_id", *_RUN.columns), key=("tenant_id", "run_id"))
        async with self._database.write(tenant_id, "judging") as tx:
            await tx.execute(query, tenant_id, *_RUN.row(run))
            if run.status != RunStatus.RUNNING:
                await tx.execute(
                    "DELETE FROM judge_claims WHERE tenant_id = ? AND run_id = ?", tenant_id, run.run_id
                )

    async def adopt_sample_rate(self, tenant_id: str, run: JudgeRun) -> None:
        evaluator = tenant_id, run.evaluator_fingerprint
        async with self._database.write(tenant_id) as tx:
            stored = await _stored_sample_rate(tx, *evaluator)
            if stored == run.sample_rate:
                return
            if stored is not None and await tx.fetch(
                f"SELECT 1 FROM judge_runs r WHERE tenant_id = ? AND evaluator_fingerprint = ? AND {_ALIVE} "
                "AND sample_rate = ?",
                *(*evaluator, to_micros(run.updated_at - LEASE), stored),
            ):
                raise InputError(
                    f"A worker is running this judge at a sample rate of {stored:g}. Use that, or wait"
                )
            query = upsert_sql("evaluator_samples", (*_EVALUATOR_KEY, "sample_rate"), key=_EVALUATOR_KEY)
            await tx.execute(query, *evaluator, run.sample_rate)
            await tx.execute("DELETE FROM score_sums WHERE tenant_id = ?", tenant_id)
            for table, judge, row in (
                ("judgments", "evaluator_fingerprint", "trace_row"),
                ("scores", "evaluator", "judged_row"),
            ):
                await tx.execute(
                    f"""
                    UPDATE {table} SET top_up = 1 - top_up
                    WHERE tenant_id = ? AND {judge} = ? AND {row} >= 0 AND (top_up = 1) = (
                        SELECT t.sample_position < ? FROM {UNIT_ROWS[run.unit].table} t
                        WHERE t.tenant_id = {table}.tenant_id AND t.id = {table}.{row}
                    )
                    """,
                    *(*evaluator, run.sample_rate),
                )

    async def claim(
        self, tenant_id: str, run: JudgeRun, trace_ids: Sequence[str], now: datetime
    ) -> tuple[list[str], list[str]]:
        fingerprint, units = run.evaluator_fingerprint, UNIT_ROWS[run.unit]
        # The lock that judgments are written, and traces deleted, under.
        async with self._database.write(tenant_id) as tx:
            rows = await tx.fetch(
                f"""
                SELECT t.trace_id, t.id, EXISTS (
                    SELECT 1 FROM judge_claims c JOIN judge_runs r ON r.tenant_id = c.tenant_id AND r.run_id = c.run_id
                    WHERE c.tenant_id = t.tenant_id AND c.trace_row = t.id AND c.evaluator_fingerprint = ? AND {_ALIVE}
                ), {units.unit_id}, {units.revision}
                FROM {units.table} t WHERE t.trace_id IN ? AND t.tenant_id = ? AND NOT EXISTS (
                    SELECT 1 {units.judgments} AND (j.status = 'completed' OR j.created_at >= ?)
                )
                """,
                *(fingerprint, to_micros(now - LEASE), list(trace_ids), tenant_id),
                *(fingerprint, to_micros(run.started_at)),
            )
            free = {row[0]: row for row in rows if not row[2]}
            await tx.execute_many(
                upsert_sql(
                    "judge_claims", (*_CLAIM_KEY, "run_id", "trace_id", "unit_id", "revision"), key=_CLAIM_KEY
                ),
                [(tenant_id, row[1], fingerprint, run.run_id, row[0], *row[3:]) for row in free.values()],
            )
        return [each for each in trace_ids if each in free], [row[0] for row in rows if row[2]]

    async def recent_runs(self, tenant_id: str, limit: int, now: datetime) -> list[JudgeRun]:
        query = f"SELECT {_RUN.select('r')} FROM judge_runs r WHERE tenant_id = ? ORDER BY started_at DESC LIMIT ?"
        async with self._database.read() as tx:
            runs = [_RUN.record(row) for row in await tx.fetch(query, tenant_id, limit)]
        for run in runs:
            if run.status == RunStatus.RUNNING and run.updated_at <= now - LEASE:
                run.status = RunStatus.INTERRUPTED
        return runs


async def _stored_sample_rate(tx: Transaction, tenant_id: str, fingerprint: str) -> float | None:
    query = "SELECT sample_rate FROM evaluator_samples WHERE tenant_id = ? AND evaluator_fingerprint = ?"
    return next((rate for (rate,) in await tx.fetch(query, tenant_id, fingerprint)), None)


async def _save_labels(
    tx: Transaction, tenant_id: str, labels: Sequence[Label], questions: Questions, keep_notes: bool
) -> dict[str, int]:
    """Saves labels of one kind of unit, and gives the rows of those that are stored."""
    unit, earlier = questions.unit(labels[0].evaluator_fingerprint), defaultdict(list)
    found = await UNIT_ROWS[unit].named(tx, tenant_id, list({label.trace_id for label in labels}))
    for old in await _labels_of(tx, tenant_id, list(found), unit):
        earlier[old.trace_id, old.dimension, old.labelled_by].append(old)
    removed, saved = [], []
    for label in (each for each in labels if each.trace_id in found):
        (row, target_id), note = found[label.trace_id], label.note
        source = LABEL_SOURCE_PREFIX + label.labelled_by
        for old in earlier[label.trace_id, label.dimension, label.labelled_by]:
            if questions.counts_for(old, label.evaluator_fingerprint):
                removed.append((tenant_id, row, old.dimension, source, old.evaluator_fingerprint))
                note = note or (old.note if keep_notes else "")
        target: dict[str, Any] = {unit.target.value: target_id}
        passed, at = label.verdict == Verdict.PASS, label.labelled_at
        score = Score(label.dimension, passed, source=source, comment=note or None, created_at=at, **target)
        saved.append(VerdictOrLabel(score, label.verdict.value, label.evaluator_fingerprint, row))
    await tx.execute_many(
        "DELETE FROM scores WHERE tenant_id = ? AND labelled_row = ? AND name = ? AND source = ? AND evaluator = ?",
        removed,
    )
    await save_answers(tx, tenant_id, saved, "labelled_row")
    return {trace_id: row for trace_id, (row, _) in found.items()}


async def _labels_of(
    tx: Transaction, tenant_id: str, trace_ids: Sequence[str], unit: JudgedUnit
) -> list[Label]:
    rows = await tx.fetch(
        f"""
        SELECT {_LABEL}, t.trace_id FROM {UNIT_ROWS[unit].table} t CROSS JOIN scores b
        WHERE t.trace_id IN ? AND t.tenant_id = ? AND b.tenant_id = t.tenant_id AND b.labelled_row = t.id
        ORDER BY b.created_at DESC, b.name
        """,
        *(list(trace_ids), tenant_id),
    )
    return [_label(row[-1], row) for row in rows]


def _label(trace_id: str, row: Row) -> Label:
    """Reads the columns of _LABEL."""
    name, word, source, note, at, evaluator = row[:6]
    person = source.removeprefix(LABEL_SOURCE_PREFIX)
    return Label(trace_id, name, Verdict(word), person, note or "", from_micros(at), evaluator)


async def _questions(tx: Transaction, tenant_id: str) -> Questions:
    rubrics, samples, first_judged = {}, [], {}
    for fingerprint, rubric, since in await tx.fetch(
        """
        SELECT e.fingerprint, r.rubric, r.first_judged_at FROM evaluators e
        LEFT JOIN evaluator_rubrics r ON r.tenant_id = e.tenant_id AND r.evaluator_fingerprint = e.fingerprint
        WHERE e.tenant_id = ?
        """,
        tenant_id,
    ):
        if since is not None:
            first_judged[fingerprint] = from_micros(since)
        if rubric:
            rubrics[fingerprint] = msgspec.json.decode(rubric, type=Rubric)
        else:
            query = (
                f"SELECT {JUDGMENT.select('j')} FROM judgments j "
                "WHERE tenant_id = ? AND evaluator_fingerprint = ? LIMIT 1"
            )
            samples += [JUDGMENT.record(row) for row in await tx.fetch(query, tenant_id, fingerprint)]
    units = {each.fingerprint: each.unit for each in await load_evaluators(tx, tenant_id)}
    return Questions(rubrics, samples, first_judged, units)
