"""Citus, which spreads a PostgreSQL database over several nodes. All of a tenant's rows go to one of them."""

import re
from functools import lru_cache
from graphlib import TopologicalSorter

from verdict.adapters.sql.database import Transaction

# Tables whose rows belong to a tenant, and that this user may alter. Each comes with those that it refers to.
_TENANT_TABLES = """
SELECT CAST(CAST(c.oid AS regclass) AS TEXT), p.partmethod IS NOT DISTINCT FROM 'h', ARRAY(
    SELECT CAST(CAST(confrelid AS regclass) AS TEXT) FROM pg_constraint
    WHERE conrelid = c.oid AND confrelid NOT IN (0, c.oid)
)
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace AND n.nspname = current_schema()
JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname = 'tenant_id' AND a.attnotnull
LEFT JOIN pg_dist_partition p ON p.logicalrelid = c.oid
WHERE c.relkind = 'r' AND pg_has_role(c.relowner, 'USAGE') AND NOT pg_is_in_recovery()
    AND p.partmethod IS DISTINCT FROM 'n'
ORDER BY 1
"""
_GIVEN_TENANT = re.compile(r"\btenant_id = (\$\d+)")
_SAME_TENANT = re.compile(r"\b(\w+\.tenant_id) = (\w+\.tenant_id)\b")


@lru_cache(maxsize=1024)
def routed(sql: str) -> str:
    """Repeats a statement's tenant wherever two tables are matched by theirs.

    Citus sends a statement whole to one node only if it sees that value for each table, also in a subquery.
    """
    given = _GIVEN_TENANT.search(sql)
    return _SAME_TENANT.sub(rf"(\1 = \2 AND \1 = {given[1]} AND \2 = {given[1]})", sql) if given else sql


async def is_installed(tx: Transaction) -> bool:
    return bool(await tx.fetch("SELECT 1 FROM pg_extension WHERE extname = 'citus'"))


async def tenant_tables(tx: Transaction) -> tuple[list[str], list[str]]:
    """The tables that are distributed, and those that are still to be, each after the ones that it refers to."""
    rows = await tx.fetch(_TENANT_TABLES)
    parents = {name: referred for name, is_distributed, referred in rows if not is_distributed}
    in_order = [name for name in TopologicalSorter(parents).static_order() if name in parents]
    return [name for name, is_distributed, _ in rows if is_distributed], in_order


async def distribute(tx: Transaction) -> None:
    """Distributes the tables that are not yet. They share their shards' places, so that joins stay on one node."""
    done, waiting = await tenant_tables(tx)
    for table in waiting:
        await tx.execute(
            "SELECT create_distributed_table(CAST(CAST(? AS TEXT) AS regclass), 'tenant_id', colocate_with => ?)",
            table,
            done[0] if done else "none",
        )
        done.append(table)
    # The coordinator keeps its copy of the old rows, which no deletion would ever reach.
    for table in waiting:
        ((size,),) = await tx.fetch("SELECT pg_relation_size(CAST(CAST(? AS TEXT) AS regclass))", table)
        if size:
            await tx.execute(
                "SELECT truncate_local_data_after_distributing_table(CAST(CAST(? AS TEXT) AS regclass))",
                table,
            )
