"""Edits and retries make a conversation a tree, of which the user saw one path."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime

_UNDATED = datetime.min.replace(tzinfo=UTC)


def active_path(
    parents: Mapping[str, str], leaf: str, time_of: Callable[[str], datetime | None]
) -> list[str]:
    """From the root to `leaf` or, if that is unknown, to the newest leaf. A cycle or a gap ends the path."""
    if leaf not in parents:
        inner = set(parents.values())
        leaves = [node for node in reversed(list(parents)) if node not in inner]
        leaf = max(leaves, key=lambda node: time_of(node) or _UNDATED, default=leaf)
    path: dict[str, None] = {}
    while leaf in parents and leaf not in path:
        path[leaf] = None
        leaf = parents[leaf]
    return list(reversed(path))
