"""Running a use case against a store, from a synchronous command.

`verdict --help` loads this module, so asyncio is imported on first use.
"""

from collections.abc import Awaitable, Callable
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

from verdict.entrypoints.cli import options
from verdict.entrypoints.services import Services, open_store

T = TypeVar("T")
Command = Callable[..., None]


def with_services(
    url: str,
    job: Callable[[Services], Awaitable[T]],
    *,
    create: bool = False,
    blocking: bool = False,
    lazy: bool = False,
    **flags: Any,
) -> T:
    """Opens the store, runs the job and closes the store. A `lazy` store opens only when the job uses it.

    Only commands that bring data `create` a store, so a mistyped path is an error and not an empty answer.
    `blocking` spares SQLite its threads, for a job that does one thing at a time. `flags` may name
    `redaction_rules`, `prices` and a `model_path`.
    """
    import asyncio

    def wake() -> None:
        # A Ctrl-C that arrives just as the loop goes to sleep is only seen when it next wakes.
        asyncio.get_running_loop().call_later(1, wake)

    async def run() -> T:
        wake()
        services = open_store(url, create=create, blocking=blocking)
        try:
            chosen = _configured(services, **flags)
            if not lazy:
                await services.open()
            return await job(chosen)
        finally:
            await services.close()

    return asyncio.run(run())


def _configured(services: Services, redaction_rules: Path | None = None, **flags: Any) -> Services:
    if redaction_rules:
        from verdict.adapters.toml_files import load_redactor

        flags["redactor"] = load_redactor(redaction_rules)
    return services.using(**flags)


def store_command(
    *, tenant: Callable[[Command], Command] = options.tenant_id, **settings: bool
) -> Callable[[Callable[..., Awaitable[None]]], Command]:
    """Adds --storage and --tenant-id to an async command, and runs it with the store's `services`.

    The command's --redaction-rules, --prices and --model-path are applied to the services, and not passed on.
    The store opens on first use, so bad flags are refused before one is made. `settings` go to `with_services`.
    """

    def decorate(command: Callable[..., Awaitable[None]]) -> Command:
        @wraps(command)
        def run(storage: str, **flags: Any) -> None:
            applied = {name: flags.pop(name, None) for name in ("redaction_rules", "prices", "model_path")}
            with_services(
                storage, lambda services: command(services, **flags), lazy=True, **settings | applied
            )

        return options.storage(tenant(run))

    return decorate
