"""A monitor's status: what it has found, what it is waiting for, and what to do about that."""

from msgspec.structs import replace

from verdict.domain.cohorts.wording import count
from verdict.domain.monitor.policy import Policy, Settings
from verdict.domain.monitor.results import Monitor
from verdict.domain.monitor.snapshot import command


def not_configured(name: str) -> Monitor:
    reason = f"No monitor is named {name}. Start with: {command('preview', name)}"
    return Monitor(name, "not_configured", reason, "preview")


def candidate(policy: Policy) -> Monitor:
    reason = f"Review the preview, then: verdict monitor activate {policy.policy_id}"
    return Monitor(policy.settings.name, "candidate", reason, "activation", policy.policy_id, policy=policy)


def collecting(monitor: Monitor, settings: Settings) -> Monitor:
    """The latest look stands while the next cohort fills."""
    latest = monitor.comparison
    reason = (
        f"The next cohort has {monitor.filling:,} of the {settings.prospective_target:,} calls that it needs."
    )
    if latest and latest.reason:
        reason = f"{latest.reason[0].upper()}{latest.reason[1:]}."
        if latest.status != "insufficient":
            reason = f"{reason[:-1]}: {command('accept', monitor.name)}"
    return replace(
        monitor, status=latest.status if latest else "insufficient", reason=reason, waiting_for="traffic"
    )


def awaiting_judgments(monitor: Monitor, settings: Settings, traces: int) -> Monitor:
    reason = (
        f"The next cohort is full, and waits for evaluator {(settings.evaluator_fingerprint or '')[:12]} to judge "
        f"{count(traces, 'sampled trace')}. Run verdict pipeline with that judge, which does these first."
    )
    status = "alert" if monitor.incidents else "insufficient"
    return replace(monitor, status=status, reason=reason, waiting_for="judgments")


def awaiting_projection(monitor: Monitor, reason: str) -> Monitor:
    return replace(monitor, status="projection_pending", reason=reason, waiting_for="projection")


def evidence_lost(monitor: Monitor) -> Monitor:
    reason = (
        "Traces of the cohort that was waiting for judgments were changed or deleted. "
        f"Review and activate a new preview: {command('preview', monitor.name)}"
    )
    return replace(monitor, status="requires_rebootstrap", reason=reason, waiting_for="preview")
