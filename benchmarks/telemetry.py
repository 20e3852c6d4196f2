"""Calls a second through the OTLP receiver until committed, and the peak memory of a growing file import.

python -m benchmarks.telemetry [CALLS] [STORAGE_URL]
"""

import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

BATCH = 100
SENDERS = 2
START_NS = 1_796_115_600 * 10**9
VERDICT = [sys.executable, "-m", "verdict", "import"]
# A forked child is credited with its parent's peak memory, so the import reports its own.
REPORTING_PEAK = """
import atexit, re
from verdict.entrypoints.cli import main
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
main()
"""

rng = random.Random(1)
WORDS = ["".join(rng.choices("etaoinshrdlucmfw", k=rng.randint(2, 9))) for _ in range(20_000)]
WEIGHTS = [1 / rank for rank in range(1, len(WORDS) + 1)]
VOCABULARY = rng.choices(WORDS, WEIGHTS, k=200_000)


def attributes(number):
    """A call of 2 KB in and 1 KB out, whose text does not repeat."""

    def said(role, words):
        text = " ".join(rng.choices(VOCABULARY, k=words))
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])

    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-4o-mini",
        "gen_ai.response.id": f"chatcmpl-{number}",
        "gen_ai.usage.input_tokens": "500",
        "gen_ai.usage.output_tokens": "250",
        "gen_ai.input.messages": said("user", 310),
        "gen_ai.output.messages": said("assistant", 155),
    }


def protobuf_batch(first):
    request = TracesData()
    spans = request.resource_spans.add().scope_spans.add().spans
    for number in range(first, first + BATCH):
        start = START_NS + number * 10**6
        span = spans.add(trace_id=rng.randbytes(16), span_id=rng.randbytes(8))
        span.start_time_unix_nano, span.end_time_unix_nano = start, start + 10**9
        for key, value in attributes(number).items():
            span.attributes.add(key=key).value.string_value = value
    return request.SerializeToString()


def json_line(number):
    pairs = [{"key": key, "value": {"stringValue": value}} for key, value in attributes(number).items()]
    start = START_NS + number * 10**6
    span = {"traceId": rng.randbytes(16).hex(), "spanId": rng.randbytes(8).hex(), "attributes": pairs}
    span |= {"startTimeUnixNano": str(start), "endTimeUnixNano": str(start + 10**9)}
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}) + "\n"


def cpu_seconds(process_id):
    fields = Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def receive(calls, storage):
    bodies = [protobuf_batch(first) for first in range(0, calls, BATCH)]
    command = [*VERDICT, "receive-otlp", "--port", "0", "--storage", storage]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as receiver:
        try:
            url = re.search(r"http://\S+", receiver.stderr.readline())[0]
            with httpx.Client(headers={"content-type": "application/x-protobuf"}, timeout=60) as client:
                client.post(url).raise_for_status()
                started, used = time.perf_counter(), cpu_seconds(receiver.pid)
                with ThreadPoolExecutor(SENDERS) as senders:
                    list(senders.map(lambda body: client.post(url, content=body).raise_for_status(), bodies))
                elapsed, used = time.perf_counter() - started, cpu_seconds(receiver.pid) - used
        finally:
            receiver.terminate()
    print(
        f"receiver: {calls / elapsed:,.0f} calls a second, {used / calls * 1e6:,.0f} µs of its CPU for each"
    )


def import_lines(calls, folder):
    path = folder / f"{calls}.jsonl"
    with path.open("w") as file:
        file.writelines(map(json_line, range(calls)))
    arguments = "import", "file", path, "--storage", path.with_suffix(".db")
    output = subprocess.run(
        [sys.executable, "-c", REPORTING_PEAK, *arguments], capture_output=True, check=True
    ).stdout
    peak = int(output.split()[-1]) / 1024
    disk = path.with_suffix(".db").stat().st_size / calls
    print(f"file of {calls:,} calls: peak memory {peak:.0f} MiB, {disk:,.0f} bytes stored for each")


if __name__ == "__main__":
    total = int(sys.argv[1]) if len(sys.argv) > 1 else 50_000
    with tempfile.TemporaryDirectory() as scratch:
        receive(total, sys.argv[2] if len(sys.argv) > 2 else f"{scratch}/received.db")
        if len(sys.argv) <= 2:
            for size in (total // 10, total):
                import_lines(size, Path(scratch))
