"""One answer, as each provider's API would send it, whole or as a stream."""

import json
import re
import struct
import zlib
from dataclasses import dataclass, field


@dataclass
class Answer:
    """Token counts are inclusive, as Verdict stores them. `body` and `events` replace what would be sent.

    `then` breaks a stream after its first word: `error` (an error event), `drop` or `stall`.
    A request that is not streamed can stall too.
    """

    text: str = "Hello there, friend"
    tool: tuple[str, dict] | None = None
    model: str | None = None
    input_tokens: int = 100
    cached_tokens: int = 40
    output_tokens: int = 20
    reasoning_tokens: int = 5
    status: int = 200
    headers: dict = field(default_factory=dict)
    then: str | None = None
    body: object = None
    events: list | None = None

    @property
    def words(self):
        return re.findall(r"\s*\S+\s*", self.text)

    @property
    def argument_halves(self):
        arguments = json.dumps(self.tool[1])
        return arguments[:3], arguments[3:]


def error_body(status):
    error = {
        "code": status,
        "type": "api_error",
        "status": "UNAVAILABLE",
        "message": "The model is overloaded",
    }
    return {"type": "error", "error": error}


class Wire:
    # The events before the first word.
    preamble = 0
    error_event = error_body(503)
    names_events = False
    stream_type = "text/event-stream"

    def frame(self, event):
        name = f"event: {event['type']}\n" if self.names_events else ""
        return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()


