import base64
import json

from tests.support.clusters import keyed
from tests.support.graphql import asking, in_full
from tests.support.histories import reply, user, write_lines
from tests.support.records import trace
from verdict.dashboard import create_app
from verdict.domain.values import hash_user
from verdict.entrypoints.sdk.records import overflow_builder

JUDGE = """{judge: {provider: "fake", rubric: {name: "r", version: "1",
  dimensions: [{name: "kind", description: "It is kind."}]}}, limits: {maxTraces: 3}}"""


def calls(numbers, one_in):
    return [trace(n, error="overloaded" if n % one_in == 0 else None) for n in numbers]


def encoded(text):
    return base64.b64encode(text.encode()).decode()


async def test_a_monitor_from_preview_to_stop(ask, ingest):
    await ingest.store(calls(range(250), 25))
    preview = await ask(in_full('previewMonitor(settings: {name: "eu", prospectiveTarget: 50})'))
    assert (preview["state"], preview["comparison"]["referenceUnits"]) == ("CANDIDATE", 200)
    activate = """mutation ($id: String!, $was: String) {
      activateMonitor(policyId: $id, expectedActivePolicyId: $was) { status } }"""
    assert (await ask.refusal(activate, id=preview["policyId"], was="other")).startswith("POLICY_CONFLICT")
    assert await ask(activate, id=preview["policyId"], was="none") == {"status": "INSUFFICIENT"}

    for first in (250, 300, 350):
        await ingest.store(calls(range(first, first + 50), 2))
        ran = await ask("""mutation { runMonitor(name: "eu") { status openAlertCount
          incidents { nodes { incidentId metric severity series { value } } } } }""")
    (incident,) = ran["incidents"]["nodes"]
    assert (ran["status"], ran["openAlertCount"], incident["severity"]) == ("ALERT", 1, "ALERT")
    assert (incident["metric"], incident["series"][-1]) == ("provider_error", {"value": 0.5})
    named = f'incidentId: "{incident["incidentId"]}"'
    muted = await ask(f'mutation {{ muteIncident({named}, until: "2200-01-01T00:00:00Z") {{ mutedUntil }} }}')
    assert muted["mutedUntil"].startswith("2200-01-01")
    assert "becomes normal" in (await ask(f"{{ acceptance({named}) {{ changes }} }}"))["changes"][0]
    replayed = await ask("{ backtest { incidents { metric series { n } } detectable { metric } } }")
    assert replayed["incidents"] == [{"metric": "provider_error", "series": []}]
    assert {"metric": "provider_error"} in replayed["detectable"]
    looks = """query ($after: String) { monitor { policy { looks(first: 2, after: $after) {
      totalCount nodes { number } pageInfo { hasNextPage endCursor } } } } }"""
    newest = (await ask(looks))["policy"]["looks"]
    oldest = (await ask(looks, after=newest["pageInfo"]["endCursor"]))["policy"]["looks"]
    assert [each["number"] for each in newest["nodes"] + oldest["nodes"]] == [3, 2, 1]
    assert (newest["pageInfo"]["hasNextPage"], oldest["pageInfo"]["hasNextPage"], oldest["totalCount"]) == (
        True,
        False,
        3,
    )

    accepted = await ask(
        'mutation { acceptBaseline(name: "eu") { incidents(state: RESOLVED) { nodes { resolution } } } }'
    )
    assert accepted["incidents"]["nodes"] == [{"resolution": "NEW_BASELINE"}]
    assert await ask('mutation { stopMonitor(name: "eu") { status } }') == {"status": "STOPPED"}
    assert await ask("mutation { startMonitor { name } }") == {"name": "default"}


async def test_a_monitor_is_previewed_between_dates_and_by_group(ask, ingest):
    await ingest.store(calls(range(120), 40) + calls(range(120, 240), 2))
    settings = {
        "windowMode": "EXPLICIT",
        "groupingMode": "PROVIDER_MODEL",
        "filter": "provider=openai",
        "referenceStart": "2026-12-01T09:00:00Z",
        "referenceEnd": "2026-12-01T11:00:00Z",
        "currentStart": "2026-12-01T12:00:00+01:00",
        "currentEnd": "2026-12-01T12:00:00",
    }
    preview = await ask(
        """mutation ($settings: MonitorSettingsInput) { previewMonitor(settings: $settings) {
          policyId comparison { referenceUnits currentUnits changes { metric groupId currentValue } } } }""",
        settings=settings,
    )
    assert preview["comparison"] == {
        "referenceUnits": 120,
        "currentUnits": 60,
        "changes": [{"metric": "provider_error", "groupId": "openai/gpt-4o", "currentValue": 0.5}],
    }
    kept = await ask(in_full(f'policyPreview(policyId: "{preview["policyId"]}")'))
    assert (kept["settings"]["filter"], kept["settings"]["currentStart"]) == (
        "provider=openai",
        "2026-12-01T11:00:00Z",
    )


