import json
import re
import sys

import pytest

from tests.support.forms import PREFIX, at_this_machine, export, hidden, through_a_host, upload
from tests.support.judges import passing
from tests.support.providers import ProviderServer
from verdict.domain.traces.model import INTENT_TAG
from verdict.domain.values import hash_user

PAGES = (
    *("settings", "settings/retention", "settings/notices", "evaluate/run", "evaluate/label"),
    *("evaluate/inspect", "monitor/policy", "monitor/segments", "monitor/schedule"),
)
MARKUP = "<img src=x onerror=alert(1)>"


def judge(web, **fields):
    preview = web.post("evaluate/run", "preview", provider="fake", **fields)
    return web.post("evaluate/run", "run", **hidden(preview))


def fit(web):
    return web.post("monitor/segments", "cluster_fit", strategy="explicit", cutoff="2026-01-02T00:00")


def chats(count=30, pad=""):
    answer = "Here is a long enough answer, with more than ten words in it."
    messages = [
        {"role": "user", "content": "Write to jo@example.com"},
        {"role": "assistant", "content": answer},
    ]
    return "\n".join(json.dumps({"messages": messages, "pad": pad}) for _ in range(count)).encode()


@pytest.fixture
def web(sqlite_url):
    with at_this_machine(sqlite_url) as visitor:
        yield visitor


def test_only_a_visitor_at_this_machine_names_paths_stores_and_variables(sqlite_url, tmp_path, monkeypatch):
    attempts = [
        ("settings", "preview_file", {"path": str(tmp_path)}),
        ("settings", "import_file", {"path": str(tmp_path)}),
        ("settings", "preview_histories", {"read-codex": "true"}),
        ("settings", "import_histories", {"read-codex": "true"}),
        ("settings", "open_store", {"storage": "memory://"}),
        ("settings", "load_demo", {}),
        ("settings/notices", "save", {"webhook_variable": "HOME"}),
        ("evaluate/run", "preview", {"provider": "fake", "rubric": str(tmp_path)}),
        ("monitor/segments", "cluster_fit", {"strategy": "semantic", "model_path": str(tmp_path)}),
    ]
    monkeypatch.setenv("VERDICT_ALLOWED_HOSTS", "testserver")
    with through_a_host(sqlite_url) as mounted, at_this_machine(sqlite_url) as proxied:
        proxied.client.base_url = "http://testserver"
        for web in mounted, proxied:
            for page, do, fields in attempts:
                assert (
                    "your own machine"
                    in re.findall('role="alert">(.*)', web.post(page, do, 400, **fields).text)[0]
                )
            assert str(tmp_path) not in web.get("settings").text


def test_every_form_carries_a_token_and_is_refused_without_it(demo_url):
    with at_this_machine(demo_url) as web:
        for page in PAGES:
            forms = re.findall(r'<form method="post".*?</form>', web.get(page).text, re.DOTALL)
            assert forms and all('name="_csrf_token"' in form for form in forms), page
            for token in {}, {"_csrf_token": "guess"}:
                assert web.client.post(f"/dashboard/{page}", data={"do": "save", **token}).status_code == 403


def test_no_action_reaches_another_tenant(storage_url):
    with through_a_host(storage_url) as web:
        web.client.headers["x-tenant"] = "theirs"
        job = upload(web, export(60)).url.params["job"]
        judge(web)
        version = hidden(fit(web))
        policy = hidden(web.post("monitor/policy", "preview", window_mode="count"))["policy"]
        waiting = hidden(web.post("settings", "preview_file", file=("calls", export(1)), format="verdict"))
        web.post("settings/retention", "preview", days="1")

        web.client.headers["x-tenant"] = "ours"
        assert "Welcome" in web.get("settings").text and job not in web.get("settings").text
        web.get("settings", 404, job=job)
        web.post("settings", "cancel", 404, job=job)
        web.post("settings", "import_file", 400, **waiting)
        web.post("settings/retention", "prune", 400, days="1")
        web.get("monitor/policy", 400, policy=policy)
        web.post("monitor/policy", "activate", 400, policy=policy)
        web.get("monitor/segments", 400, version=version["version"])
        web.post(
            "monitor/segments", "cluster_rename", 400, cluster_id=version["cluster_id"], display_name="x"
        )
        web.post("monitor/segments", "cluster_activate", 400, **version)
        assert "Nothing is judged" in web.get("evaluate").text
        upload(web, export(1, trace_id="own", tenant_id="theirs"))
        judge(web)
        web.get("evaluate/label", 404, trace="t1")
        web.post("evaluate/label", "save", 404, trace="t1", **{"verdict.safety": "fail"})

        web.client.headers["x-tenant"] = "theirs"
        assert ">60</a>" in web.get("settings").text
        assert "No labels" in web.get("evaluate/health").text


