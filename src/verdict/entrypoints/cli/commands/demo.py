import click

from verdict.entrypoints.cli import options
from verdict.entrypoints.defaults import DEMO_STORAGE


@click.command("demo")
@click.option("--serve/--no-serve", default=True, help="Serve the dashboard afterwards.")
@click.option("--port", type=options.PORT, default=8000, show_default=True)
# Not VERDICT_STORAGE, which names the store for real traffic.
@click.option("--storage", default=DEMO_STORAGE, show_default=True, metavar="URL")
@options.tenant_id
@options.as_json
def command(serve: bool, port: int, storage: str, tenant_id: str, as_json: bool) -> None:
    """See Verdict find a bad release in synthetic traffic."""
    from verdict.app.compare import CompareRequest
    from verdict.domain.cohorts.results import Comparison
    from verdict.domain.monitor.results import Monitor
    from verdict.entrypoints.cli.comparison_view import print_comparison
    from verdict.entrypoints.cli.monitor_view import print_first_alarm
    from verdict.entrypoints.cli.output import print_json, progress, say
    from verdict.entrypoints.cli.running import with_store
    from verdict.entrypoints.wiring.compare import build_compare
    from verdict.entrypoints.wiring.demo import build_demo
    from verdict.entrypoints.wiring.monitor import build_monitors
    from verdict.entrypoints.wiring.store import Store

    async def job(store: Store) -> tuple[Comparison, Monitor]:
        with progress("Making the demo") as show:
            await build_demo(store).fill(tenant_id, show)
        say(f"Synthetic traffic of an invented support assistant is in {store.location}.\n", err=as_json)
        comparison = await build_compare(store).run(tenant_id, CompareRequest())
        return comparison, await build_monitors(store).reads.status(tenant_id)

    comparison, monitor = with_store(storage, job, create=True)
    if as_json:
        print_json(comparison)
    else:
        print_comparison(comparison)
        print_first_alarm(monitor)
    if serve:
        from verdict.entrypoints.cli.hosting import serve_dashboard

        serve_dashboard(storage, tenant_id, "127.0.0.1", port, open_browser=True)
