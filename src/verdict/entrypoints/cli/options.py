"""Flags that many commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from verdict.domain.values import LOCAL_TENANT, RULES_VARIABLE, checked_id, parse_time
from verdict.entrypoints.defaults import DEFAULT_STORAGE, STORAGE_VARIABLE, TENANT_VARIABLE

F = TypeVar("F", bound=Callable[..., Any])
Flag = Callable[[Callable[..., None]], Callable[..., None]]

TIME: dict[str, Any] = {"type": parse_time, "metavar": "TIME"}
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def together(*flags: Callable[[F], F]) -> Callable[[F], F]:
    """Combines several flags into one decorator."""

    def decorate(function: F) -> F:
        for flag in reversed(flags):
            function = flag(function)
        return function

    return decorate


def was_given(name: str) -> bool:
    """Whether the running command's flag was set, as opposed to having its default."""
    return click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT


def pairs(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    """Reads a repeated flag of the form NAME=COLUMN."""
    parts = [value.partition("=") for value in values]
    if not all(name.strip() and equals for name, equals, _ in parts):
        raise click.BadParameter(f"write it as {parameter.metavar}")
    return {name.strip(): column.strip() for name, _, column in parts}


def _tenant(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    return None if value is None else checked_id("--tenant-id", value)


def _prices(context: click.Context, parameter: click.Parameter, own: Path | None) -> Any:
    from verdict.adapters.prices import PriceTable

    return PriceTable(own)


def prices(command: F) -> F:
    """Gives the command one argument, `prices`."""
    estimate = click.option(
        "--estimate-cost",
        is_flag=True,
        expose_value=False,
        hidden=True,
        help="Missing costs are always estimated.",
    )
    own = click.option(
        "--prices",
        type=EXISTING_FILE,
        callback=_prices,
        help="A TOML file of your own model prices, for estimating costs.",
    )
    return estimate(own(command))


storage = click.option(
    "--storage",
    default=DEFAULT_STORAGE,
    envvar=STORAGE_VARIABLE,
    show_default=True,
    metavar="URL",
    help="The store: a SQLite path or URL, or a PostgreSQL URL. Also VERDICT_STORAGE.",
)
tenant_id = click.option(
    "--tenant-id",
    default=LOCAL_TENANT,
    envvar=TENANT_VARIABLE,
    callback=_tenant,
    help="The tenant, if the store keeps several teams' or customers' data apart. Also VERDICT_TENANT_ID.",
)
import_tenant_id = click.option(
    "--tenant-id",
    envvar=TENANT_VARIABLE,
    callback=_tenant,
    help="Store every record under this tenant, whichever tenant it names. Also VERDICT_TENANT_ID.",
)
source_scope = click.option(
    "--source-scope",
    default="",
    help="A name for this source, so that its calls are not taken for repeats of another source's.",
)
redaction_rules = click.option(
    "--redaction-rules",
    type=EXISTING_FILE,
    envvar=RULES_VARIABLE,
    help=f"A TOML file of your own redaction rules. Also {RULES_VARIABLE}.",
)
embedder = click.option(
    "--embedder",
    type=click.Choice(["sentence-transformer", "hashing"]),
    default="sentence-transformer",
    show_default=True,
    help="How to compare texts. sentence-transformer compares meaning; hashing needs no model, but is lexical:"
    " it sees only shared words.",
)
where = click.option(
    "--where",
    default="",
    metavar="FILTER",
    help="Use only the traces that match this filter, such as model=gpt-4o.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
verbose = click.option(
    "-v", "--verbose", is_flag=True, help="Add examples, percentiles, and each group's untested metrics."
)
always_json = click.option(
    "--json", is_flag=True, expose_value=False, help="Print JSON, as this always does."
)
dry_run = click.option("--dry-run", is_flag=True, help="Show what would be deleted, and delete nothing.")
compact = click.option(
    "--compact/--no-compact",
    default=None,
    help="Rewrite the store's files, so that no deleted text stays in them. Writers wait meanwhile. "
    "It is the default for delete, and for pruning a SQLite store of up to 32 MiB.",
)
fail_on_regression = click.option(
    "--fail-on-regression", is_flag=True, help="Exit 1 on a regression, and 3 if there is too little to tell."
)
delete_unasked = click.option("--yes", "-y", is_flag=True, help="Delete without asking first.")