def test_stored_markup_stays_text(web):
    tags = {INTENT_TAG: "billing", "verdict.source": MARKUP}
    content = export(40, prompt_redacted=MARKUP, response_redacted=MARKUP, request_model=MARKUP, tags=tags)
    shown = [
        web.post("settings", "preview_file", file=(MARKUP, content), format="verdict"),
        upload(web, content),
    ]
    judge(web)
    version = hidden(fit(web))
    web.post("monitor/segments", "cluster_activate", **version)
    web.post("evaluate/label", "save", trace="t1", note=MARKUP, by=MARKUP, **{"verdict.safety": "fail"})
    shown += [
        web.post("monitor/segments", "cluster_rename", display_name=MARKUP, **version),
        web.post("monitor/policy", "preview", window_mode="count", where=f'model="{MARKUP}"'),
        web.post("evaluate/inspect", "analyse", 400, pasted=f"</textarea>{MARKUP}"),
        *map(web.get, ("evaluate", "evaluate/label", "evaluate/health")),
    ]
    for page in shown:
        assert "&lt;img src=x" in page.text and MARKUP not in page.text, page.url


def test_a_judge_runs_only_as_priced(web, monkeypatch):
    upload(web, export(3))
    asked = {"provider": "openai", "model": "gpt-4o-mini"}
    with ProviderServer(default=passing) as provider:
        monkeypatch.setenv("OPENAI_API_KEY", "dummy")
        monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
        web.post("evaluate/run", "run", 400, **asked)
        assert "Confirm and judge 3 traces" in web.post("evaluate/run", "preview", **asked).text
        web.post("evaluate/run", "run", 400, **asked | {"model": "gpt-4o"})
        assert not provider.requests
        upload(web, export(9))
        assert "3 of 3 traces judged" in web.post("evaluate/run", "run", scheduled="true", **asked).text
        assert len(provider.requests) == 3
    assert "gpt-4o-mini judges" in web.get("monitor/schedule").text
    assert "judge 6 traces" in web.post("evaluate/run", "preview", as_scheduled="true").text


def test_a_preview_says_what_keeps_the_judge_from_being_called(web, monkeypatch):
    upload(web, export(3))
    asked = {"provider": "openai", "model": "gpt-4o-mini"}

    def previews():
        pages = (
            web.post("evaluate/run", "preview", **asked),
            web.post("evaluate/inspect", "analyse", pasted=chats().decode(), judged="true", **asked),
        )
        return [(page.text, "disabled" in re.search(r"<button[^>]*>Confirm", page.text)[0]) for page in pages]

    for name in "OPENAI_API_KEY", "OPENAI_BASE_URL":
        monkeypatch.delenv(name, raising=False)
    assert all("set OPENAI_API_KEY" in text and disabled for text, disabled in previews())
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")
    assert not any("A judge on openai" in text or disabled for text, disabled in previews())
    monkeypatch.setitem(sys.modules, "openai", None)
    assert all("verdict-llm[openai]" in text and disabled for text, disabled in previews())


