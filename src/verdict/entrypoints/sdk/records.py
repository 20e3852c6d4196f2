"""Redacting, committing and spooling the SDK's records.

The slow parts are imported on first use, so that `init` leaves them to its worker.
"""

import os
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from os import PathLike
from typing import TYPE_CHECKING

from verdict.adapters.prices import PriceTable
from verdict.adapters.spool.overflow import Overflow, overflow_folder
from verdict.adapters.sql.urls import is_postgres, sqlite_path
from verdict.domain.errors import InputError
from verdict.domain.ingest.records import Outcome, Prepared, Record
from verdict.entrypoints.services import Services

if TYPE_CHECKING:
    from verdict.domain.ingest.sanitize import Sanitizer
    from verdict.domain.redaction import RedactionPolicy, Redactor


@lru_cache(maxsize=1)
def shared_redactor(policy: "RedactionPolicy | None") -> "Redactor":
    """One redactor for the client and its storage, so that they share its memory of what was scanned."""
    from verdict.domain.redaction import Redactor

    return Redactor(policy) if policy else Redactor()


class RecordRules:
    """How records are redacted and priced. A storage shares its rules with the recorder that writes to it."""

    def __init__(self) -> None:
        self.set(None, PriceTable())

    def set(self, policy: "RedactionPolicy | None", prices: PriceTable) -> None:
        self.policy, self.prices = policy, prices
        self._sanitizer: Sanitizer | None = None

    @property
    def redactor(self) -> "Redactor":
        return shared_redactor(self.policy)

    def prepare(self, record: Record, tenant_id: str | None) -> Prepared:
        from verdict.app.ingest.records import prepare
        from verdict.domain.ingest.sanitize import Sanitizer

        # One for all calls, since it remembers the tools and tags that it has redacted.
        self._sanitizer = self._sanitizer or Sanitizer(self.redactor)
        return prepare(self._sanitizer, self.prices, record, tenant_id)

    async def commit(self, services: Services, records: Sequence[Prepared]) -> list[Outcome]:
        # The store prices a call that it merges from two parts, such as a background response.
        return await _commit(services.using(prices=self.prices), records)


async def _commit(services: Services, records: Sequence[Prepared]) -> list[Outcome]:
    from verdict.app.ingest.records import commit

    return await commit(services.ingest_repository.write, records)


def redaction_policy(mode: str, secret: str | None, rules: object) -> "RedactionPolicy":
    """The policy for these settings. `rules` are RedactionRules, or the path of a TOML file."""
    from verdict.adapters.toml_files import load_rules
    from verdict.domain.redaction import RedactionPolicy, RedactionRules

    if not isinstance(secret, str | None):
        raise InputError("redaction_secret must be text")
    if isinstance(rules, str | PathLike):
        rules = load_rules(str(rules))
    return RedactionPolicy(mode, secret, RedactionRules() if rules is None else rules)  # type: ignore[arg-type]


def overflow_builder(url: str) -> Callable[[], Overflow] | None:
    """Chooses the overflow's folder now, and lets each process build its own writer. A store in memory has none."""
    if is_postgres(url):
        from verdict.adapters.sql.drivers.postgres_url import identity

        return partial(Overflow, overflow_folder(identity(url)))
    path = sqlite_path(url)
    return partial(Overflow, overflow_folder(os.path.realpath(path.expanduser()))) if path else None


async def store_overflow(services: Services) -> None:
    """Stores what this user's applications left waiting, so that a deletion reaches it too."""
    if build := overflow_builder(services.database.url):
        await services.open()
        await build().deliver(partial(_commit, services))
