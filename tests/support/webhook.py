"""A loopback server that records what is posted to it."""

import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Webhook(ThreadingHTTPServer):
    """`statuses` answer the next posts, and 200 the rest. `posts` are (idempotency key, body, status).

    A refusal carries `refusal` and `headers`. With a `certificate`, it speaks TLS.
    """

    def __init__(self, *statuses, refusal=b"", headers=None, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.statuses, self.posts, self.refusal, self.headers = list(statuses), [], refusal, headers or {}
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(certificate)}://127.0.0.1:{self.server_port}/private-path"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def taken(self):
        return [body for _, body, status in self.posts if status == 200]

    def notices(self):
        return [body["notification"] for body in self.taken()]


def self_signed(path, name="IP:127.0.0.1"):
    """Writes a certificate for this name, and its key beside it."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test"
    files = "-out", path, "-keyout", path.with_suffix(".key")
    subprocess.run(
        [*command.split(), "-addext", f"subjectAltName={name}", *files], check=True, capture_output=True
    )
    return path


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.posts.append((self.headers["Idempotency-Key"], body, status))
        reply, headers = (b"ok", {}) if status == 200 else (self.server.refusal, self.server.headers)
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(reply))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *args):
        pass