def test_a_judge_answers_the_questions_that_were_typed(web):
    upload(web, export(2))
    judge(web, questions="resolved=Nothing is left open\r\n<blink> = a=b")
    rates = web.get("evaluate").text
    assert (
        ">resolved<br><small>Nothing is left open" in rates
        and "&lt;blink&gt;" in rates
        and "groundedness" not in rates
    )


def test_inspect_sends_nothing_before_it_is_confirmed_and_saves_nothing(web, monkeypatch):
    assert "No change found" in web.post("evaluate/inspect", "analyse", pasted=chats().decode()).text
    too_large = web.post("evaluate/inspect", "analyse", 400, file=("chats", chats(pad="x" * 2**18)))
    assert "at most 4 MiB here. The verdict inspect command" in too_large.text
    with ProviderServer(default=passing) as provider:
        monkeypatch.setenv("OPENAI_API_KEY", "dummy")
        monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
        asked = {"judged": "true", "provider": "openai", "model": "gpt-4o-mini"}
        offer = hidden(
            web.post("evaluate/inspect", "analyse", file=("chats", chats(pad="x" * 2**17)), **asked)
        )
        web.post("evaluate/inspect", "confirm", 400, **offer | {"model": "gpt-4o"})
        withdrawn = hidden(web.post("evaluate/inspect", "analyse", file=("chats", chats()), **asked))
        web.post("evaluate/inspect", "stop", offer=withdrawn["preview_id"])
        web.post("evaluate/inspect", "confirm", 400, **withdrawn)
        assert not provider.requests
        assert "30 answers went to" in web.post("evaluate/inspect", "confirm", **offer).text
        assert len(provider.requests) == 30 and "jo@example.com" not in str(provider.requests)
    assert "Welcome" in web.get("settings").text


def test_old_data_is_deleted_only_after_its_preview(web):
    upload(web, export(4))
    page = "settings/retention"
    for do in "prune", "schedule":
        web.post(page, do, 400, days="30")
    assert "4 traces" in web.post(page, "preview", days="30").text
    web.post(page, "prune", 400, days="1")
    assert "keeps 30 days" in web.post(page, "schedule", days="30").text
    assert "Everything is kept" in web.post(page, "keep_everything").text
    web.post(page, "preview", days="30")
    assert "Deleted 4 traces" in web.post(page, "prune", days="30").text


def test_a_users_data_is_deleted_only_after_its_preview(web):
    upload(web, export(3, user_id_hash=hash_user(MARKUP)))
    page = "settings/retention"
    web.post(page, "erase", 400, user_id=MARKUP)
    assert "Nothing matches" in web.post(page, "preview_erasure", user_id="bob").text
    preview = web.post(page, "preview_erasure", user_id=MARKUP, where="-trace_id:t0")
    assert "2 traces" in preview.text and "0 labels" in preview.text and MARKUP not in preview.text
    assert "Deleted 2 traces" in web.post(page, "erase", **hidden(preview)).text


def test_segments_go_from_fit_to_rollback(web):
    upload(web, export(40))
    page, first = "monitor/segments", hidden(fit(web))
    assert "passed validation" in web.post(page, "cluster_validate", **first).text
    web.post(page, "cluster_activate", **first)
    second = hidden(web.post(page, "cluster_fit", strategy="explicit", lookback_days="36500"))
    assert "now active" in web.post(page, "cluster_activate", **second).text
    assert "at generation 2, not 0" in web.post(page, "cluster_rollback", **first).text
    assert "now active" in web.post(page, "cluster_rollback", **first | {"expected_generation": "2"}).text
    upload(web, export(45))
    assert "5 new traces assigned" in web.post(page, "cluster_replay", **first).text
    assert "billing" in web.get(page, trace="t44").text.partition("Why each trace")[2]
    assert "Refit of" in web.post(page, "cluster_refit").text


