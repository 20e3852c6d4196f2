import click

from verdict.entrypoints.cli import options


@click.command("migrate-store")
@click.argument("source", metavar="FROM")
@click.argument("target", metavar="TO")
@options.as_json
def command(source: str, target: str, as_json: bool) -> None:
    """Copy everything in a SQLite store to an empty PostgreSQL database.

    Stop whatever writes to FROM first. It is left as it is, and TO gets all of it or nothing.
    """
    import asyncio

    from verdict.domain.errors import VerdictError
    from verdict.entrypoints.cli.output import print_json, progress, say
    from verdict.entrypoints.wiring.copies import migrate_store

    with progress("Copying") as show:
        done = asyncio.run(migrate_store(source, target, lambda part, rows: show(f"{part}, {rows:,} rows")))
    if as_json:
        print_json(done)
    else:
        for table, rows in sorted(done.rows.items()):
            if rows:
                say(f"{rows:>12,}  {table}")
        say(
            f"Copied and counted {sum(done.rows.values()):,} rows. Point --storage at PostgreSQL from now on."
        )
    if done.source_changed:
        raise VerdictError(
            "FROM changed during the copy, and TO has it as it was at the start. "
            "Stop its writers, empty TO and run this again"
        )