class Chat(Wire):
    preamble = 1

    def whole(self, answer, model):
        message = {"role": "assistant", "content": answer.text or None}
        if answer.tool:
            function = {"name": answer.tool[0], "arguments": json.dumps(answer.tool[1])}
            message["tool_calls"] = [{"id": "call_1", "type": "function", "function": function}]
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if answer.tool else "stop"}
        return {**self._head(model, "chat.completion"), "choices": [choice], "usage": self._usage(answer)}

    def events(self, answer, model, request):
        deltas = [{"role": "assistant", "content": ""}, *({"content": word} for word in answer.words)]
        if answer.tool:
            first, second = answer.argument_halves
            opening = {
                "id": "call_1",
                "type": "function",
                "function": {"name": answer.tool[0], "arguments": first},
            }
            calls = opening, {"function": {"arguments": second}}
            deltas += [{"tool_calls": [{"index": 0, **call}]} for call in calls]
        choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
        choices.append({"index": 0, "delta": {}, "finish_reason": "tool_calls" if answer.tool else "stop"})
        head = self._head(model, "chat.completion.chunk")
        events = [{**head, "choices": [choice]} for choice in choices]
        if request.get("stream_options", {}).get("include_usage"):
            events.append({**head, "choices": [], "usage": self._usage(answer)})
        return [*events, "[DONE]"]

    def _head(self, model, kind):
        return {"id": "reply_1", "object": kind, "created": 1, "model": model}

    def _usage(self, answer):
        return {
            "prompt_tokens": answer.input_tokens,
            "completion_tokens": answer.output_tokens,
            "total_tokens": answer.input_tokens + answer.output_tokens,
            "prompt_tokens_details": {"cached_tokens": answer.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
        }


class Responses(Wire):
    preamble = 3
    names_events = True

    def whole(self, answer, model):
        part = {"type": "output_text", "text": answer.text, "annotations": []}
        message = {
            "type": "message",
            "id": "m1",
            "role": "assistant",
            "status": "completed",
            "content": [part],
        }
        output = [message] if answer.text else []
        if answer.tool:
            name, arguments = answer.tool
            call = {"id": "f1", "call_id": "call_1", "name": name, "arguments": json.dumps(arguments)}
            output.append({"type": "function_call", **call})
        usage = {
            "input_tokens": answer.input_tokens,
            "output_tokens": answer.output_tokens,
            "total_tokens": answer.input_tokens + answer.output_tokens,
            "input_tokens_details": {"cached_tokens": answer.cached_tokens},
            "output_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
        }
        head = {"id": "reply_1", "object": "response", "created_at": 1, "model": model}
        return {**head, "status": "completed", "output": output, "usage": usage}

    def events(self, answer, model, request):
        whole = self.whole(answer, model)
        events = [("created", {"response": {**whole, "status": "in_progress", "output": [], "usage": None}})]
        for index, item in enumerate(whole["output"]):
            at = {"output_index": index, "item_id": item["id"], "content_index": 0}
            if item["type"] == "message":
                events.append(("output_item.added", {**at, "item": {**item, "content": []}}))
                events.append(("content_part.added", {**at, "part": {**item["content"][0], "text": ""}}))
                events += [
                    ("output_text.delta", {**at, "delta": word, "logprobs": []}) for word in answer.words
                ]
            else:
                events.append(("output_item.added", {**at, "item": {**item, "arguments": ""}}))
                events += [
                    ("function_call_arguments.delta", {**at, "delta": half})
                    for half in answer.argument_halves
                ]
            events.append(("output_item.done", {**at, "item": item}))
        events.append(("completed", {"response": whole}))
        return [
            {"type": f"response.{kind}", "sequence_number": n, **rest}
            for n, (kind, rest) in enumerate(events)
        ]


class Embeddings(Wire):
    def whole(self, answer, model):
        usage = {"prompt_tokens": answer.input_tokens, "total_tokens": answer.input_tokens}
        data = [{"object": "embedding", "index": 0, "embedding": [0.6, 0.8]}]
        return {"object": "list", "model": model, "data": data, "usage": usage}


class Messages(Wire):
    preamble = 2
    names_events = True

    def whole(self, answer, model):
        content = [{"type": "text", "text": answer.text}] if answer.text else []
        if answer.tool:
            content.append(
                {"type": "tool_use", "id": "call_1", "name": answer.tool[0], "input": answer.tool[1]}
            )
        usage = {
            "input_tokens": answer.input_tokens - answer.cached_tokens,
            "cache_read_input_tokens": answer.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": answer.output_tokens,
            "output_tokens_details": {"thinking_tokens": answer.reasoning_tokens},
        }
        head = {"id": "reply_1", "type": "message", "role": "assistant", "model": model}
        return {
            **head,
            "content": content,
            "stop_reason": "tool_use" if answer.tool else "end_turn",
            "usage": usage,
        }

    def events(self, answer, model, request):
        whole = self.whole(answer, model)
        opening = {
            **whole,
            "content": [],
            "stop_reason": None,
            "usage": {**whole["usage"], "output_tokens": 1},
        }
        events = [{"type": "message_start", "message": opening}]
        for index, block in enumerate(whole["content"]):
            if block["type"] == "text":
                empty, deltas = {"text": ""}, [{"type": "text_delta", "text": word} for word in answer.words]
            else:
                empty = {"input": {}}
                deltas = [
                    {"type": "input_json_delta", "partial_json": half} for half in answer.argument_halves
                ]
            events.append(
                {"type": "content_block_start", "index": index, "content_block": {**block, **empty}}
            )
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        usage = {"input_tokens": None, "output_tokens": answer.output_tokens}
        closing = {"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}, "usage": usage}
        return [*events, closing, {"type": "message_stop"}]


class Gemini(Wire):
    error_event = {"error": error_body(503)["error"]}

    def whole(self, answer, model):
        return self._reply(answer, model, self._parts(answer, [answer.text]), last=True)

    def events(self, answer, model, request):
        parts = self._parts(answer, answer.words)
        return [self._reply(answer, model, [part], last=n == len(parts)) for n, part in enumerate(parts, 1)]

    def _parts(self, answer, texts):
        parts = [{"text": text} for text in texts if text]
        if answer.tool:
            parts.append({"functionCall": {"id": "call_1", "name": answer.tool[0], "args": answer.tool[1]}})
        return parts

    def _reply(self, answer, model, parts, last):
        usage = {
            "promptTokenCount": answer.input_tokens,
            "cachedContentTokenCount": answer.cached_tokens,
            "candidatesTokenCount": answer.output_tokens - answer.reasoning_tokens if last else 1,
            "thoughtsTokenCount": answer.reasoning_tokens,
        }
        candidate = {
            "content": {"role": "model", "parts": parts},
            **({"finishReason": "STOP"} if last else {}),
        }
        return {
            "responseId": "reply_1",
            "modelVersion": model,
            "candidates": [candidate],
            "usageMetadata": usage,
        }


class Converse(Wire):
    preamble = 1
    error_event = {"modelStreamErrorException": {"message": "The model is overloaded"}}
    stream_type = "application/vnd.amazon.eventstream"

    def whole(self, answer, model):
        content = [{"text": answer.text}] if answer.text else []
        if answer.tool:
            content.append(
                {"toolUse": {"toolUseId": "call_1", "name": answer.tool[0], "input": answer.tool[1]}}
            )
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": "tool_use" if answer.tool else "end_turn",
            "usage": {
                "inputTokens": answer.input_tokens - answer.cached_tokens,
                "cacheReadInputTokens": answer.cached_tokens,
                "outputTokens": answer.output_tokens,
                "totalTokens": answer.input_tokens + answer.output_tokens,
            },
            "metrics": {"latencyMs": 1},
        }

    def events(self, answer, model, request):
        whole = self.whole(answer, model)
        blocks = [("Delta", 0, {"delta": {"text": word}}) for word in answer.words]
        if answer.tool:
            blocks.append(
                ("Start", 1, {"start": {"toolUse": {"toolUseId": "call_1", "name": answer.tool[0]}}})
            )
            blocks += [
                ("Delta", 1, {"delta": {"toolUse": {"input": half}}}) for half in answer.argument_halves
            ]
        blocks.append(("Stop", int(bool(answer.tool)), {}))
        return [
            {"messageStart": {"role": "assistant"}},
            *({f"contentBlock{kind}": {"contentBlockIndex": index, **rest}} for kind, index, rest in blocks),
            {"messageStop": {"stopReason": whole["stopReason"]}},
            {"metadata": {"usage": whole["usage"], "metrics": whole["metrics"]}},
        ]

    def frame(self, event):
        """AWS's binary framing: two lengths, string headers and a payload, with a checksum after each part."""
        [(name, fields)] = event.items()
        kind = "exception" if name.endswith("Exception") else "event"
        named = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
        headers = b"".join(
            bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
            for key, value in named.items()
        )
        payload = json.dumps(fields).encode()
        frame = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
        return frame + struct.pack(">I", zlib.crc32(frame))


def wire_format(path):
    if "/converse" in path:
        return Converse()
    by_path = {"/chat/": Chat, "/responses": Responses, "/embeddings": Embeddings, "/messages": Messages}
    return next((kind for mark, kind in by_path.items() if mark in path), Gemini)()
