"""Lists of messages, stored so that a repeated message and a repeated history take no more space.

Each message is stored once under its digest. A list is a chain of links, each naming a message and the link before.
"""

import base64
import hashlib
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import msgspec
from msgspec import Struct

from verdict.adapters.sql.database import Dialect, Row, Transaction, fetch_dict, to_json
from verdict.domain.traces.search import unescaped

_LONG_CHARACTERS = 400

# Keys of a message whose values describe its form, and would match every search for "user" or "text".
_FORM_KEYS = ("role", "type")
# SQLite's long bodies are compressed, so their size is a generous guess.
_BODY_BYTES = {
    "sqlite": "CASE typeof(body) WHEN 'blob' THEN 1024 + 8 * length(body) ELSE length(body) END",
    "postgres": "octet_length(body)",
}
_MESSAGE_BYTES = 64


def deflated(text: str) -> str | bytes:
    """A text as SQLite keeps it: as it is, or a zlib stream if it is long. PostgreSQL compresses by itself."""
    return text if len(text) < _LONG_CHARACTERS else zlib.compress(text.encode(), level=1)


def inflated(body: str | bytes) -> str:
    return body if isinstance(body, str) else zlib.decompress(body).decode()


class StoredList(Struct, frozen=True):
    """Where a list of messages is stored: its last link, which is None if it is empty, and its messages."""

    link_id: int | None
    message_ids: list[int]


class _Link(Struct, frozen=True):
    parent: str | None
    message: str


class Lists:
    """Lists of messages on their way to one tenant's store. A history that they share is hashed once."""

    def __init__(self, dialect: Dialect, tenant_id: str) -> None:
        self.stored_text = cache(dialect.stored_body)
        self._tenant_id = tenant_id
        # These are all keyed by digests.
        self._messages: dict[str, Any] = {}
        self._links: dict[str, _Link] = {}
        self._indexed: dict[str, int] = {}
        self._plain: dict[tuple[str | None, str, str], str] = {}

    def add(self, messages: list[Any]) -> list[str]:
        """The digest of each prefix of the list."""
        chain, parent = [], None
        for message in messages:
            is_two = type(message) is dict and len(message) == 2
            role, text = (message.get("role"), message.get("content")) if is_two else (None, None)
            if type(role) is str and type(text) is str:
                key = parent, role, text
                parent = self._plain.get(key) or self._plain.setdefault(key, self._link(parent, message))
            else:
                parent = self._link(parent, message)
            chain.append(parent)
        return chain

    async def compress(self, tx: Transaction) -> None:
        """Compresses the messages that look new. It needs no lock."""
        for digest in await self._unknown(tx):
            self._columns(digest)

    async def index_early(self, tx: Transaction) -> None:
        """Indexes the words of the messages that look new, under new numbers, which needs no lock on PostgreSQL.

        The same transaction must end with `unindex_unused`.
        """
        new = await self._unknown(tx)
        self._indexed = dict(zip(new, await tx.next_ids(len(new)), strict=True))
        await self._index(tx, self._indexed)

    async def unindex_unused(self, tx: Transaction) -> None:
        """Takes back the words of messages that another writer stored meanwhile, or that a merge left out."""
        if self._indexed:
            await tx.unindex_words(self._tenant_id, self._texts(self._indexed))

    async def save(self, tx: Transaction, chains: Sequence[list[str]]) -> list[StoredList]:
        """Stores the lists that `add` gave these chains for. The caller holds the tenant's write lock."""
        tenant_id = self._tenant_id
        links = {digest: self._links[digest] for chain in chains for digest in chain}
        if not links:
            return [StoredList(None, []) for _ in chains]

        messages = list(dict.fromkeys(link.message for link in links.values()))
        message_ids = await _known_messages(tx, tenant_id, messages)
        # A link to a message that was not known cannot be known either.
        candidates = {
            digest: message_ids[link.message] for digest, link in links.items() if link.message in message_ids
        }
        link_ids = await _known_links(tx, tenant_id, candidates) if candidates else {}
        new_messages = [digest for digest in messages if digest not in message_ids]
        new_links = [digest for digest in links if digest not in link_ids]
        message_ids |= {each: self._indexed.pop(each) for each in new_messages if each in self._indexed}
        late = [digest for digest in new_messages if digest not in message_ids]
        fresh = await tx.next_ids(len(late) + len(new_links))
        late_ids = dict(zip(late, fresh, strict=False))
        message_ids |= late_ids
        link_ids.update(zip(new_links, fresh[len(late) :], strict=True))

        await tx.execute_many(
            "INSERT INTO messages (tenant_id, id, digest, role, body) VALUES (?, ?, ?, ?, ?)",
            [(tenant_id, message_ids[digest], digest, *self._columns(digest)) for digest in new_messages],
        )
        await self._index(tx, late_ids)

        def link_row(digest: str) -> Row:
            parent, message = links[digest].parent, links[digest].message
            return tenant_id, link_ids[digest], digest, parent and link_ids[parent], message_ids[message]

        await tx.execute_many(
            "INSERT INTO message_links (tenant_id, id, digest, parent_id, message_id) VALUES (?, ?, ?, ?, ?)",
            list(map(link_row, new_links)),
        )
        return [
            StoredList(
                link_ids[chain[-1]] if chain else None, [message_ids[links[each].message] for each in chain]
            )
            for chain in chains
        ]

    def _link(self, parent: str | None, message: Any) -> str:
        digest = _digest(msgspec.json.encode(message, order="sorted"))
        self._messages.setdefault(digest, message)
        link = _digest(f"{parent}{digest}".encode())
        self._links[link] = _Link(parent, digest)
        return link

    async def _unknown(self, tx: Transaction) -> list[str]:
        known = await _known_messages(tx, self._tenant_id, list(self._messages))
        return [digest for digest in self._messages if digest not in known]

    async def _index(self, tx: Transaction, numbers: dict[str, int]) -> None:
        await tx.index_words(self._tenant_id, self._texts(numbers))

    def _texts(self, numbers: dict[str, int]) -> Iterator[tuple[int, str]]:
        return ((number, _searchable(self._messages[digest])) for digest, number in numbers.items())

    def _columns(self, digest: str) -> tuple[str | None, str | bytes]:
        match message := self._messages[digest]:
            case {"role": str(role), "content": str(text)} if len(message) == 2:
                return role, self.stored_text(text)
        return None, self.stored_text(to_json(message))


