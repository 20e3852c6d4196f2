"""Filters for counts that no single field stands for. A count that none would match exactly gets none."""

from collections import defaultdict
from collections.abc import Sequence

from verdict.domain.evaluation.labels import LabelledVerdict
from verdict.domain.filters import MAX_FILTER_CHARACTERS, TAG_PREFIX, any_of_text, term_text
from verdict.domain.registry.assignment import Reason
from verdict.domain.registry.segments import Coverage
from verdict.domain.trace import INTENT_TAG

# The rest is left for the terms that a visitor adds, and keeps the address within what proxies take.
_MOST_ID_CHARACTERS = MAX_FILTER_CHARACTERS // 2
_CONFUSION = {
    (True, True): ("true_pass", "agreed"),
    (False, False): ("true_fail", "agreed"),
    (False, True): ("false_pass",),
    (True, False): ("false_fail",),
}
_NO_CLUSTER = term_text("cluster", None)


def agreement_filters(labelled: Sequence[LabelledVerdict]) -> dict[tuple[str, str], str]:
    """By dimension and count. The filter language knows no labels, so these name each trace."""
    trace_ids = defaultdict(list)
    for each in labelled:
        for count in _CONFUSION[each.outcome] if each.both_decided else ("left_out",):
            trace_ids[each.label.dimension, count].append(each.label.trace_id)
    filters = {key: any_of_text("trace_id", found) for key, found in trace_ids.items()}
    return {key: text for key, text in filters.items() if len(text) <= _MOST_ID_CHARACTERS}


def coverage_filters(coverage: Coverage) -> dict[str, str]:
    """By status, under the active version. Among traces with no cluster, only the intent key tells one from another."""
    if coverage.pending:
        return {}
    ineligible = {each.reason for each in coverage.reasons if each.status == "ineligible"}
    if ineligible == {Reason.MISSING_INTENT_KEY}:
        key = TAG_PREFIX + INTENT_TAG
        return {
            "outlier": f"{_NO_CLUSTER} {term_text(key, None, '!=')}",
            "ineligible": f"{_NO_CLUSTER} {term_text(key, None)}",
        }
    if not ineligible:
        return {"outlier": _NO_CLUSTER}
    # This reason covers Verdict's own calls, which the list leaves out.
    is_exact = not coverage.counts.outlier and Reason.INVALID_WORKLOAD not in ineligible
    return {"ineligible": _NO_CLUSTER} if is_exact else {}
