"""The tools, response format and settings of a request."""

import pydantic
import pytest

import verdict
from tests.support.calls import CHAT, done
from verdict.adapters.providers.settings import settings_of
from verdict.storage import SQLiteStorage

SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}}}
FUNCTION = {"name": "find_order", "description": "Finds an order.", "parameters": SCHEMA}
CHAT_TOOL = {"type": "function", "function": FUNCTION}
FORMAT = {"type": "json_schema", "name": "order", "schema": SCHEMA}


class Order(pydantic.BaseModel):
    number: int


# What is sent, and then the tools, the format and the settings that are kept.
CASES = {
    "chat": (
        {
            "tools": [CHAT_TOOL],
            "response_format": {"type": "json_object"},
            "seed": 7,
            "stop": ["END"],
            "user": "ada",
        },
        ([CHAT_TOOL], {"type": "json_object"}, {"seed": 7, "stop": ["END"]}),
    ),
    "responses": (
        {"tools": [{"type": "web_search"}], "text": {"format": FORMAT}, "reasoning": {"effort": "low"}},
        ([{"type": "web_search"}], FORMAT, {"reasoning": {"effort": "low"}}),
    ),
    "messages": (
        {
            "tools": [{"name": "a", "input_schema": SCHEMA}],
            "tool_choice": {"type": "any"},
            "stop_sequences": ["X"],
        },
        (
            [{"name": "a", "input_schema": SCHEMA}],
            None,
            {"tool_choice": {"type": "any"}, "stop_sequences": ["X"]},
        ),
    ),
    "gemini": (
        {
            "config": {
                "tools": [{"function_declarations": [{"name": "a"}]}],
                "response_schema": Order,
                "topP": 0.5,
            }
        },
        ([{"function_declarations": [{"name": "a"}]}], Order.model_json_schema(), {"top_p": 0.5}),
    ),
}


@pytest.mark.parametrize(("api", "case"), list(CASES.items()), indirect=["api"], ids=CASES)
async def test_they_are_kept_as_sent(api, case, client, captured):
    await done(api.call(client, **case[0]))
    (trace,) = captured()
    assert (trace.tool_definitions, trace.response_format, trace.model_settings) == case[1]


@pytest.mark.parametrize("api", ["chat"], indirect=True)
async def test_tools_from_a_generator_reach_both_the_provider_and_the_trace(api, client, server, captured):
    await done(api.call(client, tools=(each for each in [CHAT_TOOL])))
    assert captured()[0].tool_definitions == [CHAT_TOOL]
    assert "find_order" in str(server.requests[0])


@pytest.mark.parametrize("api", ["responses"], indirect=True)
async def test_a_prompt_stored_at_openai_names_the_version(api, client, captured):
    await done(api.call(client, prompt={"id": "pmpt_1", "version": "4"}))
    assert captured()[0].prompt_version == "pmpt_1@4"


def test_without_content_only_plain_settings_are_kept(server, tmp_path):
    verdict.init(storage=tmp_path / "plain.db", capture_content=False)
    with server.client("openai", is_async=False) as client:
        CHAT.call(client, **CASES["chat"][0])
    verdict.shutdown()
    with SQLiteStorage(tmp_path / "plain.db") as reader:
        (trace,) = reader.list_traces()
    assert (trace.tool_definitions, trace.response_format, trace.model_settings) == (None, None, {"seed": 7})


def test_bedrocks_tools_are_taken_from_beside_their_choice():
    request = {"toolConfig": {"tools": [{"toolSpec": {"name": "a"}}], "toolChoice": {"any": {}}}, "topP": 0.5}
    assert settings_of(request) == {
        "tool_definitions": [{"toolSpec": {"name": "a"}}],
        "response_format": None,
        "model_settings": {"tool_config": {"toolChoice": {"any": {}}}, "top_p": 0.5},
    }
    assert "tools" in request["toolConfig"]
