"""What is approved is what runs, whichever tab, colleague or server the approval comes from."""

import base64
import gzip
import json
import tempfile
import zlib

import pytest
from playwright.async_api import expect

from tests.support import histories
from tests.support.browser import follow
from tests.support.forms import at_this_machine, export, hidden, upload
from tests.support.graphql import asking
from tests.support.judges import passing
from tests.support.providers import ProviderServer
from tests.support.records import trace
from tests.support.store_files import readable
from verdict.domain.values import LOCAL_TENANT
from verdict.entrypoints.services import open_store

JUDGE, RETENTION = "evaluate/run", "settings/retention"
PAID = {"provider": "openai", "model": "gpt-4o-mini"}
TABLE = b"timestamp,prompt,response,other\n2020-01-02T09:00:00Z,Where is my parcel?,On its way,Lost\n"


@pytest.fixture
def web(sqlite_url):
    with at_this_machine(sqlite_url) as visitor:
        yield visitor


@pytest.fixture
def provider(monkeypatch):
    with ProviderServer(default=passing) as server:
        monkeypatch.setenv("OPENAI_API_KEY", "dummy")
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        yield server


def stored_bytes(folder):
    return readable(b"".join(path.read_bytes() for path in folder.glob("verdict.db*")))


def test_each_tab_approves_its_own_preview_on_any_server(storage_url, provider):
    with at_this_machine(storage_url) as one, at_this_machine(storage_url) as two:
        nothing = hidden(one.post(JUDGE, "preview", **PAID))
        upload(one, export(2))
        first = hidden(one.post(JUDGE, "preview", **PAID))
        upload(two, export(20))
        second = hidden(two.post(JUDGE, "preview", **PAID))
        assert "0 of 0 traces judged" in two.post(JUDGE, "run", **nothing).text
        assert "2 of 2 traces judged" in two.post(JUDGE, "run", **first).text
        assert [any(f"Question {n}" in str(each) for each in provider.requests) for n in (0, 1)] == [True] * 2
        one.post(JUDGE, "run", 400, **first)
        assert len(provider.requests) == 2
    with at_this_machine(storage_url) as restarted:
        job = restarted.post(JUDGE, "run", **second).url.params["job"]
    with at_this_machine(storage_url) as restarted:
        assert "18 of 18 traces judged" in restarted.get(JUDGE, job=job).text


def test_a_preview_shows_its_limits_and_refuses_a_cap_that_cannot_be_kept(web, provider):
    unpriced = {"provider": "openai", "model": "our-own-model", "max_cost": "1"}
    assert "no known price" in web.post(JUDGE, "preview", 400, **unpriced).text
    web.post(JUDGE, "preview", input_price="1", output_price="2", **unpriced)
    upload(web, export(20))
    preview = web.post(JUDGE, "preview", max_cost="0.0001", limit="10", **PAID)
    assert "$0.000100" in preview.text and "Limit of 10 traces" in preview.text
    assert "budget reached" in web.post(JUDGE, "run", **hidden(preview)).text
    assert not provider.requests


def test_a_run_without_a_cap_stops_at_the_worst_case_that_was_shown(web, provider):
    upload(web, export(5))
    # A server that bills for a long hidden prompt: one call costs more than half of the worst case of five.
    provider.default = passing()
    provider.default.input_tokens = 20_000
    done = web.post(JUDGE, "run", **hidden(web.post(JUDGE, "preview", **PAID)))
    assert "budget reached" in done.text and len(provider.requests) == 1


def test_no_more_is_deleted_than_was_shown(web):
    upload(web, export(4))
    shown = [hidden(web.post(RETENTION, "preview", days="1")) for _ in range(2)]
    upload(web, export(9))
    for do, fields in zip(("prune", "schedule"), shown, strict=True):
        assert "More would be deleted" in web.post(RETENTION, do, 400, **fields).text
    again = hidden(web.post(RETENTION, "preview", days="1"))
    assert "Deleted 9 traces" in web.post(RETENTION, "prune", **again).text


