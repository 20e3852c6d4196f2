"""A scripted model and a webhook on one loopback port, so that the example needs no key."""

import json
import re
from http.server import BaseHTTPRequestHandler, HTTPServer


class StandIns(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.notices = []


def complete(request):
    system, *_, last = request["messages"]
    if last["role"] == "tool":
        message, reason = {"content": f"Your order is {last['content']}."}, "stop"
    else:
        order_id = re.search(r"#?\d+" if "exactly" in system["content"] else r"\d+", last["content"])[0]
        function = {"name": "lookup_order", "arguments": json.dumps({"order_id": order_id})}
        message = {"tool_calls": [{"id": "call_1", "type": "function", "function": function}]}
        reason = "tool_calls"
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
    return {"object": "chat.completion", "model": request["model"], "choices": [choice]}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/webhook":
            self.server.notices.append(request["notification"])
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({} if self.path == "/webhook" else complete(request)).encode())

    def log_message(self, *args):
        pass
