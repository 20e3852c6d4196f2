"""`verdict.replay`. What it needs is imported when it is called, so that `import verdict` stays light."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING

from verdict.domain.values import LOCAL_TENANT, checked_id
from verdict.entrypoints.defaults import DEFAULT_STORAGE, STORAGE_VARIABLE, TENANT_VARIABLE

if TYPE_CHECKING:
    from verdict.domain.replay.model import Replay
    from verdict.entrypoints.local_replay import Function


def replay(
    dataset: str | PathLike[str] | None = None,
    *,
    where: str | None = None,
    limit: int | None = None,
    model: str | None = None,
    provider: str | None = None,
    system_prompt: str | PathLike[str] | None = None,
    edit_prompt: Mapping[str, str] | None = None,
    target: Function | None = None,
    base_url: str | None = None,
    candidate_base_url: str | None = None,
    original_model: str | None = None,
    original_provider: str | None = None,
    original_system_prompt: str | PathLike[str] | None = None,
    original_target: Function | None = None,
    original_base_url: str | None = None,
    scorers: Sequence[Function] = (),
    evaluator: str | None = None,
    judge_provider: str | None = None,
    judge_model: str | None = None,
    judge_base_url: str | None = None,
    rubric: str | PathLike[str] | None = None,
    pairwise: bool = False,
    margin: float = 0.05,
    max_cost: float | None = None,
    concurrency: int = 32,
    requests_per_minute: float | None = None,
    input_price: float | None = None,
    output_price: float | None = None,
    monthly_calls: int | None = None,
    storage: str | PathLike[str] | None = None,
    tenant_id: str | None = None,
) -> Replay:
    """Replays calls on a candidate, as `verdict replay` does, and returns the result. It asks nothing first.

    A system prompt is its text, or a `Path` to read. It raises ValueError if the replay cannot run, or if one side
    fails every call.
    """
    given = dict(locals())
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    from verdict.app.replay.replays import require_success
    from verdict.entrypoints.local_replay import LocalReplay
    from verdict.entrypoints.services import open_store

    local = LocalReplay(
        given
        | {
            "dataset": None if dataset is None else os.fspath(dataset),
            "edit_prompt": tuple((edit_prompt or {}).items()),
            "scorers": [scorers] if isinstance(scorers, str) or callable(scorers) else scorers,
            "judge_models": (judge_model,) if judge_model else (),
        }
    )
    url = os.fspath(storage or os.environ.get(STORAGE_VARIABLE) or DEFAULT_STORAGE)
    tenant = checked_id("tenant_id", tenant_id or os.environ.get(TENANT_VARIABLE) or LOCAL_TENANT)

    async def run() -> Replay:
        services = open_store(url, create=local.file is not None)
        try:
            found = await local.run(services, tenant, lambda plan: True)
        finally:
            await services.close()
        assert found
        return require_success(found)

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        # A notebook or an async test has a loop running already.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(lambda: asyncio.run(run())).result()
    return asyncio.run(run())