def test_a_file_that_changed_needs_a_new_preview(web, tmp_path):
    (folder := tmp_path / "calls").mkdir()
    (path := folder / "a.jsonl").write_bytes(export(1))
    shown = [hidden(web.post("settings", "preview_file", path=str(each))) for each in (path, folder)]
    for each in path, folder / "b.jsonl":
        each.write_bytes(export(5))
    for fields in shown:
        assert "changed after its preview" in web.post("settings", "import_file", 400, **fields).text


def test_an_upload_reaches_no_disk_before_it_is_redacted(web, sqlite_url, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "there is no such folder"))
    rows = (
        "timestamp,prompt,response,unused\n" + f"2020-01-02 09:00,okapi,jo@example.com,{'x' * 30_000}\n" * 40
    )
    file = "zanzibar.csv", rows.encode("utf-16")
    preview = web.post("settings", "preview_file", file=file, encoding="utf-16")
    chat = {"messages": [{"role": role, "content": "okapi " * 20} for role in ("user", "assistant")]}
    chats = "\n".join([json.dumps(chat)] * 30)
    assert hidden(web.post("evaluate/inspect", "analyse", pasted=chats, judged="true", provider="fake"))
    assert not any(word in stored_bytes(tmp_path) for word in (b"okapi", b"zanzibar", b"jo@example"))
    with at_this_machine(sqlite_url) as other:
        assert "40 records" in other.post("settings", "import_file", **hidden(preview)).text
    assert b"okapi" in stored_bytes(tmp_path) and b"jo@example" not in stored_bytes(tmp_path)


def test_a_damaged_upload_is_refused(web):
    shown = hidden(web.post("settings", "preview_file", file=("calls.csv", TABLE)))
    huge = base64.urlsafe_b64encode(zlib.compress(b"\xc6\xff\xff\xff\xff" + bytes(70 * 2**20), 1)).decode()
    for token in shown["upload"][:-20], "é", "0" * 64, huge:
        assert (
            "Choose the file again"
            in web.post("settings", "import_file", 400, **shown | {"upload": token}).text
        )
    for kind in "multipart/form-data", "multipart/form-data; boundary=x":
        sent = web.client.post("/dashboard/settings", content=b"--x\r\ncut", headers={"content-type": kind})
        assert sent.status_code == 400


def test_a_jobs_result_keeps_no_folders_path(web, tmp_path):
    path = tmp_path / "zanzibar" / "claude" / "projects" / "app" / "one.jsonl"
    histories.write_lines(path, [histories.user("u1", "Fix it"), histories.reply("m1", "Done")])
    path.write_text("{broken\n" + path.read_text())
    asked = {"read-claude-code": "true", "claude-code": str(path.parents[2])}
    done = web.post(
        "settings", "import_histories", **hidden(web.post("settings", "preview_histories", **asked))
    )
    assert "claude/projects/app/one.jsonl" in done.text and b"zanzibar" not in stored_bytes(tmp_path)


def test_a_jobs_error_keeps_no_files_path(web, tmp_path):
    (folder := tmp_path / "zanzibar").mkdir()
    # It is cut short well after the part that the preview reads.
    (path := folder / "calls.gz").write_bytes(gzip.compress(export(300) + b"\n" + b" " * 2**22)[:-9])
    shown = hidden(web.post("settings", "preview_file", path=str(path), format="verdict"))
    assert "calls.gz cannot be imported" in web.post("settings", "import_file", **shown).text
    assert b"zanzibar" not in stored_bytes(tmp_path)
    assert "Choose a file" in web.post("settings", "import_file", 400).text


def test_deleting_a_persons_data_removes_the_previews_and_jobs_that_name_it(
    web, verdict_cli, sqlite_url, tmp_path
):
    job = upload(web, export(1, trace_id="okapi", session_id="c0")).url.params["job"]
    shown = hidden(web.post(JUDGE, "preview", provider="fake"))
    assert b'["okapi"]' in stored_bytes(tmp_path)
    verdict_cli("delete", "--where", "session_id=c0", "--yes", "--storage", sqlite_url)
    assert b"okapi" not in stored_bytes(tmp_path)
    web.get("settings", 404, job=job)
    web.post(JUDGE, "run", 400, **shown)


