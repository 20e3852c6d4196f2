"""From stored traces to what a version looks at: keys, texts and the texts' vectors."""

import asyncio
from collections.abc import Iterable, Sequence

import numpy as np

from verdict.app.progress import Progress
from verdict.domain.ports.clusters import ClusterInputs, EmbeddingCache
from verdict.domain.ports.embedder import Embedder, Vectors
from verdict.domain.registry.assignment import Reason
from verdict.domain.registry.eligibility import Candidate, Subject, Text, by_labels, by_message
from verdict.domain.registry.version import Definition

_MESSAGES_AT_ONCE = 500
_TEXTS_AT_ONCE = 256


class TraceReader:
    def __init__(
        self, inputs: ClusterInputs, cache: EmbeddingCache, neural: Embedder, lexical: Embedder
    ) -> None:
        self._inputs = inputs
        self._cache = cache
        self._neural = neural
        self._lexical = lexical

    def embedder(self, *, lexical: bool) -> Embedder:
        return self._lexical if lexical else self._neural

    async def checked_embedder(self, definition: Definition) -> Embedder | None:
        """The one for a definition that has a model. Raises if the model at hand is another."""
        if definition.model is None:
            return None
        embedder = self.embedder(lexical=definition.model.lexical)
        definition.require_model(await asyncio.to_thread(lambda: embedder.model))
        return embedder

    async def subjects(
        self, tenant_id: str, definition: Definition, traces: Sequence[Candidate]
    ) -> list[Subject]:
        decided = [by_labels(definition, each) for each in traces]
        undecided = (each for each, known in zip(traces, decided, strict=True) if not known)
        wanted = list({each.message_id for each in undecided if each.message_id})
        read: dict[int | None, Subject] = {}
        for start in range(0, len(wanted), _MESSAGES_AT_ONCE):
            messages = await self._inputs.messages(tenant_id, wanted[start : start + _MESSAGES_AT_ONCE])
            read |= {number: by_message(number, message) for number, message in messages.items()}
        return [
            known or read.get(each.message_id, Reason.CONTENT_NOT_CAPTURED)
            for each, known in zip(traces, decided, strict=True)
        ]

    async def vectors(
        self, tenant_id: str, definition: Definition, subjects: Iterable[Subject], progress: Progress
    ) -> dict[int, Vectors]:
        """By message. Each batch is cached as it is made, so an interrupted run resumes where it stopped."""
        texts = {each.message_id: each.value for each in subjects if isinstance(each, Text)}
        if not texts or not (embedder := await self.checked_embedder(definition)):
            return {}
        model = embedder.model
        found = await self._cache.load(tenant_id, model.fingerprint, list(texts))
        # A batch is padded to its longest text, so texts of one length go together.
        missing = sorted(texts.keys() - found.keys(), key=lambda number: (len(texts[number]), number))
        for start in range(0, len(missing), _TEXTS_AT_ONCE):
            progress(f"embedded {len(found):,} of {len(texts):,} messages")
            batch = missing[start : start + _TEXTS_AT_ONCE]
            made = await asyncio.to_thread(embedder.embed, [texts[number] for number in batch])
            # Rounded as the cache keeps them, so that a cached text is placed exactly like a fresh one.
            fresh = dict(zip(batch, made.astype(np.float16).astype(np.float32), strict=True))
            await self._cache.save(tenant_id, model.fingerprint, fresh)
            found |= fresh
        return {number: found[number] for number in texts}
