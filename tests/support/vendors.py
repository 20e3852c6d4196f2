"""Loopback servers that hold a few calls, and enforce each vendor's documented defaults and limits."""

import base64
import json
import threading
from collections import deque
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.support.telemetry import START
from verdict.domain.values import utc_now

KEYS = {
    name: f"dummy-{name.lower()}"
    for name in (
        *("LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY", "LANGSMITH_API_KEY", "DD_API_KEY", "DD_APP_KEY"),
        *("PHOENIX_API_KEY", "OPIK_API_KEY", "OPIK_WORKSPACE"),
    )
}
PROJECT, PROJECT_ID = "shop/eu", "6f1d2c3a-0000-4000-8000-000000000001"
CALLS = 12


class RefusalError(Exception):
    pass


def require(condition, status):
    if not condition:
        raise RefusalError(status)


def started(n):
    return START + timedelta(minutes=n)


def within(start, end):
    start, end = (datetime.fromisoformat(each) if isinstance(each, str) else each for each in (start, end))
    return [n for n in range(CALLS) if (not start or start <= started(n)) and (not end or started(n) < end)]


def paged(numbers, cursor, size, most, status=400):
    require(1 <= int(size) <= most, status)
    require(str(cursor or 0).isdigit(), 400)
    at, size = int(cursor or 0), int(size)
    return numbers[at : at + size], str(at + size) if at + size < len(numbers) else None


def times(n, start="start_time", end="end_time"):
    return {start: started(n).isoformat(), end: (started(n) + timedelta(seconds=1)).isoformat()}


def asked(n):
    return [{"role": "user", "content": f"Question {n}"}]


def answered(n):
    return {"role": "assistant", "content": f"Answer {n}"}


