"""Finding a user's calls, for a page or GraphQL."""

import os

from verdict.domain.traces.retention import SECRET_VARIABLE, selection_text
from verdict.domain.values import checked_id


def user_filter(user: str) -> str:
    """`user` is the ID that the application gave, or the hash that is stored of it."""
    return selection_text(checked_id("The user", user), None, os.environ.get(SECRET_VARIABLE)).strip()
