"""Cost estimates from a user's own prices, and else from the table that genai-prices bundles. Both are offline."""

import tomllib
from collections.abc import Mapping
from fnmatch import fnmatchcase
from os import PathLike
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from verdict.domain.errors import InputError
from verdict.domain.trace import Operation, Trace

OwnPrices = Mapping[str, Mapping[str, float]] | str | PathLike[str]

_Rate = Annotated[float, Meta(ge=0, le=1_000_000)]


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
    """`own` maps a model's name, which may hold `*`, to its rates, or is a TOML file that does."""

    def __init__(self, own: OwnPrices | None = None) -> None:
        self._own = {} if own is None else _own_rates(own)

    def warm(self) -> None:
        """Loads the bundled table, which takes far longer than any estimate."""
        self.cost_usd(Trace(provider="openai", request_model="gpt-4o", input_tokens=1, output_tokens=1))

    def cost_usd(self, trace: Trace) -> float | None:
        if (tokens := _tokens(trace)) is None:
            return None
        models = [
            name.removeprefix("models/") for name in (trace.response_model, trace.request_model) if name
        ]
        if rates := self._rates_for(models):
            return rates.cost_usd(tokens)
        return _bundled_cost(trace, models[0], tokens) if models else None

    def _rates_for(self, models: list[str]) -> _Rates | None:
        exact = (self._own[model] for model in models if model in self._own)
        alike = (rates for model in models for name, rates in self._own.items() if fnmatchcase(model, name))
        return next(exact, None) or next(alike, None)


def _tokens(trace: Trace) -> _Tokens | None:
    output = 0 if trace.operation == Operation.EMBEDDINGS else trace.output_tokens
    read, written = trace.cached_input_tokens or 0, trace.cache_write_input_tokens or 0
    if trace.input_tokens is None or output is None or read + written > trace.input_tokens:
        return None
    return _Tokens(trace.input_tokens, output, read, written)


def _bundled_cost(trace: Trace, model: str, tokens: _Tokens) -> float | None:
    from genai_prices import Usage, calc_price

    usage = Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cached_input,
        cache_write_tokens=tokens.cache_write_input,
    )
    try:
        price = calc_price(
            usage, model, provider_id=trace.provider or None, genai_request_timestamp=trace.started_at
        )
    except (LookupError, ValueError):
        return None
    return float(price.total_price)


def _own_rates(own: OwnPrices) -> dict[str, _Rates]:
    is_file = isinstance(own, str | PathLike)
    try:
        table = tomllib.loads(Path(own).read_text(encoding="utf-8-sig")) if is_file else own  # type: ignore[arg-type]
        return msgspec.convert(table, dict[str, _Rates])
    except OSError as error:
        raise InputError(f"Cannot read the prices {own}: {error.strerror}") from error
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(
            f"The prices {f'{own} (TOML, UTF-8) ' if is_file else ''}are not valid: {error}"
        ) from error
