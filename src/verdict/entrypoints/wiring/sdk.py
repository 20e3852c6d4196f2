"""The parts of the SDK. Each is imported on first use, so that `init` leaves the slow ones to its worker."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from os import PathLike
from typing import TYPE_CHECKING

from verdict.domain.errors import InputError
from verdict.domain.ingest.records import Outcome, Prepared, Record
from verdict.entrypoints.wiring.store import Store

if TYPE_CHECKING:
    from verdict.adapters.sql.lookups import SqlLookups
    from verdict.adapters.sql.monitors import SqlLegacyDrift
    from verdict.adapters.sql.runs.repository import SqlRunReads
    from verdict.adapters.sql.scores.repository import SqlEvaluatorState
    from verdict.app.retention import Retention
    from verdict.domain.ports.prices import Prices
    from verdict.domain.redaction import RedactionPolicy, Redactor


@lru_cache(maxsize=1)
def build_redactor(policy: "RedactionPolicy | None") -> "Redactor":
    """The client and its storage share one, and so its memory of what was scanned."""
    from verdict.domain.redaction import Redactor

    return Redactor(policy) if policy else Redactor()


def build_preparer(
    redactor: "Redactor", prices: "Prices | None" = None
) -> Callable[[Record, str | None], Prepared]:
    from verdict.app.ingest.records import prepare
    from verdict.domain.ingest.sanitize import Sanitizer
    from verdict.entrypoints.wiring.prices import build_prices

    return partial(prepare, Sanitizer(redactor), prices or build_prices())


async def commit(store: Store, records: Sequence[Prepared]) -> list[Outcome]:
    from verdict.adapters.sql.ingest import SqlRecordWriter
    from verdict.app.ingest import records as ingest

    return await ingest.commit(SqlRecordWriter(store), records)


def build_policy(mode: str, secret: str | None, rules: object) -> "RedactionPolicy":
    """`rules` are RedactionRules, or the path of a TOML file."""
    from verdict.adapters.toml_files import load_rules
    from verdict.domain.redaction import RedactionPolicy, RedactionRules

    if not isinstance(secret, str | None):
        raise InputError("redaction_secret must be text")
    if isinstance(rules, str | PathLike):
        rules = load_rules(str(rules))
    return RedactionPolicy(mode, secret, RedactionRules() if rules is None else rules)  # type: ignore[arg-type]


def build_lookups(store: Store) -> "SqlLookups":
    from verdict.adapters.sql.lookups import SqlLookups

    return SqlLookups(store)


def build_run_reads(store: Store) -> "SqlRunReads":
    from verdict.adapters.sql.runs.repository import SqlRunReads

    return SqlRunReads(store)


def build_retention(store: Store) -> "Retention":
    from verdict.entrypoints.wiring import retention

    return retention.build_retention(store)


def build_legacy_drift(store: Store) -> "SqlLegacyDrift":
    from verdict.adapters.sql.monitors import SqlLegacyDrift

    return SqlLegacyDrift(store)


def build_evaluator_state(store: Store) -> "SqlEvaluatorState":
    from verdict.adapters.sql.scores.repository import SqlEvaluatorState

    return SqlEvaluatorState(store)
