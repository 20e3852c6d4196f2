"""One replay from start to end, for the command line and for `verdict.replay`. Both may name code and files."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from verdict.adapters.toml_files import load_redactor
from verdict.app.progress import Progress, quietly
from verdict.app.replay.planning import Plan
from verdict.app.scores.scorers import Scorer
from verdict.domain.errors import InputError
from verdict.domain.ingest.formats import TableOptions
from verdict.domain.ports.prices import Prices
from verdict.domain.replay.model import Replay, ReplaySettings
from verdict.domain.scores.planning import JudgeSettings
from verdict.domain.values import stable_id
from verdict.entrypoints.cli.user_code import load_function, source_version
from verdict.entrypoints.replays import UserCode, names_a_file, pairwise_judge, read_dataset, replay_setup
from verdict.entrypoints.services import Services

Function = str | Callable[[Any], object]


class LocalReplay(Struct, frozen=True, kw_only=True):
    """Settings, with what only this machine has. The judge that `evaluator` names takes the place of theirs."""

    settings: ReplaySettings
    code: UserCode = field(default_factory=UserCode)
    evaluator: str | None = None
    pairwise: bool = False
    prices: Prices | None = None
    table: TableOptions | None = None
    redaction_rules: Path | None = None

    @property
    def file(self) -> Path | None:
        dataset = self.settings.dataset
        return Path(dataset) if dataset and names_a_file(dataset) else None

    async def run(
        self,
        services: Services,
        tenant_id: str,
        approve: Callable[[Plan], bool],
        progress: Progress = quietly,
    ) -> Replay | None:
        """None if the plan is not approved."""
        services = services.using(redactor=load_redactor(self.redaction_rules))
        settings = await self.judged(services, tenant_id)
        calls = await asyncio.to_thread(read_dataset, self.file, self.table) if self.file else None
        setup = replay_setup(settings, self.prices, self.code, calls)
        plan = await services.replays.plan(tenant_id, setup)
        return await services.replays.run(tenant_id, setup, plan, progress) if approve(plan) else None

    async def judged(self, services: Services, tenant_id: str) -> ReplaySettings:
        settings = self.settings
        judge: JudgeSettings | None = settings.judge or settings.pairwise
        if self.evaluator:
            judge = (await services.judge_results.kept_as(tenant_id, self.evaluator)).judge
            settings = replace(settings, judge=judge)
        if not self.pairwise:
            return settings
        if judge is None:
            raise InputError(
                "A pairwise judge needs a model: give --judge-provider and --judge-model, or --evaluator"
            )
        return replace(settings, pairwise=pairwise_judge(judge))


def function_name(function: Function | None) -> str | None:
    if function is None or isinstance(function, str):
        return function
    return f"{function.__module__}:{getattr(function, '__name__', type(function).__name__)}"


def user_code(targets: dict[str | None, Function | None], scorers: Sequence[Function]) -> UserCode:
    """`targets` are by their names. A function that is named by text is imported."""

    def loaded(function: Function) -> Callable[[Any], object]:
        return load_function(function) if isinstance(function, str) else function

    functions = {name: loaded(each) for name, each in targets.items() if name and each}
    scoring = [Scorer(str(function_name(each)), loaded(each)) for each in scorers]
    if len({each.name for each in scoring}) < len({each.function for each in scoring}):
        raise InputError("Two scorers have the same name, so their scores could not be told apart")
    return UserCode(functions, scoring, stable_id(*map(source_version, functions)))