async def test_the_registry_from_fit_to_rollback(ask, ingest):
    await ingest.store([keyed(n, "refund" if n else "order") for n in range(4)])
    version = "... on ClusterFit { versionId }"
    fitting = await ask(
        'mutation { fitClusters(settings: {strategy: EXPLICIT, cutoff: "2026-12-02"}) { jobId } }'
    )
    first = (await ask.result(fitting, version))["versionId"]
    switch = """mutation ($id: String!, $at: Int!) {
      ACTIONClusterVersion(versionId: $id, expectedGeneration: $at) { generation } }"""
    activate, roll_back = switch.replace("ACTION", "activate"), switch.replace("ACTION", "rollback")
    assert (await ask.refusal(activate, id=first, at=7)).startswith("GENERATION_CONFLICT")
    assert await ask(activate, id=first, at=0) == {"generation": 1}
    refit = await ask.result(await ask('mutation { refitClusters(cutoff: "2026-12-02") { jobId } }'), version)
    await ask(activate, id=refit["versionId"], at=1)
    assert await ask(roll_back, id=first, at=2) == {"generation": 3}

    await ingest.store([keyed(4, "refund")])
    assigning = await ask("mutation { assignClusters { jobId } }")
    assert await ask.result(assigning, "... on ClusterAssignment { assigned }") == {"assigned": 1}
    busiest = (await ask("{ clusterReport { clusters { clusterId } } }"))["clusters"][0]["clusterId"]
    await ask(in_full(f'renameCluster(clusterId: "{busiest}", displayName: "Money back", actor: "ada")'))
    assert await ask('{ traces(filter: "cluster=\\"Money back\\"") { totalCount } }') == {"totalCount": 4}

    members = """query ($after: String) { clusterReport { memberships(first: 3, after: $after) {
      totalCount nodes { traceId } pageInfo { hasNextPage endCursor } } } }"""
    start = (await ask(members))["memberships"]
    end = (await ask(members, after=start["pageInfo"]["endCursor"]))["memberships"]
    assert [each["traceId"] for each in start["nodes"] + end["nodes"]] == ["t4", "t3", "t2", "t1", "t0"]
    assert (start["pageInfo"]["hasNextPage"], end["pageInfo"]["hasNextPage"], end["totalCount"]) == (
        True,
        False,
        5,
    )
    events = await ask("{ clusterRegistry { events(first: 1) { nodes { action actor } } } }")
    assert events["events"]["nodes"] == [{"action": "rename", "actor": "ada"}]


async def test_a_judge_runs_after_its_preview_and_labels_measure_it(ask, ingest):
    await ingest.store([trace(n) for n in range(5)])
    running = f"mutation {{ runJudge(settings: {JUDGE}, scheduled: true) {{ jobId }} }}"
    assert "BAD_INPUT: Preview exactly this first" in await ask.refusal(running)
    assert (await ask(in_full(f"previewJudge(settings: {JUDGE})")))["planned"] == 3
    outcome = await ask.result(await ask(running), "... on JudgeOutcome { run { status judged } }")
    assert outcome["run"] == {"status": "COMPLETED", "judged": 3}
    assert (await ask(in_full("serviceStatus")))["schedule"]["judge"]["maxTraces"] == 3
    (judge,) = (await ask(in_full("serviceStatus")))["schedule"]["judges"]
    assert judge["name"] in await ask.refusal(in_full('unschedule(work: JUDGE, judge: "another")'))
    assert (await ask(in_full("unschedule(work: JUDGE)")))["schedule"]["judge"] is None

    (item,) = (await ask(in_full("drawLabelQueue")))["items"]
    given = 'labels: [{dimension: "kind", verdict: FAIL}], labelledBy: "ada"'
    label = f'labelTrace(traceId: "{item["traceId"]}", {given})'
    assert [each["verdict"] for each in await ask(in_full(label))] == ["FAIL"]
    (measured,) = (await ask(in_full("calibration")))["dimensions"]
    assert (measured["randomLabels"], measured["confusion"]["falsePass"]) == (1, 1)


async def test_an_upload_is_imported_and_then_pruned(ask):
    content = encoded("when,question,good\n2020-01-02 03:04,Hello?,1\n")
    table = (
        'format: "table", table: {columns: {prompt: "question", started_at: "when"}, scores: {good: "good"}}'
    )
    preview = await ask(
        in_full(f'previewFile(file: {{{table}}}, upload: {{name: "a.csv", content: "{content}"}})')
    )
    assert preview["examples"][0]["promptPreview"] == "Hello?"
    assert await ask("{ traces { totalCount } }") == {"totalCount": 0}
    job = await ask(
        f'mutation {{ importFile(file: {{uploadId: "{preview["uploadId"]}", {table}}}) {{ jobId }} }}'
    )
    assert await ask.result(job, "... on ImportSummary { stored }") == {"stored": 1}

    assert "Preview exactly this first" in await ask.refusal(in_full("prune(days: 30)"))
    assert (await ask(in_full("previewPrune(days: 30)")))["traces"] == 1
    job = await ask(in_full("prune(days: 30)"))
    assert await ask.result(job, "... on PruneOutcome { traces judgments }") == {"traces": 1, "judgments": 1}
    assert [each["kind"] for each in await ask(in_full("jobs"))] == ["prune", "import_file"]


