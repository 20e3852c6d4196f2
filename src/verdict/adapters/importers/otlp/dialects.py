"""Reading a span in any dialect, that is, any instrumentation library's names for its attributes.

A span may mix dialects, so each field lists its names in order.
"""

from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from verdict.adapters.importers.attributes import own_attributes
from verdict.adapters.importers.calls import call_of, with_work
from verdict.adapters.importers.otlp.content import RAW_INPUTS, RAW_OUTPUTS, reply_in, request_of
from verdict.adapters.importers.otlp.settings import settings_in, version_in
from verdict.adapters.importers.otlp.spans import OtlpEvent, OtlpSpan
from verdict.adapters.importers.vendors.langsmith import langsmith_result
from verdict.adapters.providers.translator import Reply
from verdict.adapters.providers.usage import TokenUsage, bucket_usage, inclusive_usage, provider_usage
from verdict.adapters.values import (
    Fields,
    count,
    decoded,
    error_text,
    first,
    identifier,
    mapping,
    milliseconds_between,
    moment,
    nested,
    number,
    parsed,
    required_id,
    scaled,
    start_time,
    text,
    user_hash,
    words,
)
from verdict.domain.ingest.spans.model import Half, Observation, SpanKind
from verdict.domain.traces.model import Operation, Trace

SpanRole = Operation | SpanKind

_CHAT, _EMBEDDINGS = Operation.CHAT, Operation.EMBEDDINGS
_AGENT_AND_TOOL: dict[str, SpanRole] = {"agent": SpanKind.AGENT, "tool": SpanKind.TOOL}
_CHAT_NAMES = words("""
    chat generate_content generate_content_stream completion acompletion responses aresponses chat_completion
    chat_completions chat.completion chat.completions chat.streaming_completions generate_text stream_text
    generate_object stream_object
""")
_TEXT_NAMES = words("""
    text_completion atext_completion text_completions text.completion text.completions
    text.streaming_completions
""")

# The first marker that a span has decides. A value that is not listed makes it a plain step.
_MARKERS: dict[str, dict[str, SpanRole]] = {
    "openinference.span.kind": {"llm": _CHAT, "embedding": _EMBEDDINGS, **_AGENT_AND_TOOL},
    "ai.operationId": {
        **dict.fromkeys(("dogenerate", "dostream"), _CHAT),
        **dict.fromkeys(("generatetext", "streamtext", "generateobject", "streamobject"), SpanKind.AGENT),
        "doembed": _EMBEDDINGS,
        "toolcall": SpanKind.TOOL,
    },
    "langfuse.observation.type": {"generation": _CHAT, "embedding": _EMBEDDINGS, **_AGENT_AND_TOOL},
    "mlflow.spanType": {"chat_model": _CHAT, "llm": _CHAT, "embedding": _EMBEDDINGS, **_AGENT_AND_TOOL},
    # LangSmith also gives a prompt template the operation `chat`.
    "langsmith.span.kind": {"llm": _CHAT, "embedding": _EMBEDDINGS, "tool": SpanKind.TOOL},
    "traceloop.span.kind": _AGENT_AND_TOOL,
    "gen_ai.operation.name": {
        **dict.fromkeys(_CHAT_NAMES, _CHAT),
        **dict.fromkeys(_TEXT_NAMES, Operation.TEXT_COMPLETION),
        **dict.fromkeys(("embeddings", "embedding", "aembedding", "embed", "embed_many"), _EMBEDDINGS),
        "invoke_agent": SpanKind.AGENT,
        "execute_tool": SpanKind.TOOL,
    },
    # OpenLLMetry called Anthropic's chat a completion.
    "llm.request.type": {"chat": _CHAT, "completion": _CHAT, "acompletion": _CHAT, "embedding": _EMBEDDINGS},
}

