"""Saving to the schedule from a command."""

from typing import Any

from verdict.entrypoints.cli.output import say
from verdict.entrypoints.cli.running import with_store
from verdict.entrypoints.wiring.service import build_scheduling


def update_schedule(storage: str, tenant_id: str, **fields: Any) -> None:
    with_store(storage, lambda store: build_scheduling(store).update(tenant_id, **fields), create=True)
    say("Saved. It takes effect while `verdict service` is running.", err=True)
