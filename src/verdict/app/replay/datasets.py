"""Choosing calls to replay, and keeping them under a name."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence

import msgspec
from msgspec.structs import replace

from verdict.app.audit import Audit
from verdict.app.drift.monitors import MonitorReads
from verdict.domain.errors import InputError
from verdict.domain.ingest.sanitize import Sanitizer
from verdict.domain.paging import MAX_PAGE_SIZE
from verdict.domain.ports.judge import CompletionRequest
from verdict.domain.ports.replays import ReplayRepository
from verdict.domain.ports.traces import TraceRepository
from verdict.domain.redaction import Redactor
from verdict.domain.replay.model import (
    DEFAULT_CALLS,
    MAX_CALLS,
    Dataset,
    checked_limit,
    checked_name,
    left_out_text,
)
from verdict.domain.traces import filters
from verdict.domain.traces.filters import Filter, parse_filter
from verdict.domain.traces.messages import prompt_text
from verdict.domain.traces.model import Trace, unlabelled
from verdict.domain.values import DAY_MICROS, count, is_id, iso, sample_position, to_micros

ReadRequest = Callable[[Trace], CompletionRequest | str]

# A sample is drawn from this many times as many of the newest calls, so that it spans more conversations.
_POOL = 10
_WEEK, _MONTH = 7, 30


class Datasets:
    """Makes, reads and removes a tenant's datasets."""

    def __init__(
        self,
        repository: ReplayRepository,
        traces: TraceRepository,
        monitors: Callable[[], MonitorReads],
        redactor: Redactor,
        read_request: ReadRequest,
        audit: Audit,
    ) -> None:
        self._audit = audit
        self._repository = repository
        self._traces = traces
        self._monitors = monitors
        self._redactor = redactor
        self.read_request = read_request

    async def add_matching(
        self, tenant_id: str, name: str, where: str, limit: int | None = None, *, replace: bool = False
    ) -> Dataset:
        calls = await self.sample(tenant_id, where, limit)
        return await self._add(tenant_id, name, filter_source(where), calls, replace, where)

    async def add_traces(
        self, tenant_id: str, name: str, trace_ids: Sequence[str], *, replace: bool = False
    ) -> Dataset:
        ids = list(dict.fromkeys(trace_ids))
        if not 1 <= len(ids) <= MAX_CALLS:
            raise InputError(f"Choose from 1 to {MAX_CALLS:,} traces")
        calls = await self._whole(tenant_id, ids)
        if missing := set(ids) - {each.trace_id for each in calls}:
            raise InputError(f"There is no trace {min(missing)[:80]!r}")
        return await self._add(tenant_id, name, "chosen traces", calls, replace)

    async def add_incident(
        self, tenant_id: str, name: str, incident_id: str, limit: int | None = None, *, replace: bool = False
    ) -> Dataset:
        """The incident's examples, and then others of its calls, since a handful of pairs can settle nothing."""
        reads = self._monitors()
        if (incident := await reads.incident(tenant_id, incident_id)) is None:
            raise InputError(f"There is no incident {incident_id!r}. List them with: verdict monitor status")
        if incident.replay_id:
            raise InputError("This is a probe's incident, and its calls are a dataset already")
        where, limit = await reads.where(tenant_id, incident), checked_limit(limit) or DEFAULT_CALLS
        ids = [
            each for cell in incident.cells if cell.explanation for each in cell.explanation.example_trace_ids
        ]
        during = f"{where} started_at>={iso(incident.explanation.onset or incident.opened_at)}"
        if incident.resolved_at:
            during += f" started_at<={iso(incident.resolved_at)}"
        ids += await self._sampled_ids(tenant_id, parse_filter(during).for_application(), limit)
        if not (calls := (await self._whole(tenant_id, list(dict.fromkeys(ids))))[:limit]):
            raise InputError("None of this incident's calls is stored")
        return await self._add(tenant_id, name, f"the incident {incident_id}", calls, replace, where)

    async def add_file(
        self,
        tenant_id: str,
        name: str,
        file_name: str,
        calls: Sequence[Trace],
        limit: int | None = None,
        *,
        replace: bool = False,
    ) -> Dataset:
        kept = await self.redacted(tenant_id, calls[: checked_limit(limit)])
        return await self._add(tenant_id, name, f"the file {file_name}", kept, replace)

    async def all(self, tenant_id: str) -> list[Dataset]:
        return await self._repository.datasets(tenant_id)

    async def named(self, tenant_id: str, name: str) -> Dataset:
        known = {each.name: each for each in await self.all(tenant_id)}
        if name not in known:
            others = f"These are: {', '.join(known)}" if known else "Make one with: verdict dataset add"
            raise InputError(f"There is no dataset {name[:80]!r}. {others}")
        return known[name]

    async def calls(self, tenant_id: str, dataset: Dataset) -> list[Trace]:
        return [each.call for each in await self._repository.pairs(tenant_id, dataset.dataset_id)]

    async def export(self, tenant_id: str, name: str) -> bytes:
        """JSON Lines that read back as the same dataset, without the fields that are unknown."""
        calls = await self.calls(tenant_id, await self.named(tenant_id, name))
        lines = (msgspec.to_builtins(replace(each, tenant_id=None)) for each in map(_lean, calls))
        return msgspec.json.Encoder().encode_lines(
            [{key: value for key, value in line.items() if value not in (None, (), {})} for line in lines]
        )

    async def remove(self, tenant_id: str, name: str) -> None:
        dataset = await self.named(tenant_id, name)
        # By its ID, since its name may be that of a person who is erased later.
        event = self._audit.event("delete", f"dataset {dataset.dataset_id}")
        await self._repository.remove_dataset(tenant_id, dataset.name, event)

    async def sample(self, tenant_id: str, where: str, limit: int | None) -> list[Trace]:
        """A random sample of the newest calls that match."""
        matching = parse_filter(where).for_application()
        if not (ids := await self._sampled_ids(tenant_id, matching, checked_limit(limit) or DEFAULT_CALLS)):
            raise InputError(f"No call matches {where!r}" if where else "No call is stored")
        return await self._whole(tenant_id, ids)

    async def redacted(self, tenant_id: str, calls: Sequence[Trace]) -> list[Trace]:
        sanitizer = Sanitizer(self._redactor)
        return await asyncio.to_thread(lambda: [sanitizer.sanitize(each, tenant_id) for each in calls])

    async def monthly_calls(self, tenant_id: str, where: str) -> int | None:
        """The calls of 30 days, at the rate of the week up to the newest one that matches."""
        matching = parse_filter(where).for_application()
        if not (newest := (await self._traces.page(tenant_id, matching, 1, None)).items):
            return None
        last = to_micros(newest[0].trace.started_at)

        async def calls(operator: filters.Operator, days: int) -> int:
            edge = filters.where("started_at", operator, last - days * DAY_MICROS)
            return await self._traces.count(tenant_id, matching & edge)

        # Only whole days, since part of one would count as a quiet day.
        days = 1
        while days < _WEEK and await calls("<=", days + 1):
            days += 1
        return round(await calls(">", days) * _MONTH / days)

    async def _sampled_ids(self, tenant_id: str, matching: Filter, limit: int) -> list[str]:
        ids: list[str] = []
        after = None
        while (wanted := min(limit * _POOL, 2 * MAX_CALLS) - len(ids)) > 0:
            page = await self._traces.page(tenant_id, matching, min(wanted, MAX_PAGE_SIZE), after)
            ids += (row.trace.trace_id for row in page.items)
            if not (after := page.next):
                break
        return sorted(ids, key=sample_position)[:limit]

    async def _whole(self, tenant_id: str, ids: Sequence[str]) -> list[Trace]:
        found = await self._traces.by_id(tenant_id, list(filter(is_id, ids)))
        return [unlabelled(found[each]) for each in ids if each in found]

    async def _add(
        self,
        tenant_id: str,
        name: str,
        source: str,
        calls: Sequence[Trace],
        replacing: bool,
        where: str | None = None,
    ) -> Dataset:
        checked_name("dataset", name)
        requests = await asyncio.to_thread(lambda: list(map(self.read_request, calls)))
        left_out = dict(Counter(each for each in requests if isinstance(each, str)))
        if sum(left_out.values()) == len(calls):
            raise InputError(
                f"None of the {count(len(calls), 'call')} can be replayed: {left_out_text(left_out)}"
            )
        redact = self._redactor.text
        dataset = Dataset(
            name, redact(source), len(calls), left_out, where if redact(where or "") == where else None
        )
        if not await self._repository.add_dataset(tenant_id, dataset, calls, replacing):
            raise InputError(f"There is a dataset {name} already. Choose another name, or give --replace")
        return dataset


def filter_source(where: str) -> str:
    return f"the filter {where}" if where.strip() else "the newest calls"


def _lean(call: Trace) -> Trace:
    """Without the prompt, where reading the messages gives it again."""
    is_derived = call.raw_messages and call.prompt_redacted == prompt_text(call.raw_messages)
    return replace(call, prompt_redacted=None) if is_derived else call
