"""What the translators share: a record that cannot be read costs only itself."""

from collections.abc import Callable
from typing import Any, TypeVar

from msgspec.structs import replace

from verdict.adapters.importers.telemetry.payloads import final_response, user_request
from verdict.adapters.values import BadRecordError, parsed
from verdict.domain.records import Skip
from verdict.domain.telemetry.observations import Kind, LoggedText, Observation, TelemetryItem

T = TypeVar("T")

# The span ID under which a source's record of a whole trace is known.
WHOLE_TRACE = "trace"


def attempt(translate: Callable[[T], Observation | LoggedText], record: T, location: str) -> TelemetryItem:
    try:
        return replace(translate(record), location=location)
    except BadRecordError as error:
        return Skip(location, error.reason, str(error))
    except RecursionError:
        return Skip(location, "invalid_record", "it is nested too deeply")


def with_work(seen: Observation, given: Any, returned: Any) -> Observation:
    """Adds what a span that is no call was given and gave back, if an agent run may show it."""
    if seen.kind is Kind.TOOL:
        return replace(seen, input=parsed(given), output=parsed(returned))
    if seen.kind is Kind.AGENT or seen.parent_id is None:
        return replace(seen, input=user_request(given), output=final_response(returned))
    return seen
