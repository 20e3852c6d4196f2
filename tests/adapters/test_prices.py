import pytest
from genai_prices import Usage, calc_price
from genai_prices.data import providers

from tests.support.records import trace
from verdict.adapters.prices import PriceTable
from verdict.domain.errors import InputError
from verdict.domain.traces.model import Operation

USAGE = {"input_tokens": 1_000_000, "output_tokens": 100_000}
OWN = {"house-*": {"input": 1, "output": 10}, "house-large": {"input": 2, "output": 20, "cached_input": 0}}


@pytest.mark.parametrize(
    ("fields", "cost"),
    [
        ({}, 2.5 + 1),
        ({"cached_input_tokens": 400_000}, 1.5 + 0.5 + 1),
        ({"provider": None}, 3.5),
        ({"response_model": "gpt-4o-mini-2024-07-18"}, 0.15 + 0.06),
        ({"provider": "google", "request_model": "models/gemini-2.5-flash"}, 0.3 + 0.25),
        (
            {"provider": "anthropic", "request_model": "claude-haiku-4-5", "cache_write_input_tokens": 10**6},
            1.25 + 0.5,
        ),
        (
            {
                "request_model": "text-embedding-3-small",
                "operation": Operation.EMBEDDINGS,
                "output_tokens": None,
            },
            0.02,
        ),
        ({"request_model": "house-small", "cached_input_tokens": 500_000}, 1 + 1),
        ({"request_model": "house-large", "cached_input_tokens": 500_000}, 1 + 2),
        ({"request_model": "house-large", "response_model": "gpt-4o"}, 2 + 2),
        ({"request_model": "unheard-of"}, None),
        ({"request_model": None}, None),
        ({"provider": "ollama", "request_model": "mistral-small"}, None),
        ({"request_model": "claude-haiku-4-5-20251001"}, 1 + 0.5),
        ({"request_model": "anthropic/claude-haiku-4.5"}, 1 + 0.5),
        ({"request_model": "models/gemini-2.5-flash"}, 0.3 + 0.25),
        ({"provider": "my-gateway", "request_model": "openai/gpt-4o"}, 3.5),
        ({"provider": "anthropic", "request_model": "google/gemini-2.5-flash"}, 0.3 + 0.25),
        ({"provider": None, "request_model": "amazon.nova-lite-v1:0"}, 0.06 + 0.024),
        ({"provider": "groq", "request_model": "openai/gpt-oss-120b"}, 0.15 + 0.06),
        ({"request_model": "groq/openai/gpt-oss-120b"}, 0.15 + 0.06),
        ({"request_model": "gpt-oss-120b"}, None),
        ({"request_model": "openai/gpt-oss-120b"}, None),
        ({"request_model": "deepseek-ai/DeepSeek-R1"}, None),
        ({"request_model": "google/gemma-3"}, None),
        ({"provider": None, "request_model": "mistral-small"}, None),
        ({"request_model": "google/gemini-2.5-flash:free"}, None),
        ({"request_model": "gemini-2.5-flash-image", "response_redacted": None}, None),
        ({"tags": {"verdict.service_tier": "batch"}}, 1.75),
        ({"tags": {"verdict.service_tier": "scale"}}, None),
        ({"tags": {"verdict.billed_units": "9 output_audio_tokens"}}, None),
        ({"tags": {"verdict.billed_units": "9 input_audio_tokens"}}, None),
        ({"tags": {"verdict.billed_units": "9 input_image_tokens"}, "cached_input_tokens": 400_000}, 3),
        ({"input_tokens": None}, None),
        ({"output_tokens": None}, None),
        ({"cached_input_tokens": 2_000_000}, None),
    ],
)
def test_costs(fields, cost):
    assert PriceTable(OWN).cost_usd(trace(**USAGE | fields)) == (cost and pytest.approx(cost))


def test_a_model_that_only_its_maker_serves_has_that_price_at_an_unknown_host():
    at_maker, elsewhere = (
        PriceTable().cost_usd(trace(**USAGE, provider=provider, request_model="deepseek-chat"))
        for provider in ("deepseek", "openai")
    )
    assert at_maker == elsewhere > 0


@pytest.mark.parametrize(
    ("own", "cause"),
    [
        ({"m": {"input": 1}}, "of 'm'.*output"),
        ({"m": {"input": -1, "output": 1}}, ">= 0"),
        ({"m": {"input": float("nan"), "output": 1}}, "input"),
        ({"m": {"input": 1, "output": 1, "cache": 1}}, "unknown field `cache`"),
        ("absent.toml", "Cannot read"),
        (3, "must map"),
    ],
)
def test_bad_prices_name_their_fault(own, cause):
    with pytest.raises(InputError, match=cause):
        PriceTable(own)


def test_an_import_estimates_what_is_missing(tmp_path, verdict_cli):
    table, own = tmp_path / "calls.csv", tmp_path / "prices.toml"
    rows = ["2026-12-01T09:00:00Z,gpt-4o,1000000,0,", "2026-12-01T09:01:00Z,gpt-4o,1000000,0,9"]
    table.write_text("\n".join(["timestamp,model,input_tokens,output_tokens,cost", *rows]))
    own.write_text('["gpt-4o"]\ninput = 7\noutput = 1\n', encoding="utf-8-sig")

    def costs(name, *flags):
        verdict_cli("import", "file", table, "--format", "table", "--storage", tmp_path / name, *flags)
        return [each["cost_usd"] for each in verdict_cli.export("traces", tmp_path / name)]

    assert costs("plain.db") == [2.5, 9]
    assert costs("estimated.db", "--estimate-cost") == [2.5, 9]
    assert costs("own.db", "--prices", own) == [7, 9]


@pytest.mark.parametrize("input_tokens", [200_000, 300_000])
def test_every_bundled_price_is_the_one_that_its_own_calculator_gives(input_tokens):
    counts = {"input_tokens": input_tokens, "output_tokens": 70}
    usage, priced = Usage(**counts, cache_read_tokens=300, cache_write_tokens=200), 0
    for provider in providers:
        for model in provider.models:
            call = trace(
                provider=provider.id,
                request_model=model.id,
                **counts,
                cached_input_tokens=300,
                cache_write_input_tokens=200,
            )
            if (cost := PriceTable().cost_usd(call)) is not None:
                own = calc_price(
                    usage, model.id, provider_id=provider.id, genai_request_timestamp=call.started_at
                )
                assert cost == pytest.approx(float(own.total_price)), (provider.id, model.id)
                priced += 1
    assert priced > 500
