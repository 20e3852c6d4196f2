"""Keys and the audit log, which are for admins."""

from functools import partial

from verdict.domain.access import AuditEvent, Key, NewKey, Role
from verdict.entrypoints.graphql.api import READ, ApiContext, api, mutation, query
from verdict.entrypoints.graphql.connections import Connection, by_offset, declare_connection

api.enum(Role, "Role")
api.output(Key, "Key", "key_id role name created_at last_used_at revoked_at")
api.output(NewKey, "NewKey", "key_id key role name", "`key` is shown this once. Only its hash is stored.")
api.output(AuditEvent, "AuditEvent", "at actor action detail")
declare_connection(AuditEvent, "AuditEvent", READ)


@query()
def role(context: ApiContext) -> Role:
    """The caller's. Every mutation needs ADMIN."""
    return context.caller.role


@query(READ)
async def keys(context: ApiContext) -> list[Key]:
    """For admins."""
    return await context.keys.of_tenant(context.tenant_id)


@query(READ)
async def audit_events(
    context: ApiContext, *, first: int = 30, after: str | None = None
) -> Connection[AuditEvent]:
    """For admins: who deleted data, accepted an incident or changed a key. Newest first."""
    return await by_offset(partial(context.audit.events, context.tenant_id), first, after)


@mutation(READ)
async def create_key(context: ApiContext, *, role: Role, name: str = "") -> NewKey:
    """From its first key on, a store's servers ask everyone for one, so the first must be an admin's."""
    return await context.keys.create(context.tenant_id, role, name, context.caller)


@mutation(READ)
async def revoke_key(context: ApiContext, *, key_id: str) -> Key:
    """Also ends the sign-ins that were made with it."""
    return await context.keys.revoke(context.tenant_id, key_id)