_SESSION = words("""
    gen_ai.conversation.id session.id langfuse.session.id mlflow.trace.session langsmith.metadata.session_id
    langsmith.metadata.thread_id langsmith.metadata.conversation_id
    traceloop.association.properties.session_id traceloop.association.properties.conversation_id
    traceloop.association.properties.thread_id ai.telemetry.metadata.sessionId
    ai.telemetry.metadata.session_id ai.telemetry.metadata.conversationId ai.telemetry.metadata.threadId
""")
_USER = words("""
    user.id langfuse.user.id enduser.id traceloop.association.properties.user_id ai.telemetry.metadata.userId
    ai.telemetry.metadata.user_id langsmith.metadata.user_id mlflow.trace.user gen_ai.request.user user_id
""")
_ENVIRONMENT = ("deployment.environment.name", "deployment.environment", "langfuse.environment")
_RELEASE = ("langfuse.release", "service.version")

_AGENT_NAME = ("gen_ai.agent.name", "agent.name", "traceloop.entity.name", "ai.telemetry.functionId")
_STEP_NAME = ("traceloop.entity.name",)
_RETRIEVAL = ("retriever", "retrieval")
_QUERY = ("gen_ai.retrieval.query.text", "reranker.query")
_AGENT_INPUT = (
    *RAW_INPUTS,
    "traceloop.entity.input",
    "gen_ai.input.messages",
    "pydantic_ai.all_messages",
    "ai.prompt",
    "gen_ai.prompt",
)
_AGENT_OUTPUT = (
    *RAW_OUTPUTS,
    "traceloop.entity.output",
    "final_result",
    "gen_ai.output.messages",
    "ai.response.text",
    "gen_ai.completion",
)
_TOOL_NAME = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
_TOOL_INPUT = (
    "gen_ai.tool.call.arguments",
    "ai.toolCall.args",
    "traceloop.entity.input",
    *RAW_INPUTS,
    "tool_arguments",
    "gen_ai.prompt",
)
_TOOL_OUTPUT = (
    "gen_ai.tool.call.result",
    "ai.toolCall.result",
    "traceloop.entity.output",
    *RAW_OUTPUTS,
    "tool_response",
    "gen_ai.completion",
)
_ENCODED_TEXTS = ("gen_ai.tool.call.result", "traceloop.entity.output", "ai.toolCall.result")

