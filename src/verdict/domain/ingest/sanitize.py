"""Every record is checked, redacted and cut to size here, on its way to a store or a spool."""

import math
from datetime import datetime
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from verdict.domain.errors import InputError
from verdict.domain.ingest.records import Record
from verdict.domain.redaction import Redactor
from verdict.domain.redaction.policy import OVERSIZE
from verdict.domain.runs.model import MAX_TURN_TEXT_BYTES, AgentEvent, AgentRunBundle, AgentTurn
from verdict.domain.scores.model import Judgment
from verdict.domain.scores.score import MAX_COMMENT_CHARACTERS, Score, check_score
from verdict.domain.traces import messages
from verdict.domain.traces.model import (
    AGENT_RUN_TAG,
    MAX_AMOUNT,
    PROMPT_VERSION_TAG,
    SpanRecord,
    ToolCall,
    Trace,
    is_found_version,
    unlabelled,
)
from verdict.domain.values import as_utc, checked_id, json_text, stable_id

_MAX_LABEL_BYTES = 256
_MAX_TAGS = 256
_MAX_TAG_BYTES = 4096
_MAX_MESSAGES = 20_000
_MAX_DEFINITION_BYTES = 2 * 2**20
_REMEMBERED_DEFINITIONS = 32
_MAX_ERROR_BYTES = 65_536
_MAX_EVENT_VALUE_BYTES = 16_384
_MAX_DOCUMENTS = 200
_SHORT_CHARACTERS = 128

R = TypeVar("R", bound=Record)
S = TypeVar("S", bound=Struct)

# Fields are treated by name, whichever record they are in. Text in no set here is a short, redacted label.
_ROUTING = ("_id", "_fingerprint", "_hash")
_LONG_TEXT = {"prompt_redacted", "response_redacted", "user_request_redacted", "final_response_redacted"}
_PROSE = {"error", "reasoning"}
_SPAN_TEXT = {"input_redacted", "output_redacted", "text"}
_SIGNED = {"temperature", "score"}
_NAMED_CONTENT = ("text", "value")


