"""The results that jobs store."""

from verdict.app.clusters.assignment import Projected
from verdict.app.clusters.fitting import Fitted
from verdict.app.ingest.histories import HistoryImport
from verdict.app.scores.pipeline import PipelineResult
from verdict.domain.clusters.lifecycle import Validation
from verdict.domain.ingest.records import ImportSummary
from verdict.domain.jobs import Pruned, SavedPolicy
from verdict.domain.replay.model import ReplayStarted

# What each kind of job returns. Results are stored, so none may hold a conversation's text.
RESULT_TYPES: dict[str, type] = {
    "cluster_fit": Fitted,
    "cluster_refit": Fitted,
    "cluster_replay": Projected,
    "cluster_validate": Validation,
    "import_file": ImportSummary,
    "import_histories": HistoryImport,
    "preview_policy": SavedPolicy,
    "prune": Pruned,
    "erase": Pruned,
    "undo_import": Pruned,
    "run_judge": PipelineResult,
    "run_replay": ReplayStarted,
}
