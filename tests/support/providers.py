"""A loopback server that speaks the wire formats of OpenAI, Anthropic, Google and Bedrock, for their real SDKs.

with ProviderServer() as server:
    server.script(Answer(text="Hi"), Answer(status=500))   # then `server.default`, which may be a function
    server.client("openai").chat.completions.create(...)
"""

import json
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.wire_formats import Answer, error_body, wire_format

__all__ = ["DUMMY_KEY", "Answer", "ProviderServer", "Received", "provider_client"]

DUMMY_KEY = "dummy"
_STREAM_MARKS = ("streamGenerateContent", "stream=true", "/converse-stream")


@dataclass
class Received:
    path: str
    headers: dict
    body: dict


def provider_client(provider, url, *, is_async=False, max_retries=0):
    """The provider's own client. Google's is its `models`' owner: the client, or its `aio`."""
    if provider == "google":
        from google import genai

        client = genai.Client(api_key=DUMMY_KEY, http_options={"base_url": url})
        if is_async:
            client.aio.owner = client  # a collected client closes its connections
        return client.aio if is_async else client
    if provider == "anthropic":
        import anthropic

        kind = anthropic.AsyncAnthropic if is_async else anthropic.Anthropic
        return kind(api_key=DUMMY_KEY, base_url=url, max_retries=max_retries)
    import openai

    kind = openai.AsyncOpenAI if is_async else openai.OpenAI
    return kind(api_key=DUMMY_KEY, base_url=f"{url}/v1", max_retries=max_retries)


class ProviderServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, default=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.default = default or Answer()
        self.requests = []
        self.stalling = threading.Event()
        self._released = threading.Event()
        self._script = deque()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._released.set()
        self.shutdown()
        self.server_close()

    def client(self, provider, **options):
        return provider_client(provider, self.url, **options)

    def script(self, *answers):
        self._script.extend(answers)

    def reset(self):
        self._released.set()
        self._released, self.stalling = threading.Event(), threading.Event()
        self._script.clear()
        self.requests.clear()

    def answer(self, request):
        self.requests.append(request)
        with suppress(IndexError):
            return self._script.popleft()
        return self.default(request) if callable(self.default) else self.default

    def stall(self):
        released = self._released
        self.stalling.set()
        released.wait(30)

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        answer = self.server.answer(Received(self.path, dict(self.headers), body))
        wire = wire_format(self.path)
        model = answer.model or body.get("model") or self.path.split("/")[-1].split(":")[0]
        if answer.status != 200:
            self._send(answer.status, answer.body or error_body(answer.status), answer.headers)
        elif body.get("stream") or any(mark in self.path for mark in _STREAM_MARKS):
            self._stream(answer, wire, answer.events or wire.events(answer, model, body))
        elif answer.then == "stall":
            self.server.stall()
            self.close_connection = True
        else:
            self._send(200, wire.whole(answer, model) if answer.body is None else answer.body, answer.headers)

    do_GET = do_POST

    def _send(self, status, body, headers):
        data = json.dumps(body).encode()
        self._head(status, {"Content-Type": "application/json", "Content-Length": len(data), **headers})
        self.wfile.write(data)

    def _stream(self, answer, wire, events):
        self._head(200, {"Content-Type": wire.stream_type, "Transfer-Encoding": "chunked", **answer.headers})
        if answer.then:
            events = events[: wire.preamble + 1] + ([wire.error_event] if answer.then == "error" else [])
        for event in events:
            self._chunk(wire.frame(event))
        if answer.then == "stall":
            self.server.stall()
        if answer.then in ("stall", "drop"):
            self.close_connection = True
        else:
            self._chunk(b"")

    def _head(self, status, headers):
        self.send_response(status)
        for name, value in {"x-request-id": "req_1", "retry-after-ms": 1, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def log_message(self, *_):
        pass