_INPUT_TOKENS = words("""
    gen_ai.usage.input_tokens gen_ai.usage.prompt_tokens llm.token_count.prompt ai.usage.inputTokens
    ai.usage.promptTokens ai.usage.tokens gen_ai.response.prompt_tokens llm.usage.prompt_tokens input_tokens
    prompt_tokens
""")
_OUTPUT_TOKENS = words("""
    gen_ai.usage.output_tokens gen_ai.usage.completion_tokens llm.token_count.completion ai.usage.outputTokens
    ai.usage.completionTokens gen_ai.response.completion_tokens llm.usage.completion_tokens output_tokens
    completion_tokens
""")
_CACHED_TOKENS = words("""
    gen_ai.usage.cache_read.input_tokens gen_ai.usage.cache_read_input_tokens
    gen_ai.usage.details.cache_read_tokens llm.token_count.prompt_details.cache_read
    ai.usage.inputTokenDetails.cacheReadTokens ai.usage.cachedInputTokens gen_ai.usage.cached_input_tokens
    gen_ai.usage.cached_tokens gen_ai.usage.cache_read_tokens gen_ai.usage.input_tokens.cached
    cache_read_tokens cache_read_input_tokens cached_input_tokens cached_tokens
""")
_WRITTEN_TOKENS = words("""
    gen_ai.usage.cache_write.input_tokens gen_ai.usage.cache_creation.input_tokens
    gen_ai.usage.cache_creation_input_tokens gen_ai.usage.details.cache_write_tokens
    llm.token_count.prompt_details.cache_write ai.usage.inputTokenDetails.cacheWriteTokens
    gen_ai.usage.cache_write_input_tokens gen_ai.usage.cache_write_tokens gen_ai.usage.cache_creation_tokens
    gen_ai.usage.input_tokens.cache_write cache_creation_tokens cache_creation_input_tokens cache_write_tokens
    cache_write_input_tokens
""")
_REASONING_TOKENS = words("""
    gen_ai.usage.reasoning.output_tokens gen_ai.usage.reasoning_tokens ai.usage.reasoningTokens
    llm.token_count.completion_details.reasoning ai.usage.outputTokenDetails.reasoningTokens
    gen_ai.usage.reasoning_output_tokens gen_ai.usage.output_tokens.reasoning reasoning_tokens
""")
_REQUEST_MODEL = ("gen_ai.request.model", "llm.request.model_name", "ai.model.id", "model")
_RESPONSE_MODEL = ("gen_ai.response.model", "llm.response.model_name", "ai.response.model")
_MODEL = ("llm.model_name", "embedding.model_name", "langfuse.observation.model.name", "mlflow.llm.model")
_PROVIDER = ("gen_ai.provider.name", "llm.provider", "gen_ai.system", "llm.system", "mlflow.llm.provider")
_FINISH_REASON = (
    "llm.finish_reason",
    "ai.response.finishReason",
    "anthropic.message.stop_reason",
    "langfuse.observation.metadata.finish_reason",
)
_COST = (
    "operation.cost",
    "gen_ai.cost.total_cost",
    "litellm.cost.total",
    "llm.cost.total",
    "gen_ai.usage.cost",
)
_FIRST_CHUNK_SECONDS = ("gen_ai.response.time_to_first_chunk", "gen_ai.client.operation.time_to_first_chunk")
_LOGFIRE_SCOPES = ("logfire.openai", "logfire.anthropic")
_MAX_STREAM_SECONDS = 86_400


def meaning_of(attributes: Fields) -> SpanRole:
    """The operation of a call, or the kind of any other span.

    Only an explicit marker decides, since spans that merely wrap a call have models and tokens too.
    """
    for marker, meanings in _MARKERS.items():
        if value := text(attributes.get(marker)):
            name = value.strip('"').lower()
            return meanings.get(name) or meanings.get(name.rpartition(".")[2], SpanKind.STEP)
    is_older_chat = attributes.get("gen_ai.system") and attributes.get("gen_ai.request.model")
    return _CHAT if is_older_chat else SpanKind.STEP


