"""Reading token counts under any provider's names. Input includes cached tokens, and output includes reasoning."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple, replace

from verdict.adapters.values import Fields, as_text, count, first, get, listed, mapping, total, words

# What a call was billed by besides its tokens, such as `flex` and `2 web_searches, 1290 output_image_tokens`.
SERVICE_TIER_TAG = "verdict.service_tier"
_BILLED_UNITS_TAG = "verdict.billed_units"

# A trace's names for the counts of `TokenUsage`, in its order.
TOKEN_FIELDS = words(
    "input_tokens output_tokens cached_input_tokens cache_write_input_tokens reasoning_output_tokens"
)

_INPUT = words("""
    prompt_tokens input_tokens prompt_token_count promptTokenCount promptTokens inputTokens prompt_eval_count
    inputTextTokenCount
""")
_OUTPUT = words("""
    completion_tokens output_tokens completionTokens outputTokens candidates_token_count candidatesTokenCount
    eval_count generation_token_count tokenCount
""")
_INPUT_DETAILS = ("prompt_tokens_details", "input_tokens_details", "input_token_details")
_OUTPUT_DETAILS = ("completion_tokens_details", "output_tokens_details", "output_token_details")
_CACHED = words("""
    cached_tokens cache_read cache_read_input_tokens cachedInputTokens cacheReadInputTokens
    cached_content_token_count cachedContentTokenCount prompt_cache_hit_tokens num_cached_tokens
""")
_WRITTEN = words("""
    cache_creation cache_creation_input_tokens cache_write_input_tokens cache_write_tokens
    cacheWriteInputTokens
""")
_REASONING = (
    "reasoning_tokens",
    "reasoning",
    "reasoning_output_tokens",
    "reasoningTokens",
    "thinking_tokens",
)
# Google lists the tokens of each modality.
_MODALITIES = {
    "input_{}_tokens": ("prompt_tokens_details", "promptTokensDetails"),
    "output_{}_tokens": ("candidates_tokens_details", "candidatesTokensDetails"),
    "cache_{}_read_tokens": ("cache_tokens_details", "cacheTokensDetails"),
}
_TOTALS = {*_INPUT, *_OUTPUT, "total_tokens", "totalTokens"}
_TIERS = dict.fromkeys(("speed", "service_tier", "serviceTier", "traffic_type", "trafficType"))
_MEDIA = ("audio", "image", "video")
_STANDARD_TIERS = ("", "auto", "default", "standard", "on_demand", "unspecified", "traffic_type_unspecified")


class TokenUsage(Struct, frozen=True):
    """One call's token counts, each None if unknown."""

    input: int | None = None
    output: int | None = None
    cached: int | None = None
    written: int | None = None
    reasoning: int | None = None
    # A service tier other than the standard one.
    tier: str | None = None
    # Counts that have rates of their own, under the names that genai-prices gives them.
    units: dict[str, int] | None = None

    @property
    def trace_fields(self) -> dict[str, Any]:
        return dict(zip(TOKEN_FIELDS, astuple(self), strict=False))

    @property
    def tags(self) -> dict[str, str]:
        if not (self.tier or self.units):
            return {}
        units = ", ".join(f"{amount} {name}" for name, amount in sorted((self.units or {}).items()))
        tags = {SERVICE_TIER_TAG: self.tier, _BILLED_UNITS_TAG: units}
        return {tag: value for tag, value in tags.items() if value}

    @property
    def cache(self) -> int:
        return (self.cached or 0) + (self.written or 0)

    def with_cache_added(self) -> "TokenUsage":
        return self if self.input is None else replace(self, input=self.input + self.cache)

    def with_reasoning_added(self) -> "TokenUsage":
        return replace(self, output=total(self.output, self.reasoning))

    def known(self) -> "TokenUsage":
        """These counts, with a zero input read as unknown, since no call has zero input."""
        usage = self.with_cache_added() if self.cache > (self.input or 0) else self
        if usage.output is not None and (usage.reasoning or 0) > usage.output:
            usage = usage.with_reasoning_added()
        if usage.input:
            return usage
        return TokenUsage(output=usage.output, reasoning=usage.reasoning) if usage.output else TokenUsage()

    def completed_by(self, other: "TokenUsage") -> "TokenUsage":
        """Fills the gaps from another account of the call, which may also show that cache was left out."""
        if other == UNKNOWN:
            return self
        left_out = other.cache and self.input is not None and other.input == self.input + other.cache
        ours = (
            replace(self, input=other.input) if left_out else self if self.input or self.output else UNKNOWN
        )
        pairs = zip(astuple(ours), astuple(other), strict=True)
        return TokenUsage(*(theirs if mine is None else mine for mine, theirs in pairs))


UNKNOWN = TokenUsage()


