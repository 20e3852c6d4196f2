"""Default values and the names of environment variables. It stays light, since `verdict --help` loads it."""

from typing import Any, TypeVar

from msgspec import Struct

S = TypeVar("S", bound=Struct)

DEFAULT_STORAGE = "sqlite:///./verdict.db"
DEMO_STORAGE = "sqlite:///./verdict-demo.db"
STORAGE_VARIABLE = "VERDICT_STORAGE"
TENANT_VARIABLE = "VERDICT_TENANT_ID"
ENDPOINT_VARIABLE = "VERDICT_ENDPOINT"
API_KEY_VARIABLE = "VERDICT_API_KEY"
INSECURE_VARIABLE = "VERDICT_ALLOW_INSECURE_HTTP"


def from_flags(kind: type[S], flags: dict[str, Any], **more: Any) -> S:
    """Builds a struct from the flags named after its fields. A flag that was not given leaves the default."""
    given = {name: flags[name] for name in kind.__struct_fields__ if flags.get(name) is not None}
    return kind(**given, **more)
