"""Giving traces their clusters under a fixed version."""

import asyncio
from collections.abc import Iterable, Sequence
from datetime import datetime

import numpy as np
from msgspec import Struct

from verdict.domain.clusters.assignment import Candidate, Subject, Text, assign, by_labels, by_message
from verdict.domain.clusters.model import ClusterError, Definition, Reason, Version
from verdict.domain.ports.clusters import ClusterRepository
from verdict.domain.ports.embedder import Embedder, EmbeddingModel, Vectors
from verdict.domain.values import Progress, is_id, quietly

_MESSAGES_AT_ONCE = 500
_TEXTS_AT_ONCE = 256

_TRACES_A_COMMIT = 2000


class TraceReader:
    """Loads what traces are clustered by: their intent keys, their messages, and the messages' embeddings."""

    def __init__(self, clusters: ClusterRepository, neural: Embedder, lexical: Embedder) -> None:
        self._clusters = clusters
        self._by_lexical = {False: neural, True: lexical}

    async def model(self, *, lexical: bool) -> EmbeddingModel:
        """The first call may load it from disk."""
        return await asyncio.to_thread(lambda: self._by_lexical[lexical].model)

    async def checked_embedder(self, definition: Definition) -> Embedder | None:
        """The embedder for a definition, if it needs one. Raises if the available model differs."""
        if definition.model is None:
            return None
        definition.require_model(await self.model(lexical=definition.model.lexical))
        return self._by_lexical[definition.model.lexical]

    async def subjects(
        self, tenant_id: str, definition: Definition, traces: Sequence[Candidate]
    ) -> list[Subject]:
        decided = [by_labels(definition, each) for each in traces]
        undecided = (each for each, known in zip(traces, decided, strict=True) if not known)
        wanted = list({each.message_id for each in undecided if each.message_id})
        read: dict[int | None, Subject] = {}
        for start in range(0, len(wanted), _MESSAGES_AT_ONCE):
            messages = await self._clusters.messages(tenant_id, wanted[start : start + _MESSAGES_AT_ONCE])
            read |= {number: by_message(number, message) for number, message in messages.items()}
        return [
            known or read.get(each.message_id, Reason.CONTENT_NOT_CAPTURED)
            for each, known in zip(traces, decided, strict=True)
        ]

    async def vectors(
        self, tenant_id: str, definition: Definition, subjects: Iterable[Subject], progress: Progress
    ) -> dict[int, Vectors]:
        """Embeddings by message ID. Each batch is cached, so an interrupted run resumes where it stopped."""
        texts = {each.message_id: each.value for each in subjects if isinstance(each, Text)}
        if not texts or not (embedder := await self.checked_embedder(definition)):
            return {}
        model = embedder.model
        found = await self._clusters.embeddings(tenant_id, model.fingerprint, list(texts))
        # A batch is padded to its longest text, so texts of one length go together.
        missing = sorted(texts.keys() - found.keys(), key=lambda number: (len(texts[number]), number))
        for start in range(0, len(missing), _TEXTS_AT_ONCE):
            progress(f"embedded {len(found):,} of {len(texts):,} messages")
            batch = missing[start : start + _TEXTS_AT_ONCE]
            made = await asyncio.to_thread(embedder.embed, [texts[number] for number in batch])
            # Rounded as the cache keeps them, so that a cached text is placed exactly like a fresh one.
            fresh = dict(zip(batch, made.astype(np.float16).astype(np.float32), strict=True))
            await self._clusters.save_embeddings(tenant_id, model.fingerprint, fresh)
            found |= fresh
        return {number: found[number] for number in texts}


class Projected(Struct, frozen=True):
    """The result of assigning traces. `assigned` includes outliers. If `pending`, more are waiting."""

    version_id: str
    assigned: int
    pending: bool


async def find_version(versions: ClusterRepository, tenant_id: str, version_id: str | None) -> Version:
    """The version with this ID, or the active one for None."""
    if version_id is None and not (version_id := await versions.active_version_id(tenant_id)):
        raise ClusterError(
            "no_active_registry", "No cluster version is active. Fit and activate one with verdict cluster"
        )
    if not is_id(version_id) or not (version := await versions.version(tenant_id, version_id)):
        raise ClusterError("unknown_version", f"This tenant has no cluster version {version_id!r}")
    return version


class Projection:
    """Assigns new traces to the clusters of an existing version, without refitting.

    Safe to interrupt, to repeat and to run in several workers. A `version_id` of None is the active version.
    """

    def __init__(self, clusters: ClusterRepository, reader: TraceReader) -> None:
        self._clusters = clusters
        self._reader = reader

    async def catch_up(self, tenant_id: str, progress: Progress = quietly) -> Projected | None:
        """Assigns all waiting traces under the active version, if there is one."""
        version_id = await self._clusters.active_version_id(tenant_id)
        return await self.run(tenant_id, version_id, progress=progress) if version_id else None

    async def run(
        self,
        tenant_id: str,
        version_id: str | None,
        *,
        through: datetime | None = None,
        limit: int | None = None,
        progress: Progress = quietly,
    ) -> Projected:
        """Assigns the traces that started by `through`, or all, and stops after `limit` of them."""
        if limit is not None and limit < 1:
            raise ClusterError("invalid_limit", "The limit must be at least 1")
        version = await find_version(self._clusters, tenant_id, version_id)
        seen = assigned = last_row = 0
        pending = True
        while pending and seen != limit:
            size = _TRACES_A_COMMIT if limit is None else min(_TRACES_A_COMMIT, limit - seen)
            waiting = await self._clusters.unassigned(
                tenant_id, version.version_id, through, last_row, size + 1
            )
            traces, pending = waiting[:size], len(waiting) > size
            if not traces:
                break
            subjects = await self._reader.subjects(tenant_id, version.definition, traces)
            vectors = {}
            if any(each.kind == "semantic" for each in version.clusters):
                vectors = await self._reader.vectors(tenant_id, version.definition, subjects, progress)
            decided = await asyncio.to_thread(assign, version.clusters, subjects, vectors)
            assigned += await self._clusters.save_assignments(
                tenant_id, version.version_id, list(zip(traces, decided, strict=True))
            )
            seen, last_row = seen + len(traces), traces[-1].row
            progress(f"assigned {assigned:,} traces")
        return Projected(version.version_id, assigned, pending)
