"""What writers do for prompt versions: note which steps changed, and delete a template with its last call.

The SDK loads this module, so it finds no versions itself. The caller holds the tenant's write lock.
"""

from collections.abc import Iterable

from verdict.adapters.sql.database import Transaction
from verdict.domain.traces.model import INTERNAL_WORKLOADS, Trace
from verdict.domain.values import to_micros

# As the index traces_by_step has them.
SERVICE, STEP = "COALESCE(t.service_name, '')", "COALESCE(t.step, '')"
HAS_PROMPT = "t.system_prompt_fingerprint IS NOT NULL"
# Both take a tenant, a service and a step.
OF_STEP = "tenant_id = ? AND service_name = ? AND step = ?"
CALLS_OF_STEP = f"t.tenant_id = ? AND {SERVICE} = ? AND {STEP} = ? AND {HAS_PROMPT}"


async def note_changes(tx: Transaction, tenant_id: str, traces: Iterable[Trace]) -> None:
    earliest = {
        (each.service_name or "", each.step or ""): each.started_at
        for each in sorted(traces, key=lambda each: each.started_at, reverse=True)
        if each.system_prompt_fingerprint and each.workload not in INTERNAL_WORKLOADS
    }
    if earliest:
        await tx.execute_many(
            "INSERT INTO prompt_backlog (tenant_id, service_name, step, since) VALUES (?, ?, ?, ?) "
            "ON CONFLICT (tenant_id, service_name, step) DO UPDATE SET since = excluded.since "
            "WHERE excluded.since < prompt_backlog.since",
            [(tenant_id, *scope, to_micros(since)) for scope, since in earliest.items()],
        )


async def forget_unused(tx: Transaction, tenant_id: str, scopes: Iterable[tuple[str, str]]) -> None:
    """Deletes these steps' templates that no call has, and all that is kept of a step without calls.

    A call holds the whole fixed text of its template, so no text outlives the calls that had it.
    """
    for scope in scopes:
        key = tenant_id, *scope
        await tx.execute(
            f"DELETE FROM prompt_templates AS p WHERE {OF_STEP} AND NOT EXISTS "
            "(SELECT 1 FROM traces t WHERE t.tenant_id = p.tenant_id AND t.prompt_template = p.id)",
            *key,
        )
        if not await tx.fetch(f"SELECT 1 FROM traces t WHERE {CALLS_OF_STEP} LIMIT 1", *key):
            for table in ("prompt_blocks", "prompt_backlog"):
                await tx.execute(f"DELETE FROM {table} WHERE {OF_STEP}", *key)
