"""Which spans are calls, agents and tools. Only a marker decides: wrappers have models and tokens too."""

from verdict.adapters.values import Fields, text
from verdict.domain.telemetry.observations import Kind
from verdict.domain.trace import Operation

Meaning = Operation | Kind

_CHAT, _EMBEDDINGS = Operation.CHAT, Operation.EMBEDDINGS
_AGENT_AND_TOOL = {"agent": Kind.AGENT, "tool": Kind.TOOL}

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
    "traceloop.span.kind": {**_AGENT_AND_TOOL},
    "gen_ai.operation.name": {
        **dict.fromkeys(
            ("chat", "generate_content", "completion", "acompletion", "responses", "aresponses"), _CHAT
        ),
        **dict.fromkeys(("text_completion", "atext_completion"), Operation.TEXT_COMPLETION),
        **dict.fromkeys(("embeddings", "embedding", "aembedding"), _EMBEDDINGS),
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
            return meanings.get(value.strip('"').rpartition(".")[2].lower(), Kind.STEP)
    return _CHAT if attributes.get("gen_ai.system") and attributes.get("gen_ai.request.model") else Kind.STEP
