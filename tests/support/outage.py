"""A monitor, and then a bad release that it has yet to see."""

from tests.support.records import TENANT, trace
from verdict.domain.drift.policy import MonitorSettings


def calls(start, stop, error_every, release="r1"):
    """One a minute."""
    return [
        trace(
            n,
            error=None if n % error_every else "down",
            tags={"release": release},
            response_redacted="Answer",
        )
        for n in range(start, stop)
    ]


async def start_and_break(store, release="<!channel>"):
    await store.ingest.store(calls(0, 500, 100))
    policies = store.monitors.policies
    await policies.activate(TENANT, (await policies.preview(TENANT, MonitorSettings())).policy.policy_id)
    await store.ingest.store(calls(500, 700, 3, release))
