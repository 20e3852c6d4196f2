"""Writing records inside a transaction that a test holds."""

from verdict.adapters.prices import PriceTable
from verdict.adapters.sql.ingest.records import RecordWriter
from verdict.adapters.sql.traces.rows import Texts


async def save_records(tx, tenant_id, records):
    return await RecordWriter(tx, tenant_id, Texts(tx.dialect, tenant_id), PriceTable()).save(records)