class Sanitizer:
    """Makes a record safe to store. Sanitizing a record twice changes nothing more."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        # One source's records mostly carry the same labels and tags, and offer the same tools.
        self._short_text = lru_cache(1024)(self._scalar)
        self._short_texts = lru_cache(256)(lambda pairs: redactor.value(dict(pairs)))
        self._definitions: dict[bytes, bytes] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._redactor,)

    def sanitize(self, record: R, tenant_id: str) -> R:
        """A redacted copy for this tenant. Raises InputError for a record that cannot be kept."""
        checked_id("tenant_id", tenant_id)
        sanitized: Any
        match record:
            case Trace():
                sanitized = self._trace(unlabelled(record), tenant_id)
            case Judgment():
                sanitized = self._judgment(record, tenant_id)
            case Score():
                sanitized = self._score(record, tenant_id)
            case SpanRecord():
                sanitized = self._span(record, tenant_id)
            case AgentRunBundle():
                sanitized = self._bundle(record, tenant_id)
            case _:
                raise InputError(f"A {type(record).__name__} is not a record")
        return sanitized  # type: ignore[no-any-return]

    def _trace(self, trace: Trace, tenant_id: str) -> Trace:
        checked_id("trace_id", trace.trace_id)
        content: dict[str, Any] = {}
        if trace.raw_messages is not None:
            content = self._conversation(trace, trace.raw_messages)
        if trace.tool_calls and trace.response_redacted == "":
            content["response_redacted"] = None
        tags = self._tags(trace.tags)
        # A version that another store found is found again here.
        named = tags.get(PROMPT_VERSION_TAG) or self._scalar("prompt_version", trace.prompt_version)
        if isinstance(named, str):
            named = None if is_found_version(named) else _cut(named, _MAX_LABEL_BYTES) or None
        return self._scalars(
            trace,
            tenant_id=tenant_id,
            tags=tags,
            prompt_version=named,
            tool_definitions=self._definition(trace.tool_definitions, [OVERSIZE]),
            response_format=self._definition(trace.response_format, OVERSIZE),
            model_settings=self._definition(trace.model_settings, {"verdict.omitted": OVERSIZE}),
            tool_calls=tuple(map(self._tool_call, trace.tool_calls)),
            **content,
        )

    def _conversation(self, trace: Trace, raw: list[Any]) -> dict[str, Any]:
        if not isinstance(raw, list | tuple) or len(raw) > _MAX_MESSAGES:
            raise InputError(f"raw_messages must be a list of at most {_MAX_MESSAGES:,} messages")
        redacted = [self._redactor.message(message) for message in raw]
        content: dict[str, Any] = {"raw_messages": redacted}
        # The usual prompt is the messages' text again, which need not be scanned twice.
        if trace.prompt_redacted is None or trace.prompt_redacted == messages.prompt_text(raw):
            content["prompt_redacted"] = messages.prompt_text(redacted)
        if not trace.system_prompt_fingerprint:
            content["system_prompt_fingerprint"] = messages.system_prompt_fingerprint(redacted)
        return content

    def _span(self, span: SpanRecord, tenant_id: str) -> SpanRecord:
        checked_id("span_id", span.span_id)
        return self._scalars(
            span,
            tenant_id=tenant_id,
            attributes=self._mapping(span.attributes),
            documents=tuple(map(self._scalars, span.documents[:_MAX_DOCUMENTS])),
        )

    def _definition(self, value: Any, too_large: Any) -> Any:
        if not value:
            return None
        redact = self._redactor.definition
        try:
            given = msgspec.json.encode(value)
        except (TypeError, ValueError, OverflowError, RecursionError):
            given = msgspec.json.encode(redact(value))
        if len(given) > _MAX_DEFINITION_BYTES:
            return too_large
        if (kept := self._definitions.get(given)) is None:
            # The decoded copy shares no parts, which redaction would take for a cycle.
            copy = msgspec.json.decode(given)
            kept = msgspec.json.encode(list(map(redact, copy)) if isinstance(copy, list) else redact(copy))
            if len(self._definitions) >= _REMEMBERED_DEFINITIONS:
                self._definitions = {}
            self._definitions[given] = kept
        return msgspec.json.decode(kept)

    def _tool_call(self, call: ToolCall) -> ToolCall:
        return self._scalars(call, arguments=self._redactor.value(call.arguments))

    def _tags(self, tags: dict[str, str]) -> dict[str, str]:
        if len(tags) > _MAX_TAGS:
            raise InputError(f"A trace may have at most {_MAX_TAGS} tags")
        texts = {
            key: value if isinstance(value, str) else msgspec.json.encode(value).decode()
            for key, value in self._mapping(tags).items()
            if value is not None
        }
        kept = {_cut(key, _MAX_LABEL_BYTES): _cut(text, _MAX_TAG_BYTES) for key, text in texts.items()}
        if AGENT_RUN_TAG in kept:
            kept[AGENT_RUN_TAG] = checked_id(AGENT_RUN_TAG, tags[AGENT_RUN_TAG])
        return kept

    def _judgment(self, judgment: Judgment, tenant_id: str) -> Judgment:
        checked_id("judgment_id", judgment.judgment_id)
        return self._scalars(
            judgment,
            tenant_id=tenant_id,
            dimensions=[self._scalars(score) for score in judgment.dimensions],
            judge_models=[self._label(model) for model in judgment.judge_models],
            expected_dimensions=[self._label(name) for name in judgment.expected_dimensions],
            evaluator_config=self._mapping(judgment.evaluator_config),
        )

    def _score(self, score: Score, tenant_id: str) -> Score:
        check_score(score)
        redact = self._redactor.text
        source = redact(score.source)
        if source != score.source:
            # Two people whose addresses are redacted alike must not replace each other's scores.
            source = f"{source[:80]} {stable_id(score.source)[:4]}"
        if not isinstance(score.created_at, datetime):
            raise InputError("created_at must be a time")
        return replace(
            score,
            name=redact(score.name.strip()),
            value=redact(score.value.strip()) if isinstance(score.value, str) else score.value,
            source=source,
            comment=redact(score.comment)[:MAX_COMMENT_CHARACTERS] if score.comment else None,
            created_at=_instant("created_at", score.created_at),
            tenant_id=tenant_id,
        )

    def _bundle(self, bundle: AgentRunBundle, tenant_id: str) -> AgentRunBundle:
        run_id = checked_id("run_id", bundle.run.run_id)
        if any(turn.run_id != run_id for turn in bundle.turns):
            raise InputError("Every turn of a run must carry that run's run_id")
        if bundle.session.source_session_id != bundle.run.source_session_id:
            raise InputError("A run and its session must carry the same source_session_id")
        return AgentRunBundle(
            session=self._scalars(bundle.session, tenant_id=tenant_id),
            run=self._scalars(bundle.run, tenant_id=tenant_id),
            turns=tuple(map(self._turn, bundle.turns)),
            events=tuple(map(self._event, bundle.events)),
        )

    def _turn(self, turn: AgentTurn) -> AgentTurn:
        turn = self._scalars(turn)
        request, response = turn.user_request_redacted, turn.final_response_redacted
        short_request = request and _cut(request, MAX_TURN_TEXT_BYTES)
        short_response = response and _cut(response, MAX_TURN_TEXT_BYTES)
        return replace(
            turn,
            user_request_redacted=short_request,
            final_response_redacted=short_response,
            request_truncated=turn.request_truncated or short_request != request,
            response_truncated=turn.response_truncated or short_response != response,
        )

    def _event(self, event: AgentEvent) -> AgentEvent:
        attributes = self._mapping(event.attributes, of_event=True)
        name = attributes.get("name")
        if isinstance(name, str) and self._redactor.is_secret_name(name):
            for key in attributes.keys() & _NAMED_CONTENT:
                (attributes[key],) = self._mapping({name: attributes[key]}).values()
        return self._scalars(event, attributes={key: _bounded(value) for key, value in attributes.items()})

    def _mapping(self, mapping: dict[str, Any], of_event: bool = False) -> dict[str, Any]:
        if not isinstance(mapping, dict):
            raise InputError(f"Tags and attributes must be a mapping, not {type(mapping).__name__}")
        if not mapping:
            return {}
        if not of_event and len(mapping) <= _MAX_TAGS and all(map(_is_short, (*mapping, *mapping.values()))):
            return dict(self._short_texts(tuple(mapping.items())))
        redacted = (self._redactor.event_value if of_event else self._redactor.value)(mapping)
        return redacted if isinstance(redacted, dict) else {"verdict.omitted": redacted}

    def _as_structure(self, text: str) -> str:
        """Redacts a JSON text as a structure, which finds its media, its named pairs and its escaped secrets."""
        if not text.startswith(("{", "[")):
            return text
        try:
            value = msgspec.json.decode(text)
        except (ValueError, RecursionError):
            return text
        redacted = self._redactor.message(value)
        return text if redacted == value else json_text(redacted)

    def _label(self, text: str) -> str:
        return _cut(self._redactor.text(text), _MAX_LABEL_BYTES)

    def _scalars(self, record: S, **ready: Any) -> S:
        """The record with `ready` as given, every other field made safe, and all of their types checked."""
        for name, value in zip(record.__struct_fields__, astuple(record), strict=True):
            if value is not None and name not in ready:
                is_short = isinstance(value, str) and len(value) <= _SHORT_CHARACTERS
                ready[name] = self._short_text(name, value) if is_short else self._scalar(name, value)
        try:
            return msgspec.convert(ready, type(record))
        except msgspec.ValidationError as error:
            raise InputError(f"Invalid {type(record).__name__}: {error}") from None

    def _scalar(self, name: str, value: Any) -> Any:
        if isinstance(value, str):
            if name in _LONG_TEXT:
                return self._redactor.text(value)
            if name in _PROSE:
                return _cut(self._redactor.text(value), _MAX_ERROR_BYTES)
            if name in _SPAN_TEXT:
                return _bounded(self._redactor.text(self._as_structure(value)))
            if name.endswith(_ROUTING):
                return value and checked_id(name, value)
            return self._label(value)
        if isinstance(value, datetime):
            return _instant(name, value)
        if isinstance(value, int | float):
            return _amount(name, value)
        return value


def _is_short(value: object) -> bool:
    return type(value) is str and len(value) <= _SHORT_CHARACTERS


def _instant(name: str, value: datetime) -> datetime:
    try:
        return as_utc(value)
    except OverflowError:
        raise InputError(f"{name} is outside the years 1 to 9999") from None


def _amount(name: str, value: float) -> float | None:
    if isinstance(value, float) and math.isnan(value):
        return None
    lowest = -MAX_AMOUNT if name in _SIGNED else 0
    if not lowest <= value <= MAX_AMOUNT:
        raise InputError(f"{name} must be between {lowest:,} and {MAX_AMOUNT:,}")
    return value


def _bounded(value: Any) -> Any:
    if isinstance(value, str):
        short = _cut(value, _MAX_EVENT_VALUE_BYTES)
        return value if short == value else _cut(value, _MAX_EVENT_VALUE_BYTES - len(OVERSIZE)) + OVERSIZE
    return value if len(msgspec.json.encode(value)) <= _MAX_EVENT_VALUE_BYTES else OVERSIZE


def _cut(text: str, limit: int) -> str:
    return text if len(text) * 4 <= limit else text.encode()[:limit].decode(errors="ignore")