def test_the_first_activation_is_undone_and_brought_back(storage_url):
    with at_this_machine(storage_url) as web:
        upload(web, export(40))
        page, first = "monitor/segments", hidden(fit(web))
        active = hidden(web.post(page, "cluster_activate", **first))
        assert "40 traces" in web.get("explore", q="cluster!=null").text
        assert "at generation 1, not 0" in web.post(page, "cluster_deactivate", 400, **first).text
        undone = hidden(web.post(page, "cluster_deactivate", **active))
        assert "40 traces" in web.get("explore", q="cluster=null").text
        assert "No cluster version is active" in web.post(page, "cluster_deactivate", 400, **undone).text
        assert "at generation 2, not 0" in web.post(page, "cluster_activate", **first).text
        assert "now active" in web.post(page, "cluster_rollback", **undone).text
        assert "40 traces" in web.get("explore", q="cluster!=null").text


def test_every_cluster_can_be_reviewed(web):
    rows = [
        json.loads(line) | {"tags": {INTENT_TAG: f"k{n}"}} for n, line in enumerate(export(45).splitlines())
    ]
    upload(web, "\n".join(map(json.dumps, rows)).encode())
    shown, prompts = fit(web), []
    while True:
        prompts += re.findall(r">(Question \d+)</a>", shown.text)
        if not (more := re.search(r'start=(\d+)">More clusters', shown.text)):
            break
        shown = web.get("monitor/segments", start=more[1])
    assert sorted(prompts) == sorted(row["prompt_redacted"] for row in rows)


def test_a_monitor_is_run_changed_and_stopped(demo_url):
    with at_this_machine(demo_url) as web:
        page = "monitor/policy"
        assert "Behaviour got worse" in web.post(page, "run", name="default").text
        stale = hidden(web.post(page, "preview", window_mode="count", group_by="cluster"))
        assert "Behaviour got worse" in web.post(page, "start", p_threshold="0.01").text
        assert "The active policy of default is" in web.post(page, "activate", 400, **stale).text
        assert "This monitor is not watching" in web.post(page, "stop", name="default").text


def test_a_monitor_by_cohorts_takes_a_new_baseline_for_all_its_incidents(web, verdict_cli, sqlite_url):
    upload(web, export(200, latency_ms=5))
    by_cohorts = "--sequential-method", "quadratic_alpha_spending_v1", "--prospective-target", 100
    verdict_cli("monitor", "start", *by_cohorts, "--storage", sqlite_url)
    upload(web, b"\n".join(export(400, error="Down").splitlines()[200:]))
    page = "monitor/policy"
    (key,) = re.findall(r"incident\?id=(\w+)", web.post(page, "run", name="default").text)
    assert "Provider errors rose" in web.get("monitor/incident", id=key).text
    assert "Calls in each cohort" in web.get(page).text
    assert "accepted as normal" in web.post(page, "accept", name="default").text.lower()


def test_a_monitor_that_nothing_runs_is_not_called_all_clear(web, verdict_cli, sqlite_url):
    upload(web, export(100))
    page = "monitor/policy"
    assert "No service has run" in web.post(page, "start").text
    assert "is behind" not in web.get("overview").text
    upload(web, export(150))
    assert "No change found" in web.post(page, "run", name="default").text
    upload(web, export(200))
    for shown in web.get("overview").text, web.get("monitor").text:
        assert "New calls are waiting to be tested" in shown and "No change found" not in shown
    verdict_cli("service", "--once", "--storage", sqlite_url)
    upload(web, export(250))
    assert "No change found" in web.get("overview").text
    web.post("monitor/schedule", "save", interval_hours="24")
    assert "is behind" in web.get("overview").text


def test_the_schedule_and_destinations_are_saved(web, verdict_cli, sqlite_url):
    web.post("monitor/schedule", "save", interval_hours="6")
    web.post("settings/notices", "save", slack_variable="TEAM_SLACK", notify_findings="true")
    saved = verdict_cli.json("schedule", "show", "--storage", sqlite_url)["schedule"]
    assert (saved["intervalHours"], saved["runMonitor"], saved["slackVariable"]) == (6, False, "TEAM_SLACK")


