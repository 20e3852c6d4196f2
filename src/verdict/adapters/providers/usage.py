"""Token counts, under whichever names. Input includes cached tokens, and output includes reasoning."""

from typing import Any

from msgspec import Struct
from msgspec.structs import astuple, replace

from verdict.adapters.values import Fields, count, first, mapping

_INPUT = (
    "prompt_tokens",
    "input_tokens",
    "prompt_token_count",
    "promptTokenCount",
    "promptTokens",
    "inputTokens",
)
_OUTPUT = ("completion_tokens", "output_tokens", "completionTokens", "outputTokens")
_INPUT_DETAILS = ("prompt_tokens_details", "input_tokens_details", "input_token_details")
_OUTPUT_DETAILS = ("completion_tokens_details", "output_tokens_details", "output_token_details")
_CACHED = ("cached_tokens", "cache_read", "cache_read_input_tokens", "cachedInputTokens")
_CACHED_BY_GOOGLE = ("cached_content_token_count", "cachedContentTokenCount")
_WRITTEN = ("cache_creation", "cache_creation_input_tokens", "cache_write_input_tokens", "cache_write_tokens")
_REASONING = ("reasoning_tokens", "reasoning", "reasoning_output_tokens", "reasoningTokens")


class Usage(Struct, frozen=True):
    input: int | None = None
    output: int | None = None
    cached: int | None = None
    written: int | None = None
    reasoning: int | None = None

    @property
    def cache(self) -> int:
        return (self.cached or 0) + (self.written or 0)

    def with_cache_added(self) -> "Usage":
        return self if self.input is None else replace(self, input=self.input + self.cache)

    def known(self) -> "Usage":
        """No call has zero input, so a zero is a source's way to say unknown."""
        usage = self.with_cache_added() if self.cache > (self.input or 0) else self
        if usage.input:
            return usage
        return Usage(output=usage.output, reasoning=usage.reasoning) if usage.output else Usage()

    def completed_by(self, other: "Usage") -> "Usage":
        """Fills the gaps from another account of the call, which may also show that cache was left out."""
        if other == UNKNOWN:
            return self
        left_out = other.cache and self.input is not None and other.input == self.input + other.cache
        ours = (
            replace(self, input=other.input) if left_out else self if self.input or self.output else UNKNOWN
        )
        pairs = zip(astuple(ours), astuple(other), strict=True)
        return Usage(*(theirs if mine is None else mine for mine, theirs in pairs))


UNKNOWN = Usage()


def inclusive_usage(value: Any) -> Usage:
    """Counts that a tool has already normalised."""
    if not (fields := mapping(value)):
        return UNKNOWN
    inputs, outputs = mapping(first(fields, *_INPUT_DETAILS)), mapping(first(fields, *_OUTPUT_DETAILS))
    thoughts = _count(fields, "thoughts_token_count", "thoughtsTokenCount")
    candidates = _count(fields, "candidates_token_count", "candidatesTokenCount")
    return Usage(
        input=_count(fields, *_INPUT),
        output=_count(fields, *_OUTPUT) if candidates is None else candidates + (thoughts or 0),
        cached=_count(inputs | fields, *_CACHED, *_CACHED_BY_GOOGLE),
        written=_count(fields | inputs, *_WRITTEN),
        reasoning=_count(outputs | fields, *_REASONING) if thoughts is None else thoughts,
    )


def provider_usage(value: Any) -> Usage:
    """Counts as a provider's API gave them. Only Anthropic's, which have no total, leave the cache out."""
    if not (fields := mapping(value)):
        return UNKNOWN
    usage = inclusive_usage(fields)
    is_anthropic = "input_tokens" in fields and fields.keys().isdisjoint(("total_tokens", *_INPUT_DETAILS))
    return usage.with_cache_added() if is_anthropic else usage


def bucket_usage(value: Any) -> Usage:
    """Langfuse's counts, where a token is in exactly one bucket, unless they are a provider's own."""
    fields = mapping(value)
    if "input" not in fields and "output" not in fields:
        return provider_usage(fields)
    buckets = {name: amount for name, each in fields.items() if (amount := count(each)) is not None}

    def total(*words: str, without: str = "\0") -> int | None:
        matching = [
            each for name, each in buckets.items() if without not in name and any(w in name for w in words)
        ]
        return sum(matching) if matching else None

    # A total that the two plain buckets already reach shows that the others are parts of them.
    is_inclusive = buckets.get("total") == buckets.get("input", 0) + buckets.get("output", 0)
    return Usage(
        input=buckets.get("input") if is_inclusive else total("input"),
        output=buckets.get("output") if is_inclusive else total("output"),
        cached=total("cached", "cache_read", without="uncached"),
        written=total("cache_creation", "cache_write"),
        reasoning=total("reasoning"),
    )


def _count(fields: Fields, *names: str) -> int | None:
    return next((amount for name in names if (amount := count(fields.get(name))) is not None), None)
