"""The report, printed for a person."""

from verdict.domain.aggregates import Report, Usage, top_rows
from verdict.domain.scores.summaries import ScoreSummary
from verdict.domain.values import amount, count
from verdict.entrypoints.cli.output import say

_WIDEST_NAME = 48


def print_report(report: Report, synthetic: bool, where: str = "") -> None:
    if not (report.period and report.total.calls):
        none = "No calls match the filter" if where else "No calls"
        if report.days:
            say(f"{none} in the last {report.days} days. Try --period all")
        elif report.period:
            say(f"{none} from {report.period.first} to {report.period.last} UTC.")
        else:
            say(f"{none}." if where else "No calls are stored.")
        return
    say(f"{report.period.first} to {report.period.last} UTC{' (synthetic demo data)' * synthetic}", bold=True)
    say(f"  {_summary(report.total)}")
    if report.latency.p50_ms is not None and report.latency.p95_ms is not None:
        say(
            f"  Latency: median {amount(report.latency.p50_ms, 'ms')}, p95 {amount(report.latency.p95_ms, 'ms')}"
        )
    if report.by:
        _print_groups(report)
    else:
        _print_services_and_models(report)
    if report.scores:
        say("\nScores", bold=True)
        print_scores(report.scores)
    if report.excluded.calls:
        say(f"\nLeft out: {count(report.excluded.calls, 'judge or replay call')}.", dim=True)


def _print_groups(report: Report) -> None:
    say(f"\nBy {', '.join(report.by)}, dearest first", bold=True)
    names = [
        " / ".join(" ".join((name or "(none)").split()) for name in each.names) for each in report.groups
    ]
    width = min(max(map(len, names), default=0), _WIDEST_NAME)
    for name, group in zip(names, report.groups, strict=True):
        average = group.average_latency_ms
        latency = "latency unknown" if average is None else f"{amount(average, 'ms')} on average"
        say(f"  {name:<{width}}  {_summary(group)}, {latency}")


def _print_services_and_models(report: Report) -> None:
    services = [
        (f"{row.application} / {row.environment or 'no environment'}", row.usage)
        for row in top_rows(report.services)
    ]
    models = [
        (f"{row.provider or 'unknown'} / {row.model or 'unknown'}", row.usage)
        for row in top_rows(report.models)
    ]
    for title, rows, total in (
        ("Services", services, len(report.services)),
        ("Models", models, len(report.models)),
    ):
        say(
            f"\n{title}" + f" (the busiest and dearest {len(rows)} of {total:,})" * (len(rows) < total),
            bold=True,
        )
        width = max(len(name) for name, _ in rows)
        for name, usage in rows:
            say(f"  {name:<{width}}  {_summary(usage)}")


def print_scores(scores: list[ScoreSummary], indent: str = "  ") -> None:
    width = max(len(each.name) for each in scores)
    for each in scores:
        counted = f" of {count(each.count, 'score')}" if each.count else ""
        notes = ", lower is better" * each.lower_is_better + f", from {each.given_by}" * bool(each.given_by)
        counted += f", {each.waiting:,} waiting for a target" * bool(each.waiting)
        say(f"{indent}{each.name:<{width}}  {each.text}{counted}{notes}")


def _summary(usage: Usage) -> str:
    tokens = "tokens unknown" if usage.total_tokens is None else count(usage.total_tokens, "token")
    cost = "cost unknown" if usage.cost_usd is None else amount(usage.cost_usd, "usd")
    if 0 < usage.cost_known_calls < usage.calls:
        cost += f" for {count(usage.cost_known_calls, 'priced call')}"
    if estimated := usage.cost_estimated_calls:
        cost += (
            " (estimated)"
            if estimated == usage.cost_known_calls
            else f" ({count(estimated, 'call')} estimated)"
        )
    failed = f"{usage.failed_calls:,} failed" if usage.ended_calls else "failures unknown"
    if 0 < usage.ended_calls < usage.calls:
        failed += f" of {usage.ended_calls:,} with a known outcome"
    return f"{count(usage.calls, 'call')}, {failed}, {tokens}, {cost}"
