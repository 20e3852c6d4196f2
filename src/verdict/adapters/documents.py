"""Retrieved documents, in the shapes that applications, frameworks and tracing tools give them."""

from typing import Any

from verdict.adapters.values import first, mapping, parsed, text
from verdict.domain.traces.model import Document
from verdict.domain.values import json_text

_LISTS = ("documents", "docs", "nodes", "results", "output")
_WRAPPERS = ("document", "node", "kwargs")
_TEXT = ("text", "page_content", "pageContent", "content")
_SOURCE = ("source", "doc_uri", "url", "uri", "file_path", "file_name", "name", "id", "id_")
_SCORE = ("score", "relevance_score", "similarity")


def documents_of(value: Any) -> tuple[Document, ...]:
    """The documents in a retriever's result. A result that is no list has none."""
    found = parsed(value)
    if isinstance(found, dict):
        found = parsed(first(found, *_LISTS))
    return tuple(_document(each) for each in found if each is not None) if isinstance(found, list) else ()


def _document(item: Any) -> Document:
    # A vector store pairs each document with its score.
    if isinstance(item, list) and len(item) == 2 and isinstance(item[1], float):
        item = {"document": item[0], "score": item[1]}
    if not isinstance(item, dict):
        return Document(json_text(item))
    inner = first(item, *_WRAPPERS)
    fields = item | ({"text": inner} if isinstance(inner, str) else mapping(inner))
    known = fields | mapping(fields.get("metadata"))
    source, score = first(known, *_SOURCE), first(known, *_SCORE)
    is_score = type(score) in (int, float) and abs(score) < 1e12
    return Document(
        text(first(fields, *_TEXT)) or (json_text(item) if fields.keys().isdisjoint(_TEXT) else None),
        str(source) if isinstance(source, str | int) else None,
        float(score) if is_score else None,
    )
