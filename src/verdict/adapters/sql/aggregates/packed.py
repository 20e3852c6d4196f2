"""What is stored of an hour's calls: a monitor's sums, the usage of each stratum, and each call's numbers."""

from collections.abc import Iterator, Sequence

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from verdict.adapters.sql.aggregates.writes import HOUR_MICROS
from verdict.adapters.sql.database import Row
from verdict.adapters.sql.monitors import pack
from verdict.domain.aggregates import UsageSums
from verdict.domain.drift.frame import (
    Floats,
    Ints,
    LabelColumn,
    Mask,
    MetricFrame,
    MetricFrameBuilder,
    combinations,
)
from verdict.domain.drift.model import FACT_COLUMNS, TRACE_METRICS
from verdict.domain.drift.rollups import HOUR, Rollups, roll_up
from verdict.domain.drift.tags import TagCensus, step_stratum
from verdict.domain.traces.filters import TAG_PREFIX, Term

# What `Batch.of` takes of a call `t`, between its facts and its labels. A frame would round them.
AMOUNTS = (
    *("t.provider_error", "t.input_tokens", "t.output_tokens", "t.cached_input_tokens"),
    *("t.latency_ms", "t.cost_usd", "CASE WHEN t.cost_source IS NOT NULL THEN 1 END"),
)
TAGS_DECODER = msgspec.json.Decoder(dict[str, str])

_TAGS = "tags"
# More steps than this in an hour are named after IDs, and their usage would be as long as the calls.
_MOST_STEPS = 250


class HourUsage(Struct, frozen=True):
    """One position for each stratum. The rows of `sums` are the fields of UsageSums."""

    labels: dict[str, LabelColumn]
    sums: Floats

    def label(self, field: str) -> LabelColumn:
        """A tag is missing if none of the hour's calls has it."""
        return self.labels.get(field) or LabelColumn(np.zeros(self.sums.shape[1], np.int32), (None,))

    def matching(self, terms: Sequence[Term]) -> Mask:
        found = np.ones(self.sums.shape[1], bool)
        for term in terms:
            labels, wanted = self.label(term.field), term.operator == "="
            found &= np.array([(value in term.values) == wanted for value in labels.values])[labels.codes]
        return found


class HourCalls(Struct, frozen=True):
    """A frame in order of time. `strata` are positions in the hour's usage."""

    strata: NDArray[np.int32]
    keys: Ints
    columns: Floats

    def frame(self, usage: HourUsage, matching: Mask, labels: Sequence[str]) -> MetricFrame:
        calls = slice(None) if matching.all() else np.flatnonzero(matching[self.strata])
        (rows, started_at, units), strata = self.keys[:, calls], self.strata[calls].astype(np.intp)
        columns = dict(zip(FACT_COLUMNS, self.columns[:, calls], strict=True))
        return MetricFrame(
            rows, started_at, units, columns, {field: usage.label(field).take(strata) for field in labels}
        )


class Batch(Struct, frozen=True):
    """Every call of some hours, in order of time. The rows of `amounts` are AMOUNTS."""

    facts: MetricFrame
    amounts: Floats

    @classmethod
    def of(cls, rows: Sequence[Row], fields: Sequence[str], census: TagCensus) -> "Batch":
        """A row has a frame's numbers, AMOUNTS, the fields and the tags. The census takes in the tags."""
        numbers = 3 + len(FACT_COLUMNS)
        end = numbers + len(AMOUNTS)
        builder = MetricFrameBuilder(FACT_COLUMNS, [*fields, _TAGS])
        facts = builder.add([row[:numbers] + row[end:] for row in map(tuple, rows)]).build()
        labels = dict(facts.labels)
        texts = labels.pop(_TAGS)
        tags = [TAGS_DECODER.decode(text or "{}") for text in texts.values]
        for key in census.observe(tags):
            labels[TAG_PREFIX + key] = LabelColumn.of(each.get(key) for each in tags).take(texts.codes)
        return cls(replace(facts, labels=labels), np.array([row[numbers:end] for row in rows], float).T)

    def rollups(self) -> Rollups:
        labels = {**self.facts.labels, "step": self.facts.labels["step"].mapped(step_stratum)}
        return roll_up(replace(self.facts, labels=labels), TRACE_METRICS)

    def packed(self, census: TagCensus) -> Iterator[tuple[int, tuple[bytes, bytes | None, bytes | None]]]:
        """Each hour with its stored `sums`, `usage` and `calls`, without the tags that were given up since."""
        fields = counting(list(self.facts.labels), census)
        facts = replace(self.facts, labels={field: self.facts.labels[field] for field in fields})
        rollups, amounts = replace(self, facts=facts).rollups(), _usage(*self.amounts)
        kinds = combinations(facts.labels.values(), len(facts))
        keys = np.array([facts.rows, facts.started_at, facts.units])
        columns = np.array([facts.columns[name] for name in FACT_COLUMNS])
        hours, starts = np.unique(facts.started_at // HOUR_MICROS, return_index=True)
        for hour, start, end in zip(hours.tolist(), starts, [*starts[1:], len(facts)], strict=True):
            sums = pack(rollups.between(hour * HOUR, (hour + 1) * HOUR))
            _, examples, strata = np.unique(kinds[start:end], return_index=True, return_inverse=True)
            # An hour holds only its own values, so that none outlives the erasure of its calls.
            labels = {
                field: LabelColumn.of(each.values[code] for code in each.codes[start + examples].tolist())
                for field, each in facts.labels.items()
            }
            if len(labels["step"].values) > _MOST_STEPS:
                yield hour, (sums, None, None)
                continue
            usage = HourUsage(labels, np.array([np.bincount(strata, row) for row in amounts[:, start:end]]))
            calls = HourCalls(strata.astype(np.int32), keys[:, start:end], columns[:, start:end])
            yield hour, (sums, pack(usage), pack(calls))


def is_tag(field: str) -> bool:
    return field.startswith(TAG_PREFIX)


def counting(fields: Sequence[str], census: TagCensus) -> list[str]:
    """The fields without the tags that do not divide the traffic."""
    return [field for field in fields if not is_tag(field) or census.divides(field.removeprefix(TAG_PREFIX))]


def _usage(
    failed: Floats,
    sent: Floats,
    written: Floats,
    cached: Floats,
    latency: Floats,
    cost: Floats,
    priced: Floats,
) -> Floats:
    """What each call adds to each field of UsageSums. It mirrors `_amounts` in writes.py."""
    split = cached <= sent
    amounts = {
        "calls": np.ones(len(failed)),
        "ended_calls": ~np.isnan(failed),
        "failed_calls": failed,
        "input_tokens": sent,
        "input_known_calls": ~np.isnan(sent),
        "output_tokens": written,
        "output_known_calls": ~np.isnan(written),
        "token_complete_calls": ~np.isnan(sent + written),
        "cached_input_tokens": cached * split,
        "uncached_input_tokens": (sent - cached) * split,
        "input_breakdown_known_calls": split,
        "latency_ms": latency,
        "latency_known_calls": ~np.isnan(latency),
        "cost_usd": cost,
        "cost_known_calls": ~np.isnan(cost),
        "cost_estimated_calls": ~np.isnan(cost + priced),
    }
    table = np.array([amounts[name] for name in UsageSums.__struct_fields__], float)
    return np.where(np.isnan(table), 0.0, table)
