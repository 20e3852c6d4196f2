import pytest

from verdict.adapters.judges.recorded import recorded_request
from verdict.adapters.schemas import fits_schema
from verdict.domain.replay.routes import system_prompt
from verdict.domain.traces.model import Trace


@pytest.mark.parametrize(
    "schema",
    [
        {"$schema": []},
        {"type": "nothing"},
        {"$ref": "#/nowhere"},
        {"$ref": "#/title", "title": "Not a schema"},
        {"$schema": "http://json-schema.org/draft-04/schema#", "patternProperties": {"(": {}}},
    ],
)
def test_a_faulty_schema_says_nothing_of_an_answer(schema):
    assert fits_schema({"a": 1}, schema) is None


def test_a_message_that_calls_a_tool_is_the_assistants_whatever_its_role():
    asked = {"role": "system", "content": [{"type": "tool_use", "id": "a", "name": "find", "input": {}}]}
    messages = [{"role": "user", "content": "Hi"}, asked, {"role": "tool", "content": "Found"}]
    request = recorded_request(Trace(raw_messages=messages))
    assert [each["role"] for each in request.messages] == ["user", "assistant", "tool"]
    assert system_prompt(request) == ""
