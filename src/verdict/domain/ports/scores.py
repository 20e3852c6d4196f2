"""The repository of scores, judgments and judge runs."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from datetime import datetime
from typing import Generic, Protocol, TypeVar

from msgspec import Struct

from verdict.domain.errors import InputError
from verdict.domain.scores.calibration import EvaluatorHealthRecord, ScoreCounts
from verdict.domain.scores.judging import Questions, Rubric
from verdict.domain.scores.model import Evaluator, JudgedUnit, Judgment, Label, LabelledVerdict
from verdict.domain.scores.planning import Backlog, JudgeRun, KeptEvaluator, PipelineConfig, Stratum
from verdict.domain.scores.score import Kind, Score, Series, Target
from verdict.domain.scores.summaries import ScoredCall, ScoreSums
from verdict.domain.traces.filters import Filter

T = TypeVar("T")


class Kept(Struct, Generic[T], frozen=True):
    """What `in_spans` may store of each span: a `kind` of sums, `by` these fields and by the rules in `form`."""

    name: str
    kind: type[T]
    by: tuple[str, ...] = ()
    form: object = None
    save: bool = True


class AwaitedTraces(Protocol):
    """Tells the pipeline which traces a monitor is waiting for."""

    async def awaited_trace_ids(self, tenant_id: str, fingerprint: str) -> Sequence[str]:
        """The traces whose results something waits for. The pipeline judges them first."""


class ScoreRepository(Protocol):
    """Stores what judges and people said of traces, and the judge runs behind it."""

    async def series(self, tenant_id: str) -> list[Series]:
        """Oldest first."""

    async def filter_problems(self, tenant_id: str, where: Filter) -> list[InputError]:
        """The filter's unknown scores, and its values of the wrong kind."""

    async def check_filter(self, tenant_id: str, where: Filter) -> None:
        """Raises the first of its problems."""

    async def define(
        self, tenant_id: str, name: str, kind: Kind | None, lower_is_better: bool | None
    ) -> Series:
        """Raises InputError if stored values do not fit the kind, or if there is no room for a new name."""

    async def scores_of(self, tenant_id: str, targets: Collection[tuple[Target, str]]) -> list[Score]: ...

    def stream_scores(self, tenant_id: str, where: Filter) -> AsyncIterator[list[Score]]:
        """Those whose target has a matching call. An empty filter also gives those that wait for their target."""

    async def in_spans(
        self,
        tenant_id: str,
        series: Series,
        where: Filter,
        read: Callable[[Filter], Awaitable[T]],
        kept: Kept[T] | None = None,
    ) -> list[T]:
        """What `read` gives for the filter in each span of its period, in order. Spans part between whole hours.

        With `kept`, a span is read again only once its scores or their targets have changed.
        """

    async def score_sums(self, tenant_id: str, series: Series, where: Filter) -> list[ScoreSums]:
        """By the hours of the targets, in order. A target matches if one of its calls does."""

    async def worst_scores(
        self, tenant_id: str, series: Series, where: Filter, category: str | None, limit: int
    ) -> list[ScoredCall]:
        """The worst numbers, or the newest of the bad flags or of the category."""

    async def waiting_scores(self, tenant_id: str) -> dict[str, int]:
        """How many scores have no stored target yet, by their series' key."""

    async def series_sizes(self, tenant_id: str, keys: Sequence[str]) -> dict[str, int]: ...

    async def first_numbers(self, tenant_id: str, series: Series, limit: int) -> list[float]:
        """The values of the scores with the oldest targets."""

    async def evaluators(self, tenant_id: str) -> list[Evaluator]: ...

    async def judgments_of(
        self, tenant_id: str, trace_ids: Sequence[str], unit: JudgedUnit = JudgedUnit.CALL
    ) -> dict[str, list[Judgment]]:
        """Newest first. Traces without a judgment are left out."""

    def stream_judgments(self, tenant_id: str, where: Filter) -> AsyncIterator[list[Judgment]]:
        """The judgments of the matching traces, a bounded batch at a time."""

    async def questions(self, tenant_id: str) -> Questions: ...

    async def save_labels(
        self, tenant_id: str, labels: Sequence[Label], *, drawn: bool, keep_notes: bool = True
    ) -> set[str]:
        """Replaces each person's earlier answer to the same question, and gives the trace IDs that are unknown.

        `drawn` says that the traces were picked at random. With `keep_notes`, a label without a note keeps the old one.
        """

    async def draw_for_labelling(
        self, tenant_id: str, fingerprint: str, dimensions: Sequence[str], size: int
    ) -> list[str]:
        """The first judged traces of the uniform sample with no label on any of the evaluator's questions.

        They, and the labelled traces before them, are recorded as drawn.
        """

    async def labels_of(
        self, tenant_id: str, trace_ids: Sequence[str], unit: JudgedUnit = JudgedUnit.CALL
    ) -> list[Label]:
        """Everyone's labels on these traces, newest first."""

    async def labelled_verdicts(
        self, tenant_id: str, fingerprint: str, where: Filter
    ) -> list[LabelledVerdict]: ...

    async def score_counts(
        self,
        tenant_id: str,
        evaluator: Evaluator,
        where: Filter,
        sample_rate: float,
        own: Filter,
        newest_labelled: Mapping[str, int],
        *,
        by_cluster: bool,
    ) -> dict[tuple[str | None, str], ScoreCounts]:
        """Counts verdicts by cluster and dimension, with top-ups; or by None and dimension, without them.

        Only those that match the evaluator's `own` filter can be missing.
        `newest_labelled` gives, for each dimension that has random labels, the row of the newest labelled trace.
        """

    async def sample_rate(self, tenant_id: str, fingerprint: str) -> float:
        """The rate of the evaluator's latest pipeline run, or 1 if it has had none."""

    async def health(
        self, tenant_id: str | None, fingerprint: str | None = None, limit: int = 100
    ) -> list[EvaluatorHealthRecord]:
        """Sentinel results, newest first. Only trusted code may look across tenants, with None."""

    async def add_health(self, tenant_id: str, record: EvaluatorHealthRecord) -> None: ...

    async def save_rubric(self, tenant_id: str, fingerprint: str, rubric: Rubric) -> None: ...

    async def keep_evaluator(self, tenant_id: str, fingerprint: str, config: PipelineConfig) -> None: ...

    async def kept_evaluators(self, tenant_id: str) -> list[KeptEvaluator]:
        """The one that was last run comes first."""

    async def call_ids(self, tenant_id: str, unit: JudgedUnit, named: str) -> list[str]:
        """The application's calls in a conversation or run, oldest first."""

    async def run_ids(self, tenant_id: str, run_id: str) -> list[str]:
        """The runs of this run's session, oldest first."""

    async def unscored(self, tenant_id: str, scorer: str, where: Filter) -> list[tuple[str, str | None]]:
        """The calls that a scorer has not completed, by sample position, each with the version that failed on it."""

    async def mark_scored(self, tenant_id: str, scorer: str, failed_in: Mapping[str, str | None]) -> None:
        """Records that the scorer was given these calls."""

    async def backlog(
        self,
        tenant_id: str,
        fingerprint: str,
        where: Filter,
        most_errors: int,
        unit: JudgedUnit = JudgedUnit.CALL,
    ) -> Backlog: ...

    async def pending(
        self,
        tenant_id: str,
        fingerprint: str,
        where: Filter,
        most_errors: int,
        limit: int,
        among: Sequence[str] | None = None,
        unit: JudgedUnit = JudgedUnit.CALL,
    ) -> list[str]:
        """The traces that the evaluator has not completed, and has failed on fewer than `most_errors` times.

        They come by sample position, with those that have failed before at the end. A conversation or run that has
        gone on since it was judged is pending again.
        """

    async def strata(self, tenant_id: str, where: Filter, first: int) -> list[Stratum]: ...

    async def save_run(self, tenant_id: str, run: JudgeRun) -> None:
        """Stores a run's progress. That renews a running run's claims, and releases an ended run's."""

    async def adopt_sample_rate(self, tenant_id: str, run: JudgeRun) -> None:
        """Makes the run's rate the evaluator's, and restates which of its judgments are top-ups.

        Raises InputError while a run with another rate is alive.
        """

    async def claim(
        self, tenant_id: str, run: JudgeRun, trace_ids: Sequence[str], now: datetime
    ) -> tuple[list[str], list[str]]:
        """Claims traces, so that no two workers judge the same one.

        Returns those that are now this run's, and those that another live run holds. The rest need no judging.
        """

    async def recent_runs(self, tenant_id: str, limit: int, now: datetime) -> list[JudgeRun]:
        """Judge runs, newest first. One whose worker fell silent is reported as interrupted."""
