"""How a dashboard is hosted."""

import os
import re
from collections.abc import Iterable
from typing import Self

from msgspec import Struct

from verdict.domain.access import Role
from verdict.domain.errors import InputError
from verdict.domain.values import LOCAL_TENANT
from verdict.entrypoints.defaults import DEFAULT_STORAGE, STORAGE_VARIABLE

HTMX_URL = "https://cdn.jsdelivr.net/npm/htmx.org@2.0.11/dist/htmx.min.js"
HTMX_INTEGRITY = "sha384-2OatzQy1H+Zd/IIrjr1TcuDGqLXeHhbooAyJY1KdQMKnr4LZ22k31GBLdYKHmVjg"

_TENANT = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:-]{0,127}")
_SAME_ORIGIN_PATH = re.compile(r"/(?![/\\])[^\s?#\\]*")


class DashboardSettings(Struct, frozen=True):
    """A dashboard's store, tenant and rules of access.

    `local` says that Verdict itself serves the pages on loopback, and `exposed` that it listens beyond loopback.
    `tenant_id` and `role` are those of visitors without a key, and None if none was named. `ingest_key` is a
    collector's own key.
    """

    storage: str
    tenant_id: str | None
    local: bool
    operations_url: str | None
    allowed_hosts: tuple[str, ...]
    cors_origins: tuple[str, ...]
    login: str | None
    htmx_url: str
    exposed: bool = False
    role: Role | None = None
    ingest_key: str | None = None

    @classmethod
    def load(
        cls,
        *,
        storage: str | None,
        tenant_id: str | None,
        local: bool = False,
        exposed: bool = False,
        role: Role | None = None,
        operations_url: str | None = None,
        allowed_hosts: Iterable[str] | str | None = None,
    ) -> Self:
        """Builds the settings, taking from the environment whatever is not given."""
        if tenant_id is not None and tenant_id != LOCAL_TENANT and not _TENANT.fullmatch(tenant_id):
            raise InputError(
                "A dashboard's tenant ID is 1 to 128 letters, digits or ._:- and starts with a letter or digit"
            )
        if operations_url is not None and not _SAME_ORIGIN_PATH.fullmatch(operations_url):
            raise InputError(
                "operations_url must be a path that starts with one /, with no query or fragment"
            )
        if role not in (None, "read", "admin"):
            raise InputError('role must be "read" or "admin"')
        variable = os.environ.get
        user, password = variable("VERDICT_USER"), variable("VERDICT_PASS")
        if bool(user) != bool(password):
            raise InputError("A login needs both VERDICT_USER and VERDICT_PASS")
        return cls(
            storage=str(storage or variable(STORAGE_VARIABLE) or variable("VERDICT_DB") or DEFAULT_STORAGE),
            tenant_id=tenant_id,
            local=local,
            operations_url=operations_url,
            allowed_hosts=_listed(allowed_hosts or variable("VERDICT_ALLOWED_HOSTS", "")),
            cors_origins=_listed(variable("VERDICT_CORS_ORIGINS", "")),
            login=f"{user}:{password}" if user else None,
            htmx_url=variable("VERDICT_HTMX_URL") or HTMX_URL,
            exposed=exposed,
            role=role,
        )

    @classmethod
    def of_receiver(
        cls, storage: str, tenant_id: str | None, key: str | None, *, exposed: bool = False
    ) -> Self:
        """For a server without pages. Without a `tenant_id`, records that come with no stored key keep their own."""
        return cls(storage, tenant_id, False, None, (), (), None, HTMX_URL, exposed, ingest_key=key)


def _listed(names: Iterable[str] | str) -> tuple[str, ...]:
    names = names.split(",") if isinstance(names, str) else names
    return tuple(name.strip().lower().rstrip("/") for name in names if name.strip())
