"""`verdict cluster`. Success or not, each subcommand prints one JSON document."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from verdict.domain.clusters.model import ClusterError
from verdict.domain.errors import InputError, MissingExtraError, VerdictError
from verdict.domain.values import checked_id
from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.output import print_json, progress, say, warn

if TYPE_CHECKING:
    from verdict.app.clusters.queries import Clusters


_SCHEMA = "verdict-cluster-v1"


class _Operator:
    """The flags that come before the subcommand."""

    def __init__(self, storage: str, tenant: str, actor: str) -> None:
        self.storage = storage
        self.tenant = checked_id("--tenant", tenant)
        self.actor = actor

    def run(
        self,
        job: "Callable[[Clusters, Callable[[str], None]], Awaitable[Any]]",
        model_path: Path | None = None,
    ) -> Any:
        from verdict.entrypoints.cli.running import with_services

        with progress("Clusters") as show:
            result = with_services(
                self.storage, lambda services: job(services.using(model_path=model_path).clusters, show)
            )
        for notice in getattr(result, "warnings", ()):
            warn(notice.message)
        print_json({"schema": _SCHEMA, "result": result})
        return result


class _JsonGroup(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.exceptions.NoArgsIsHelpError:
            raise
        except click.UsageError as error:
            _refuse("invalid_request", error.format_message())

    def invoke(self, ctx: click.Context) -> Any:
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
    from verdict.domain.values import clean_text

    print_json({"schema": _SCHEMA, "error": code, "message": clean_text(message)})
    say(f"Error: {message}", err=True)
    raise SystemExit(exit_code)


_model_path = click.option(
    "--model-path",
    type=click.Path(path_type=Path),
    help="A folder with the embedding model, instead of a download. Also VERDICT_CLUSTER_MODEL_PATH.",
)
_cutoff = click.option("--cutoff", **options.TIME, help="The end of the window. [default: now]")
_through = click.option(
    "--through-cutoff", "through", **options.TIME, help="Assign only traces that started by then."
)
_version = click.option("--version", metavar="ID", help="[default: the active version]")


@click.group("cluster", cls=_JsonGroup)
@options.storage
@click.option(
    "--tenant", "--tenant-id", required=True, help="The workspace: __verdict_local__ if you named none."
)
@click.option("--actor", required=True, help="Who is making the change, for the record.")
@options.always_json
@click.pass_context
def cluster_command(context: click.Context, storage: str, tenant: str, actor: str) -> None:
    """Keep versions of named intents to compare and monitor by.

    The usual order is fit, inspect, then activate.
    """
    context.obj = _Operator(storage, tenant, actor)


@cluster_command.command()
@click.option("--limit", default=1000, show_default=True, help="How many of the newest traces to look at.")
@click.pass_obj
def normalize(by: _Operator, limit: int) -> None:
    """Report which traces each strategy can use."""
    by.run(lambda clusters, _: clusters.fitting.survey(by.tenant, limit))


@cluster_command.command()
@click.option(
    "--strategy",
    type=click.Choice(["explicit", "semantic", "hybrid"]),
    required=True,
    help="By intent key; by meaning (experimental); or by key where there is one (experimental).",
)
@click.option("--target-workload", help="Only this workload. [default: all but Verdict's own]")
@_cutoff
@click.option("--lookback-days", default=90, show_default=True, help="The length of the window.")
@options.embedder
@click.option(
    "--sampling/--no-sampling", default=True, help="Sample a window that is too large, or refuse it."
)
@_model_path
@click.pass_obj
def fit(by: _Operator, /, strategy: str, embedder: str, model_path: Path | None, **window: Any) -> None:
    """Make a version from recent traces."""
    from verdict.app.clusters.fitting import FitRequest
    from verdict.domain.clusters.model import Strategy

    request = FitRequest(Strategy(strategy), lexical=embedder == "hashing", **window)
    by.run(lambda clusters, show: clusters.fitting.fit(by.tenant, by.actor, request, show), model_path)


@cluster_command.command()
@_cutoff
@_model_path
@click.pass_obj
def refit(by: _Operator, cutoff: datetime | None, model_path: Path | None) -> None:
    """Make a successor to the active version."""
    by.run(lambda clusters, show: clusters.fitting.refit(by.tenant, by.actor, cutoff, show), model_path)


@cluster_command.command()
@_version
@_through
@click.option("--limit", type=int, help="Stop after this many traces. The next run carries on.")
@_model_path
@click.pass_obj
def assign(by: _Operator, /, version: str | None, model_path: Path | None, **bounds: Any) -> None:
    """Give new traces their cluster, without refitting."""
    by.run(
        lambda clusters, show: clusters.lifecycle.assign(
            by.tenant, by.actor, version, **bounds, progress=show
        ),
        model_path,
    )


@cluster_command.command()
@_version
@_model_path
@click.pass_obj
def validate(by: _Operator, version: str | None, model_path: Path | None) -> None:
    """Check a version's gates. Exit 1 if it does not pass."""
    if not by.run(lambda clusters, _: clusters.lifecycle.validate(by.tenant, version), model_path).passed:
        raise SystemExit(1)


