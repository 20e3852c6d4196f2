"""How the rest of the store sees clusters: a trace's cluster is the active version's, else its own."""

from collections import Counter
from collections.abc import Sequence

from verdict.adapters.sql.database import Transaction
from verdict.domain.traces.model import RegistryLabel

_ACTIVE = "(SELECT r.version_id FROM cluster_registries r WHERE r.tenant_id = t.tenant_id)"
_ASSIGNED = (
    "(SELECT a.cluster_id FROM cluster_assignments a "
    "WHERE a.tenant_id = t.tenant_id AND a.trace_row = t.id AND a.version_id = {version})"
)

# Expressions over the traces table `t`. The pinned one takes a version's ID as its parameter.
PINNED_CLUSTER = _ASSIGNED.format(version="?")
ACTIVE_CLUSTER = (
    f"(CASE WHEN {_ACTIVE} IS NULL THEN t.cluster_id ELSE {_ASSIGNED.format(version=_ACTIVE)} END)"
)
# Takes a tenant and a list of display names.
NAMED_CLUSTERS = "SELECT n.cluster_id FROM cluster_identities n WHERE n.tenant_id = ? AND n.display_name IN ?"


async def active_version_id(tx: Transaction, tenant_id: str) -> str | None:
    rows = await tx.fetch("SELECT version_id FROM cluster_registries WHERE tenant_id = ?", tenant_id)
    return rows[0][0] if rows else None


async def registry_labels(tx: Transaction, tenant_id: str, rows: Sequence[int]) -> dict[int, RegistryLabel]:
    """Each trace's cluster under the active version, by row. Empty if no version is active."""
    if not rows or not (version_id := await active_version_id(tx, tenant_id)):
        return {}
    found = await tx.fetch(
        """
        SELECT t.id, a.cluster_id, n.display_name, a.reason, t.cluster_id FROM traces t
        LEFT JOIN cluster_assignments a ON a.tenant_id = t.tenant_id AND a.trace_row = t.id AND a.version_id = ?
        LEFT JOIN cluster_identities n ON n.tenant_id = a.tenant_id AND n.cluster_id = a.cluster_id
        WHERE t.tenant_id = ? AND t.id IN ?
        """,
        *(version_id, tenant_id, list(rows)),
    )
    return {row: RegistryLabel(version_id, *label) for row, *label in found}


async def forget_assignments(tx: Transaction, tenant_id: str, rows: list[int]) -> None:
    """Deletes the assignments of traces whose prompt, intent key or workload changed, to be made again."""
    if not rows:
        return
    lost = await tx.fetch(
        "DELETE FROM cluster_assignments WHERE tenant_id = ? AND trace_row IN ? RETURNING version_id, fitted",
        *(tenant_id, rows),
    )
    changed = Counter(version_id for version_id, fitted in lost if fitted)
    await tx.execute_many(
        "UPDATE cluster_versions SET changed_count = changed_count + ? WHERE tenant_id = ? AND version_id = ?",
        [(count, tenant_id, version_id) for version_id, count in changed.items()],
    )
    await tx.execute(
        "UPDATE cluster_versions SET projected_through = ? WHERE tenant_id = ? AND projected_through >= ?",
        *(min(rows) - 1, tenant_id, min(rows)),
    )
