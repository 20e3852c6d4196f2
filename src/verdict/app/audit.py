"""The audit log: who deleted data, accepted an incident or changed a key."""

import getpass
from contextvars import ContextVar

from verdict.domain.access import AuditEvent
from verdict.domain.paging import checked_page_size
from verdict.domain.ports.access import AccessRepository
from verdict.domain.values import clean_text, utc_now

# A server sets this for each request, and the jobs that a request starts inherit it.
ACTOR: ContextVar[str] = ContextVar("verdict_actor")


class Audit:
    """Makes events under the name of whoever is acting, and reads them. Each is stored with its change."""

    def __init__(self, repository: AccessRepository) -> None:
        self._repository = repository

    def event(self, action: str, detail: str = "") -> AuditEvent:
        return AuditEvent(utc_now(), clean_text(ACTOR.get("") or _system_user()), action, detail)

    async def events(self, tenant_id: str, limit: int, offset: int = 0) -> list[AuditEvent]:
        """Newest first."""
        return await self._repository.events(tenant_id, checked_page_size(limit), offset)


def _system_user() -> str:
    try:
        return f"{getpass.getuser()} (system user)"
    except (KeyError, OSError):
        return "an unnamed system user"