class Vendors(ThreadingHTTPServer):
    """`script` holds what to do to the next requests: None to answer, or a status, headers and a body."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.script = [], deque()
        self.is_older = False
        # The numbers of the calls that have a score.
        self.scored = []
        self.released = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()

    def answer(self, path, given, headers):
        routes = {
            "/api/public/observations" if self.is_older else "/api/public/v2/observations": self.langfuse,
            "/api/v1/sessions": self.langsmith_projects,
            "/api/v1/runs/query" if self.is_older else "/api/v2/runs/query": self.langsmith,
            "/api/v2/llm-obs/v1/spans/events": self.datadog,
            "/v1/projects/shop%2Feu/spans": self.phoenix,
            "/v1/private/spans" if self.is_older else "/v1/private/spans/search": self.opik,
            "/v1/private/traces": self.opik_traces,
            "/api/public/v2/scores" if self.is_older else "/api/public/v3/scores": self.langfuse_scores,
            "/api/v1/feedback": self.langsmith_feedback,
            "/v1/projects/shop%2Feu/span_annotations": self.phoenix_annotations,
        }
        require(path in routes, 404)
        return routes[path](given, headers)

    def langfuse(self, given, headers):
        login = f"{KEYS['LANGFUSE_PUBLIC_KEY']}:{KEYS['LANGFUSE_SECRET_KEY']}"
        require(headers["authorization"] == f"Basic {base64.b64encode(login.encode()).decode()}", 401)
        require("parseIoAsJson" not in given, 400)

        def row(n):
            groups = {
                "core": {
                    "id": f"o{n}",
                    "traceId": f"t{n}",
                    "type": "GENERATION",
                    **times(n, "startTime", "endTime"),
                },
                "basic": {"sessionId": "s"},
                "io": {"input": json.dumps(asked(n)), "output": json.dumps(answered(n))},
                "model": {"model": "m"},
                "prompt": {"promptName": "support", "promptVersion": 3},
                "usage": {"usageDetails": {"input": 4, "input_cached_tokens": 6, "output": 2}},
            }
            wanted = groups if self.is_older else given.get("fields", "core,basic").split(",")
            return {name: value for group in wanted for name, value in groups.get(group, {}).items()}

        numbers, size = (
            within(given.get("fromStartTime"), given.get("toStartTime"))[::-1],
            int(given.get("limit", 50)),
        )
        if self.is_older:
            shown, _ = paged(numbers, (int(given["page"]) - 1) * size, size, 100)
            return {"data": list(map(row, shown)), "meta": {"totalPages": -(-len(numbers) // size)}}
        shown, cursor = paged(numbers, given.get("cursor"), size, 1000)
        return {"data": list(map(row, shown)), "meta": {"cursor": cursor} if cursor else {}}

    def langfuse_scores(self, given, headers):
        def row(n):
            core = {
                "id": f"s{n}",
                "name": "helpful",
                "dataType": "BOOLEAN",
                "timestamp": started(n).isoformat(),
            }
            if self.is_older:
                return core | {"value": n % 2, "traceId": f"t{n}", "observationId": f"o{n}", "comment": "Why"}
            groups = {
                "details": {"comment": "Why"},
                "subject": {"subject": {"kind": "observation", "id": f"o{n}", "traceId": f"t{n}"}},
            }
            wanted = (groups.get(group, {}) for group in given.get("fields", "").split(","))
            return (
                core
                | {"value": n % 2 == 1}
                | {name: value for group in wanted for name, value in group.items()}
            )

        require(int(given["limit"]) <= 100, 400)
        if self.is_older:
            shown, _ = paged(self.scored, (int(given["page"]) - 1) * 2, 2, 100)
            return {"data": list(map(row, shown)), "meta": {"totalPages": -(-len(self.scored) // 2)}}
        shown, cursor = paged(self.scored, given.get("cursor"), 2, 100)
        return {"data": list(map(row, shown)), "meta": {"limit": 2, "cursor": cursor}}

    def langsmith_feedback(self, given, headers):
        require(given["session"] == PROJECT_ID, 400)
        shown, _ = paged(self.scored, given["offset"], given["limit"], 100, 422)
        alike = {"key": "helpful", "session_id": PROJECT_ID, "trace_id": "root", "comment": "Why"}
        return [alike | {"run_id": f"r{n}", "score": float(n % 2)} for n in shown]

    def phoenix_annotations(self, given, headers):
        require("span_ids" in given, 422)
        shown, cursor = paged(self.scored, given.get("cursor"), 2, 10_000)
        alike = {"name": "helpful", "annotator_kind": "HUMAN"}
        results = ({"label": "rated", "score": n % 2, "explanation": "Why"} for n in shown)
        data = [
            alike | {"span_id": f"{n + 1:016x}", "result": each}
            for n, each in zip(shown, results, strict=True)
        ]
        return {"data": data, "next_cursor": cursor}

    def langsmith_projects(self, given, headers):
        require(headers["x-api-key"] == KEYS["LANGSMITH_API_KEY"], 401)
        return [{"id": PROJECT_ID, "name": PROJECT}] if given["name"] == PROJECT else []

    def langsmith(self, given, headers):
        require(headers["x-api-key"] == KEYS["LANGSMITH_API_KEY"], 401)
        require(given.get("session" if self.is_older else "project_ids") == [PROJECT_ID], 400)

        def row(n, selected):
            run = {"id": f"r{n}", "run_type": "llm", "inputs": {"messages": asked(n)}, "outputs": answered(n)}
            run |= {"extra": {"metadata": {"ls_model_name": "m", "thread_id": "s"}}, **times(n)}
            run |= {"prompt_tokens": 10, "completion_tokens": 2}
            return {
                name: value for name, value in run.items() if name in selected or name.upper() in selected
            }

        if self.is_older:
            numbers = within(given.get("start_time"), given.get("end_time"))
            shown, cursor = paged(numbers, given.get("cursor"), given.get("limit", 100), 100)
            return {"runs": [row(n, given["select"]) for n in shown], "cursors": {"next": cursor}}
        start = datetime.fromisoformat(
            given.get("min_start_time") or (utc_now() - timedelta(days=1)).isoformat()
        )
        end = datetime.fromisoformat(given["max_start_time"])
        require(end - start <= timedelta(days=401) and all(map(str.isupper, given.get("selects", ()))), 400)
        shown, cursor = paged(within(start, end), given.get("cursor"), given.get("page_size", 100), 1000)
        return {"items": [row(n, given.get("selects", ["ID"])) for n in shown], "next_cursor": cursor}

    def datadog(self, given, headers):
        require(
            (headers["dd-api-key"], headers["dd-application-key"])
            == (KEYS["DD_API_KEY"], KEYS["DD_APP_KEY"]),
            403,
        )

        def row(n):
            span = {
                "span_id": str(n + 1),
                "trace_id": f"{n + 1:x}",
                "parent_id": "undefined",
                "span_kind": "llm",
            }
            span |= {
                "start_ns": int(started(n).timestamp()) * 10**9,
                "duration": 1e9,
                "tags": ["session_id:s"],
            }
            span |= {
                "input": {"messages": asked(n)},
                "output": {"messages": [answered(n)]},
                "model_name": "m",
            }
            return {
                "id": str(n),
                "attributes": span | {"metrics": {"input_tokens": 10.0, "output_tokens": 2.0}},
            }

        # Its window includes the end.
        end = datetime.fromisoformat(given["filter[to]"]) + timedelta(milliseconds=1)
        numbers = within(given.get("filter[from]") or utc_now() - timedelta(minutes=15), end)
        shown, cursor = paged(numbers, given.get("page[cursor]"), given.get("page[limit]", 10), 5000)
        return {
            "data": list(map(row, shown)),
            "meta": {"status": "done", "page": cursor and {"after": cursor}},
        }

    def phoenix(self, given, headers):
        require(headers["authorization"] == f"Bearer {KEYS['PHOENIX_API_KEY']}", 401)

        def row(n):
            attributes = {
                "input.value": json.dumps({"messages": asked(n)}),
                "output.value": json.dumps(answered(n)),
            }
            attributes |= {"llm.token_count.prompt": 10, "llm.token_count.completion": 2}
            ids = {"trace_id": f"{n + 1:032x}", "span_id": f"{n + 1:016x}"}
            labels = {"llm.model_name": "m", "session.id": "s"}
            return {
                "id": "U3Bhbg==",
                "context": ids,
                "span_kind": "LLM",
                "attributes": attributes | labels,
                **times(n),
            }

        numbers = within(given.get("start_time"), given.get("end_time"))
        shown, cursor = paged(numbers, given.get("cursor"), given.get("limit", 100), 1000, 422)
        return {"data": list(map(row, shown)), "next_cursor": cursor}

    def opik(self, given, headers):
        def row(n):
            output = {"content": "Ans…"} if given.get("truncate") not in (False, "false") else answered(n)
            span = {"id": f"{n:03}", "trace_id": f"t{n}", "type": "llm", "model": "m", **times(n)}
            usage = {"prompt_tokens": 10, "completion_tokens": 2}
            return span | {"input": {"messages": asked(n)}, "output": output, "usage": usage}

        if self.is_older:
            return self._opik_page(given, headers, row)
        numbers = [n for n in self._opik(given, headers) if n < int(given.get("last_retrieved_id", CALLS))]
        shown, _ = paged(numbers, None, given.get("limit", 500), 2000)
        return "".join(json.dumps(row(n)) + "\r\n" for n in shown)

    def opik_traces(self, given, headers):
        return self._opik_page(given, headers, lambda n: {"id": f"t{n}", "thread_id": "s", **times(n)})

    def _opik_page(self, given, headers, row):
        numbers, size = self._opik(given, headers), int(given.get("size", 10))
        shown, _ = paged(numbers, (int(given["page"]) - 1) * size, size, 2000)
        return {"total": len(numbers)} | ({"content": list(map(row, shown))} if shown else {})

    def _opik(self, given, headers):
        expected = KEYS["OPIK_API_KEY"], KEYS["OPIK_WORKSPACE"]
        require((headers["authorization"], headers["comet-workspace"]) == expected, 401)
        require(given.get("project_name") == PROJECT, 400)
        return within(given.get("from_time"), given.get("to_time"))[::-1]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        sent = self.rfile.read(int(self.headers.get("content-length", 0)))
        given = json.loads(sent) if sent else dict(parse_qsl(url.query))
        # Scripts, and counts of requests, are about pages of calls.
        is_aside = url.path.endswith(("_annotations", "/feedback"))
        self.server.requests += [] if is_aside else [(url.path, given)]
        scripted = self.server.script.popleft() if self.server.script and not is_aside else None
        if scripted == "stall":
            self.server.released.wait(30)
            return
        try:
            status, headers, body = scripted or (200, {}, self.server.answer(url.path, given, self.headers))
        except RefusalError as refusal:
            status, headers, body = *refusal.args, {}, {"message": "refused"}
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass
