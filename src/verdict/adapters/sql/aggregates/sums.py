"""`UsageSums` as SQL: over the daily totals, and over the calls themselves. The two give the same answer."""

from verdict.adapters.sql.database import Row
from verdict.domain.aggregates import UsageSums

_SPLIT = "t.cached_input_tokens <= t.input_tokens"
# Each mirrors `_amounts` in writes.py.
_OF_CALLS = {
    "calls": "COUNT(*)",
    "ended_calls": "COUNT(t.provider_error)",
    "failed_calls": "SUM(t.provider_error)",
    "input_known_calls": "COUNT(t.input_tokens)",
    "output_known_calls": "COUNT(t.output_tokens)",
    "token_complete_calls": "COUNT(t.input_tokens + t.output_tokens)",
    "cached_input_tokens": f"SUM(CAST(t.cached_input_tokens AS DOUBLE PRECISION)) FILTER (WHERE {_SPLIT})",
    "uncached_input_tokens": (
        f"SUM(CAST(t.input_tokens - t.cached_input_tokens AS DOUBLE PRECISION)) FILTER (WHERE {_SPLIT})"
    ),
    "input_breakdown_known_calls": f"COUNT(*) FILTER (WHERE {_SPLIT})",
    "latency_known_calls": "COUNT(t.latency_ms)",
    "cost_known_calls": "COUNT(t.cost_usd)",
    "cost_estimated_calls": "COUNT(t.cost_usd) FILTER (WHERE t.cost_source IS NOT NULL)",
}
# Token sums can pass 2**63, where SQLite's integer sum fails. Doubles are exact up to 2**53.
_SUM = "SUM(CAST({} AS DOUBLE PRECISION))"
_KINDS = [type(zero) for zero in UsageSums.__struct_defaults__]

TOTAL_SUMS = ", ".join(map(_SUM.format, UsageSums.__struct_fields__))
CALL_SUMS = ", ".join(_OF_CALLS.get(name) or _SUM.format(f"t.{name}") for name in UsageSums.__struct_fields__)


def usage_sums(values: Row) -> UsageSums:
    return UsageSums(*(kind(value or 0) for kind, value in zip(_KINDS, values, strict=True)))