def observe(span: OtlpSpan, source: str = "otlp") -> Observation:
    """Reads a span as an observation. Raises BadRecordError for one without IDs or a start time."""
    attributes = span.attributes
    if "mlflow.spanType" in attributes or "mlflow.traceRequestId" in attributes:
        attributes = {name: _mlflow_value(name, value) for name, value in attributes.items()}
    if "langsmith.span.kind" in attributes and "gen_ai.completion" in attributes:
        attributes = {**attributes, "gen_ai.completion": langsmith_result(attributes["gen_ai.completion"])}
    meaning = meaning_of(attributes)
    seen = Observation(
        source=source,
        kind=meaning if isinstance(meaning, SpanKind) else SpanKind.CALL,
        trace_id=required_id(span.trace_id),
        span_id=required_id(span.span_id),
        parent_id=span.parent_id,
        name=span.name,
        producer=span.scope or span.name,
        started_at=start_time(span.start),
        ended_at=moment(span.end),
        error=_error(span, attributes) if _says_it_failed(span, attributes) else None,
        session_id=identifier(first(attributes, *_SESSION)),
        default_session_id=identifier(first(span.resource, *_SESSION)),
        user_id_hash=user_hash(first(attributes, *_USER)),
        service_name=text(span.resource.get("service.name")),
        environment=text(first(attributes, *_ENVIRONMENT) or first(span.resource, *_ENVIRONMENT)),
        release=identifier(first(attributes, *_RELEASE) or first(span.resource, *_RELEASE)),
        tags=own_attributes(attributes, of_call=isinstance(meaning, Operation)),
    )
    if isinstance(meaning, Operation):
        return _as_call(seen, span, attributes, meaning)
    if meaning is SpanKind.TOOL:
        return replace(
            seen,
            name=text(first(attributes, *_TOOL_NAME)) or span.name,
            input=parsed(first(attributes, *_TOOL_INPUT)),
            output=parsed(_output(attributes, _TOOL_OUTPUT)),
            tool_call_id=identifier(first(attributes, "gen_ai.tool.call.id", "ai.toolCall.id", "tool.id")),
        )
    # An agent's name is also copied onto the spans below it.
    names = _AGENT_NAME if meaning is SpanKind.AGENT or span.parent_id is None else _STEP_NAME
    documents = nested(attributes, "retrieval.documents.") or first(attributes, "gen_ai.retrieval.documents")
    scope = span.scope or ""
    is_round = attributes.get("gen_ai.operation.name") == "agent_step" or (
        span.name == "turn" and scope.endswith("openai_agents")
    )
    # LlamaIndex marks a retriever's inner method too, whose output only describes objects.
    is_marked = not scope.endswith("llama_index") and any(
        str(attributes.get(each)).lower() in _RETRIEVAL for each in _MARKERS
    )
    return with_work(
        replace(seen, name=text(first(attributes, *names)) or span.name, is_round=is_round),
        first(attributes, *_AGENT_INPUT, *_QUERY),
        documents or _output(attributes, _AGENT_OUTPUT),
        retrieves=bool(documents) or is_marked,
    )


def described_call(
    attributes: Fields, events: list[OtlpEvent], reply: Reply, operation: Operation, failed: bool
) -> Trace:
    vercel_provider = text(attributes.get("ai.model.provider"))
    costs = mapping(first(attributes, "langfuse.observation.cost_details", "mlflow.llm.cost"))
    return call_of(
        request_of(attributes, events),
        reply,
        failed=failed,
        operation=operation,
        provider=vercel_provider.partition(".")[0] if vercel_provider else first(attributes, *_PROVIDER),
        request_model=first(attributes, *_REQUEST_MODEL),
        response_model=first(attributes, *_RESPONSE_MODEL),
        model=first(attributes, *_MODEL),
        settings=settings_in(attributes),
        version=version_in(attributes),
        usage=_usage(attributes),
        # LiteLLM writes 0 when it has no cost, so a 0 here is not taken for a free call.
        cost_usd=first(attributes, *_COST) or first(costs, "total", "total_cost"),
        finish_reason=_finish_reason(attributes),
        response_id=first(attributes, "gen_ai.response.id", "ai.response.id"),
        first_token_ms=scaled(first(attributes, *_FIRST_CHUNK_SECONDS), 1000)
        or number(attributes.get("ai.response.msToFirstChunk")),
    )


def _as_call(seen: Observation, span: OtlpSpan, attributes: Fields, operation: Operation) -> Observation:
    reply = reply_in(attributes, span.events)
    error = seen.error
    if error is None and not (reply.text or reply.tool_calls) and _exception(span) is not None:
        error = _error(span, attributes)
    call = described_call(attributes, span.events, reply, operation, failed=error is not None)
    if first_token_at := moment(attributes.get("langfuse.observation.completion_start_time")):
        call = replace(call, time_to_first_token_ms=milliseconds_between(seen.started_at, first_token_at))
    if of_process := own_attributes(span.resource):
        call = replace(call, tags=of_process | call.tags)
    half, started_at = _stream_half(seen, span, call, error)
    return replace(seen, call=call, error=error, half=half, started_at=started_at)


