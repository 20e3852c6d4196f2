"""Which spans are calls, agents and tools. Only a marker decides: wrappers have models and tokens too."""

from verdict.adapters.values import Fields, text
from verdict.domain.telemetry.observations import Kind
from verdict.domain.trace import Operation

Meaning = Operation | Kind

_CHAT, _EMBEDDINGS = Operation.CHAT, Operation.EMBEDDINGS
_AGENT_AND_TOOL = {"agent": Kind.AGENT, "tool": Kind.TOOL}
_CHAT_NAMES = (
    *("chat", "generate_content", "generate_content_stream", "completion", "acompletion"),
    *("responses", "aresponses", "chat_completion", "chat_completions"),
    *("chat.completion", "chat.completions", "chat.streaming_completions"),
    *("generate_text", "stream_text", "generate_object", "stream_object"),
)
_TEXT_NAMES = (
    *("text_completion", "atext_completion", "text_completions"),
    *("text.completion", "text.completions", "text.streaming_completions"),
)

# The first marker that a span has decides. A value that is not listed makes it a plain step.
_MARKERS: dict[str, dict[str, Meaning]] = {
    "openinference.span.kind": {"llm": _CHAT, "embedding": _EMBEDDINGS, **_AGENT_AND_TOOL},
    "ai.operationId": {
        **dict.fromkeys(("dogenerate", "dostream"), _CHAT),
        **dict.fromkeys(("generatetext", "streamtext", "generateobject", "streamobject"), Kind.AGENT),
        "doembed": _EMBEDDINGS,
        "toolcall": Kind.TOOL,
    },
    "langfuse.observation.type": {"generation": _CHAT, "embedding": _EMBEDDINGS, **_AGENT_AND_TOOL},
    "mlflow.spanType": {"chat_model": _CHAT, "llm": _CHAT, "embedding": _EMBEDDINGS, **_AGENT_AND_TOOL},
    # LangSmith also gives a prompt template the operation `chat`.
    "langsmith.span.kind": {"llm": _CHAT, "embedding": _EMBEDDINGS, "tool": Kind.TOOL},
    "traceloop.span.kind": {**_AGENT_AND_TOOL},
    "gen_ai.operation.name": {
        **dict.fromkeys(_CHAT_NAMES, _CHAT),
        **dict.fromkeys(_TEXT_NAMES, Operation.TEXT_COMPLETION),
        **dict.fromkeys(("embeddings", "embedding", "aembedding", "embed", "embed_many"), _EMBEDDINGS),
        "invoke_agent": Kind.AGENT,
        "execute_tool": Kind.TOOL,
    },
    # OpenLLMetry called Anthropic's chat a completion.
    "llm.request.type": {"chat": _CHAT, "completion": _CHAT, "acompletion": _CHAT, "embedding": _EMBEDDINGS},
}


def meaning_of(attributes: Fields) -> Meaning:
    """The operation of a call, or the kind of any other span."""
    for marker, meanings in _MARKERS.items():
        if value := text(attributes.get(marker)):
            name = value.strip('"').lower()
            return meanings.get(name) or meanings.get(name.rpartition(".")[2], Kind.STEP)
    return _CHAT if attributes.get("gen_ai.system") and attributes.get("gen_ai.request.model") else Kind.STEP
