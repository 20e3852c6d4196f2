"""A word is planted through every way in, and then searched for in the database's bytes."""

import re

import pytest

import verdict
from tests.support.clusters import fit_and_activate
from tests.support.providers import ProviderServer
from tests.support.store_files import stored_bytes
from tests.support.telemetry import Imported, chat, items_of, logs, request, span
from tests.support.wire_formats import Answer
from verdict.domain.clusters.model import Strategy
from verdict.domain.scores.model import DimensionScore, Judgment
from verdict.domain.values import LOCAL_TENANT, Verdict
from verdict.entrypoints.cli.running import with_services
from verdict_eval.judge import Judge
from verdict_eval.providers import OpenAIAdapter

TOPICS = {"ada": "okapi diagnosis results", "bob": "parcel tracking number"}
WAYS = {
    *("outer", "sibling", "parent", "prompt", "reply", "turn", "tool", "cell", "otlp", "agent"),
    *("waiting", "logged", "reason", "note", "judged"),
}


def mark(way, user):
    """The search index stores a word as what it adds to the one before, so these differ at the front."""
    return f"zq{way}zq{user}"


def ways_of(user, url):
    return {way.decode() for way in re.findall(rf"zq([a-z]+?)zq{user}".encode(), stored_bytes(url))}


def through_the_sdk(server, user):
    def ask(text):
        server.script(Answer(text=f"{mark('reply', user)} is the answer"))
        gpt.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": text}])

    gpt = server.client("openai")
    with verdict.span("request", question=mark("outer", user)):
        verdict.set_context(user_id=user, session_id=f"chat-{len(TOPICS[user])}")
        with verdict.span("retrieve", query=mark("sibling", user)):
            pass
        with verdict.span("generate", question=mark("parent", user)):
            for ending in ("today", "again", "now", "soon", "here", "online"):
                ask(f"{mark('prompt', user)} {TOPICS[user]} {ending}")
    with (
        verdict.agent_run(name="support") as run,
        run.turn(user_input=mark("turn", user)) as turn,
        turn.tool("cache", arguments={"question": mark("tool", user)}) as tool,
    ):
        tool.set_output("hit")
    verdict.clear_context()
    server.script(Answer(text="{}"))
    Judge(OpenAIAdapter("none", base_url=server.url), "m").judge(
        query=f"{mark('prompt', user)} {TOPICS[user]} today", response=mark("judged", user)
    )


async def through_telemetry(store, user, number):
    def tool(way):
        return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.arguments": mark(way, user)}

    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "helper", "user.id": user}
    logged = logs(8, ("gen_ai.user.message", {"content": mark("logged", user)}))
    logged["resourceLogs"][0]["scopeLogs"][0]["logRecords"][0]["traceId"] = f"{number:032x}"
    spans = (
        span(1, chat(mark("otlp", user), "Yes", **{"user.id": user}), parent=9, trace=number),
        span(2, tool("waiting"), parent=7, trace=number),
        span(3, agent, trace=number + 10),
        span(4, tool("agent"), parent=3, trace=number + 10),
    )
    await Imported(store).add(*items_of(request(*spans), logged))


async def judge_and_label(store, user):
    trace_id = (await store.explore.page(LOCAL_TENANT, mark("otlp", user))).items[0].trace.trace_id
    scores = [DimensionScore("correct", Verdict.PASS, mark("reason", user))]
    judgment = Judgment(
        trace_id=trace_id, dimensions=scores, evaluator_fingerprint="f" * 64, expected_dimensions=["correct"]
    )
    await store.ingest.store([judgment], LOCAL_TENANT)
    await store.labelling.save(LOCAL_TENANT, trace_id, {"correct": Verdict.FAIL}, "ops", mark("note", user))


async def derive(store):
    for number, user in enumerate(TOPICS, 1):
        await through_telemetry(store, user, number)
        await judge_and_label(store, user)
    await fit_and_activate(store, Strategy.SEMANTIC, LOCAL_TENANT, cutoff=None)


async def clusters(store):
    async with store.database.read() as tx:
        rows = await tx.fetch(
            "SELECT display_name, centre IS NOT NULL FROM cluster_identities "
            "JOIN version_clusters USING (tenant_id, cluster_id)"
        )
    return {name: bool(has_centre) for name, has_centre in rows}


@pytest.fixture
def plant(storage_url, verdict_cli, tmp_path):
    def planted(**settings):
        verdict.init(storage=storage_url, instrumentors=["openai"], **settings)
        try:
            with ProviderServer() as server:
                for user in TOPICS:
                    through_the_sdk(server, user)
        finally:
            verdict.shutdown()
        rows = [f"2026-12-01T10:0{at}Z,{user},{mark('cell', user)},Fine" for at, user in enumerate(TOPICS)]
        (table := tmp_path / "calls.csv").write_text("\n".join(["timestamp,user_id,prompt,response", *rows]))
        verdict_cli("import", "file", table, "--storage", storage_url)
        with_services(storage_url, derive)
        assert ways_of("ada", storage_url) == WAYS

    return planted


@pytest.mark.parametrize("secret", [None, "pepper" * 4])
def test_a_user_leaves_nothing_and_takes_nothing_of_others(plant, storage_url, verdict_cli, secret):
    plant(**{"redaction_mode": "hash", "redaction_secret": secret} if secret else {})
    named = with_services(storage_url, clusters)
    (hers,) = (name for name in named if "okapi" in name or "diagnosis" in name)
    if secret:
        rename = lambda store: store.clusters.lifecycle.rename(LOCAL_TENANT, "ops", hers, "health")  # noqa: E731
        with_services(storage_url, rename)

    command = "delete", "--user-id", "ada", "--json", "--storage", storage_url
    environment = {"VERDICT_REDACTION_SECRET": secret}
    preview = verdict_cli.json(*command, "--dry-run", env=environment)["would_delete"]
    result = verdict_cli.json(*command, "--yes", env=environment)
    counts = {"traces": 8, "judgments": 1, "labels": 1, "spans": 6, "runs": 2, "scores": 2}
    assert {name: preview[name] for name in counts} == counts
    assert result == {"deleted": {**counts, "turns": 2, "judge_calls": 1, "kept_calls": 0}, "scrub": "done"}
    assert (ways_of("ada", storage_url), ways_of("bob", storage_url)) == (set(), WAYS)
    assert not re.search(b"okapi|diagnosis", stored_bytes(storage_url))
    del named[hers]
    assert with_services(storage_url, clusters) == {**named, "health" if secret else "unnamed": False}


def test_words_find_records_that_are_no_calls(plant, storage_url, verdict_cli):
    plant()
    ways = {"sibling", "tool", "agent", "waiting", "logged"}
    either = " OR ".join(mark(way, "ada") for way in ways)
    verdict_cli("delete", "--where", either, "--storage", storage_url, input="", exit_code=1)
    verdict_cli("delete", "--where", either, "--yes", "--storage", storage_url)
    assert (ways_of("ada", storage_url), ways_of("bob", storage_url)) == (WAYS - ways - {"turn"}, WAYS)