def _stream_half(
    seen: Observation, span: OtlpSpan, call: Trace, error: str | None
) -> tuple[Half | None, datetime]:
    """The response of a Logfire stream is logged at its end, with how long it took."""
    if span.attributes.get("logfire.span_type") == "log":
        duration = number(span.attributes.get("duration"), _MAX_STREAM_SECONDS) or 0
        return Half.RESPONSE, seen.started_at - timedelta(seconds=duration)
    is_logfire = span.scope in _LOGFIRE_SCOPES or (span.scope is None and "logfire.msg" in span.attributes)
    has_outcome = error or call.response_id or call.input_tokens or call.response_redacted or call.tool_calls
    return Half.REQUEST if is_logfire and not has_outcome else None, seen.started_at


def _finish_reason(attributes: Fields) -> Any:
    """The finish reason. Some producers write the list of reasons, or a single one, as JSON."""
    reasons = decoded(attributes.get("gen_ai.response.finish_reasons"))
    reason = reasons[0] if isinstance(reasons, list) and reasons else reasons
    return reason or decoded(first(attributes, *_FINISH_REASON))


def _usage(attributes: Fields) -> TokenUsage:
    names = _INPUT_TOKENS, _OUTPUT_TOKENS, _CACHED_TOKENS, _WRITTEN_TOKENS, _REASONING_TOKENS
    sent, made, cached, written, reasoning = (count(first(attributes, *each)) for each in names)
    usage = TokenUsage(sent, made, cached, written, reasoning)
    if "ai.operationId" in attributes:
        return _vercel_usage(usage, attributes)
    is_anthropic = "anthropic" in str(first(attributes, *_PROVIDER)).lower()
    if is_anthropic and next((name for name in _INPUT_TOKENS if name in attributes), None) == "input_tokens":
        # Outside any convention the count is Anthropic's own, which leaves the cache out.
        usage = usage.with_cache_added()
    return (
        usage.completed_by(bucket_usage(attributes.get("langfuse.observation.usage_details")))
        .completed_by(inclusive_usage(attributes.get("mlflow.chat.tokenUsage")))
        .completed_by(provider_usage(first(attributes, "gen_ai.usage.raw", "usage")))
    )


def _vercel_usage(usage: TokenUsage, attributes: Fields) -> TokenUsage:
    """The Vercel AI SDK's counts. Before version 6 added the details, Anthropic's input left the cache out."""
    anthropic = mapping(mapping(attributes.get("ai.response.providerMetadata")).get("anthropic"))
    if raw := anthropic.get("usage"):
        return usage.completed_by(provider_usage(raw))
    is_anthropic = anthropic or "anthropic" in str(attributes.get("ai.model.provider"))
    if not is_anthropic or any(name.startswith("ai.usage.inputTokenDetails.") for name in attributes):
        return usage
    cached = usage.cached or count(anthropic.get("cacheReadInputTokens"))
    written = count(anthropic.get("cacheCreationInputTokens"))
    return replace(usage, cached=cached, written=written).with_cache_added()


def _mlflow_value(name: str, value: Any) -> Any:
    """Decodes an MLflow attribute from JSON. A session that looks like a number is still a name."""
    plain = decoded(value)
    return value if name in (*_SESSION, *_USER) and not isinstance(plain, str) else plain


def _output(attributes: Fields, names: tuple[str, ...]) -> Any:
    value = first(attributes, *names)
    return decoded(value) if value is not None and value is first(attributes, *_ENCODED_TEXTS) else value


def _says_it_failed(span: OtlpSpan, attributes: Fields) -> bool:
    return span.has_error_status or attributes.get("langfuse.observation.level") == "ERROR"


def _exception(span: OtlpSpan) -> Fields | None:
    return next((each.attributes for each in reversed(span.events) if each.name == "exception"), None)


def _error(span: OtlpSpan, attributes: Fields) -> str:
    exception = _exception(span) or {}
    return error_text(
        exception.get("exception.type") or attributes.get("error.type"),
        exception.get("exception.message")
        or span.status_message
        or first(attributes, "error.message", "langfuse.observation.status_message"),
    )