async def test_a_user_is_erased_only_as_previewed(ask, ingest, monkeypatch):
    monkeypatch.setenv("VERDICT_REDACTION_SECRET", "pepper")
    hashes = hash_user("ada", "pepper"), hash_user("ada"), "ada", hash_user("bob")
    await ingest.store(trace(number, user_id_hash=each) for number, each in enumerate(hashes))
    assert (await ask(in_full('previewErasure(userId: "ada")')))["traces"] == 3
    assert "Preview exactly this first" in await ask.refusal(in_full('erase(userId: "bob")'))
    assert "delete everything" in await ask.refusal(in_full("previewErasure"))
    job = await ask(in_full('erase(userId: "ada")'))
    assert await ask.result(job, "... on PruneOutcome { traces scrub }") == {"traces": 3, "scrub": "DONE"}
    assert await ask("{ traces { totalCount } }") == {"totalCount": 1}


async def test_an_erasure_reaches_what_an_outage_left_on_disk(ask, ingest, storage_url):
    overflow = overflow_builder(storage_url)()
    await overflow.append([ingest.prepare(trace(1, user_id_hash=hash_user("ada")))])
    await overflow.seal()
    assert (await ask(in_full('previewErasure(userId: "ada")')))["traces"] == 1
    job = await ask(in_full('erase(userId: "ada")'))
    assert await ask.result(job, "... on PruneOutcome { traces }") == {"traces": 1}
    assert not overflow.holds_own()


async def test_the_environments_redaction_rules_hold_for_uploads_and_histories(
    ask_empty, tmp_path, monkeypatch
):
    ask = ask_empty
    (tmp_path / "rules.toml").write_text("[patterns]\nemployee = 'EMP-\\d+'\n")
    monkeypatch.setenv("VERDICT_REDACTION_RULES", str(tmp_path / "rules.toml"))
    content = encoded("timestamp,prompt,response\n2020-01-02 03:04,I am EMP-1234,Hi\n")
    preview = await ask(in_full(f'previewFile(file: {{}}, upload: {{name: "a.csv", content: "{content}"}})'))
    assert preview["examples"][0]["promptPreview"] == "I am <EMPLOYEE>"
    job = await ask(in_full(f'importFile(file: {{uploadId: "{preview["uploadId"]}"}})'))
    await ask.result(job, "__typename")

    write_lines(tmp_path / "project/a.jsonl", [user("u1", "I am EMP-5678"), reply("m1", "Hi")])
    folders = f"folders: [{{source: CLAUDE_CODE, root: {json.dumps(str(tmp_path))}}}]"
    await ask(in_full(f"previewHistories({folders})"))
    await ask.result(await ask(in_full(f"importHistories({folders})")), "__typename")
    stored = await ask("{ traces { nodes { promptRedacted } } }")
    assert stored["nodes"] == [{"promptRedacted": "I am <EMPLOYEE>"}] * 2


async def test_histories_are_imported_and_scheduled(ask_empty, tmp_path):
    ask = ask_empty
    write_lines(tmp_path / "project/a.jsonl", [user("u1", "Hello"), reply("m1", "Hi")])
    folders = f"folders: [{{source: CLAUDE_CODE, root: {json.dumps(str(tmp_path))}}}]"
    assert (await ask(in_full(f"previewHistories({folders})")))[0]["files"] == 1
    job = await ask(in_full(f"importHistories({folders}, scheduled: true)"))
    assert await ask.result(job, "... on HistoryImport { filesRead }") == {"filesRead": 1}
    await ask(in_full("previewPrune(days: 90)"))
    await ask(in_full("scheduleRetention(days: 90)"))
    await ask(in_full('setNoticeVariables(slack: "TEAM_HOOK")'))
    schedule = (await ask(in_full("updateSchedule(intervalHours: 6, runMonitor: false)")))["schedule"]
    kept = [
        schedule[name]
        for name in ("claudeRoot", "retentionDays", "slackVariable", "intervalHours", "runMonitor")
    ]
    assert kept == [str(tmp_path), 90, "TEAM_HOOK", 6, False]
    ask.http.headers["x-forwarded-for"] = "192.0.2.1"
    assert await ask("{ serviceStatus { schedule { claudeRoot codexRoot } } }") == {
        "schedule": {"claudeRoot": tmp_path.name, "codexRoot": None}
    }
    assert not (await ask(in_full("clearSchedule")))["scheduleIsSaved"]


