"""Storing keys, sign-ins and the audit log."""

from datetime import datetime
from typing import Protocol

from verdict.domain.access import AuditEvent, Key


class AccessRepository(Protocol):
    """A key or a sign-in is found by its hash, since that is how a request's tenant becomes known."""

    async def add_key(self, key: Key, key_hash: str, event: AuditEvent) -> None: ...

    async def revoke_key(self, key: Key, event: AuditEvent) -> None:
        """Also ends its sign-ins. A key that is already revoked stays as it is."""

    async def keys(self, tenant_id: str) -> list[Key]:
        """Newest first, with the revoked ones last."""

    async def has_keys(self) -> bool:
        """Whether any tenant has ever had one."""

    async def find_key(self, key_hash: str) -> Key | None: ...

    async def mark_used(self, key: Key, now: datetime) -> None: ...

    async def add_sign_in(self, token_hash: str, key_id: str | None, now: datetime) -> None: ...

    async def find_sign_in(self, token_hash: str, now: datetime) -> tuple[bool, Key | None]:
        """Whether it is in force, and the key that it was made with, if any."""

    async def end_sign_in(self, token_hash: str) -> None: ...

    async def events(self, tenant_id: str, limit: int, offset: int) -> list[AuditEvent]:
        """Newest first."""
