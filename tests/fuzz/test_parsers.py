"""Damaged input is read, skipped or refused with an InputError, and what was stored can be read back."""

import io
import json
from contextlib import suppress

import httpx
import msgspec
import pytest

from tests.support import histories as history
from tests.support.fuzzing import damage, failures, scramble
from tests.support.planted import plant, templates
from tests.support.records import TENANT, bundle, trace
from tests.support.servers import collector_app
from tests.support.spools import line
from tests.support.telemetry import Imported, chat, request, span
from verdict.adapters.importers.chats import read_chat_export
from verdict.adapters.importers.files import FileReader
from verdict.adapters.importers.labels import read_labels
from verdict.adapters.judges.files import load_rubric, load_sentinel_set
from verdict.adapters.prices import PriceTable
from verdict.adapters.spool.directory import SpoolImport
from verdict.adapters.toml_files import load_rules
from verdict.domain.errors import InputError
from verdict.domain.ingest.formats import TableOptions
from verdict.domain.ingest.histories.transcript import Source
from verdict.domain.ingest.records import Entry
from verdict.domain.redaction import Redactor
from verdict.domain.runs.model import nest
from verdict.domain.traces.filters import NUMBER_FIELDS, TIME_FIELDS, parse_filter
from verdict.domain.traces.model import SpanRecord
from verdict.entrypoints.services import open_store


def lines(*records):
    return b"".join(msgspec.json.encode(record) + b"\n" for record in records)


MESSAGES = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
ROW = {"date": "2026-12-01 09:00", "latency_s": 1.5, "tokens_in": 7, "tags": {"a": 1}, "messages": MESSAGES}
TURNS = [{"speaker": "agent", "text": "Hello", "started_at": "2026-12-01T09:00:02Z", "cost_usd": 0.5}]
FILES = [
    b'Date;Time;Model;Cost;Latency (ms);Response;tokens_in\n13.12.2026;9:14 PM;m;0,5;1.234,5;"a\nb";1 200\n',
    b"timestamp,end_time,tags,tool_calls\n1796116440,1 Dec 2026 11:14 GMT+2,{},[]\n46357.38,,,\n",
    lines(ROW, {**ROW, "end_time": 1796116440, "cost": "$0.5", "error": False, "operation": "chat"}),
    lines(trace(tenant_id=None, raw_messages=MESSAGES), nest(bundle())),
    lines({"conversation_id": "c", "turns": TURNS}),
    lines(
        request(span(1, {"gen_ai.operation.name": "invoke_agent"}), span(2, chat("Hi", "Hello"), parent=1))
    ),
]
SEGMENT = b"".join(map(line, (trace(raw_messages=MESSAGES), bundle(), SpanRecord(tenant_id=TENANT))))
TYPED = [
    (load_rubric, b'name = "a"\nversion = 1\n[[dimensions]]\nname = "b"\ndescription = "c"\n'),
    (load_rules, b"fields = ['door']\ndisable = ['ip']\n[patterns]\nstaff = '(?P<value>E-\\d{6})'\n"),
    (PriceTable, b'["house-*"]\ninput = 0.2\noutput = 1\n'),
    (load_sentinel_set, lines({"sentinel_id": 1, "query": "a", "response": "b", "labels": {"c": "PASS"}})),
    (lambda path: list(read_labels(path, ["c"], "ada")), b"trace_id,c,note\nt1,pass,fine\n"),
    (lambda path: list(read_labels(path, ["c"], "ada")), lines({"trace_id": "t1", "labels": {"c": True}})),
    (lambda path: read_chat_export(path.read_bytes()), lines({"messages": MESSAGES}, {"messages": MESSAGES})),
]
FILTER_FIELDS = [
    *NUMBER_FIELDS,
    *TIME_FIELDS,
    "model",
    "tags.a",
    "judge.a",
    "evaluator",
    "cluster",
    "valid_json",
]
FILTER_VALUES = [
    "a|b",
    '"a b"',
    "null",
    "1.5",
    "2026-12-01",
    "9999-12-31",
    "0001-01-01T00:00+09",
    "pass",
    "true",
]
FILTER_WORDS = ["refund", '"charged twice"', "退款", "a*", "NEAR(a", "x:y", "-", "it's", "&", "\u0301"]


@pytest.fixture
async def scratch():
    store = open_store("memory://")
    yield store
    await store.close()


def importer(store, files):
    async def attempt(rng):
        imported = Imported(store, f"tenant-{rng.getrandbits(32)}")
        reader = FileReader("auto", TableOptions())
        try:
            items = list(reader.read_stream(io.BytesIO(damage(rng.choice(files), rng))))
        except InputError:
            return
        summary = await imported.add(*items)
        assert summary.seen == summary.stored + summary.skipped
        msgspec.json.encode([await imported.traces(), await imported.runs()])

    return attempt


async def test_files_to_import(scratch):
    assert not await failures(importer(scratch, FILES), 300)


