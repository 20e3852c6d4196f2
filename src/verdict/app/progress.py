"""How long-running work reports its progress."""

from collections.abc import Callable

Progress = Callable[[str], None]


def quietly(state: object) -> None:
    """The default progress callback, which does nothing."""
