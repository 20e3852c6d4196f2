"""Telling an application's own attributes and metadata from those that its instrumentation added."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from verdict.adapters.values import Fields, mapping, objects
from verdict.domain.ingest.spans.model import MAX_TAGS
from verdict.domain.values import json_text

# A longer value is content, and no label.
_LONGEST_VALUE = 256
_DEEPEST = 3

# Where tools put what the application gave them: one object, or a name for each entry.
_METADATA = ("metadata", "langfuse.trace.metadata", "langfuse.observation.metadata", "logfire.metadata")
_PREFIX = re.compile(
    r"(metadata|langfuse(\.trace|\.observation)?\.metadata|langsmith\.metadata|traceloop\.association\.properties"
    r"|ai\.telemetry\.metadata|ai\.settings\.(runtimeC|c)ontext)\."
)
_OF_LITELLM = ("metadata.requester_metadata", "metadata.spend_logs_metadata")

_NAMESPACES = """
    gen_ai llm ai openinference traceloop langfuse langsmith mlflow logfire pydantic_ai litellm opik verdict
    openai anthropic aws gcp azure az google mcp crewai crew agent_framework llamaindex haystack dspy braintrust
    input output embedding retrieval reranker tool agent graph tag prompt message document metadata
    otel telemetry service deployment host os process container k8s cloud faas device browser webengine
    http url server client net network peer tls dns user_agent rpc db messaging graphql asgi fastapi next
    code thread exception error event log operation resource span sampling enduser ddtrace _dd sentry
    attributes resourceAttributes scope
"""
_NAMES = """
    async duration events request_data response_data final_result all_messages_events agent_name model_name
    model_id model_request_parameters tool_arguments tool_response hidden_params public_key usage_metadata
    checkpoint_ns checkpoint_id revision_id created_from _type tags environment service_name
    session.id session.previous_id user.id user.hash user.email user.name user.full_name
"""
# Sessions and users have fields of their own, and a user's ID is stored only as a hash.
_NOT_OWN = re.compile(
    rf"({'|'.join(_NAMESPACES.split())})\.|({'|'.join(map(re.escape, _NAMES.split()))})(\.|$)"
    r"|ls_|lc_|langgraph_|langfuse_|_opik|__|LANGSMITH_|LANGCHAIN_|OTEL_"
    r"|(?i:(end_?)?user|session|thread|conversation)_?(?i:id)$"
)
# What tools copy from a provider's request and response onto a call.
_OF_CALLS = """
    model messages system instructions prompt input output response text tools tool_choice functions user
    temperature top_p top_k n seed stop stop_sequence stop_sequences stream streaming stream_options
    max_tokens max_completion_tokens max_output_tokens max_retries timeout frequency_penalty presence_penalty
    logprobs top_logprobs logit_bias response_format parallel_tool_calls reasoning reasoning_effort thinking
    service_tier store encoding_format dimensions extra_headers extra_body base_url previous_response_id
    id object created system_fingerprint finish_reason stop_reason usage
    input_tokens output_tokens prompt_tokens completion_tokens total_tokens reasoning_tokens cached_tokens
    cached_input_tokens cache_read_tokens cache_read_input_tokens cache_write_tokens cache_write_input_tokens
    cache_creation_tokens cache_creation_input_tokens
"""
_CALL_FIELDS = frozenset(_OF_CALLS.split())


def own_attributes(attributes: Fields, *, of_call: bool = False) -> dict[str, str]:
    """The application's own among a span's attributes, or among the entries of its metadata."""
    is_litellm = "metadata.user_api_key_hash" in attributes
    found: dict[str, Any] = {}
    for holder in _OF_LITELLM if is_litellm else _METADATA:
        found |= mapping(attributes.get(holder))
    for key, value in attributes.items():
        if key not in _METADATA and not (is_litellm and key.startswith("metadata.")):
            found[key] = value
    return dict(islice(_entries(found, "", of_call), MAX_TAGS))


def _entries(fields: Fields, path: str, of_call: bool) -> Iterator[tuple[str, str]]:
    for key, value in fields.items():
        name = _own_name(f"{path}{key}", of_call)
        if name is None or value is None or (isinstance(value, list) and objects(value)):
            continue
        if not isinstance(value, dict):
            if 0 < len(said := json_text(value)) <= _LONGEST_VALUE:
                yield name, said
        elif name.count(".") < _DEEPEST:
            yield from _entries(value, f"{name}.", of_call)


@lru_cache(maxsize=4096)
def _own_name(key: str, of_call: bool) -> str | None:
    name = key[prefix.end() :] if (prefix := _PREFIX.match(key)) else key
    is_copied = of_call and name in _CALL_FIELDS
    return None if is_copied or not name or _NOT_OWN.match(name) else name