async def test_graphql_approves_the_named_preview_or_else_the_smallest(storage_url, ingest):
    settings = 'settings: {judge: {provider: "fake"}, limits: {maxTraces: 50, maxCostUsd: 2}}'
    preview = f"mutation {{ previewJudge({settings}) {{ previewId planned maxTraces maxCostUsd }} }}"
    run = f"mutation ($id: String) {{ runJudge({settings}, previewId: $id) {{ jobId }} }}"
    judged = "... on JudgeOutcome { run { judged } }"
    async with asking(storage_url) as one, asking(storage_url) as two:
        shown = []
        for count in 2, 5, 20:
            await ingest.store([trace(n) for n in range(count)])
            shown.append(await one(preview))
        assert [(each["planned"], each["maxTraces"], each["maxCostUsd"]) for each in shown[:1]] == [
            (2, 50, 2)
        ]
        assert await one.result(await two(run), judged) == {"run": {"judged": 2}}
        assert "Preview exactly this" in await two.refusal(run, id=shown[0]["previewId"])
        assert await one.result(await two(run, id=shown[2]["previewId"]), judged) == {"run": {"judged": 18}}

        content = base64.b64encode(TABLE).decode()
        file = await one(
            f'mutation {{ previewFile(upload: {{name: "a.csv", content: "{content}"}}) {{ uploadId }} }}'
        )
        job = await two(f'mutation {{ importFile(file: {{uploadId: "{file["uploadId"]}"}}) {{ jobId }} }}')
        assert await one.result(job, "... on ImportSummary { stored }") == {"stored": 1}


@pytest.mark.parametrize("javascript", [True, False])
async def test_editing_a_form_withdraws_its_preview(browse, sqlite_url, tmp_path, javascript):
    store = open_store(sqlite_url)
    await store.ingest.store([trace(n, tenant_id=LOCAL_TENANT) for n in range(3)])
    await store.close()
    (calls := tmp_path / "calls.csv").write_bytes(TABLE)
    page = await browse(sqlite_url, JUDGE, javascript=javascript)

    async def press(name):
        button = page.get_by_role("button", name=name).first
        await (follow(page, button) if javascript else button.click())

    async def edit_then_approve(field, value, approve, preview_again):
        await expect(page.get_by_role("button", name=approve)).to_be_enabled()
        await page.locator(f"[name={field}]").fill(value)
        if javascript:
            await expect(page.get_by_text("its preview was withdrawn")).to_be_visible()
        else:
            await press(approve)
            await expect(page.get_by_role("alert")).to_contain_text("changed after its preview")
            assert "400" in browse.problems.pop()
        await expect(page.get_by_role("button", name=approve)).to_have_count(0)
        await press(preview_again)
        await press(approve)

    await page.get_by_label("Provider").select_option("fake")
    await press("Preview the cost")
    await page.get_by_label("on the schedule").check()
    await edit_then_approve("limit", "2", "Confirm and judge", "Preview the cost")
    await expect(page.get_by_role("heading", name="2 of 2 traces judged")).to_be_visible()

    await page.goto("settings")
    await page.get_by_label("Upload a file").set_input_files(calls)
    await press("Preview the file")
    response = page.get_by_label("Response", exact=True)
    if javascript:
        async with page.expect_response("**/settings"):
            await response.select_option(label="other")
        await expect(page.get_by_label("The first calls")).to_contain_text("Lost")
    else:
        await response.select_option(label="other")
    await page.get_by_text("Format, dates and numbers").click()
    await edit_then_approve("timezone", "Europe/Paris", "Approve and import", "Preview")
    await expect(page.get_by_role("heading", name="1 record")).to_be_visible()
    await page.goto("explore?q=Lost")
    await expect(page.get_by_role("link", name="Where is my parcel?")).to_be_visible()

    await page.goto(RETENTION)
    await page.get_by_label("Days to keep").fill("1")
    await press("Preview")
    # Enter previews again, and deletes nothing.
    async with page.expect_request(lambda request: request.method == "POST") as sent:
        await page.get_by_label("Days to keep").press("Enter")
    assert "do=preview" in (await sent.value).post_data
    await page.goto(f"{RETENTION}?days=1")
    await press("Preview")
    await edit_then_approve("days", "2", "Delete now", "Preview")
    await expect(page.get_by_text("Deleted 4 traces")).to_be_visible()
