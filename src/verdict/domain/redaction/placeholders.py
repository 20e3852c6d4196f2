"""What stands where something was removed."""

import hmac
import re
from collections.abc import Iterable
from enum import StrEnum, auto

REDACTED = "<REDACTED>"
OVERSIZE = "<OMITTED:oversize>"
BOUNDED = "<OMITTED:bounded>"
INVALID = "<OMITTED:invalid>"
NON_FINITE = "<OMITTED:non_finite>"
_OMISSIONS = "bounded|oversize|non_finite|invalid|image|audio|video|file"


class Kind(StrEnum):
    """The built-in kinds. Of two that cover the same text, the earlier names the placeholder."""

    PRIVATE_KEY = auto()
    PROVIDER_KEY = auto()
    GITHUB_TOKEN = auto()
    SERVICE_TOKEN = auto()
    BEARER_TOKEN = auto()
    BASIC_AUTH = auto()
    JWT = auto()
    SECRET = auto()
    EMAIL = auto()
    IBAN = auto()
    CREDIT_CARD = auto()
    SSN = auto()
    IPV6 = auto()
    IP = auto()
    PHONE = auto()


class Placeholders:
    """Writes and recognises placeholders. With a key, they carry a digest of what they replace."""

    def __init__(self, own_kinds: Iterable[str], key: str | None) -> None:
        labels = "|".join(kind.upper() for kind in (*Kind, "url", *own_kinds))
        self.pattern = re.compile(
            rf"<(?:{labels})(?::[0-9a-f]{{12}})?>|{REDACTED}|<OMITTED:(?:{_OMISSIONS})>"
        )
        self._key = None if key is None else key.encode(errors="surrogatepass")

    def write(self, kind: str, value: str) -> str:
        if self._key is None:
            return f"<{kind.upper()}>"
        return f"<{kind.upper()}:{hmac.digest(self._key, value.encode(), 'sha256').hex()[:12]}>"
