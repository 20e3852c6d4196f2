"""Writes data/VERSION: a store on each database with every table filled, a spool segment and an export.

A folder is never changed once it is released.
"""

import gzip
import json
import os
import re
import shutil
import sqlite3
import tempfile
from contextlib import chdir, closing
from pathlib import Path
from unittest.mock import patch

import msgspec

import verdict
from tests.docs.pages import PROJECT
from tests.release.kept import (
    DATA,
    KINDS,
    SCOPE,
    TEAM,
    calls,
    cluster,
    collector,
    import_sources,
    readings,
    run,
)
from tests.support import histories, telemetry, vendors
from tests.support.judges import reply
from tests.support.postgres import ThrowawayPostgres
from tests.support.providers import Answer, ProviderServer
from tests.support.records import START, TENANT, trace
from tests.support.webhook import Webhook
from verdict.adapters.sql.scores import sums
from verdict.domain.scores.planning import JudgeRun
from verdict.entrypoints.cli.running import with_services
from verdict_eval import DEFAULT_RUBRIC


def write_spool(folder):
    verdict.init(
        transport="file", spool_directory=folder, service_name="shop", tenant_id=TENANT, release="r1"
    )
    with ProviderServer() as server, verdict.agent_run(name="agent", version="2", session_id="s") as agent:
        with agent.turn(user_input="Où est ma commande? Write to ada@example.com") as turn:
            with verdict.span("search", candidates=3), turn.tool("lookup", arguments={"order": 7}) as tool:
                tool.set_output({"found": True})
                asked = [
                    {"role": "system", "content": "Be brief."},
                    {"role": "user", "content": "注文はどこ"},
                ]
                server.script(Answer("On its way", ("track", {"order": 7})))
                server.client("openai").chat.completions.create(model="gpt-4o", messages=asked)
            turn.record_command(command="make", exit_code=2, stderr="No rule")
            turn.record_feedback(kind="thumbs_down")
            turn.set_output("It is on its way.")
        agent.record_business_outcome("resolved", True)
    verdict.score("helpful", False, session_id="s", comment="Trop lent")
    verdict.shutdown()


def write_sources(folder):
    h, t = histories, telemetry
    work = (
        h.reply("m1", "Looking", h.tool_use("t1", command="ls")),
        h.tool_result("t1", "a.py"),
        h.reply("m2", "Done"),
    )
    h.write_lines(folder / "claude/projects/shop/s1.jsonl", [h.user("u1", "List the files"), *work])
    h.write_lines(
        folder / "codex/sessions/rollout-a.jsonl", [h.meta("a"), *h.task("t", "Tidy up", h.count(90))]
    )
    spans = t.span(1, {"gen_ai.operation.name": "invoke_agent"}), t.span(2, t.chat("Hello", "Hi"), parent=1)
    # The log record's span never comes, so its text waits in the store.
    waiting = t.logs(77, ("gen_ai.user.message", {"content": "Anyone there?"}))
    (folder / "otlp.jsonl").write_text(f"{json.dumps(t.request(*spans))}\n{json.dumps(waiting)}\n")


def bring_traffic(url, folder):
    run(url, "import", "file", calls(range(200), failing=25))
    import_sources(url, folder)
    with collector(url) as send:
        assert send(next((folder / "spool").iterdir()))["rejected"] == 0
    with vendors.Vendors() as server:
        server.script += [None, (403, {}, "")]
        window = "--from", "2026-12-01", "--to", "2026-12-02", "--page-size", 5, "--tenant-id", "other"
        source = "--base-url", server.url, "--project", vendors.PROJECT
        run(url, "import", "phoenix", *source, *window, exit_code=2, env=vendors.KEYS)
    with closing(sqlite3.connect(old := Path("old.db"))) as database:
        database.executescript("""
            CREATE TABLE traces (trace_id, started_at, prompt_redacted, tags_json);
            CREATE TABLE drift_runs AS SELECT 'd' run_id, 'f' evaluator_fingerprint, 1 signal_count;
            CREATE TABLE drift_signals AS SELECT 's' signal_id, 'd' run_id, 'f' evaluator_fingerprint, 0.01 p_value;
        """)
    run(url, "import", "legacy-store", old)
    old.unlink()


