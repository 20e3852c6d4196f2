"""Reading a server's files, spending money and deleting are done only as they were previewed."""

import hashlib
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from verdict.domain.errors import InputError
from verdict.domain.ids import is_id
from verdict.domain.jobs import PREVIEW_MINUTES, NotPreviewedError, StoredPreview
from verdict.domain.ports.jobs import JobRepository
from verdict.domain.times import utc_now

T = TypeVar("T")


class Approval(Struct, Generic[T], frozen=True):
    """A preview that matches its request, with the limits that it showed."""

    preview_id: str
    limits: T


class Approvals:
    """Saves previews, and checks that an approval repeats one. Each can be used once, on any server."""

    def __init__(self, repository: JobRepository, clock: Callable[[], datetime] = utc_now) -> None:
        self._repository = repository
        self._clock = clock

    async def offer(
        self, tenant_id: str, kind: str, request: object, limits: object = None, size: int = 0
    ) -> str:
        """Returns the preview's ID. `limits` is stored as it is, so it must hold no user's text."""
        now = self._clock()
        expires_at = now + timedelta(minutes=PREVIEW_MINUTES)
        preview = StoredPreview(
            kind, _digest(request), msgspec.json.encode(limits).decode(), size, expires_at
        )
        await self._repository.add_preview(tenant_id, preview, now)
        return preview.preview_id

    async def check(
        self, tenant_id: str, kind: str, request: object, preview_id: str | None, limits: type[T]
    ) -> Approval[T]:
        """Finds the preview, which stays until its job starts or `use` is called.

        Without an ID it takes the smallest preview of this request, so nobody gets more than they were shown.
        """
        if preview_id and not is_id(preview_id):
            raise NotPreviewedError
        digest = _digest(request)
        preview = await self._repository.find_preview(tenant_id, kind, digest, preview_id, self._clock())
        if preview is None:
            raise NotPreviewedError
        if preview.request_digest != digest:
            raise InputError("This was changed after its preview, so nothing was done. Preview it again")
        return Approval(preview.preview_id, msgspec.json.decode(preview.limits, type=limits))

    async def use(self, tenant_id: str, preview_id: str) -> None:
        """Uses up a preview whose approval starts no job."""
        await self._repository.use_preview(tenant_id, preview_id)


def _digest(request: object) -> str:
    return hashlib.sha256(
        msgspec.json.encode(request, enc_hook=_path_bytes, order="deterministic")
    ).hexdigest()


def _path_bytes(value: object) -> bytes:
    if isinstance(value, Path):
        return bytes(value)
    raise NotImplementedError
