"""Large stores. Some calls go in through OTLP, and SQL copies their rows over 25 days.

Each copy has keys, messages, spans, scores and search entries of its own, so that every index has its true size.
The calls have no tool spans, so the stores hold no agent runs.
"""

import asyncio
import base64
import hashlib
import os
import shutil
import sqlite3
import sys
import time
from contextlib import closing, contextmanager
from tempfile import TemporaryDirectory

from benchmarks.speed import servers
from benchmarks.speed.calls import Calls
from tests.support.postgres import ThrowawayPostgres, run_sql
from verdict.adapters.sql.aggregates.writes import HOUR_MICROS
from verdict.adapters.sql.drivers.sqlite_indexes import describe_indexes
from verdict.adapters.sql.prompts.finding import find_versions
from verdict.adapters.sql.prompts.writes import HAS_PROMPT, SERVICE, STEP
from verdict.adapters.sql.traces.messages import index_stored_messages
from verdict.adapters.sql.urls import is_postgres
from verdict.domain.values import DAY_MICROS, LOCAL_TENANT
from verdict.entrypoints.services import open_store

DAYS = 25
RARE_WORD, RARE_CALLS = "zugzwang", 10
# PostgreSQL indexes words too slowly to do it for 3 GB of text in a benchmark's set-up.
POSTGRES_CHARACTERS = 100
_DAY, _HOUR = 86_400, 3600
# Each table that is copied, and which of its rows are the originals.
_COPIED = {
    "messages": "id <= {last}",
    "message_links": "id <= {last}",
    "traces": "id <= {last}",
    "source_spans": "trace_row <= {last}",
    "spans": "(tenant_id, span_id) IN (SELECT * FROM first_spans)",
    "scores": "(tenant_id, target_id) IN (SELECT tenant_id, trace_id FROM traces WHERE {own} id <= {last})",
}
_SQLITE_INDEXES = "SELECT name, sql FROM sqlite_master WHERE type = 'index' AND sql NOTNULL AND tbl_name IN ?"
_POSTGRES_INDEXES = "SELECT indexname, indexdef FROM pg_indexes WHERE tablename IN ?"
_USED_TO_COPY = ("source_spans_by_trace",)
_COPIES_A_COMMIT = 500
_SQLITE_FUNCTIONS = {
    "md5": lambda text: text and hashlib.md5(text.encode()).hexdigest(),
    "digest": lambda text: base64.b64encode(hashlib.md5(text.encode()).digest()[:15]).decode(),
    "number": lambda text: int(hashlib.md5(text.encode()).hexdigest()[:15], 16) if text else None,
}
_POSTGRES_FUNCTIONS = """
    CREATE FUNCTION pg_temp.digest(TEXT) RETURNS TEXT RETURN left(encode(decode(md5($1), 'hex'), 'base64'), 20);
    CREATE FUNCTION pg_temp.number(TEXT) RETURNS BIGINT RETURN CAST(CAST('x' || md5($1) AS BIT(60)) AS BIGINT);
"""