async def load_links(
    tx: Transaction, tenant_id: str, link_ids: Iterable[int]
) -> dict[int, tuple[int | None, int]]:
    """The parent and the message of each link of these lists."""
    rows = await tx.fetch(
        """
        WITH RECURSIVE chain (id, parent_id, message_id) AS (
            SELECT id, parent_id, message_id FROM message_links WHERE tenant_id = ? AND id IN ?
            UNION
            SELECT l.id, l.parent_id, l.message_id
            FROM chain CROSS JOIN message_links l WHERE l.tenant_id = ? AND l.id = chain.parent_id
        )
        SELECT id, parent_id, message_id FROM chain
        """,
        *(tenant_id, list(link_ids), tenant_id),
    )
    return {link_id: (parent_id, message_id) for link_id, parent_id, message_id in rows}


async def load_lists(tx: Transaction, tenant_id: str, link_ids: Iterable[int]) -> dict[int, list[Any]]:
    wanted = set(link_ids)
    links = await load_links(tx, tenant_id, wanted)
    messages = await load_messages(tx, tenant_id, (message_id for _, message_id in links.values()))

    def walk_back(link_id: int | None) -> Iterator[Any]:
        while link_id is not None:
            link_id, message_id = links[link_id]
            yield messages[message_id]

    return {link_id: list(walk_back(link_id))[::-1] for link_id in wanted}


async def load_messages(tx: Transaction, tenant_id: str, message_ids: Iterable[int]) -> dict[int, Any]:
    query = f"SELECT id, role, body FROM messages WHERE {tx.dialect.own_messages}"
    rows = await tx.fetch(query, list(set(message_ids)), tenant_id)
    return {message_id: _message(role, body) for message_id, role, body in rows}


async def list_sizes(tx: Transaction, tenant_id: str, link_ids: Iterable[int]) -> dict[int, int]:
    """Roughly how many bytes of text each of these lists has, without reading that text."""
    links = await load_links(tx, tenant_id, link_ids)
    query = f"SELECT id, {_BODY_BYTES[tx.dialect.name]} FROM messages WHERE {tx.dialect.own_messages}"
    bodies = await fetch_dict(tx, query, list({message_id for _, message_id in links.values()}), tenant_id)
    sizes: dict[int, int] = {}
    # A link is numbered after its parent.
    for link_id, (parent_id, message_id) in sorted(links.items()):
        sizes[link_id] = sizes.get(parent_id or 0, 0) + bodies[message_id] + _MESSAGE_BYTES
    return sizes


