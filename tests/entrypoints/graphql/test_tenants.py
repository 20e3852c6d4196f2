import base64
import json
import re

from tests.support.clusters import fit_and_activate, keyed
from tests.support.graphql import SCHEMA, asking, in_full
from tests.support.records import START, TENANT, trace
from tests.support.requests import support_request
from tests.support.runs import event, run, turn
from verdict.domain.ingest.records import Import
from verdict.domain.scores.model import IMPORTED_FINGERPRINT, imported_judgment
from verdict.domain.scores.planning import JudgeSettings, PipelineConfig
from verdict.domain.values import Verdict

# They concern the whole server, and a hosted one refuses them.
LOCAL_ONLY = {"openStore", "loadDemo", "previewHistories", "importHistories"}


async def fill(ask, ingest, store):
    """Something of every kind, with previews left waiting for approval. Returns the arguments that name it all."""
    await ingest.store([keyed(n, "refund") for n in range(250)])
    await ingest.store(
        [imported_judgment("t1", {"ok": Verdict.PASS}, START), run(turn(event("command")))], TENANT
    )
    version = await fit_and_activate(store)
    policy = (await ask("mutation { previewMonitor(settings: {prospectiveTarget: 50}) { policyId } }"))[
        "policyId"
    ]
    await ask(f'mutation {{ activateMonitor(policyId: "{policy}") {{ name }} }}')
    await ingest.store([trace(n, error="down") for n in range(250, 300)])
    (incident,) = (await ask("mutation { runMonitor { incidents { nodes { incidentId } } } }"))["incidents"][
        "nodes"
    ]
    job = await ask("mutation { assignClusters { jobId } }")
    await ask.result(job, "__typename")
    cluster = (await ask('{ trace(traceId: "t1") { clusterId } }'))["clusterId"]
    upload = 'upload: {name: "a.csv", content: "dGltZXN0YW1wLG1vZGVsCjIwMjYtMDEtMDEsbQo="}'
    upload_id = (await ask(in_full(f"previewFile({upload})")))["uploadId"]
    judge = 'settings: {judge: {provider: "fake"}}'
    for call in ("previewPrune(days: 1)", f"previewJudge({judge})", "updateSchedule(intervalHours: 5)"):
        await ask(in_full(call))
    await ingest.store(support_request(), TENANT)
    for number, name in enumerate(("v1", "v2"), 400):
        messages = [{"role": "system", "content": f"Follow rule {name}."}]
        await ingest.store([trace(number, raw_messages=messages, tags={"prompt_version": name})])
    await store.score_repository.keep_evaluator(TENANT, "kept", PipelineConfig(JudgeSettings("fake")))
    origin = Import("first", "file")
    await store.using(origin=origin).ingest.store([trace(300)], TENANT)
    await ask(in_full('previewUndoImport(importId: "first")'))
    await ask(in_full('addDataset(name: "few", traceIds: ["t1", "t2"])'))
    trial = 'settings: {dataset: "few", provider: "demo", model: "m"}'
    await ask(in_full(f"previewReplay({trial})"))
    replayed = await ask(f"mutation {{ runReplay({trial}) {{ jobId }} }}")
    replay_id = (await ask.result(replayed, "... on ReplayOutcome { replayId }"))["replayId"]
    probe = f'name: "few", {trial}'
    for call in (f"previewProbe({probe})", f"addProbe({probe})", f"previewReplay({trial})"):
        await ask(in_full(call))
    # Versions are found by their first reader, whatever its role. After that, reading changes no row.
    await ask(in_full("prompts"))
    switch = f'versionId: "{version}", expectedGeneration: 0'
    return {
        "trace": 'traceId: "t1"',
        "request": 'requestId: "req"',
        "session": 'sessionId: "c-7"',
        "agentRun": 'runId: "r1"',
        **dict.fromkeys(
            ("incident", "acceptance", "muteIncident"), f'incidentId: "{incident["incidentId"]}"'
        ),
        "evaluatorHealth": f'evaluatorFingerprint: "{IMPORTED_FINGERPRINT}"',
        **dict.fromkeys(("policyPreview", "activateMonitor"), f'policyId: "{policy}"'),
        **dict.fromkeys(("job", "cancelJob"), f'jobId: "{job["jobId"]}"'),
        **dict.fromkeys(("clusterReport", "assignClusters"), f'versionId: "{version}"'),
        **dict.fromkeys(("activateClusterVersion", "rollbackClusterVersion"), switch),
        "deactivateClusterVersion": "expectedGeneration: 1",
        **dict.fromkeys(("previewJudge", "runJudge"), judge),
        **dict.fromkeys(("previewPrune", "prune", "scheduleRetention"), "days: 1"),
        **dict.fromkeys(("previewErasure", "erase"), 'where: "trace_id=t1"'),
        "renameCluster": f'clusterId: "{cluster}", displayName: "Mine"',
        "fitClusters": "settings: {strategy: EXPLICIT}",
        "labelTrace": 'traceId: "t1", labels: [{dimension: "ok", verdict: FAIL}], labelledBy: "bo"',
        "importFile": f'file: {{uploadId: "{upload_id}"}}',
        "previewFile": upload,
        **dict.fromkeys(("previewUndoImport", "undoImport"), 'importId: "first"'),
        **dict.fromkeys(("datasetExport", "removeDataset", "removeProbe"), 'name: "few"'),
        **dict.fromkeys(("previewReplay", "runReplay"), trial),
        **dict.fromkeys(("previewProbe", "addProbe"), probe),
        "addDataset": 'name: "theirs", traceIds: ["t1"]',
        "replay": f'replayId: "{replay_id}"',
        "promptDiff": 'old: "v1", new: "v2"',
        "createKey": "role: READ",
        "revokeKey": 'keyId: "unknown"',
        "discardNotices": 'destination: "log"',
        "inspectChats": 'content: ""',
        "unschedule": "work: JUDGE",
        "scoreHistory": 'key: "ok"',
        "recordScores": 'scores: [{name: "ok", value: 3, traceId: "t1"}]',
        "defineScore": 'name: "ok", lowerIsBetter: true',
    }


