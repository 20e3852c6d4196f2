"""Building OTLP spans, and reading back what an import made of them."""

import json
from datetime import UTC, datetime

from verdict.adapters.importers.files import FileReader
from verdict.adapters.importers.formats import translated
from verdict.adapters.sql.runs.repository import SqlRunRepository
from verdict.adapters.sql.traces.repository import SqlTraceRepository
from verdict.domain.ingest.formats import TableOptions
from verdict.domain.traces.filters import Filter
from verdict.domain.values import LOCAL_TENANT

START = datetime(2026, 12, 1, 9, tzinfo=UTC)


def nanoseconds(seconds):
    return str(int(START.timestamp()) * 10**9 + round(seconds * 10**9))


def typed(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": pairs(value)}}
    if isinstance(value, list):
        return {"arrayValue": {"values": [typed(each) for each in value]}}
    return {
        {str: "stringValue", int: "intValue", float: "doubleValue", bool: "boolValue"}[type(value)]: value
    }


def pairs(attributes):
    return [{"key": key, "value": typed(value)} for key, value in attributes.items() if value is not None]


def span(number, attributes, *, parent=None, trace=1, start=0, end=1, scope="test", failed=False, **more):
    return {
        "traceId": f"{trace:032x}",
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": f"span {number}",
        "startTimeUnixNano": nanoseconds(start),
        "endTimeUnixNano": nanoseconds(end) if end is not None else "0",
        "attributes": pairs(attributes),
        "status": {"code": 2, "message": "it failed"} if failed else {},
        "scope": scope,
        **more,
    }


def chat(prompt=None, response=None, response_id=None, tokens=(None, None), **more):
    def said(role, text):
        return text is not None and json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])

    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "model-a",
        "gen_ai.input.messages": said("user", prompt) or None,
        "gen_ai.output.messages": said("assistant", response) or None,
        "gen_ai.response.id": response_id,
        "gen_ai.usage.input_tokens": tokens[0],
        "gen_ai.usage.output_tokens": tokens[1],
        **more,
    }


def request(*spans, resource=None):
    scoped = [{"scope": {"name": each["scope"]}, "spans": [each]} for each in spans]
    return {"resourceSpans": [{"resource": {"attributes": pairs(resource or {})}, "scopeSpans": scoped}]}


def logs(number, *events, at=0):
    """Log records of one span, each given as its name and its body."""
    ids = {"traceId": f"{1:032x}", "spanId": f"{number:016x}", "timeUnixNano": nanoseconds(at)}
    records = [{**ids, "eventName": name, "body": typed(body)} for name, body in events]
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}


def items_of(*records, source="otlp"):
    return list(translated([("record", each) for each in records], source))


def items_in(path):
    return list(FileReader("auto", TableOptions()).read_path(path))


class Imported:
    def __init__(self, store, tenant_id=LOCAL_TENANT, prices=None):
        self.store, self.tenant_id, self.prices = store, tenant_id, prices

    async def add(self, *items, scope=""):
        # A new import each time, since nothing may depend on what a process remembers.
        return await self.store.using(prices=self.prices).telemetry.import_all(items, self.tenant_id, scope)

    async def send(self, *spans, resource=None):
        return await self.add(*items_of(request(*spans, resource=resource)))

    async def traces(self):
        batches = [
            batch async for batch in SqlTraceRepository(self.store.database).stream(self.tenant_id, Filter())
        ]
        return sorted((trace for batch in batches for trace in batch), key=lambda trace: trace.started_at)

    async def spans(self):
        batches = SqlTraceRepository(self.store.database).stream_spans(self.tenant_id)
        return [each async for batch in batches for each in batch]

    async def runs(self):
        bundles = [bundle async for bundle in SqlRunRepository(self.store.database).stream(self.tenant_id)]
        return sorted(bundles, key=lambda bundle: (bundle.run.started_at, bundle.run.run_id))

    async def rows(self, sql):
        async with self.store.database.read() as tx:
            return [tuple(row) for row in await tx.fetch(sql)]