def group(url):
    fit = "fit", "--strategy", "hybrid", "--embedder", "hashing", "--cutoff", "2026-12-02T00:00:00Z"
    cluster(url, "activate", "--version", cluster(url, *fit)["version_id"], "--expected-generation", 0)
    cluster(url, "rename", "--cluster-id", "billing", "--display-name", "Billing")


def judge(url):
    example = {"query": "Where is it?", "response": "Here.", "labels": {"relevance": "PASS"}}
    Path("sentinels").write_text(
        "".join(f"{json.dumps({'sentinel_id': f'{n}', **example})}\n" for n in range(30))
    )
    verdicts = {each.name: "PASS" for each in DEFAULT_RUBRIC.dimensions} | {"completeness": "FAIL"}
    with ProviderServer(Answer(reply(**verdicts))) as server:
        flags = "--judge-provider", "openai", "--judge-model", "gpt-4o", "--judge-base-url", server.url
        sampling = "--sampling", "uniform", "--sample-rate", 0.1, "--judge-sentinel-file", "sentinels"
        run(url, "pipeline", *flags, *sampling, *SCOPE)
    drawn = run(url, "label", "queue", "--count", 5, *SCOPE).splitlines()
    assert len(drawn) > 5
    judged = map(json.loads, run(url, "export", "judgments", *SCOPE).splitlines())
    labels = ({"trace_id": each["trace_id"], "completeness": "pass", "note": "Enough"} for each in judged)
    Path("labels.jsonl").write_text("\n".join(map(json.dumps, labels)))
    run(url, "label", "import", "labels.jsonl", "--by", "script", *SCOPE)

    async def die_while_judging(store):
        lost = JudgeRun(evaluator_fingerprint="f" * 64, sample_rate=1, started_at=START, updated_at=START)
        await store.score_repository.save_run(TENANT, lost)
        await store.score_repository.claim(TENANT, lost, [trace(1).trace_id], START)

    async def forget_this_folder(store):
        async with store.database.write(TENANT) as tx:
            await tx.execute("UPDATE evaluator_rubrics SET config = REPLACE(config, ?, '.')", str(Path.cwd()))

    for step in (die_while_judging, forget_this_folder):
        with_services(url, step)


def watch(url):
    """Leaves an incident open and a notice undelivered."""
    run(url, "schedule", "set", "--interval-hours", 6, *SCOPE)
    # The other calls are of later dates, which would make these a backfill.
    run(url, "monitor", "start", "--where", "latency_ms=500", *SCOPE)
    run(url, "import", "file", calls(range(200, 325), failing=2))
    with Webhook(*[503] * 9) as hook:
        run(url, "service", "--once", *SCOPE, exit_code=1, env={"VERDICT_WEBHOOK_URL": hook.url})


