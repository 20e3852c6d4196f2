"""A scripted model on a loopback port, so that the example needs no key."""

import json
import re
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class ScriptedModel(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"


def reply(instructions, text):
    topic, number = re.search(r"my (\w+)\? .* (\d+)", text).groups()
    if "search" in instructions:
        return topic
    if "team" in instructions:
        return f"This is a question for the {topic} team."
    if "certain" in instructions and int(number) % 2:
        return "I'm sorry, but I can't help with that."
    return f"Here is what I found for you. {text.splitlines()[0]}"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        texts = [message["content"] for message in request["messages"]]
        said = reply(*texts)
        body = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion",
            "model": request["model"],
            "choices": [
                {"index": 0, "message": {"role": "assistant", "content": said}, "finish_reason": "stop"}
            ],
            "usage": {"prompt_tokens": len("".join(texts)) // 4, "completion_tokens": len(said) // 4},
        }
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *args):
        pass
