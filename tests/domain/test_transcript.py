import pytest

from verdict.domain.traces.messages import transcript
from verdict.domain.traces.model import ToolCall, Trace

ORDER = {"order": 17}
PACKED = {"name": "track", "response": {"state": "packed"}}


@pytest.mark.parametrize(
    ("holder", "call", "result"),
    [
        (
            "content",
            {"toolUse": {"toolUseId": "t1", "name": "track", "input": ORDER}},
            {"toolResult": {"toolUseId": "t1", "content": [{"text": "Packed"}]}},
        ),
        ("parts", {"functionCall": {"name": "track", "args": ORDER}}, {"functionResponse": PACKED}),
        ("parts", {"function_call": {"name": "track", "args": ORDER}}, {"function_response": PACKED}),
    ],
    ids=["bedrock", "google's api", "google's sdk"],
)
def test_a_conversation_shows_the_tool_calls_and_results_in_its_history(holder, call, result):
    messages = [{"role": "assistant", holder: [call]}, {"role": "user", holder: [result]}]

    asked, answered = transcript(Trace(raw_messages=messages))

    assert asked.tool_calls == (ToolCall("track", ORDER),)
    assert answered.tool_results == tuple(result.values())
