"""The /metrics route for Prometheus. A caller sees only their own tenant, and what is unknown has no sample."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from litestar import Response, get
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from verdict.entrypoints.auth import AnyRequest
from verdict.entrypoints.receivers.http import IngestCounters
from verdict.entrypoints.services import Services

# The labels' values, and then the sample's.
Samples = Iterable[Sequence[Any]]

_PROTOCOLS = ("otlp", "scores", "spool")


class _Scrape(NamedTuple):
    tenant_id: str
    families: list[Metric]

    def add(self, name: str, about: str, labels: str, samples: Samples) -> None:
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = kind(f"verdict_{name}", about, labels=["tenant", *labels.split()])
        for *values, value in samples:
            if value is not None:
                number = value.timestamp() if isinstance(value, datetime) else float(value)
                family.add_metric([self.tenant_id, *map(str, values)], number)
        self.families.append(family)

    def collect(self) -> list[Metric]:
        return self.families


@get("/metrics")
async def metrics_route(request: AnyRequest) -> Response[bytes]:
    scrape = _Scrape(request.state.caller.tenant_id, [])
    services = request.app.state.stores.home.read_only
    _add_ingest(scrape, request.app.state.intake.counters)
    await _add_monitors(scrape, services)
    await _add_schedule(scrape, services)
    return Response(
        generate_latest(scrape), headers={"content-type": CONTENT_TYPE_PLAIN_0_0_4}, media_type="text/plain"
    )


def _add_ingest(scrape: _Scrape, counters: IngestCounters) -> None:
    records, refusals = counters.records[scrape.tenant_id], counters.refusals[scrape.tenant_id]
    scrape.add(
        "ingest_records_total",
        "Records that this server has answered for.",
        "protocol outcome",
        (
            (each, outcome, records[each, outcome])
            for each in _PROTOCOLS
            for outcome in ("accepted", "rejected")
        ),
    )
    # A counter that appears at 1 shows no increase.
    statuses = sorted({400, 413, 500, 503, *refusals})
    scrape.add(
        "ingest_refusals_total",
        "Uploads with a valid key that this server has refused.",
        "status",
        ((status, refusals[status]) for status in statuses),
    )


async def _add_monitors(scrape: _Scrape, services: Services) -> None:
    tenant_id, runner = scrape.tenant_id, services.monitors.runner
    monitors = [each for each in await services.monitors.reads.monitors(tenant_id) if each.is_watching]
    scrape.add(
        "open_incidents",
        "A monitor's open incidents.",
        "monitor severity",
        (
            (each.name, severity, number)
            for each in monitors
            for severity, number in (("alert", each.alerts), ("note", each.notes))
        ),
    )
    scrape.add(
        "monitor_watched_through_timestamp_seconds",
        "The time of the newest call that a monitor has read.",
        "monitor",
        ((each.name, each.watched_through) for each in monitors),
    )
    scrape.add(
        "monitor_backlog_records",
        "Stored calls and runs that a monitor has yet to read.",
        "monitor",
        [(each.name, await runner.backlog(tenant_id, each)) for each in monitors],
    )


async def _add_schedule(scrape: _Scrape, services: Services) -> None:
    status = await services.scheduling.status(scrape.tenant_id)
    steps = status.steps.items()
    scrape.add(
        "monitors_last_look_timestamp_seconds",
        "When the monitors last looked for new calls, on any server.",
        "",
        ((each.finished_at,) for name, each in steps if name == "monitor" and each.counts),
    )
    scrape.add(
        "step_last_run_timestamp_seconds",
        "When a step of the schedule last ended, on any server.",
        "step",
        ((name, each.finished_at) for name, each in steps),
    )
    scrape.add(
        "step_failed",
        "1 if a step's last run failed.",
        "step",
        ((name, each.status == "failed") for name, each in steps),
    )
    scrape.add("notices_waiting", "Notices that have not been delivered.", "", [(status.waiting_notices,)])
    failing = {each.destination for each in status.failing_destinations}
    scrape.add(
        "destination_failing",
        "1 if a destination is not taking its notices.",
        "destination",
        ((name, name in failing) for name in sorted({"slack", "webhook", *failing})),
    )