async def answers(ask, names, arguments):
    """Less what is new on each request: times and fresh IDs."""
    found = {}
    for name in names:
        answer = await ask.answer(in_full(f"{name}({arguments[name]})" if name in arguments else name))
        assert not {each["extensions"]["code"] for each in answer.get("errors", ())} & {
            "BAD_REQUEST",
            "INTERNAL",
        }, (name, answer)
        if name.endswith("Clusters"):
            answer = await ask.answer(
                in_full(f'job(jobId: "{answer["data"][name]["jobId"]}", waitSeconds: 60)')
            )
        found[name] = re.sub(r"\d{4}-\d\d-\d\d(T[\d:.]+Z)?|[0-9a-f]{16,}", "…", json.dumps(answer))
    return found


async def test_no_field_tells_or_changes_anything_of_another_tenants(ask, ingest, store, any_cost):
    arguments = await fill(ask, ingest, store)
    queries = list(SCHEMA.query_type.fields)
    # Previews come last, so that an approval could only be of the other tenant's.
    mutations = sorted(
        SCHEMA.mutation_type.fields.keys() - LOCAL_ONLY, key=lambda name: ("preview" in name, name)
    )
    own = await answers(ask, queries, arguments)

    ask.tenant = "other"
    seen = await answers(ask, queries + mutations, arguments)
    async with asking("memory://", "other") as alone:
        assert seen == await answers(alone, queries + mutations, arguments)
    assert {name for name in queries if seen[name] == own[name]} == {
        "synthetic",
        "role",
        "keys",
        "auditEvents",
        "evaluatorHealth",
        "judgeRuns",
        "agentNames",
    }

    ask.tenant = TENANT
    assert await answers(ask, queries, arguments) == own


async def test_an_upload_cannot_choose_its_tenant(ask):
    line = json.dumps({"trace_id": "t1", "started_at": "2026-12-01T09:00:00Z", "tenant_id": "other"})
    upload = f'upload: {{name: "a.jsonl", content: "{base64.b64encode(line.encode()).decode()}"}}'
    preview = await ask(in_full(f'previewFile(file: {{format: "verdict"}}, {upload})'))
    job = await ask(in_full(f'importFile(file: {{format: "verdict", uploadId: "{preview["uploadId"]}"}})'))
    await ask.result(job, "__typename")
    assert await ask("{ traces { totalCount } }") == {"totalCount": 1}
    ask.tenant = "other"
    assert await ask("{ traces { totalCount } }") == {"totalCount": 0}


def test_no_argument_names_a_tenant():
    fields = {
        name: field
        for kind in SCHEMA.type_map.values()
        for name, field in getattr(kind, "fields", {}).items()
    }
    names = [*fields, *(name for field in fields.values() for name in getattr(field, "args", ()))]
    assert [name for name in names if "tenant" in name.lower()] == ["tenantId"]
