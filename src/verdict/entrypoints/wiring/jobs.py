"""Background jobs and approvals."""

from verdict.adapters.sql.jobs import SqlJobRepository
from verdict.app.clusters.assignment import Projected
from verdict.app.clusters.fitting import Fitted
from verdict.app.ingest.histories import HistoryImport
from verdict.app.jobs import Approvals, Jobs
from verdict.app.scores.pipeline import PipelineResult
from verdict.domain.clusters.lifecycle import Validation
from verdict.domain.ingest.records import ImportSummary
from verdict.domain.jobs import Pruned, SavedPolicy
from verdict.entrypoints.wiring.ingest import build_redactor
from verdict.entrypoints.wiring.store import Store

# What each kind of job returns. Results are stored, so none may hold a conversation's text.
_RESULT_TYPES: dict[str, type] = {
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
}


def build_jobs(store: Store) -> Jobs:
    return Jobs(SqlJobRepository(store), _RESULT_TYPES, build_redactor())


def build_approvals(store: Store) -> Approvals:
    return Approvals(SqlJobRepository(store))
