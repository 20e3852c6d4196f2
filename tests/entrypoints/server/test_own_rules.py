"""The rules and prices that a server was started with hold for all that it does."""

import base64
import json

import pytest

from tests.support.graphql import Api
from tests.support.judges import passing
from tests.support.providers import ProviderServer
from tests.support.records import TENANT
from tests.support.servers import served
from verdict.entrypoints.services import open_store

TABLE = (
    "timestamp,model,prompt_tokens,completion_tokens,prompt,response\n2020-01-02,own,1000000,0,I am EMP-12,Hi"
)
SHOWN = [{"promptPreview": "I am <EMPLOYEE>", "costUsd": 7}]


def encoded(text):
    return base64.b64encode(text.encode()).decode()


@pytest.fixture
async def ask(sqlite_url, tmp_path):
    (rules := tmp_path / "rules.toml").write_text("[patterns]\nemployee = 'EMP-\\d+'\n")
    (prices := tmp_path / "prices.toml").write_text("[own]\ninput = 7\noutput = 7\n")
    flags = "--storage", sqlite_url, "--redaction-rules", str(rules), "--prices", str(prices)
    async with served("serve", *flags) as app:
        yield Api(app, TENANT)


async def preview(ask):
    upload = f'upload: {{name: "a.csv", content: "{encoded(TABLE)}"}}'
    return await ask(
        f"mutation {{ previewFile({upload}) {{ uploadId examples {{ promptPreview costUsd }} }} }}"
    )


async def test_a_preview_shows_a_file_as_it_would_be_stored(ask):
    assert (await preview(ask))["examples"] == SHOWN


async def test_they_hold_in_a_store_that_is_opened_later(ask, tmp_path):
    other = open_store(path := str(tmp_path / "other.db"))
    await other.open()
    await other.close()
    await ask("mutation ($path: String) { openStore(storage: $path) }", path=path)
    upload = (await preview(ask))["uploadId"]
    job = await ask("mutation ($id: String) { importFile(file: {uploadId: $id}) { jobId } }", id=upload)
    await ask.result(job, "__typename")
    assert (await ask("{ traces { nodes { promptPreview costUsd } } }"))["nodes"] == SHOWN


async def test_a_chat_export_is_redacted_by_them_before_a_judge_sees_it(ask, monkeypatch):
    messages = [{"role": "user", "content": "I am EMP-12"}, {"role": "assistant", "content": "word " * 20}]
    chats = encoded("\n".join([json.dumps({"messages": messages})] * 30))
    inspect = """mutation ($chats: Base64!, $confirmed: Boolean) {
      inspectChats(content: $chats, judge: {provider: "openai", models: ["gpt-4o-mini"]}, confirmed: $confirmed) {
        status } }"""
    with ProviderServer(default=passing) as provider:
        monkeypatch.setenv("OPENAI_API_KEY", "dummy")
        monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
        for confirmed in False, True:
            await ask(inspect, chats=chats, confirmed=confirmed)
    assert "EMPLOYEE" in str(provider.requests) and "EMP-12" not in str(provider.requests)


async def test_a_judge_s_estimate_uses_them(ask):
    upload = (await preview(ask))["uploadId"]
    job = await ask("mutation ($id: String) { importFile(file: {uploadId: $id}) { jobId } }", id=upload)
    await ask.result(job, "__typename")

    async def estimate(prices=""):
        settings = f'{{judge: {{provider: "openai", models: ["own"] {prices}}}}}'
        return (
            await ask(f"mutation {{ previewJudge(settings: {settings}) {{ estimate {{ maxCostUsd }} }} }}")
        )["estimate"]

    assert await estimate() == await estimate("inputPrice: 7, outputPrice: 7") != {"maxCostUsd": None}
