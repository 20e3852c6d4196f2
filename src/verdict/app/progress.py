"""How long work tells its caller where it is."""

from collections.abc import Callable

Progress = Callable[[str], None]


def quietly(state: object) -> None:
    """The progress of a caller that shows none."""