def inclusive_usage(value: Any) -> TokenUsage:
    """Reads counts that should include cache and reasoning. A larger total shows what they left out."""
    if not (fields := _given(value)):
        return UNKNOWN
    usage = TokenUsage(_count(fields, *_INPUT), _count(fields, *_OUTPUT))
    if not fields.keys() <= _TOTALS:
        usage = _with_details(usage, fields)
    if (missing := _missing(usage, fields)) <= 0:
        return usage
    if missing == usage.reasoning:
        return usage.with_reasoning_added()
    if missing == usage.cache:
        return usage.with_cache_added()
    if "completion_tokens" in fields and not usage.reasoning:
        # Gemini's compatible API counts thinking in the total alone.
        return replace(usage, reasoning=missing).with_reasoning_added()
    return usage


def _with_details(usage: TokenUsage, fields: dict[str, Any]) -> TokenUsage:
    inputs, outputs = _given(first(fields, *_INPUT_DETAILS)), _given(first(fields, *_OUTPUT_DETAILS))
    thoughts = _count(fields, "thoughts_token_count", "thoughtsTokenCount")
    from_tools = _count(fields, "tool_use_prompt_token_count", "toolUsePromptTokenCount")
    return TokenUsage(
        input=total(usage.input, from_tools) if from_tools is not None else usage.input,
        output=total(usage.output, thoughts) if thoughts is not None else usage.output,
        cached=_count(inputs | fields, *_CACHED),
        written=_count(fields | inputs, *_WRITTEN),
        reasoning=_count(outputs | fields, *_REASONING) if thoughts is None else thoughts,
        tier=None if _TIERS.keys().isdisjoint(fields) else service_tier(*map(fields.get, _TIERS)),
        units={name: n for name, each in _units(fields, inputs, outputs) if (n := count(each))} or None,
    )


def provider_usage(value: Any) -> TokenUsage:
    """Counts as a provider's API gave them. Anthropic's, which have no total, leave the cache out."""
    if value is None:
        return UNKNOWN
    fields = mapping(value)
    usage = inclusive_usage(fields)
    is_anthropic = "input_tokens" in fields and fields.keys().isdisjoint(("total_tokens", *_INPUT_DETAILS))
    return usage.with_cache_added() if is_anthropic else usage


def service_tier(*names: Any) -> str | None:
    """The first of these names that does not just mean the provider's standard rates."""
    for name in names:
        if name and (tier := as_text(name).lower()) not in _STANDARD_TIERS:
            return tier.removeprefix("on_demand_")
    return None


def billed_units(tags: Fields) -> dict[str, int]:
    """The billed units that `TokenUsage.tags` wrote."""
    pairs = (each.partition(" ") for each in as_text(tags.get(_BILLED_UNITS_TAG)).split(", "))
    return {name: amount for digits, _, name in pairs if (amount := count(digits))}


def bucket_usage(value: Any) -> TokenUsage:
    """Langfuse's counts, where a token is in exactly one bucket, unless they are a provider's own."""
    fields = mapping(value)
    if "input" not in fields and "output" not in fields:
        return provider_usage(fields)
    buckets = {name: amount for name, each in fields.items() if (amount := count(each)) is not None}

    def summed(*words: str, without: str = "\0") -> int | None:
        matching = [
            each for name, each in buckets.items() if without not in name and any(w in name for w in words)
        ]
        return sum(matching) if matching else None

    # A total that the two plain buckets already reach shows that the others are parts of them.
    is_inclusive = buckets.get("total") == buckets.get("input", 0) + buckets.get("output", 0)
    return TokenUsage(
        input=buckets.get("input") if is_inclusive else summed("input"),
        output=buckets.get("output") if is_inclusive else summed("output"),
        cached=summed("cached", "cache_read", without="uncached"),
        written=summed("cache_creation", "cache_write"),
        reasoning=summed("reasoning"),
    )


def _given(value: Any) -> dict[str, Any]:
    return {name: each for name, each in mapping(value).items() if each is not None}


def _missing(usage: TokenUsage, fields: Fields) -> int:
    whole = _count(fields, "total_tokens", "totalTokens")
    if whole is None or not usage.input or usage.output is None:
        return 0
    return whole - usage.input - usage.output


def _units(fields: Fields, inputs: Fields, outputs: Fields) -> Iterator[tuple[str, Any]]:
    if writes := fields.get("cache_creation") or inputs.get("cache_creation_token_details"):
        yield "cache_write_1h_tokens", get(writes, "ephemeral_1h_input_tokens")
    if tools := fields.get("server_tool_use"):
        yield "web_searches", get(tools, "web_search_requests")
    for side, details in (("input", inputs), ("output", outputs)):
        for name, amount in details.items():
            if amount and (medium := name.removesuffix("_tokens")) in _MEDIA:
                yield f"{side}_{medium}_tokens", amount
    for unit, names in _MODALITIES.items():
        given = fields.get(names[0]) or fields.get(names[1])
        for each in map(mapping, listed(given)) if isinstance(given, list | str) else ():
            if (medium := as_text(each.get("modality")).lower()) in _MEDIA:
                yield unit.format(medium), first(each, "token_count", "tokenCount")


def _count(fields: Fields, *names: str) -> int | None:
    for name in names:
        if name in fields and (amount := count(fields[name])) is not None:
            return amount
    return None
