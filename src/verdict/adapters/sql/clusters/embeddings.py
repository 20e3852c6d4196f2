"""Vectors that were computed once, kept beside the messages that they stand for."""

from collections.abc import Mapping, Sequence

import numpy as np

from verdict.adapters.sql.database import Database, Transaction
from verdict.domain.ports.embedder import Vectors


class SqlEmbeddingCache:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def load(self, tenant_id: str, fingerprint: str, message_ids: Sequence[int]) -> dict[int, Vectors]:
        async with self._database.read() as tx:
            messages = await _by_digest(tx, tenant_id, message_ids)
            rows = await tx.fetch(
                """
                SELECT digest, vector FROM message_embeddings
                WHERE tenant_id = ? AND digest IN ? AND model_fingerprint = ?
                """,
                *(tenant_id, list(messages), fingerprint),
            )
        return {messages[digest]: np.frombuffer(vector, "<f2").astype(np.float32) for digest, vector in rows}

    async def save(self, tenant_id: str, fingerprint: str, vectors: Mapping[int, Vectors]) -> None:
        async with self._database.write(tenant_id) as tx:
            messages = await _by_digest(tx, tenant_id, list(vectors))
            await tx.execute_many(
                "INSERT INTO message_embeddings VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
                [
                    (tenant_id, digest, fingerprint, vectors[message_id].astype("<f2").tobytes())
                    for digest, message_id in messages.items()
                ],
            )


async def _by_digest(tx: Transaction, tenant_id: str, message_ids: Sequence[int]) -> dict[str, int]:
    rows = await tx.fetch(
        f"SELECT digest, id FROM messages WHERE {tx.dialect.own_messages}", list(message_ids), tenant_id
    )
    return {row[0]: row[1] for row in rows}
