"""A loopback HTTP server that stands where a fleet's load balancer would."""

import gzip
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def gateway(answer, answer_get=None):
    """Yields its URL. `answer(headers, inflated body)` gives an httpx.Response, or None to hang up."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            with suppress(ConnectionError, EOFError):  # the sender was killed
                body = gzip.decompress(self.rfile.read(int(self.headers.get("Content-Length", 0))))
                self.reply(answer(self.own_headers(), body))

        def do_GET(self):
            self.reply(answer_get(self.own_headers(), self.path))

        def own_headers(self):
            names = (name for name in self.headers if name.startswith(("X-Verdict", "Authorization")))
            return {name: self.headers[name] for name in names}

        def reply(self, response):
            if response:
                self.send_response(response.status_code)
                for name, value in response.headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(response.content)

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
