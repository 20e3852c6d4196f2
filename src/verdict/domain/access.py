"""Keys, roles, and the record of who did what."""

import hashlib
import re
import secrets
from datetime import datetime, timedelta
from typing import Literal, get_args

from msgspec import Struct, field

from verdict.domain.errors import InputError
from verdict.domain.values import new_id

Role = Literal["ingest", "read", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)

SIGN_IN_LIFETIME = timedelta(days=14)
# A key's last use is written at most this often.
USE_PRECISION = timedelta(minutes=1)
MAX_NAME_LENGTH = 80
MAX_ACTIVE_KEYS = 10_000

_KEY = re.compile(r"verdict_[0-9a-f]{64}")


class Key(Struct, frozen=True):
    """What is known of a key, without the key itself."""

    key_id: str
    tenant_id: str
    role: Role
    name: str
    created_at: datetime
    last_used_at: datetime | None = None
    revoked_at: datetime | None = None

    @property
    def label(self) -> str:
        return f"{self.name} (key {self.key_id})" if self.name else f"key {self.key_id}"


class NewKey(Struct, frozen=True):
    """A key as it is shown, once. Only its hash is stored."""

    key_id: str
    key: str
    tenant_id: str
    role: Role
    name: str


class Caller(Struct, frozen=True):
    """Who sent a request. `name` is what their changes are recorded under.

    `via` is `host` where an application that mounts the dashboard vouches for them, and `open` where nobody is asked.
    """

    tenant_id: str
    role: Role
    name: str
    via: Literal["key", "login", "host", "open"]
    # A key would outlast a host's own sign-in, so the host must name the role for this.
    may_manage_keys: bool = True

    def has(self, role: Role) -> bool:
        return self.role in (role, "admin")

    def require(self, role: Role) -> None:
        if not self.has(role):
            raise ForbiddenError(self.role, role)


class ForbiddenError(InputError):
    """The caller's role does not allow this."""

    def __init__(self, role: Role, needed: Role) -> None:
        enough = "admin" if needed == "admin" else f"{needed} or admin"
        super().__init__(f"This needs the role {enough}, and yours is {role}")


class AuditEvent(Struct, frozen=True):
    """A deletion, an accepted incident or a change to keys. It never holds what was deleted, or whose it was."""

    at: datetime
    actor: str
    action: str
    detail: str
    event_id: str = field(default_factory=new_id)


def new_key(tenant_id: str, role: Role, name: str) -> NewKey:
    if role not in ROLES:
        raise InputError(f"A key's role is one of: {', '.join(ROLES)}")
    if len(name) > MAX_NAME_LENGTH or not name.isprintable():
        raise InputError(f"A key's name is at most {MAX_NAME_LENGTH} printable characters")
    return NewKey(secrets.token_hex(6), f"verdict_{secrets.token_hex(32)}", tenant_id, role, name)


def is_key(text: str) -> bool:
    return bool(_KEY.fullmatch(text))


def hashed(secret: str) -> str:
    """Keys and sign-in tokens are 256 random bits, so they need no salt and no slow hash."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
