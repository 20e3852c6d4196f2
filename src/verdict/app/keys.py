"""Making and revoking keys, and finding out who holds one."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from verdict.app.audit import Audit
from verdict.domain.access import (
    MAX_ACTIVE_KEYS,
    USE_PRECISION,
    Caller,
    Key,
    NewKey,
    Role,
    hashed,
    is_key,
    new_key,
)
from verdict.domain.errors import InputError, StoreUnavailableError
from verdict.domain.ports.access import AccessRepository
from verdict.domain.values import utc_now

# A request does not wait longer than this, behind another writer, for its key's use to be noted.
_NOTING_SECONDS = 0.1


class Keys:
    """Manages keys and sign-ins. Nothing about a key is cached, so revoking it holds on every server at once."""

    def __init__(
        self, repository: AccessRepository, audit: Audit, clock: Callable[[], datetime] = utc_now
    ) -> None:
        self._repository = repository
        self._audit = audit
        self._clock = clock
        self._noting: dict[str, asyncio.Task[None]] = {}
        self._exist = False

    async def create(
        self, tenant_id: str, role: Role, name: str = "", caller: Caller | None = None
    ) -> NewKey:
        """`caller` is a server's visitor. The command line has none, since no key can lock it out."""
        if caller and caller.via == "open" and role != "admin":
            raise InputError("Make an admin key first, since from then on this server asks for one")
        new = new_key(tenant_id, role, name.strip())
        if sum(not each.revoked_at for each in await self.of_tenant(tenant_id)) >= MAX_ACTIVE_KEYS:
            raise InputError(f"A tenant may have {MAX_ACTIVE_KEYS:,} keys. Revoke one first")
        key = Key(new.key_id, tenant_id, role, new.name, self._clock())
        await self._repository.add_key(
            key, hashed(new.key), self._audit.event("create_key", f"{key.label}, {role}")
        )
        return new

    async def revoke(self, tenant_id: str, key_id: str) -> Key:
        key = await self._named(tenant_id, key_id)
        await self._repository.revoke_key(key, self._audit.event("revoke_key", f"{key.label}, {key.role}"))
        return await self._named(tenant_id, key_id)

    async def of_tenant(self, tenant_id: str) -> list[Key]:
        return await self._repository.keys(tenant_id)

    async def exist(self) -> bool:
        """Whether the store has ever had a key. Revoked ones count, so revoking the last opens nothing."""
        self._exist = self._exist or await self._repository.has_keys()
        return self._exist

    async def holder(self, offered: str) -> Key | None:
        """The key that this text is, unless it was revoked."""
        key = await self._repository.find_key(hashed(offered)) if is_key(offered) else None
        return await self._used(key) if key and not key.revoked_at else None

    async def tenant_of(self, key_hash: str) -> str | None:
        """The tenant that the key with this hash belongs to, or did until it was revoked."""
        key = await self._repository.find_key(key_hash) if key_hash.isascii() and key_hash.isalnum() else None
        return key.tenant_id if key else None

    async def sign_in(self, key: Key | None, login: str | None) -> str:
        """Returns a token for a browser to keep. Without a `key`, it holds only while the `login` stays the same."""
        token = secrets.token_hex(32)
        token_hash = hashed(token if key else f"{token}:{login}")
        await self._repository.add_sign_in(token_hash, key.key_id if key else None, self._clock())
        return token

    async def signed_in(self, token: str, login: str | None) -> Key | bool:
        """The key that this token was given for, True if that was the login, or False if it is not in force."""
        if key := (await self._repository.find_sign_in(hashed(token), self._clock()))[1]:
            return await self._used(key)
        if not login:
            return False
        return (await self._repository.find_sign_in(hashed(f"{token}:{login}"), self._clock()))[0]

    async def sign_out(self, token: str, login: str | None) -> None:
        for token_hash in hashed(token), hashed(f"{token}:{login}"):
            await self._repository.end_sign_in(token_hash)

    async def aclose(self) -> None:
        await asyncio.gather(*self._noting.values(), return_exceptions=True)

    async def _named(self, tenant_id: str, key_id: str) -> Key:
        for key in await self.of_tenant(tenant_id):
            if key.key_id == key_id:
                return key
        # It may be the key itself, so it is not quoted.
        raise InputError("This tenant has no key with that ID. List them with: verdict key list")

    async def _used(self, key: Key) -> Key:
        now = self._clock()
        if key.key_id not in self._noting and not (
            key.last_used_at and now - key.last_used_at < USE_PRECISION
        ):
            task = self._noting[key.key_id] = asyncio.create_task(self._note(key, now))
            await asyncio.wait([task], timeout=_NOTING_SECONDS)
        return key

    async def _note(self, key: Key, now: datetime) -> None:
        try:
            with suppress(StoreUnavailableError):
                await self._repository.mark_used(key, now)
        finally:
            del self._noting[key.key_id]
