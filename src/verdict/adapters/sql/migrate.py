"""Numbered migrations, and the refusal of any store that they must not touch.

`NNNN_name.sql` runs on both databases, and `NNNN_name.sqlite.sql` or `.postgres.sql` on one.
"""

import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

from verdict.adapters.sql.database import Dialect, Row, Transaction, fetch_column
from verdict.adapters.sql.retention.documents import edit_objects, tenants_with_documents
from verdict.adapters.sql.scores.table import copy_run_scores
from verdict.adapters.sql.traces.messages import index_escaped_words
from verdict.domain.errors import StoreRefusedError
from verdict.domain.scores.run_events import SCORED_EVENTS
from verdict.domain.traces.filters import with_operators_quoted

_FOLDER = Path(__file__).with_name("migrations")
MIGRATIONS_TABLE = "verdict_migrations"
_LEGACY_HINT = (
    "To bring over a store of Verdict 0.1.0a19, run: verdict import legacy-store PATH --storage NEW"
)


async def _keep_meaning_of_filters(tx: Transaction) -> None:
    """Rewrites saved filters to mean what they did, since monitors' baselines were chosen by them."""

    def quoted(fields: dict[str, Any]) -> dict[str, Any]:
        where = fields.get("where")
        return {**fields, "where": with_operators_quoted(where)} if isinstance(where, str) else fields

    for tenant_id in await tenants_with_documents(tx):
        await edit_objects(tx, tenant_id, quoted)


async def _find_requests_of_spans(tx: Transaction) -> None:
    """Gives old spans a request ID. Each knew only its parent's name, so that must match one open span."""
    around: dict[tuple[str, str], list[tuple[int, str]]] = defaultdict(list)
    found: list[Row] = []
    async for rows in tx.stream(
        "SELECT tenant_id, span_id, name, parent_name, started_at, ended_at FROM spans "
        "WHERE ended_at IS NOT NULL ORDER BY tenant_id, started_at, ended_at DESC"
    ):
        for tenant_id, span_id, name, parent_name, started_at, ended_at in rows:
            requests = {each for end, each in around.get((tenant_id, parent_name), ()) if end >= ended_at}
            request_id = requests.pop() if len(requests) == 1 else span_id
            still_open = [each for each in around[tenant_id, name] if each[0] >= started_at]
            around[tenant_id, name] = [*still_open, (ended_at, request_id)]
            found.append((request_id, tenant_id, span_id))
    await tx.execute_many("UPDATE spans SET request_id = ? WHERE tenant_id = ? AND span_id = ?", found)


async def _score_runs(tx: Transaction) -> None:
    """Runs' feedback and outcomes become scores."""
    for tenant_id, run_id in await tx.fetch(
        "SELECT DISTINCT tenant_id, run_id FROM agent_events WHERE event_type IN ?", SCORED_EVENTS
    ):
        await copy_run_scores(tx, tenant_id, [run_id])


UPGRADES: dict[int, tuple[Callable[[Transaction], Awaitable[None]], ...]] = {
    16: (index_escaped_words, _keep_meaning_of_filters, _find_requests_of_spans),
    35: (_score_runs,),
}


async def pending(tx: Transaction, location: str) -> list[Path]:
    """The migrations still to apply. Raises StoreRefusedError for a store that is not ours, or is newer."""
    tables = await fetch_column(tx, tx.dialect.list_tables)
    if tables and MIGRATIONS_TABLE not in tables:
        raise StoreRefusedError(
            f"{location} is not a Verdict store: it holds other tables, such as {min(tables)!r}. "
            f"It was left untouched. Name an empty or new one. {_LEGACY_HINT}"
        )
    known = {_number(path): path for path in _files(tx.dialect)}
    applied = set(await fetch_column(tx, f"SELECT number FROM {MIGRATIONS_TABLE}") if tables else ())
    if unknown := applied - known.keys():
        raise StoreRefusedError(
            f"{location} was written by a newer release of Verdict (schema {max(unknown)}; this release "
            f"knows up to {max(known)}). It was left untouched. Upgrade Verdict to open it."
        )
    return [known[number] for number in sorted(known.keys() - applied)]


async def migrate(
    tx: Transaction, location: str, on_new_table: Callable[[Transaction], Awaitable[None]] | None = None
) -> None:
    """Applies pending migrations. `tx` must hold the lock that all migrators share, so each is applied once."""
    steps = await pending(tx, location)
    await tx.execute(
        f"CREATE TABLE IF NOT EXISTS {MIGRATIONS_TABLE} (number INTEGER PRIMARY KEY, name TEXT NOT NULL)"
    )
    for path in steps:
        script = re.sub(r"--.*", "", path.read_text(encoding="utf-8"))
        script = re.sub(r"\{(\w+)\}", lambda word: tx.dialect.schema_words[word[1]], script)
        for statement in filter(str.strip, script.split(";")):
            await tx.execute(statement)
            if on_new_table and statement.upper().split()[:2] == ["CREATE", "TABLE"]:
                await on_new_table(tx)
        for upgrade in UPGRADES.get(_number(path), ()):
            await upgrade(tx)
        await tx.execute(
            f"INSERT INTO {MIGRATIONS_TABLE} VALUES (?, ?)", _number(path), path.name.partition(".")[0]
        )


def _files(dialect: Dialect) -> Iterator[Path]:
    return (path for path in _FOLDER.glob("*.sql") if path.suffixes[:-1] in ([], [f".{dialect.name}"]))


def _number(path: Path) -> int:
    return int(path.name.partition("_")[0])
