"""Both ends of the way from a spool to a central store."""

from typing import TYPE_CHECKING

from verdict.adapters.spool.uploader import HttpUploader
from verdict.domain.ports.prices import Prices
from verdict.entrypoints.wiring.store import Store

if TYPE_CHECKING:
    from verdict.app.ingest.collector import Collector
    from verdict.domain.redaction import Redactor

__all__ = ["HttpUploader", "build_collector"]


def build_collector(store: Store, tenant_id: str, redactor: "Redactor", prices: Prices | None) -> "Collector":
    # A shipper, which runs on every host, needs none of these.
    from verdict.adapters.spool.files import decode_lines
    from verdict.adapters.sql.ingest import SqlReceipts
    from verdict.app.ingest.collector import Collector
    from verdict.entrypoints.wiring.ingest import build_ingest

    return Collector(tenant_id, decode_lines, build_ingest(store, redactor, prices), SqlReceipts(store))
