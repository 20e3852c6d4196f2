import json

import msgspec
import pytest

from tests.support.histories import reply, tool_result, tool_use, user
from verdict.adapters.importers.chats import read_chat_export
from verdict.domain.drift.chats import ChatFormat
from verdict.domain.errors import InputError

FORMAT_NAMES = {"chatgpt": "chatgpt", "claude-ai": "claude_ai", "openai-messages": "openai_jsonl"}


def pairs(data):
    export = read_chat_export(data if isinstance(data, bytes) else json.dumps(data).encode())
    return [[each.prompt, each.answer] for chat in export.conversations for each in chat.exchanges()]


def node(parent, role, text):
    return {"parent": parent, "message": {"author": {"role": role}, "content": {"parts": [text]}}}


def test_every_sample_gives_its_answers(shared):
    folder = shared / "samples/chat-exports"
    for name, expected in json.loads((folder / "expected.json").read_text())["cases"].items():
        data = (folder / name).read_bytes()
        counts = msgspec.to_builtins(read_chat_export(data).counts())

        assert counts == {key: expected[key] for key in counts} | {
            "format": FORMAT_NAMES[expected["format"]]
        }, name
        if "pair_texts" in expected:
            assert pairs(data) == expected["pair_texts"], name


def test_a_cycle_ends_the_path_and_citations_are_not_prose():
    answer = "Yes【3†source】\ue200cite\ue202turn0\ue201. 【注意】"
    chat = {
        "mapping": {"a": node("b", "user", "Sure?"), "b": node("a", "assistant", answer)},
        "current_node": "b",
    }

    assert pairs({"conversations": [None, {"title": "A folder"}, chat]}) == [["Sure?", "Yes. 【注意】"]]


def test_without_links_senders_need_not_alternate_and_inline_reasoning_is_no_answer():
    said = [("human", "One"), ("human", "Two"), ("assistant", "<antThinking>Hm.</antThinking>Three")]

    assert pairs({"chat_messages": [{"sender": who, "text": text} for who, text in said]}) == [
        ["Two", "Three"]
    ]


def test_a_claude_code_transcript_is_cowork():
    records = [
        {"type": "summary"},
        user("u1", "Test it."),
        reply("m1", "Running.", tool_use("t1")),
        tool_result("t1", "ok"),
        user("side", "Look.", isSidechain=True),
        reply("m2", "All pass."),
    ]
    data = "\n".join(map(json.dumps, records)).encode()

    assert read_chat_export(data).format is ChatFormat.COWORK
    assert pairs(data) == [["Test it.", "All pass."]]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"PK\x03\x04", "ZIP archive.*conversations.json"),
        (b"\xef\xbb\xbf<!DOCTYPE html>", "HTML page.*conversations.json"),
        (b'{"data_files": [{"export_url": "x"}]}', "manifest.*conversations.json"),
        (b'[\n{"mapping": {\n', "line 3"),
        (b"", "empty"),
        (b"[" * 100_000, "nested too deeply"),
        (b'[{"chat_messages": [], "uuid": 1}, {"mapping": {"a": 1}}]', "no entry holds any text"),
    ],
    ids=range(7),
)
def test_an_unusable_file_is_refused_with_its_cause(data, cause):
    with pytest.raises(InputError, match=cause):
        read_chat_export(data)


def test_a_wrong_format_names_the_right_one():
    with pytest.raises(InputError, match="looks like openai_jsonl"):
        read_chat_export(b'[{"role": "user", "content": "Hi"}]', ChatFormat.CHATGPT)


def test_records_that_are_no_objects_are_passed_over():
    assert pairs({"records": [7, user("u1", "Hi"), None, reply("m1", "Hello")]}) == [["Hi", "Hello"]]
