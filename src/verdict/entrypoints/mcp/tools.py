"""The tools. A method's docstring is what the assistant reads about it."""

from typing import Literal, TypeVar

from msgspec.structs import asdict, replace

from verdict.app.drift.compare import CompareRequest
from verdict.app.reports import ReportRequest
from verdict.domain.drift.model import Cell
from verdict.domain.errors import InputError
from verdict.domain.scores.score import Target
from verdict.entrypoints.services import Services
from verdict.entrypoints.web.links import report_days

T = TypeVar("T")

# So many always fit in a reply, and the next page then skips nothing.
_MOST_ROWS = 25
_MOST_RELEASES = 10
_INCIDENT_FIELDS = (
    *("incident_id", "monitor", "state", "severity", "metric", "group_id", "direction"),
    *("opened_at", "resolved_at"),
)
_MONITOR_FIELDS = ("name", "status", "reason", "alerts", "notes", "watched_through", "blind_spots")
_RELEASE_FIELDS = ("field", "value", "first_seen", "result", "incident_id")
_CALL_FIELDS = (
    *("trace_id", "request_id", "session_id", "started_at", "service_name", "step", "model"),
    *("finish_reason", "latency_ms", "cost_usd"),
)


class Tools:
    """One tenant's reads. Each public method is a tool."""

    def __init__(self, services: Services, tenant_id: str) -> None:
        self._services = services.read_only
        self._tenant_id = tenant_id

    async def list_incidents(
        self, state: Literal["open", "resolved", "all"] = "all", monitor: str = "", offset: int = 0
    ) -> object:
        """Start here. Lists the monitors and the changes that they found, 25 at a time.

        No incidents means that nothing changed only if a monitor is active, so read its status and blind spots.
        """
        if not 0 <= offset < 2**31:
            raise InputError("offset must be 0, or the next_offset of an earlier reply")
        reads = self._services.monitors.reads
        found = await reads.incidents(
            self._tenant_id, monitor or None, None if state == "all" else state, _MOST_ROWS + 1, offset
        )
        return {
            "monitors": [_only(each, _MONITOR_FIELDS) for each in await reads.monitors(self._tenant_id)],
            "incidents": [
                {**_only(each, _INCIDENT_FIELDS), "summary": each.explanation.summary}
                for each in found[:_MOST_ROWS]
            ],
            "next_offset": offset + _MOST_ROWS if len(found) > _MOST_ROWS else None,
        }

    async def get_incident(self, incident_id: str) -> object:
        """Explains an incident: what changed, where, since when, what came with it, and example calls.

        `where` is the filter for its calls, without their times.
        """
        reads = self._services.monitors.reads
        incident = _found(await reads.incident(self._tenant_id, incident_id), "incident")
        return {**asdict(incident), "where": await reads.where(self._tenant_id, incident)}

    async def compare(
        self, reference: str = "", current: str = "", where: str = "", group_by: str = "", evaluator: str = ""
    ) -> object:
        """Tests what differs between the calls of two filters, such as release=v1 and release=v2.

        Without them it compares the older 80% with the newer 20%. `where` narrows both sides, `group_by` is a
        field, and `evaluator` adds a judge's pass rates. Significant cells come first.
        """
        request = CompareRequest(
            reference or None, current or None, where, group_by or None, evaluator or None
        )
        comparison = await self._services.compare.run(self._tenant_id, request)
        return replace(comparison, cells=_alerts_first(comparison.cells))

    async def search_traces(self, where: str = "", limit: int = 10, after: str = "") -> object:
        """Lists the calls that match a filter, newest first, up to 25. Pass `next` as `after` for more.

        `total` is null when the words are too common to count quickly.
        """
        explore = self._services.explore
        page = await explore.page(self._tenant_id, where, min(limit, _MOST_ROWS), after or None)
        return {
            "total": await explore.quick_count(self._tenant_id, where),
            "traces": [
                {
                    **_only(row.trace, _CALL_FIELDS),
                    "failed": row.checks.provider_error,
                    "prompt_preview": row.prompt_preview,
                    "response_preview": row.response_preview,
                }
                for row in page.items
            ],
            "next": str(page.next) if page.next else None,
        }

    async def get_trace(self, trace_id: str) -> object:
        """Shows one call: its redacted messages, response, tool calls, settings, usage, scores and judgments."""
        explore = self._services.explore
        trace = _found((await explore.traces(self._tenant_id, [trace_id]))[0], "trace")
        (judgments,) = await explore.judgments(self._tenant_id, [trace_id])
        (scores,) = await self._services.scores.of_calls(self._tenant_id, [trace])
        # The prompt only repeats the messages.
        shown = replace(trace, prompt_redacted=None) if trace.raw_messages else trace
        return {"trace": shown, "scores": scores, "judgments": judgments}

    async def get_request(self, request_id: str) -> object:
        """Shows one request: its steps and calls as a tree in reading order, with their times, costs and errors.

        Give a work's `id` to get_trace if its kind is call, and otherwise to get_span.
        """
        requests = self._services.requests
        request = _found((await requests.requests(self._tenant_id, [request_id]))[0], "request")
        return {
            "request": request,
            "scores": await self._services.scores.of_targets(self._tenant_id, Target.REQUEST, [request_id]),
            "waterfall": await requests.waterfall(self._tenant_id, request_id),
        }

    async def get_span(self, span_id: str) -> object:
        """Shows a step that is not a model call: its input, output, attributes and retrieved documents."""
        return _found(await self._services.requests.span(self._tenant_id, span_id), "span")

    async def list_prompts(self, where: str = "") -> object:
        """Lists the system prompts of the calls that match a filter, with each version's ID, text and calls."""
        return {"prompts": await self._services.prompts.list(self._tenant_id, where)}

    async def diff_prompts(self, old_version: str, new_version: str) -> object:
        """A unified diff of two prompt versions' templates, tools and settings. It is empty if they are the same."""
        return {"diff": await self._services.prompts.diff(self._tenant_id, old_version, new_version)}

    async def check_releases(self, name: str = "", where: str = "", offset: int = 0) -> object:
        """Says of the 10 newest releases, prompt versions and models whether each is worse than what it replaced.

        With the `name` of one, it gives the figures and how the answers changed. `offset` skips to older ones.
        """
        checks = await self._services.releases.checks(
            self._tenant_id, name or None, where, _MOST_RELEASES, offset
        )
        if name:
            return {"releases": [replace(each, cells=_alerts_first(each.cells)) for each in checks]}
        return {
            "releases": [
                {**_only(each, _RELEASE_FIELDS), "changed": [cell.label for cell in each.cells if cell.alert]}
                for each in checks
            ]
        }

    async def report(
        self, by: list[str] | None = None, where: str = "", since: str = "", until: str = ""
    ) -> object:
        """Sums up calls, errors, tokens, latency, cost and scores, by default for the last 30 days.

        `by` groups by up to three fields, such as model, step, tags.customer or day, dearest first. `since` and
        `until` are days in UTC, such as 2026-12-01 or 7d.
        """
        asked = ReportRequest(since, until, where, by or ())
        return await self._services.reports.report(self._tenant_id, report_days("", where), asked)


def _alerts_first(cells: list[Cell]) -> list[Cell]:
    """Puts the alerts first, so that a reply that is cut short keeps them."""
    return sorted(cells, key=lambda cell: not cell.alert)


def _only(record: object, fields: tuple[str, ...]) -> dict[str, object]:
    return {name: getattr(record, name) for name in fields}


def _found(record: T | None, kind: str) -> T:
    if record is None:
        raise InputError(f"This tenant has no {kind} with that ID")
    return record
