"""Inspect, which needs no store."""

from verdict.adapters.importers.chats import read_chat_export
from verdict.app.drift.inspect import JUDGED_PER_WINDOW, UPLOAD_LIMITS, InputLimits, Inspect, InspectJudge
from verdict.domain.ports.embedder import Embedder
from verdict.domain.redaction import Redactor
from verdict.domain.scores.planning import JudgeSettings, RunLimits
from verdict.entrypoints.wiring.ingest import build_redactor
from verdict.entrypoints.wiring.judges import build_judge, build_judge_prices


def build_inspect(
    limits: InputLimits = UPLOAD_LIMITS,
    redactor: Redactor | None = None,
    embedder: Embedder | None = None,
    judging: InspectJudge | None = None,
) -> Inspect:
    return Inspect(read_chat_export, limits, redactor or build_redactor(), embedder, judging)


def build_judging(
    settings: JudgeSettings, limits: RunLimits | None = None, per_window: int = JUDGED_PER_WINDOW
) -> InspectJudge:
    return InspectJudge(
        build_judge(settings), build_judge_prices(settings), limits or RunLimits(), per_window
    )
