"""Phoenix: its spans and annotations in REST replies and saved dataframes, and the API that lists them."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from verdict.adapters.importers.calls import attempt
from verdict.adapters.importers.otlp.dialects import observe
from verdict.adapters.importers.otlp.spans import read_span
from verdict.adapters.importers.scores import number_or_label, source_name, vendor_score
from verdict.adapters.importers.table.cells import structure
from verdict.adapters.importers.vendors.api import (
    ApiClient,
    ApiPage,
    RefusedError,
    VendorApi,
    by_cursor,
    key,
    page_with,
)
from verdict.adapters.values import Fields, first, hex_id, identifier, mapping, objects, text
from verdict.domain.ingest.formats import VendorQuery
from verdict.domain.ingest.spans.model import Observation, TelemetryItem
from verdict.domain.values import iso

_COLUMN = "attributes."
_KIND = "openinference.span.kind"
# In CSV these hold what the application wrote. Any other cell in brackets is a list or an object.
_TEXT_COLUMNS = ("input.value", "output.value", "llm.invocation_parameters")

_MAX_PAGE = 1000
# The IDs travel in the address, which proxies limit.
_IDS_AT_ONCE = 100


def recognises(record: Fields) -> bool:
    is_span = "context.span_id" in record or ("span_kind" in record and "context" in record)
    return is_span or "annotator_kind" in record


def translate(record: Fields, location: str) -> Iterator[TelemetryItem]:
    if "annotator_kind" in record:
        yield _annotation(record, location)
    if "annotator_kind" not in record or "span_kind" in record:
        yield attempt(_span, record, location)


class PhoenixApi(VendorApi):
    """Pages through a Phoenix project's spans."""

    def __init__(self, query: VendorQuery) -> None:
        self.base_url = query.base_url
        token = key("PHOENIX_API_KEY")
        self.secrets = [token] if token else []
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._path = f"/v1/projects/{quote(query.project or '', safe='')}"
        self._params = {
            "start_time": iso(query.start),
            "end_time": iso(query.end),
            "limit": min(query.page_size, _MAX_PAGE),
        }

    def page(self, client: ApiClient, place: Any) -> ApiPage:
        reply = client.fetch(f"{self._path}/spans", page_with("data"), self._params | {"cursor": place})
        return ApiPage(reply["data"], reply.get("next_cursor") or None)

    def scores(self, client: ApiClient, page: ApiPage) -> Iterator[list[Any]]:
        spans = [read_span(each) for each in objects(page.records)]
        for kind, named in (
            ("span", {span.span_id for span in spans}),
            ("trace", {span.trace_id for span in spans}),
            ("session", {identifier(_flat(span.attributes).get("session.id")) for span in spans}),
        ):
            ids = sorted(filter(None, named))
            for start in range(0, len(ids), _IDS_AT_ONCE):
                some = ids[start : start + _IDS_AT_ONCE]
                yield from by_cursor(partial(self._annotations, client, kind, some))

    def _annotations(
        self, client: ApiClient, kind: str, ids: list[str], cursor: Any
    ) -> tuple[list[Any], Any]:
        params = {f"{kind}_ids": ids, "limit": _MAX_PAGE, "cursor": cursor}
        try:
            reply = client.fetch(f"{self._path}/{kind}_annotations", page_with("data"), params)
        except RefusedError as error:
            # Older servers annotate only spans, and a session that the project lacks is answered alike.
            if error.status == 404 and kind != "span":
                return [], None
            raise
        return reply["data"], reply.get("next_cursor")


def _annotation(fields: Fields, location: str) -> TelemetryItem:
    """Reads an annotation as a score. A dataframe spreads its result over columns, perhaps beside a span's."""
    result = mapping(fields.get("result")) or {
        name.removeprefix("result."): each for name, each in fields.items()
    }
    author = text(fields.get("identifier")) or fields.get("user_id")
    return vendor_score(
        location,
        first(fields, "annotation_name", "name"),
        number_or_label(result.get("score"), result.get("label")),
        source_name("phoenix", fields.get("annotator_kind"), author),
        span_id=hex_id(first(fields, "span_id", "context.span_id")),
        request_id=hex_id(fields.get("trace_id")),
        session_id=identifier(fields.get("session_id")),
        comment=result.get("explanation"),
        time=fields.get("created_at"),
    )


def _span(record: Fields) -> Observation:
    span = read_span(_from_dataframe(record) if "context.span_id" in record else record)
    kind = text(record.get("span_kind"))
    marked = {_KIND: kind} if kind not in (None, "UNKNOWN") else {}
    return observe(replace(span, attributes={**marked, **_flat(span.attributes)}), "phoenix")


def _from_dataframe(row: Fields) -> dict[str, Any]:
    attributes = {
        name: value if name in _TEXT_COLUMNS else structure(value)
        for column, value in row.items()
        if column.startswith(_COLUMN) and (name := column.removeprefix(_COLUMN))
    }
    ids = {name: row.get(f"context.{name}") for name in ("span_id", "trace_id")}
    return {**row, **ids, "attributes": attributes, "events": structure(row.get("events"))}


def _flat(attributes: Fields, prefix: str = "") -> dict[str, Any]:
    """Undoes the nesting that Phoenix gives attributes. Parquet fills what is absent with null or NaN."""
    flat: dict[str, Any] = {}
    for name, value in attributes.items():
        key = f"{prefix}{name}"
        if isinstance(value, list) and value and isinstance(value[0], dict) and not key.startswith("gen_ai."):
            value = dict(enumerate(value))
        if isinstance(value, dict) and key not in _TEXT_COLUMNS:
            flat |= _flat(value, f"{key}.")
        elif value is not None and not (isinstance(value, float) and math.isnan(value)):
            flat[key] = value
    return flat