def try_a_fix(url):
    """Another tenant's prompts, scores, dataset and replay, with a cohort half full."""

    def bring(numbers):
        def call(n):
            rules = (
                f"Answer for the shop in one short and polite sentence, and never give a refund. Order {n}."
            )
            asked = [
                {"role": "system", "content": rules},
                {"role": "user", "content": f"Where is parcel {n}?"},
            ]
            return trace(n, raw_messages=asked, step="answer", tags={"plan": f"p{n % 2}"}, output_tokens=9)

        Path("team.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(map(call, numbers)))
        run(url, "import", "file", "team.jsonl", *TEAM)

    bring(range(270))
    scores = ({"name": "stars", "value": n % 5, "trace_id": f"t{n}", "comment": "Fine"} for n in range(150))
    Path("scores.jsonl").write_text("\n".join(map(json.dumps, scores)))
    run(url, "import", "file", "scores.jsonl", "--format", "verdict", *TEAM)
    run(url, "score", "define", "stars", "--lower-is-better", *TEAM)
    Path("checks.py").write_text("def is_short(trace):\n    return len(trace.response_redacted) < 9\n")
    run(url, "pipeline", "--scorer", "checks:is_short", "--limit", 20, *TEAM)
    run(url, "dataset", "add", "parcels", "--limit", 5, *TEAM)
    with ProviderServer(Answer("On its way")) as server:
        run(
            url,
            "replay",
            "--dataset",
            "parcels",
            "--model",
            "gpt-4o-mini",
            "--base-url",
            server.url,
            "--yes",
            *TEAM,
        )
    with patch.object(sums, "_KEPT_SCORES", 40):
        run(url, "monitor", "start", *TEAM)
    cohorts = (
        "--name",
        "cohorts",
        "--sequential-method",
        "quadratic_alpha_spending_v1",
        "--prospective-target",
        50,
    )
    run(url, "monitor", "start", *cohorts, *TEAM)
    bring(range(270, 345))
    run(url, "monitor", "run", *TEAM)

    async def use_the_dashboard(store):
        async def work(_):
            return None

        key = await store.keys.create("team", "admin", "Ada")
        await store.keys.sign_in(await store.keys.holder(key.key), None)
        await store.approvals.offer("team", "delete", "plan=p1")
        job = await store.jobs.start("team", "import", "Importing calls.jsonl", work)
        await store.jobs.find("team", job.job_id, wait_seconds=30)

    with_services(url, use_the_dashboard)
    # These wait for their prompt version.
    bring(range(345, 350))


def fill(url, folder):
    bring_traffic(url, folder)
    for step in (group, judge, watch, try_a_fix):
        step(url)
    # Last and small, so that its words are still waiting to enter the search index.
    run(url, "import", "file", calls(range(2), failing=25), "--tenant-id", "other")

    async def empty_tables(store):
        async with store.database.read() as tx:
            tables = [table for (table,) in await tx.fetch(tx.dialect.list_tables)]
            # SQLite's search index cannot be scanned. A search among the readings shows that it is filled.
            tables = [table for table in tables if table != "message_words"]
            return [table for table in tables if not await tx.fetch(f"SELECT 1 FROM {table} LIMIT 1")]

    assert not (empty := with_services(url, empty_tables)), f"Make this script fill {empty}"


def save(path, data):
    path.write_bytes(gzip.compress(data, mtime=0))


def write(folder):
    write_spool(folder / "spool")
    write_sources(folder / "sources")
    fill("store.db", folder)
    run("store.db", "backup", "whole.db")
    # Reading finishes work that a store may have left, so it comes after the copy.
    save(folder / "sqlite.json.gz", json.dumps(readings("store.db")).encode())
    save(folder / "scores.jsonl.gz", run("store.db", "export", "scores", *TEAM).encode())
    save(folder / "sqlite.db.gz", Path("whole.db").read_bytes())
    for kind in KINDS:
        save(folder / f"{kind}.jsonl.gz", run("store.db", "export", kind, *SCOPE).encode())
    with ThrowawayPostgres() as server:
        fill(server.url, folder)
        dump = server.dump()
        save(folder / "postgres.json.gz", json.dumps(readings(server.url)).encode())
    # Without the session's settings and the schema's name, it loads into any schema of any later PostgreSQL.
    statements = re.sub(r"(?m)^(--|SET |\\(un)?restrict |SELECT pg_catalog.set_config).*\n", "", dump)
    save(folder / "postgres.sql.gz", statements.replace("public.", "").encode())


def keep_data():
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        os.environ.update(HOME=scratch, OPENAI_API_KEY="dummy")
        write(new := Path(scratch, "new"))
        shutil.rmtree(target := DATA / PROJECT["version"], ignore_errors=True)
        shutil.copytree(new, target)
