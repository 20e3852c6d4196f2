"""Cost estimates from a user's own prices, and else from the table that genai-prices bundles. Both are offline."""

import re
from collections.abc import Mapping
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import lru_cache
from os import PathLike
from typing import TYPE_CHECKING, Annotated

import msgspec
from msgspec import Meta, Struct

from verdict.adapters.providers.usage import SERVICE_TIER_TAG, billed_units
from verdict.domain.errors import InputError
from verdict.domain.traces.model import Operation, Trace

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice, TieredPrices

OwnPrices = Mapping[str, Mapping[str, float]] | str | PathLike[str]

_Rate = Annotated[float, Meta(ge=0, le=1_000_000)]

# Anyone can serve these, so their price depends on who did.
_OPEN_WEIGHTS = re.compile(
    r"gpt-oss|deepseek(?!-(chat|reasoner)$)|kimi|glm|minimax|command-"
    r"|(?!.*(-medium|-latest$|-embed|-ocr))(labs-|open-)?\w*[sx]tral"
)
# What gateways put before a model's name to say who serves it. Any other prefix names its maker.
_SERVING_PREFIXES = ("azure", "bedrock", "cerebras", "groq", "openrouter", "together_ai", "vertex_ai")
_BEDROCK_NAME = re.compile(r"([\w-]+\.)?(amazon|anthropic)\.")
# Units that never cost the same as text, and their rates.
_OWN_RATES = {
    "cache_write_1h_tokens": "cache_write_1h_mtok",
    "output_audio_tokens": "output_audio_mtok",
    "output_image_tokens": "output_image_mtok",
    "output_video_tokens": "output_video_mtok",
    "storage_searches": "storage_searches_kcount",
    "web_searches": "web_searches_kcount",
}
_CACHED_MEDIA = dict.fromkeys(
    ("cache_audio_read_tokens", "cache_image_read_tokens", "cache_video_read_tokens"), 0
)


class _Tokens(Struct, frozen=True):
    input: int
    output: int
    cached_input: int
    cache_write_input: int


class _Rates(Struct, frozen=True, forbid_unknown_fields=True):
    """US dollars for a million tokens. Cached tokens without a rate of their own cost as much as input."""

    input: _Rate
    output: _Rate
    cached_input: _Rate | None = None
    cache_write_input: _Rate | None = None

    def cost_usd(self, tokens: _Tokens) -> float:
        read_rate = self.input if self.cached_input is None else self.cached_input
        write_rate = self.input if self.cache_write_input is None else self.cache_write_input
        return (
            (tokens.input - tokens.cached_input - tokens.cache_write_input) * self.input
            + tokens.cached_input * read_rate
            + tokens.cache_write_input * write_rate
            + tokens.output * self.output
        ) / 1_000_000


class PriceTable:
    """Estimates a call's cost. `own` maps model names, which may hold `*`, to rates, or is a TOML file that does."""

    def __init__(self, own: OwnPrices | None = None) -> None:
        self._own = {} if own is None else _own_rates(own)

    def warm(self) -> None:
        """Loads the bundled table, which takes far longer than any estimate."""
        self.cost_usd(Trace(provider="openai", request_model="gpt-4o", input_tokens=1, output_tokens=1))

    def cost_usd(self, trace: Trace) -> float | None:
        if (tokens := _tokens(trace)) is None:
            return None
        models = _models(trace)
        if rates := self._rates_for(models):
            return rates.cost_usd(tokens)
        return _bundled_cost(trace, models[0], tokens) if models else None

    def is_own(self, trace: Trace) -> bool:
        """Whether the user's own prices cover the call's model."""
        return self._rates_for(_models(trace)) is not None

    def _rates_for(self, models: list[str]) -> _Rates | None:
        if not self._own:
            return None
        exact = (self._own[model] for model in models if model in self._own)
        alike = (rates for model in models for name, rates in self._own.items() if fnmatchcase(model, name))
        return next(exact, None) or next(alike, None)


def _models(trace: Trace) -> list[str]:
    return [name.removeprefix("models/") for name in (trace.response_model, trace.request_model) if name]


def _tokens(trace: Trace) -> _Tokens | None:
    output = 0 if trace.operation == Operation.EMBEDDINGS else trace.output_tokens
    read, written = trace.cached_input_tokens or 0, trace.cache_write_input_tokens or 0
    if trace.input_tokens is None or output is None or read + written > trace.input_tokens:
        return None
    return _Tokens(trace.input_tokens, output, read, written)