async def release_lists(tx: Transaction, tenant_id: str, link_ids: Iterable[int | None]) -> None:
    """Deletes whatever part of these lists no trace uses any more, search entries included."""
    candidates = set(link_ids) - {None}
    orphans: set[int] = set()
    while candidates:
        freed = await tx.fetch(
            """
            DELETE FROM message_links AS l WHERE l.tenant_id = ? AND l.id IN ?
            AND NOT EXISTS (SELECT 1 FROM traces t WHERE t.tenant_id = l.tenant_id AND t.content_id = l.id)
            AND NOT EXISTS (SELECT 1 FROM message_links c WHERE c.tenant_id = l.tenant_id AND c.parent_id = l.id)
            RETURNING parent_id, message_id
            """,
            *(tenant_id, list(candidates)),
        )
        candidates = {parent_id for parent_id, _ in freed} - {None}
        orphans.update(message_id for _, message_id in freed)
    if not orphans:
        return
    deleted = await tx.fetch(
        f"""
        DELETE FROM messages AS m WHERE {tx.dialect.own_messages}
        AND NOT EXISTS (SELECT 1 FROM message_links l WHERE l.tenant_id = m.tenant_id AND l.message_id = m.id)
        RETURNING id, role, body
        """,
        *(list(orphans), tenant_id),
    )
    await tx.unindex_words(
        tenant_id, ((each, _searchable(_message(role, body))) for each, role, body in deleted)
    )


async def index_stored_messages(tx: Transaction, rows: Iterable[Row]) -> None:
    """Makes messages findable, given their `tenant_id, id, role, body`."""
    texts = defaultdict(list)
    for tenant_id, message_id, role, body in rows:
        texts[tenant_id].append((message_id, _searchable(_message(role, body))))
    for tenant_id, own in texts.items():
        await tx.index_words(tenant_id, own)


async def index_escaped_words(tx: Transaction) -> None:
    """Indexes again each message with JSON's escapes in it, which the first release did not read."""
    # Each database's primary key.
    key, after = ("id", [0]) if tx.dialect.name == "sqlite" else ("tenant_id, id", ["", 0])
    while rows := await tx.fetch(
        f"SELECT tenant_id, id, role, body FROM messages WHERE ({key}) > ({', '.join('?' * len(after))}) "
        f"ORDER BY {key} LIMIT 200",
        *after,
    ):
        after = list(rows[-1][:2])[-len(after) :]
        for tenant_id, message_id, role, body in rows:
            text = written_text(_message(role, body))
            if unescaped(text) != text:
                await tx.unindex_words(tenant_id, [(message_id, text)])
                await tx.index_words(tenant_id, [(message_id, _searchable(text))])


def written_text(value: Any) -> str:
    if isinstance(value, dict):
        return " ".join(written_text(each) for key, each in value.items() if key not in _FORM_KEYS)
    if isinstance(value, list | tuple):
        return " ".join(map(written_text, value))
    return "" if value is None else str(value)


def _digest(data: bytes) -> str:
    return base64.b64encode(hashlib.sha256(data).digest()[:15]).decode()


async def _known_messages(tx: Transaction, tenant_id: str, digests: list[str]) -> dict[str, int]:
    query = "SELECT digest, id FROM messages WHERE tenant_id = ? AND digest IN ?"
    return await fetch_dict(tx, query, tenant_id, digests)


async def _known_links(tx: Transaction, tenant_id: str, message_ids: dict[str, int]) -> dict[str, int]:
    """The IDs of the links that are stored already. Both mappings are keyed by a link's digest."""
    rows = await tx.fetch(
        f"""
        SELECT wanted.key, (
            SELECT l.id FROM message_links l
            WHERE l.tenant_id = ? AND l.message_id = CAST(wanted.value AS BIGINT) AND l.digest = wanted.key
        ) FROM {tx.dialect.json_members} wanted
        """,
        *(tenant_id, to_json(message_ids)),
    )
    return {digest: link_id for digest, link_id in rows if link_id}


def _message(role: str | None, body: str | bytes) -> Any:
    text = inflated(body)
    return msgspec.json.decode(text) if role is None else {"role": role, "content": text}


def _searchable(message: Any) -> str:
    """The text to index, with JSON's escapes both decoded and not: a backslash may be literal, as in a path."""
    text = written_text(message)
    read = unescaped(text)
    return text if read == text else f"{text} {read}"