@click.option("--version", metavar="ID", required=True)
@click.option("--expected-generation", type=int, required=True, help="As inspect shows it: 0 at first.")
@_through
@_model_path
@click.pass_context
def _switch(
    context: click.Context,
    version: str,
    expected_generation: int,
    through: datetime | None,
    model_path: Path | None,
) -> None:
    by: _Operator = context.obj
    switch: Any = context.info_name
    by.run(
        lambda clusters, show: clusters.lifecycle.switch(
            by.tenant, by.actor, switch, version, expected_generation, through=through, progress=show
        ),
        model_path,
    )


_activate = cluster_command.command("activate", help="Assign, validate, and make a version the active one.")(
    _switch
)
cluster_command.add_command(
    click.Command(
        "rollback", callback=_switch, params=_activate.params, help="Return to a once-active version."
    )
)


@cluster_command.command()
@click.option("--cluster-id", required=True, help="The cluster's ID, or its present name.")
@click.option("--display-name", required=True)
@click.pass_obj
def rename(by: _Operator, cluster_id: str, display_name: str) -> None:
    """Name a cluster, in every version that has it."""
    by.run(lambda clusters, _: clusters.lifecycle.rename(by.tenant, by.actor, cluster_id, display_name))


@cluster_command.command()
@click.option("--version", metavar="ID", help="[default: the active version, else the newest]")
@click.option("--identity-limit", default=250, show_default=True)
@click.option("--identity-offset", default=0)
@click.option("--assignment-limit", default=30, show_default=True)
@click.option("--assignment-offset", default=0)
@click.option("--event-limit", default=30, show_default=True)
@click.option("--event-offset", default=0)
@click.option("--trace-id", help="Show only this trace's assignment.")
@_model_path
@click.pass_obj
def inspect(
    by: _Operator, /, version: str | None, trace_id: str | None, model_path: Path | None, **pages: int
) -> None:
    """Show the versions, one version's clusters and assignments, and the changes."""
    from msgspec.structs import asdict

    from verdict.app.clusters.queries import Slice

    identities, assignments, events = (
        Slice(pages[f"{name}_limit"], pages[f"{name}_offset"]) for name in ("identity", "assignment", "event")
    )

    async def job(clusters: "Clusters", show: Callable[[str], None]) -> dict[str, Any]:
        overview = await clusters.segments.overview(by.tenant)
        shown: dict[str, Any] = {"version": None, "identities": [], "assignments": []}
        if (version_id := overview.default_version_id if version is None else version) is not None:
            shown = asdict(await clusters.segments.report(by.tenant, version_id))
            shown["identities"] = shown.pop("clusters")[identities.offset :][: identities.limit]
            shown["assignments"] = await clusters.segments.memberships(
                by.tenant, version_id, assignments, trace_id
            )
        return {**asdict(overview), **shown, "events": await clusters.segments.events(by.tenant, events)}

    by.run(job, model_path)