class Kept:
    """The stores and the peers' environments in a folder. A store is filled when it is first asked for."""

    def __init__(self, folder, plan):
        self._folder = folder
        self._plan = plan

    def python(self, environment):
        return self._folder / environment / "bin" / "python"

    def sqlite(self, traces):
        folder = self._filled(
            f"sqlite-{traces}", lambda new: _fill_verdict(str(new / "verdict.db"), traces, self._plan)
        )
        return str(folder / "verdict.db")

    @contextmanager
    def sqlite_copy(self, traces):
        """For work that writes."""
        with TemporaryDirectory() as folder:
            copy = shutil.copy(self.sqlite(traces), folder)
            os.sync()
            yield copy

    @contextmanager
    def postgres(self, traces):
        def fill(new):
            with ThrowawayPostgres(kept_in=new) as server:
                _fill_verdict(server.url, traces, self._plan)

        with ThrowawayPostgres(durable=True, kept_in=self._filled(f"postgres-{traces}", fill)) as server:
            yield server.url

    def phoenix(self, traces):
        return self._filled(
            f"phoenix-{traces}", lambda new: _fill_phoenix(self.python("phoenix"), new, traces, self._plan)
        )

    def _filled(self, name, fill):
        """A store is filled anew before its first day leaves the 30 that pages show."""
        folder = self._folder / f"{name}-of-{self._plan.seed_calls}{'-short' * self._plan.short}"
        done = folder / "filled"
        if not done.exists() or time.time() - done.stat().st_mtime > (28 - DAYS) * _DAY:
            print(f"Filling {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            done.touch()
        return folder


def _fill_verdict(storage, traces, plan):
    with servers.receiver(storage) as client:
        servers.send([client], _seed(plan, traces))
    asyncio.run(_copy_verdict(storage, traces // plan.seed_calls))
    rare = Calls("rare", short=True).bodies(RARE_CALLS, _first_day() + _DAY, _HOUR, RARE_WORD)
    with servers.receiver(storage) as client:
        servers.send([client], rare)


def _fill_phoenix(python, folder, traces, plan):
    with servers.phoenix(python, folder) as client:
        servers.send_to_phoenix(client, folder, _seed(plan, traces))
    with closing(sqlite3.connect(folder / "phoenix.db")) as store, store:
        _copy_phoenix(store, traces // plan.seed_calls, 10 * plan.seed_calls)


def _first_day():
    return (int(time.time()) // _DAY - DAYS) * _DAY


def _seed(plan, traces):
    """A small store's calls are spread out, so that every size fills the same hours."""
    hours = max(1, 23 // (traces // plan.seed_calls // DAYS))
    return list(
        Calls("seed", plan.short, tool_spans=False).bodies(plan.seed_calls, _first_day(), hours * _HOUR)
    )


def _shifts(hours):
    """How many seconds later each copy is. None crosses midnight."""
    daily = hours // DAYS
    apart = (_DAY - _HOUR - 60) // daily
    return [day * _DAY + slot * apart for day in range(DAYS) for slot in range(daily)][1:]


def _copying(table, columns, where, changes):
    values = (changes.get(name, "{}").format(f'"{name}"') for name in columns)
    return f"INSERT INTO {table} SELECT {', '.join(values)} FROM {table} WHERE {where}"


async def _copy_verdict(storage, hours):
    store, postgres = open_store(storage, blocking=True), is_postgres(storage)
    await find_versions(store.database, LOCAL_TENANT)
    async with store.database.write("") as tx:
        if postgres:
            await tx.execute(_POSTGRES_FUNCTIONS)
        else:
            await tx.execute("PRAGMA cache_size = -3000000")
            for name, function in _SQLITE_FUNCTIONS.items():
                await tx.connection.create_function(name, 1, function)
        await tx.execute("CREATE TABLE first_spans AS SELECT tenant_id, span_id FROM spans")
        ((stride,),) = await tx.fetch("SELECT MAX(id) FROM traces")
        # Building an index at the end is several times as quick as adding random keys to it.
        indexes = await tx.fetch(_POSTGRES_INDEXES if postgres else _SQLITE_INDEXES, list(_COPIED))
        indexes = [(name, sql) for name, sql in indexes if "UNIQUE" not in sql and name not in _USED_TO_COPY]
        for name, _ in indexes:
            await tx.execute(f"DROP INDEX {name}")
    shifts = _shifts(hours)
    for first in range(0, len(shifts), _COPIES_A_COMMIT):
        async with store.database.write("") as tx:
            for number, seconds in enumerate(shifts[first : first + _COPIES_A_COMMIT], first + 1):
                await _copy_calls(tx, stride, number, seconds, postgres)
    for _, sql in indexes:
        async with store.database.write("") as tx:
            await tx.execute(sql)
    async with store.database.write("") as tx:
        await tx.execute("DROP TABLE first_spans")
        if not postgres:
            # An index's statistics were dropped with it.
            await describe_indexes(tx)
        await _copy_rollups(tx, hours // DAYS, postgres)
        # The copies have their prompt versions already, so a reader goes on after them.
        await tx.execute(
            "INSERT INTO prompt_blocks (tenant_id, service_name, step, position, last_started_at, last_trace_id, "
            f"waiting) SELECT tenant_id, {SERVICE}, {STEP}, COUNT(*), MAX(started_at), MAX(trace_id), '[]' "
            f"FROM traces t WHERE {HAS_PROMPT} GROUP BY 1, 2, 3"
        )
        last = stride * (len(shifts) + 1)
        await tx.execute(
            f"SELECT setval('row_ids', {last})" if postgres else f"UPDATE row_ids SET last = {last}"
        )
    await store.close()
    if postgres:
        run_sql(storage, "VACUUM ANALYZE")


async def _copy_calls(tx, stride, number, seconds, postgres):
    def scrambled(function, *columns):
        schema = "pg_temp." if postgres and function != "md5" else ""
        return dict.fromkeys(columns, f"{schema}{function}({{}} || '/{number}')")

    rows = ("id", "parent_id", "message_id", "content_id", "question_id", "answer_id", "trace_row")
    changes = {
        **dict.fromkeys(rows, f"{{}} + {number * stride}"),
        **dict.fromkeys(("started_at", "ended_at", "target_at"), f"{{}} + {seconds * 10**6}"),
        **scrambled("md5", "trace_id", "session_id", "request_id", "span_id", "parent_span_id", "target_id"),
        **scrambled("digest", "digest"),
        **scrambled("number", "span", "parent", "unit", "request"),
        "slot": f"{{}} + {seconds // 30}",
        "body": f"CASE WHEN role IS NULL THEN body ELSE left(body, {POSTGRES_CHARACTERS}) END"
        if postgres
        else "{}",
    }
    own = f"tenant_id = '{LOCAL_TENANT}' AND"
    # SQLite would walk all of the tenant's messages.
    own_messages = own if postgres else ""
    for table, first_hour in _COPIED.items():
        where = f"{own_messages if table == 'messages' else own} {first_hour.format(last=stride, own=own)}"
        await tx.execute(_copying(table, await _columns(tx, table, postgres), where, changes))
    copied = f"SELECT tenant_id, id, role, body FROM messages WHERE {own_messages} id > {number * stride}"
    await index_stored_messages(tx, await tx.fetch(copied))


async def _copy_rollups(tx, daily, postgres):
    for table in ("daily_totals", "daily_latencies"):
        columns, first = await _columns(tx, table, postgres), _first_day() * 10**6 // DAY_MICROS
        amounts = columns[columns.index("calls") :]
        await tx.execute(f"UPDATE {table} SET {', '.join(f'{name} = {name} * {daily}' for name in amounts)}")
        for day in range(1, DAYS):
            await tx.execute(_copying(table, columns, f"day = {first}", {"day": f"day + {day}"}))
    await tx.execute("DELETE FROM hourly_rollups")
    await tx.execute(
        "INSERT INTO hourly_rollups (tenant_id, hour, revision) "
        f"SELECT DISTINCT tenant_id, started_at / {HOUR_MICROS}, 1 FROM traces"
    )


async def _columns(tx, table, postgres):
    query = "SELECT name FROM pragma_table_info(?)"
    if postgres:
        query = "SELECT column_name FROM information_schema.columns WHERE table_name = ? ORDER BY ordinal_position"
    return [name for (name,) in await tx.fetch(query, table)]


def _copy_phoenix(store, hours, stride):
    store.execute("PRAGMA cache_size = -1000000")
    store.create_function("md5", 1, _SQLITE_FUNCTIONS["md5"])
    rows = ("id", "project_session_rowid", "trace_rowid", "span_rowid", "span_cost_id")
    times = ("start_time", "end_time", "span_start_time")
    for number, seconds in enumerate(_shifts(hours), 1):
        changes = {
            **dict.fromkeys(rows, f"{{}} + {number * stride}"),
            **dict.fromkeys(times, f"datetime({{0}}, '+{seconds} seconds') || substr({{0}}, 20)"),
            **dict.fromkeys(("trace_id", "session_id"), f"md5({{}} || '/{number}')"),
            **dict.fromkeys(("span_id", "parent_id"), f"substr(md5({{}} || '/{number}'), 1, 16)"),
        }
        for table in ("project_sessions", "traces", "spans", "span_costs", "span_cost_details"):
            columns = [name for (name,) in store.execute("SELECT name FROM pragma_table_info(?)", [table])]
            store.execute(_copying(table, columns, f"id <= {stride}", changes))
