from pathlib import Path
from typing import TYPE_CHECKING

import click

from verdict.entrypoints.cli import options

if TYPE_CHECKING:
    from verdict.app.service.running import Service


@click.command("service")
@click.option("--once", is_flag=True, help="Run every step now, print the results as JSON, and exit.")
@click.option(
    "--poll-seconds",
    type=click.FloatRange(0.1, 86_400),
    default=60,
    show_default=True,
    help="How often monitors look and notices go out. The other steps keep the schedule's interval.",
)
@options.redaction_rules
@options.storage
@options.tenant_id
@options.always_json
def command(
    once: bool, poll_seconds: float, redaction_rules: Path | None, storage: str, tenant_id: str
) -> None:
    """Run the schedule: rescan, analyse, judge, monitor, notify and prune.

    Without a saved schedule it runs the active monitors and sends their notices.
    """
    from verdict.domain.errors import VerdictError
    from verdict.entrypoints.cli.output import print_json, warn
    from verdict.entrypoints.cli.running import with_store
    from verdict.entrypoints.wiring.ingest import build_redactor
    from verdict.entrypoints.wiring.service import build_service
    from verdict.entrypoints.wiring.store import Store

    async def job(store: Store) -> None:
        service = build_service(store, build_redactor(redaction_rules), warn)
        if not once:
            return await _keep_running(service, tenant_id, poll_seconds)
        results = await service.run_pass(tenant_id, forced=True)
        print_json(results)
        if failed := [f"{name}: {each.summary}" for name, each in results.items() if each.status == "failed"]:
            raise VerdictError("\n".join(failed))
        return None

    with_store(storage, job, create=True)


async def _keep_running(service: "Service", tenant_id: str, poll_seconds: float) -> None:
    import asyncio

    from verdict.domain.errors import StoreUnavailableError
    from verdict.domain.times import utc_now
    from verdict.entrypoints.cli.output import say, warn

    said: dict[str, str] = {}
    while True:
        try:
            for name, result in (await service.run_pass(tenant_id, forced=False)).items():
                # A quiet system should have a quiet log.
                if said.get(name) != result.summary:
                    said[name] = result.summary
                    say(f"{utc_now():%Y-%m-%d %H:%M:%S} {name} {result.status}: {result.summary}", err=True)
        except StoreUnavailableError as error:
            warn(f"{error}. Trying again in {poll_seconds:g} s.")
        await asyncio.sleep(poll_seconds)