async def test_other_tools_exports(scratch, shared):
    paths = sorted((shared / "samples/telemetry").glob("*/*"))
    files = [
        path.read_bytes() for path in paths if path.suffix not in (".md", ".txt") and path.stem != "expected"
    ]
    assert not await failures(importer(scratch, files), 30)


async def test_chat_exports(shared):
    files = [path.read_bytes() for path in sorted((shared / "samples/chat-exports/traps").glob("*/*"))]
    small = [data for data in files if len(data) < 20_000]

    async def attempt(rng):
        with suppress(InputError):
            assert read_chat_export(damage(rng.choice(small), rng)).counts().conversations

    assert not await failures(attempt, 200)


async def test_typed_files(tmp_path):
    async def attempt(rng):
        read, data = rng.choice(TYPED)
        (tmp_path / "typed").write_bytes(damage(data, rng))
        with suppress(InputError):
            read(tmp_path / "typed")

    assert not await failures(attempt, 700)


async def test_coding_agents_histories(scratch, tmp_path):
    call = history.tool_use("c1", command="ls")
    claude = history.user("u1", "Hi"), history.reply("m1", "Hello", call), history.tool_result("c1", "a")
    work = history.item("function_call", name="shell", call_id="c1", arguments='{"command": ["ls"]}')
    result = history.item("function_call_output", call_id="c1", output='{"metadata": {"exit_code": 1}}')
    codex = history.meta("a"), *history.task("t1", "Hi", work, result, history.count(100, 100))
    paths = (
        history.write_lines(tmp_path / "claude/projects/shop/a.jsonl", claude),
        history.write_lines(tmp_path / "codex/sessions/rollout-a.jsonl", codex),
    )
    files = {path: path.read_bytes() for path in paths}
    roots = {Source.CLAUDE_CODE: tmp_path / "claude", Source.CODEX: tmp_path / "codex"}

    async def attempt(rng):
        for path, data in files.items():
            path.write_bytes(damage(data, rng))
        imported = Imported(scratch, f"tenant-{rng.getrandbits(32)}")
        result = await scratch.using(redactor=Redactor()).history_import().run(imported.tenant_id, roots)
        assert len(await imported.runs()) == result.summary.stored

    assert not await failures(attempt, 40)


async def test_spool_segments(scratch, tmp_path):
    async def attempt(rng):
        (tmp_path / "segment").write_bytes(damage(SEGMENT, rng))
        imported = Imported(scratch, f"tenant-{rng.getrandbits(32)}")
        summary = await scratch.ingest.import_all(SpoolImport(tmp_path / "segment"), imported.tenant_id)
        assert len(await imported.traces()) + len(await imported.runs()) <= summary.stored

    assert not await failures(attempt, 100)


async def test_collector_batches(postgres_url):
    store, key = open_store(postgres_url), "a-key-for-these-tests"
    transport = httpx.ASGITransport(collector_app(store, "fleet", key, 16))
    headers = {"Authorization": f"Bearer {key}", "X-Verdict-Producer-Id": "p1"}

    async def attempt(rng):
        batch = f"b{rng.getrandbits(64)}"
        own = SEGMENT.replace(b'"t0"', f'"{batch}"'.encode()).replace(b'"r1"', f'"{batch}"'.encode())
        reply = await client.post(
            "/v1/ingest", content=damage(own, rng), headers={"X-Verdict-Batch-Id": batch}
        )
        assert reply.status_code in (200, 400), reply.text

    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1", headers=headers) as client:
        found = await failures(attempt, 40)
    await store.close()
    assert not found


async def test_filters_run_on_both_databases(store, ingest):
    await ingest.import_all([Entry("", (trace(),))], TENANT)

    def term(rng):
        sign = rng.choice(["=", "=", "!=", ">", "<="])
        return rng.choice(
            [rng.choice(FILTER_WORDS), rng.choice(FILTER_FIELDS) + sign + rng.choice(FILTER_VALUES)]
        )

    async def attempt(rng):
        written = " ".join(term(rng) for _ in range(rng.randint(1, 2))).encode()
        written = rng.choice([written, scramble(written, rng)]).decode(errors="surrogateescape")
        with suppress(InputError):
            assert await store.trace_repository.count(TENANT, parse_filter(written)) in (0, 1)

    assert not await failures(attempt, 500)


async def test_redaction_settles_in_one_pass():
    wordings = templates("secrets.txt") + templates("innocent.txt")

    async def attempt(rng):
        written = rng.choice(" \n,").join(plant(each, rng)[0] for each in rng.sample(wordings, 2))
        text = scramble(written.encode(), rng).decode(errors="surrogateescape")
        once = first.value(rng.choice([text, text.split(" "), json.dumps(text.split(" "))]))
        assert second.value(once) == once, text

    first, second = Redactor(), Redactor()
    assert not await failures(attempt, 500)
