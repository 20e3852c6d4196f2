"""The flags that describe a table. Each is named after its field of TableOptions."""

import click

from verdict.entrypoints.cli.options import together


def _pairs(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    pairs = [value.partition("=") for value in values]
    if not all(name.strip() and equals for name, equals, _ in pairs):
        raise click.BadParameter(f"write it as {parameter.metavar}")
    return {name.strip(): column.strip() for name, _, column in pairs}


table_flags = together(
    click.option(
        "--map",
        "columns",
        multiple=True,
        metavar="FIELD=COLUMN",
        callback=_pairs,
        help="Tables: read a trace field, prompt, response, latency_s or tags.NAME from a column.",
    ),
    click.option(
        "--score",
        "scores",
        multiple=True,
        metavar="NAME=COLUMN",
        callback=_pairs,
        help="Tables: keep a pass/fail column as a dimension of the evaluator `imported`.",
    ),
    click.option("--decimal", type=click.Choice(["point", "comma"]), help="Tables: settles 1,234."),
    click.option(
        "--date-order",
        type=click.Choice(["day-first", "month-first", "year-first"]),
        help="Tables: settles 01/02/26.",
    ),
    click.option("--timezone", default="UTC", show_default=True, help="Tables: for times that name no zone."),
    click.option("--encoding", default="utf-8-sig", help="The encoding of a text file that is not UTF-8."),
    click.option("--started-at", metavar="TIME", help="Tables: the time of rows that have none."),
)
