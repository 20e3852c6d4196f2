"""The `cluster` commands. Each prints one JSON document, whether it succeeds or fails."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import click
from msgspec.structs import asdict

from verdict.domain.errors import InputError, MissingExtraError, VerdictError
from verdict.domain.values import checked_id, clean_text
from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.output import print_json, progress, say, warn
from verdict.entrypoints.cli.running import with_services

if TYPE_CHECKING:
    from verdict.app.clusters.queries import Clusters


_SCHEMA = "verdict-cluster-v1"


class _Run(NamedTuple):
    """What a subcommand works with."""

    clusters: "Clusters"
    tenant: str
    actor: str
    show: Callable[[str], None]


def _prints_result(command: Callable[..., Awaitable[object]]) -> Callable[..., None]:
    """Runs an async subcommand on the store that the group's flags name. A failed validation exits with 1."""

    @wraps(command)
    def run(model_path: Path | None = None, **flags: Any) -> None:
        storage, tenant, actor = click.get_current_context().obj
        with progress("Clusters") as show:
            result = with_services(
                storage,
                lambda services: command(_Run(services.clusters, tenant, actor, show), **flags),
                lazy=True,
                model_path=model_path,
            )
        for notice in getattr(result, "warnings", ()):
            warn(notice.message)
        print_json({"schema": _SCHEMA, "result": result})
        if not getattr(result, "passed", True):
            raise SystemExit(1)

    return run


