"""Puts the wrappers into each provider's SDK once the application has imported it, and takes them out again."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, Protocol

import wrapt

from verdict.adapters.capture.bedrock_hooks import BedrockHooks
from verdict.adapters.capture.call import Host
from verdict.adapters.capture.google_hooks import GoogleHooks
from verdict.adapters.capture.litellm_hooks import LiteLLMHooks, wrap_beneath_decorator
from verdict.adapters.capture.stainless import StainlessHooks
from verdict.adapters.providers import anthropic, openai


class Hooks(Protocol):
    """The wrappers for one provider's SDK."""

    def wrappers(self) -> dict[str, Callable[..., Any]]:
        """The wrappers, keyed by `Class.method` or by the name of a LiteLLM function."""


# For each provider: its package, the module that is wrapped, and the hooks.
_SDKS: dict[str, tuple[str, str, Callable[[Host], Hooks]]] = {
    "anthropic": ("anthropic", "_base_client", partial(StainlessHooks, anthropic.translator_for)),
    "openai": ("openai", "_base_client", partial(StainlessHooks, openai.translator_for)),
    "google": ("google.genai", "models", GoogleHooks),
    "bedrock": ("botocore", "client", BedrockHooks),
    "litellm": ("litellm", "main", LiteLLMHooks),
}
PROVIDERS = tuple(_SDKS)


class Instrumentation:
    """Installs and removes the wrappers. `on_wrapped` hears of each wrapped SDK, since calls are likely to follow."""

    def __init__(self, host: Host, providers: Iterable[str], on_wrapped: Callable[[], None]) -> None:
        self._host = host
        self._on_wrapped = on_wrapped
        self._is_removed = False
        self._unwrappers: list[Callable[[], object]] = []
        for provider in providers:
            wrapt.register_post_import_hook(partial(self._wrap, provider), _SDKS[provider][0])

    def remove(self) -> None:
        self._is_removed = True
        while self._unwrappers:
            # Under another library's wrapper ours must stay, and finds that its host admits no more calls.
            with suppress(wrapt.WrapperNotOutermostError):
                self._unwrappers.pop()()

    def _wrap(self, provider: str, package: Any) -> None:
        if self._is_removed:
            return
        package_name, module_name, hooks = _SDKS[provider]
        for name, wrapper in hooks(self._host).wrappers().items():
            try:
                self._install(import_module(f"{package_name}.{module_name}"), name, wrapper)
            except Exception as error:
                self._host.failed(f"wrap this release of {package_name}, so some calls go uncaptured", error)
        self._on_wrapped()

    def _install(self, module: Any, name: str, wrapper: Callable[..., Any]) -> None:
        first, _, method = name.partition(".")
        found = getattr(module, first)
        if not method:
            self._unwrappers.append(wrap_beneath_decorator(found, wrapper))
            return
        for owner in {found, *_with_a_copy(found, method)}:
            ours = wrapt.wrap_function_wrapper(owner, method, wrapper)
            self._unwrappers.append(partial(wrapt.unwrap_object, owner, method, ours, missing_ok=True))


def _with_a_copy(base: type, method: str) -> Iterator[type]:
    """The subclasses that have their own copy of the method, put there by another tracer such as OpenInference."""
    original = inspect.unwrap(getattr(base, method))
    subclasses: list[type] = base.__subclasses__()
    for subclass in subclasses:
        if method in vars(subclass) and inspect.unwrap(vars(subclass)[method]) is original:
            yield subclass
        yield from _with_a_copy(subclass, method)
