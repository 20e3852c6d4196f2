"""Saving to the schedule from a command."""

from typing import Any

from verdict.domain.evaluation.settings import PipelineConfig
from verdict.entrypoints.cli.output import say
from verdict.entrypoints.cli.running import with_store
from verdict.entrypoints.wiring.service import build_scheduling

_SAVED = "Saved. It takes effect while `verdict service` is running."


def update_schedule(storage: str, tenant_id: str, **fields: Any) -> None:
    with_store(storage, lambda store: build_scheduling(store).update(tenant_id, **fields), create=True)
    say(_SAVED, err=True)


def schedule_pipeline(storage: str, tenant_id: str, config: PipelineConfig) -> None:
    """Says what became of each judge that was scheduled before."""
    before = with_store(
        storage, lambda store: build_scheduling(store).add_pipeline(tenant_id, config), create=True
    )
    say(_SAVED, err=True)
    for name, each in before.judges.items():
        if each in before.replaced_by(config):
            say(f"It replaces {name}.", err=True)
        else:
            say(
                f"Also scheduled, with its own budget: {name}. See `verdict schedule remove-judge`.", err=True
            )