class _JsonGroup(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.exceptions.NoArgsIsHelpError:
            raise
        except click.UsageError as error:
            _refuse("invalid_request", error.format_message())

    def invoke(self, ctx: click.Context) -> Any:
        from verdict.domain.clusters.model import ClusterError

        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            _refuse("invalid_request", error.format_message())
        except ClusterError as error:
            _refuse(error.code, str(error))
        except MissingExtraError as error:
            _refuse("model_unavailable" if error.extra == "semantic" else "invalid_request", str(error))
        except InputError as error:
            _refuse("invalid_request", str(error))
        except VerdictError as error:
            _refuse("internal_error", str(error), exit_code=1)
        except (click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except Exception:
            print_json({"schema": _SCHEMA, "error": "internal_error", "message": "See standard error"})
            raise


def _refuse(code: str, message: str, exit_code: int = 2) -> NoReturn:
    print_json({"schema": _SCHEMA, "error": code, "message": clean_text(message)})
    say(f"Error: {message}", err=True)
    raise SystemExit(exit_code)


_model_path = click.option(
    "--model-path",
    type=click.Path(path_type=Path),
    help="A folder with the embedding model, instead of a download. Also VERDICT_CLUSTER_MODEL_PATH.",
)
_cutoff = click.option("--cutoff", **options.TIME, help="Use traces up to this time. [default: now]")
_through = click.option(
    "--through-cutoff", "through", **options.TIME, help="Assign only the traces that started by this time."
)
_version = click.option("--version", metavar="ID", help="The version to use. [default: the active version]")


@click.group("cluster", cls=_JsonGroup)
@options.storage
@click.option(
    "--tenant",
    "--tenant-id",
    required=True,
    help="The tenant whose traces to cluster. It is __verdict_local__ if you never named one.",
)
@click.option("--actor", required=True, help="Your name, which is recorded with each change.")
@options.always_json
@click.pass_context
def cluster_command(context: click.Context, storage: str, tenant: str, actor: str) -> None:
    """Group traces into clusters by what was asked.

    Comparisons and monitors can then look at each kind of request apart. A version is one set of clusters:
    `fit` makes one, `inspect` shows it, and `activate` puts it to use.
    """
    context.obj = storage, checked_id("--tenant", tenant), actor


@cluster_command.command()
@click.option("--limit", default=1000, show_default=True, help="How many of the newest traces to look at.")
@_prints_result
async def normalize(run: _Run, limit: int) -> object:
    """See which traces each clustering strategy can use."""
    return await run.clusters.fitting.survey(run.tenant, limit)


@cluster_command.command()
@click.option(
    "--strategy",
    type=click.Choice(["explicit", "semantic", "hybrid"]),
    required=True,
    help="explicit groups by the key given to verdict.intent_context(), semantic by meaning (experimental), "
    "and hybrid by key where there is one and else by meaning (experimental).",
)
@click.option(
    "--target-workload",
    help="Use only the traces with this workload label. [default: all but Verdict's own calls]",
)
@_cutoff
@click.option("--lookback-days", default=90, show_default=True, help="How many days of traces to use.")
@options.embedder
@click.option(
    "--sampling/--no-sampling",
    default=True,
    help="If there are too many traces, use a sample of them, or else fail.",
)
@_model_path
@_prints_result
async def fit(run: _Run, strategy: str, embedder: str, **window: Any) -> object:
    """Make a version of the clusters from recent traces."""
    from verdict.app.clusters.fitting import FitRequest
    from verdict.domain.clusters.model import Strategy

    request = FitRequest(Strategy(strategy), lexical=embedder == "hashing", **window)
    return await run.clusters.fitting.fit(run.tenant, run.actor, request, run.show)


@cluster_command.command()
@_cutoff
@_model_path
@_prints_result
async def refit(run: _Run, cutoff: datetime | None) -> object:
    """Make a new version with the active one's settings."""
    return await run.clusters.fitting.refit(run.tenant, run.actor, cutoff, run.show)


@cluster_command.command()
@_version
@_through
@click.option("--limit", type=int, help="Stop after this many traces. The next run carries on.")
@_model_path
@_prints_result
async def assign(run: _Run, version: str | None, **bounds: Any) -> object:
    """Put new traces into the existing clusters."""
    return await run.clusters.lifecycle.assign(run.tenant, run.actor, version, **bounds, progress=run.show)


@cluster_command.command()
@_version
@_model_path
@_prints_result
async def validate(run: _Run, version: str | None) -> object:
    """Check that a version is fit to activate.

    It exits with 1 if a check fails.
    """
    return await run.clusters.lifecycle.validate(run.tenant, version)


@click.option("--version", metavar="ID", required=True, help="The version to make active.")
@click.option(
    "--expected-generation",
    type=int,
    required=True,
    help="The generation that `inspect` shows, 0 at first. It guards against overwriting someone else's change.",
)
@_through
@_model_path
@_prints_result
async def _switch(run: _Run, version: str, expected_generation: int, through: datetime | None) -> object:
    switch: Any = click.get_current_context().info_name
    return await run.clusters.lifecycle.switch(
        run.tenant, run.actor, switch, version, expected_generation, through=through, progress=run.show
    )


_activate = click.command("activate", help="Put a version to use, after assigning and validating.")(_switch)
_rollback = click.Command(
    "rollback", callback=_switch, params=_activate.params, help="Return to a version that was active before."
)
cluster_command.add_command(_activate)
cluster_command.add_command(_rollback)


@cluster_command.command()
@click.option("--expected-generation", type=int, required=True, help="The generation that `inspect` shows.")
@_prints_result
async def deactivate(run: _Run, expected_generation: int) -> object:
    """Leave no version active."""
    return await run.clusters.lifecycle.deactivate(run.tenant, run.actor, expected_generation)


@cluster_command.command()
@click.option("--cluster-id", required=True, help="The cluster's ID, or its present name.")
@click.option("--display-name", required=True, help="The new name.")
@_prints_result
async def rename(run: _Run, cluster_id: str, display_name: str) -> object:
    """Rename a cluster, in every version that has it."""
    return await run.clusters.lifecycle.rename(run.tenant, run.actor, cluster_id, display_name)


@cluster_command.command()
@click.option(
    "--version", metavar="ID", help="The version to show. [default: the active version, else the newest]"
)
@click.option("--identity-limit", default=250, show_default=True, help="How many clusters to show.")
@click.option("--identity-offset", default=0, help="How many clusters to skip.")
@click.option(
    "--assignment-limit", default=30, show_default=True, help="How many traces' assignments to show."
)
@click.option("--assignment-offset", default=0, help="How many assignments to skip.")
@click.option("--event-limit", default=30, show_default=True, help="How many past changes to show.")
@click.option("--event-offset", default=0, help="How many past changes to skip.")
@click.option("--trace-id", help="Show only this trace's assignment.")
@_model_path
@_prints_result
async def inspect(run: _Run, version: str | None, trace_id: str | None, **pages: int) -> object:
    """Show the versions, their clusters and past changes."""
    from verdict.app.clusters.queries import Slice

    identities, assignments, events = (
        Slice(pages[f"{name}_limit"], pages[f"{name}_offset"]) for name in ("identity", "assignment", "event")
    )
    queries = run.clusters.queries
    overview = await queries.overview(run.tenant)
    shown: dict[str, Any] = {"version": None, "identities": [], "assignments": []}
    if (version_id := overview.default_version_id if version is None else version) is not None:
        shown = asdict(await queries.report(run.tenant, version_id, identities.offset))
        shown["identities"] = shown.pop("clusters")[identities.offset :][: identities.limit]
        shown["assignments"] = await queries.memberships(run.tenant, version_id, assignments, trace_id)
    return {**asdict(overview), **shown, "events": await queries.events(run.tenant, events)}