async def test_inspect_judges_only_what_was_priced(ask_empty, any_cost):
    chats = (
        {"messages": [{"role": "user", "content": f"Q{n}"}, {"role": "assistant", "content": "word " * 20}]}
        for n in range(30)
    )
    inspect = f'inspectChats(content: "{encoded(chr(10).join(map(json.dumps, chats)))}", judge: {{provider: "fake"}}'
    assert "Preview exactly this first" in await ask_empty.refusal(in_full(f"{inspect}, confirmed: true)"))
    priced = await ask_empty(in_full(f"{inspect})"))
    judged = await ask_empty(in_full(f"{inspect}, confirmed: true)"))
    assert (priced["counts"]["pairs"], priced["judge"]["sent"]) == (30, 0)
    assert judged["judge"]["sent"] == priced["judge"]["exchanges"] > 0


async def test_a_mounted_api_touches_nothing_of_the_servers_own(tmp_path):
    path = json.dumps(str(tmp_path))
    async with asking(create_app(storage="memory://")) as ask:
        for call in (
            f"previewHistories(folders: [{{source: CODEX, root: {path}}}])",
            f"importHistories(folders: [{{source: CODEX, root: {path}}}])",
            f"previewFile(file: {{path: {path}}})",
            f"importFile(file: {{path: {path}}})",
            f"openStore(storage: {path})",
            'setNoticeVariables(webhook: "HOME")',
            "loadDemo",
        ):
            assert "on your own machine" in await ask.refusal(in_full(call)), call


async def test_a_host_with_an_operations_adapter_keeps_the_registry_to_itself():
    async with asking(create_app(storage="memory://", operations_url="/ops")) as ask:
        for call in (
            "fitClusters(settings: {strategy: EXPLICIT})",
            "refitClusters",
            "assignClusters",
            'activateClusterVersion(versionId: "v", expectedGeneration: 0)',
            'rollbackClusterVersion(versionId: "v", expectedGeneration: 0)',
            'renameCluster(clusterId: "c", displayName: "d")',
        ):
            assert "the host application changes" in await ask.refusal(in_full(call)), call


async def test_an_upload_is_priced_listed_and_undone(ask):
    content = encoded("timestamp,model,input_tokens,output_tokens\n2026-01-02,gpt-4o,1000,100\n")
    preview = await ask(in_full(f'previewFile(upload: {{name: "a.csv", content: "{content}"}})'))
    assert (preview["examples"][0]["costUsd"], preview["examples"][0]["costSource"]) == (0.0035, "ESTIMATED")
    job = await ask(f'mutation {{ importFile(file: {{uploadId: "{preview["uploadId"]}"}}) {{ jobId }} }}')
    import_id = (await ask.result(job, "... on ImportSummary { importId }"))["importId"]
    assert await ask("{ imports { importId source traces } }") == [
        {"importId": import_id, "source": "upload", "traces": 1}
    ]

    undo = in_full(f'undoImport(importId: "{import_id}")')
    assert "Preview exactly this first" in await ask.refusal(undo)
    assert (await ask(in_full(f'previewUndoImport(importId: "{import_id}")')))["added"]["traces"] == 1
    assert await ask.result(await ask(undo), "... on PruneOutcome { traces }") == {"traces": 1}
    assert await ask("{ traces { totalCount } }") == {"totalCount": 0}


async def test_what_would_be_deleted_counts_its_scores(ask_empty):
    ask, content = ask_empty, encoded("timestamp,response,rating\n2020-01-02,Hi,4\n")
    table, upload = 'table: {scores: {stars: "rating"}}', f'upload: {{name: "a.csv", content: "{content}"}}'
    preview = await ask(in_full(f"previewFile(file: {{{table}}}, {upload})"))
    job = await ask(in_full(f'importFile(file: {{uploadId: "{preview["uploadId"]}", {table}}})'))
    await ask.result(job, "__typename")
    assert await ask("{ imports { scores } }") == [{"scores": 1}]
    for call in 'previewErasure(where: "Hi")', "previewPrune(days: 30)":
        assert (await ask(in_full(call)))["scores"] == 1
    job = await ask("mutation { prune(days: 30) { jobId } }")
    assert await ask.result(job, "... on PruneOutcome { scores }") == {"scores": 1}


async def test_a_dataset_takes_no_more_of_an_uploaded_file_than_its_limit(ask):
    content = encoded("prompt\nWhere is my order?\nCan I return it?\nIs it in stock?\n")
    made = await ask(in_full(f'addDataset(name: "few", content: "{content}", limit: 2)'))
    assert made["calls"] == 2
