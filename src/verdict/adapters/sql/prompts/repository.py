"""Reading prompt versions: their figures from the calls, and their templates."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from verdict.adapters.sql.aggregates.groups import DAY_OF_CALL, day_of
from verdict.adapters.sql.database import Database, Row, SqlRepository, Transaction
from verdict.adapters.sql.prompts.finding import (
    SELECT_CALLS,
    CallRow,
    prompt_calls,
    reading,
    stored_templates,
)
from verdict.adapters.sql.prompts.writes import SERVICE, STEP
from verdict.adapters.sql.retention.documents import edit_objects, stored_objects
from verdict.adapters.sql.scores.filters import check_filter
from verdict.adapters.sql.traces.filters import condition
from verdict.domain.prompts.finder import Template, current_ids, main_template
from verdict.domain.prompts.model import (
    FIELD,
    MAX_VERSIONS,
    PromptVersion,
    Scope,
    VersionDay,
    VersionText,
    diff_of,
    named_prompt_id,
)
from verdict.domain.traces.filters import Filter
from verdict.domain.traces.model import is_found_version
from verdict.domain.values import from_micros

# In the order of a version's figures.
_AVERAGED = (
    *("provider_error", "refusal_signature", "truncated"),
    *("latency_ms", "input_tokens", "output_tokens", "cost_usd"),
)
_SUMS = ", ".join(f"SUM(CAST(t.{name} AS DOUBLE PRECISION)), COUNT(t.{name})" for name in _AVERAGED)
_CALLS_SAMPLED = 64


class SqlPromptRepository(SqlRepository):
    """Implements `PromptRepository`."""

    async def figures(self, tenant_id: str, where: Filter) -> dict[tuple[Scope, str], PromptVersion]:
        matching = condition(self._database.dialect, tenant_id, where)
        days: dict[tuple[Scope, str], list[Row]] = defaultdict(list)
        async with reading(self._database, tenant_id, where, FIELD) as tx:
            await check_filter(tx, tenant_id, where)
            async for rows in tx.stream(
                f"SELECT {SERVICE}, {STEP}, t.prompt_version, {DAY_OF_CALL}, COUNT(*), MIN(t.started_at), "
                f"MAX(t.started_at), {_SUMS} FROM traces t WHERE {matching.text} AND t.prompt_version IS NOT NULL "
                "GROUP BY 1, 2, 3, 4 ORDER BY 4 DESC, 7 DESC, 3",
                *matching.params,
            ):
                for service, step, version_id, *sums in rows:
                    if (key := ((service, step), version_id)) in days or len(days) < MAX_VERSIONS:
                        days[key].append(sums)
        return {key: _version(key[1], own[::-1]) for key, own in days.items()}

    async def texts(self, tenant_id: str, version_ids: Collection[str]) -> list[VersionText]:
        async with reading(self._database, tenant_id, Filter(), FIELD) as tx:
            return await _texts(tx, tenant_id, version_ids)


async def renew_diffs(database: Database, tenant_id: str) -> None:
    """Makes the diffs in stored explanations again after a deletion, so that they quote only what is still stored."""

    def versions(fields: dict[str, Any]) -> tuple[str, str] | None:
        is_diff = fields.get("field") == FIELD and fields.get("diff")
        return (fields["replaced"], fields["value"]) if is_diff else None

    async with database.read() as tx:
        pairs = {pair async for each in stored_objects(tx, tenant_id) if (pair := versions(each))}
        if not pairs:
            return
        texts = await _texts(tx, tenant_id, {each for pair in pairs for each in pair})
    diffs = {
        pair: diff_of(*([each for each in texts if each.version_id == name] for name in pair))
        for pair in pairs
    }

    def renewed(fields: dict[str, Any]) -> dict[str, Any]:
        quoted = versions(fields)
        return {**fields, "diff": diffs[quoted]} if quoted is not None and quoted in diffs else fields

    async with database.write(tenant_id) as tx:
        await edit_objects(tx, tenant_id, renewed)


async def _texts(tx: Transaction, tenant_id: str, version_ids: Collection[str]) -> list[VersionText]:
    steps: dict[Scope, list[Template]] = defaultdict(list)
    for scope, _, template in await stored_templates(tx, "tenant_id = ?", tenant_id):
        steps[scope].append(template)
    texts = []
    for scope, templates in steps.items():
        ids = current_ids(templates)
        # A version's newest template has the widest slots.
        newest = {each.version_id: each for each in templates if ids[each.version_id] == each.version_id}
        texts += [
            VersionText(scope, name, each.prompt_id, each.text, ids.get(each.parent_id or ""))
            for name, each in newest.items()
            if name in version_ids
        ]
    if named := [each for each in version_ids if not is_found_version(each)]:
        texts += await _named_texts(tx, tenant_id, named)
    return texts


async def _named_texts(tx: Transaction, tenant_id: str, version_ids: list[str]) -> list[VersionText]:
    """A named version's template is made from a sample of its calls, and is not stored."""
    texts = []
    for service, step, version_id, first, last in await tx.fetch(
        f"SELECT {SERVICE}, {STEP}, t.prompt_version, MIN(t.started_at), MAX(t.started_at) FROM traces t "
        "WHERE t.tenant_id = ? AND t.prompt_version IN ? GROUP BY 1, 2, 3 ORDER BY 1, 2, 3",
        *(tenant_id, version_ids),
    ):
        rows = await tx.fetch(
            f"{SELECT_CALLS} AND t.started_at BETWEEN ? AND ? AND t.prompt_version = ? "
            "ORDER BY t.sample_position LIMIT ?",
            *(tenant_id, service, step, first, last, version_id, _CALLS_SAMPLED),
        )
        calls = await prompt_calls(tx, tenant_id, dict(enumerate(map(CallRow._make, rows))))
        text, scope = await asyncio.to_thread(main_template, calls), (service, step)
        texts.append(VersionText(scope, version_id, named_prompt_id(scope, version_id), text))
    return texts


def _version(version_id: str, days: Sequence[Row]) -> PromptVersion:
    _, calls, firsts, lasts, *columns = zip(*days, strict=True)
    totals = [sum(filter(None, column)) for column in columns]
    averages: list[Any] = [
        total / n if n else None for total, n in zip(totals[::2], totals[1::2], strict=True)
    ]
    daily: Any = [VersionDay(day_of(day), count) for day, count, *_ in days]
    return PromptVersion(
        version_id, sum(calls), from_micros(min(firsts)), from_micros(max(lasts)), *[*averages, daily]
    )
