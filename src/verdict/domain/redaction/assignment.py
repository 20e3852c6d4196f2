"""A place where a text gives a value to a credential's name."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from verdict.domain.redaction.names import Holds
from verdict.domain.redaction.view import View


class Link(Enum):
    """What ties the name to its value."""

    EQUALS = auto()
    COLON = auto()
    PAIR = auto()
    ELEMENT = auto()
    PAIR_ELEMENT = auto()
    ARGUMENT = auto()
    CALL = auto()
    WORDS = auto()
    UNSPACED = auto()
    BLANK = auto()
    CELL = auto()


@dataclass
class Explored:
    """How far each reader of many values has come. None goes back, so nesting costs no second reading."""

    containers: int = 0
    blocks: int = 0
    expressions: int = 0


class Assignment(NamedTuple):
    view: View
    explored: Explored
    holds: Holds
    link: Link
    lead: str
    """The end of what precedes the name on its line."""
    name: str
    gap: str
    value_start: int

    @property
    def is_firm(self) -> bool:
        """Whether the syntax alone says that a value follows. If not, the value must look like a secret."""
        if self.link is Link.BLANK:
            is_set_in_redis = self.name == "requirepass" and self.lead[-4:].lower() in ("", "set ")
            return self.name.startswith("--") or is_set_in_redis
        if self.link is Link.ELEMENT:
            return re.search(r"<(?:\w+:)?$", self.lead) is not None
        if self.link is Link.PAIR_ELEMENT:
            return self.gap.startswith("<") or self.lead.rstrip('\\"').endswith(("name=", "key="))
        if self.link is Link.COLON and self.gap == ":" and self.lead.endswith("/"):
            return False  # a path, as in /wiki/Password:Help
        return self.link not in (Link.ARGUMENT, Link.CALL, Link.WORDS, Link.UNSPACED)
