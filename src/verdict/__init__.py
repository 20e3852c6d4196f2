"""Verdict tells you when your LLM application's behaviour changed. Start with `verdict.init()`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from verdict.entrypoints.sdk.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """Loads the SDK when one of its names is first used, so that the command line never pays for it."""
        if name in ("analysis", "client", "dashboard", "read_port", "redaction", "schema", "storage"):
            return import_module(f"verdict.{name}")
        if name == "__version__":
            return import_module("importlib.metadata").version("verdict-llm")
        api = import_module("verdict.entrypoints.sdk.api")
        if name != "__all__" and name not in api.__all__:
            raise AttributeError(f"module 'verdict' has no attribute {name!r}")
        globals()[name] = getattr(api, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__getattr__("__all__")})