def test_a_refused_form_names_the_cause(web, tmp_path):
    for page, do, fields, cause in [
        ("settings", "preview_file", {}, "Choose a file"),
        ("settings", "preview_file", {"path": str(tmp_path / "none")}, "There is no file"),
        ("settings", "preview_file", {"path": "x" * 5000}, "cannot be used"),
        ("settings", "preview_file", {"file": ("a.bin", b"\x00\xff\x01")}, "a.bin cannot be imported"),
        ("settings", "preview_file", {"path": "a", "other-1": "tag=a", "other-2": "tag=a"}, "Rename one"),
        ("evaluate/run", "preview", {"provider": "fake", "limit": "few"}, "limit: give a whole number"),
        ("settings", "preview_histories", {}, "Choose Claude Code"),
        ("settings/retention", "preview", {"days": "9" * 30}, "from 1 to 36,500"),
        ("settings/notices", "save", {"webhook_variable": "https://a.test/x"}, "not the URL"),
        ("evaluate/run", "preview", {"provider": "openai"}, "needs a model"),
        ("evaluate/run", "preview", {"provider": "fake", "sample_rate": "nan"}, "between 0 and 1"),
        ("evaluate/run", "preview", {"provider": "fake", "rubric": "~nobody-here/a"}, "cannot be used"),
        ("evaluate/run", "preview", {"provider": "fake", "questions": "a=x\na=y"}, "the same name"),
        ("evaluate/run", "preview", {"provider": "fake", "questions": "a="}, "needs a description"),
        ("monitor/policy", "preview", {"minimum_reference": "9" * 30}, "at most a billion"),
        ("monitor/policy", "preview", {"prospective_target": "many"}, "cohort”: give a whole number"),
        ("monitor/policy", "preview", {"window_mode": "explicit", "current_end": "soon"}, "as a time"),
        ("monitor/schedule", "save", {"interval_hours": "0"}, "from 1 to 168"),
        ("monitor/schedule", "explode", {}, "no such action"),
    ]:
        assert cause in web.post(page, do, 400, **fields).text, cause


def test_a_host_with_an_adapter_keeps_the_registry_to_itself(sqlite_url):
    with through_a_host(sqlite_url, operations_url="/api/operations") as web:
        assert (
            "host application changes"
            in web.post("monitor/segments", "cluster_fit", 400, strategy="explicit").text
        )
        assert f"{PREFIX}/dashboard/settings/integrations" in web.get("settings").text
    with through_a_host(sqlite_url) as web:
        assert "operations" not in web.get("settings").text.lower()
        web.get("settings/integrations", 404)


def test_the_label_form_shows_what_was_saved(web):
    upload(web, export(3))
    judge(web, questions="polite=It thanks the customer")
    web.post("evaluate/label", "save", trace="t1", note="Too curt", by="ada", **{"verdict.polite": "fail"})
    again = web.get("evaluate/label", trace="t1", by="ada").text
    assert 'value="Too curt"' in again and "It thanks the customer" in again
    assert re.findall(r'value="(\w+)"[^>]* checked', again) == ["fail"]
    assert "Too curt" not in web.get("evaluate/label", trace="t1", by="bo").text
    web.post("evaluate/label", "save", trace="t1", note="", by="ada", **{"verdict.polite": "pass"})
    assert "Too curt" not in web.get("evaluate/label", trace="t1", by="ada").text


def test_each_scheduled_judge_is_previewed_and_removed_by_itself(web):
    upload(web, export(3))
    for questions in ("polite=It thanks the customer", "brief=It is short"):
        preview = web.post("evaluate/run", "preview", provider="fake", questions=questions)
        web.post("evaluate/run", "run", **hidden(preview) | {"scheduled": "true"})
    upload(web, export(5))
    polite, brief = re.findall(r'name="judge" value="([^"]+)"', web.get("monitor/schedule").text)
    preview = web.post("evaluate/run", "preview", as_scheduled="true", judge=brief)
    assert "2 of 2 traces judged" in web.post("evaluate/run", "run", **hidden(preview)).text
    left = web.post("monitor/schedule", "remove", judge=polite).text
    assert (polite in left, brief in left) == (False, True)