def _bundled_cost(trace: Trace, model: str, tokens: _Tokens) -> float | None:
    known = _bundled_model(trace.provider or None, model.lower())
    if known is None or (prices := _prices_of_tier(known, trace)) is None:
        return None
    rates = {name: _rate(price, tokens.input) for name, price in vars(prices).items() if price is not None}
    if rates and "input_mtok" not in rates:
        return None  # it is billed by something that a trace does not count, such as seconds of audio
    if units := billed_units(trace.tags):
        # Google alone bills heard audio as text, where it lists no other rate.
        lacks_audio = (
            "input_audio_tokens" in units and "input_audio_mtok" not in rates and "gemini" not in known.id
        )
        return None if lacks_audio else _cost_with_units(prices, tokens, units)
    if "output_image_mtok" in rates and tokens.output and not trace.response_redacted:
        return None  # its output may be a picture, and the source does not say
    # The table's own calculator takes longer than redacting a call. A test holds the two to the same results.
    by_token = _Rates(
        rates.get("input_mtok", 0),
        rates.get("output_mtok", 0),
        rates.get("cache_read_mtok"),
        rates.get("cache_write_mtok"),
    )
    return by_token.cost_usd(tokens) + rates.get("requests_kcount", 0) / 1000


def _prices_of_tier(model: "ModelInfo", trace: Trace) -> "ModelPrice | None":
    """None if the table has no rates for the call's service tier."""
    if not (tier := trace.tags.get(SERVICE_TIER_TAG)):
        return model.get_prices(trace.started_at)
    context = dict.fromkeys(("service_tier", "speed", "processing"), tier)
    is_listed = any(each.when.items() <= context.items() for each in model.price_variants or ())
    return model.get_prices(trace.started_at, context) if is_listed else None


def _cost_with_units(prices: "ModelPrice", tokens: _Tokens, units: dict[str, int]) -> float | None:
    from genai_prices import Usage

    if any(getattr(prices, _OWN_RATES[name]) is None for name in units.keys() & _OWN_RATES):
        return None
    counts = {
        "input_tokens": tokens.input,
        "output_tokens": tokens.output,
        "cache_read_tokens": tokens.cached_input,
        "cache_write_tokens": tokens.cache_write_input,
    }
    try:
        return float(prices.calc_price(Usage(**_CACHED_MEDIA | units | counts))["total_price"])
    except (TypeError, ValueError):  # the counts contradict each other
        return None


@lru_cache(maxsize=1024)
def _bundled_model(provider: str | None, model: str) -> "ModelInfo | None":
    """The model at its provider's price, else at its maker's. `openai` and `anthropic` also stand for unknown hosts."""
    prefix, _, rest = model.partition("/")
    name = model.rpartition("/")[2]
    is_open = _OPEN_WEIGHTS.match(name)
    tries: list[tuple[str | None, str]] = []
    if provider and not (is_open and provider in ("openai", "anthropic")):
        tries.append((provider, model))
    if prefix in _SERVING_PREFIXES:
        tries.append((prefix, rest))
    if model.startswith(("accounts/fireworks/", "@cf/")):
        tries.append((None, model))
    if _BEDROCK_NAME.match(name):
        tries.append(("aws", name))
    if not (is_open or name.endswith(":free")):
        tries += [(None, name), (None, name.replace(".", "-")), ("openai", name)]
    return next(filter(None, (_listed_model(*each) for each in tries)), None)


def _listed_model(provider: str | None, model: str) -> "ModelInfo | None":
    from genai_prices import Usage, calc_price

    try:
        return calc_price(Usage(), model, provider_id=provider).model
    except (LookupError, ValueError):
        return None


def _rate(price: "Decimal | TieredPrices", input_tokens: int) -> float:
    if isinstance(price, Decimal):
        return float(price)
    return float(
        next((tier.price for tier in reversed(price.tiers) if input_tokens > tier.start), price.base)
    )


def _own_rates(own: OwnPrices) -> dict[str, _Rates]:
    from verdict.adapters.toml_files import (
        read_toml,  # it loads the redaction rules, which `init` must not wait for
    )

    table = read_toml(own, "the prices") if isinstance(own, str | PathLike) else own
    if not isinstance(table, Mapping):
        raise InputError("prices must map each model's name to its rates, or be the path of a TOML file")
    rates = {}
    for model, given in table.items():
        try:
            rates[str(model)] = msgspec.convert(given, _Rates)
        except msgspec.ValidationError as error:
            hint = " (in a file, quote a name that has a dot)" if "unknown field" in str(error) else ""
            raise InputError(f"The prices of {model!r} are not valid: {error}{hint}") from error
    return rates
