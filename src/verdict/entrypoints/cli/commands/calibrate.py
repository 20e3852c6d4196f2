from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from verdict.domain.errors import InputError, VerdictError
from verdict.entrypoints.cli import judge_options, options

if TYPE_CHECKING:
    from verdict.domain.evaluation.calibration import Calibration


@click.command("calibrate")
@click.option("--evaluator", metavar="NAME", help="A name or fingerprint, if there are several.")
@options.where
@click.option(
    "--examples",
    type=options.EXISTING_FILE,
    help="Instead of reading the store, run the judge named below on this labelled JSON Lines file.",
)
@judge_options.judge
@judge_options.limits
@options.storage
@options.tenant_id
@options.as_json
def command(
    evaluator: str | None,
    where: str,
    examples: Path | None,
    storage: str,
    tenant_id: str,
    as_json: bool,
    **flags: Any,
) -> None:
    """Measure how well a judge agrees with people's labels.

    Labels come from `verdict label import` or the dashboard. Nothing is stored.
    """
    from verdict.entrypoints.cli.evaluation_view import print_calibration
    from verdict.entrypoints.cli.output import print_json
    from verdict.entrypoints.cli.running import with_store
    from verdict.entrypoints.wiring.evaluation import build_evaluation_results

    if examples or flags["provider"]:
        calibration = _on_examples(examples, flags)
    else:
        calibration = with_store(
            storage, lambda store: build_evaluation_results(store).calibration(tenant_id, evaluator, where)
        )
    (print_json if as_json else print_calibration)(calibration)


def _on_examples(path: Path | None, flags: dict[str, Any]) -> "Calibration":
    import asyncio

    from verdict.app.evaluation.calling import Caller, estimate
    from verdict.app.evaluation.sentinel import calibration_from, example_cases
    from verdict.domain.evaluation.settings import RunLimits
    from verdict.entrypoints.cli.output import say, warn
    from verdict.entrypoints.cli.pipeline_view import describe_estimate
    from verdict.entrypoints.wiring.ingest import build_redactor
    from verdict.entrypoints.wiring.judges import build_judge, build_judge_prices, load_sentinel_set

    settings = judge_options.judge_settings(flags)
    if not (path and settings):
        raise InputError("--examples and --judge-provider go together. To use stored labels, give neither")
    _, examples = load_sentinel_set(path)
    judge, prices = build_judge(settings), build_judge_prices(settings)
    cases = example_cases(judge, examples)
    say(describe_estimate(estimate(judge, prices, [(cases, len(cases))])), err=True)
    caller = Caller(judge, prices, options.from_flags(RunLimits, flags))
    results = asyncio.run(caller.call_in_order(cases))
    problems = [each.problem for each in results if each]
    if problems and all(problems):
        raise VerdictError(build_redactor().text(f"Every judge call failed. The last: {problems[-1]}"))
    if caller.stop:
        warn(build_redactor().text(f"Stopped early. {caller.stop.reason}"))
    return calibration_from(judge, examples, results)
