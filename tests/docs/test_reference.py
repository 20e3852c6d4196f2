"""The snippets and commands of the specification, which is kept beside the project, run as they are written."""

import json
import re
from types import SimpleNamespace

import pytest
from anthropic import Anthropic
from fastapi import FastAPI
from fastapi.testclient import TestClient
from openai import OpenAI

import verdict
from tests.docs.pages import blocks, text_of
from verdict.dashboard import create_app
from verdict.storage import SQLiteStorage

MESSAGES = [{"role": "user", "content": "Where is my parcel?"}]


@pytest.fixture
def core(shared):
    return shared / "spec/core.md"


@pytest.fixture
def evaluation(shared):
    """That page has no fences, so its code is known by how a paragraph starts."""
    paragraphs = text_of(shared / "spec/evaluation.md").split("\n\n")
    return SimpleNamespace(
        python=[each for each in paragraphs if re.match(r"(from|import|with) |\w+ = ", each)],
        shell=[each for each in paragraphs if each.startswith("verdict-")],
    )


def run(code, names):
    exec(
        code.replace("create(...)", "create(model='claude-haiku-4-5', max_tokens=9, messages=MESSAGES)"),
        names,
    )


@pytest.fixture
def application(empty_folder):
    """The names that the snippets take for granted."""
    gpt = OpenAI()
    return {
        "MESSAGES": MESSAGES,
        "verdict": verdict,
        "session_id": "s1",
        "user_message": "Where is my parcel?",
        "order_id": 7,
        "lookup_order": str,
        "respond": lambda *_: (
            gpt.chat.completions.create(model="gpt-4o", messages=MESSAGES).choices[0].message.content
        ),
        "authorized_tenant_id": "__verdict_local__",
        "provider_client": gpt,
        "messages": MESSAGES,
        "gateway_profile": SimpleNamespace(headers=lambda call_id: {"x-call": call_id}),
        "provider": Anthropic(),
        "app": FastAPI(),
        "create_app": create_app,
        "storage_url": "sqlite:///./verdict.db",
    }


def test_every_snippet_of_the_core(core, application, provider, shell):
    names, unused = application, blocks(core, "python")

    def snippet(mark):
        (code,) = (each for each in unused if mark in each)
        unused.remove(code)
        run(code, names)

    snippet("agent_run(name")
    names["selected_run_id"] = run_id = names["run"].run_id
    snippet("StorageVerdictReadPort")
    with names["storage"] as storage:
        bundle = storage.get_agent_run_bundle("__verdict_local__", run_id)
        assert [each.event_type for each in bundle.events] == [
            "tool_call",
            "tool_result",
            "model_call",
            "outcome",
        ]
        (call,) = names["run"].model_calls
        assert storage.get_trace(call.trace_id).response_redacted == bundle.turns[0].final_response_redacted

        snippet("model_call_context")
        assert storage.trace_exists(provider.requests[-1].headers["x-call"])

        verdict.shutdown()
        snippet("Anthropic()")
        snippet("workload_context")
        (latest,) = storage.list_traces(limit=1)
        assert (latest.provider, latest.service_name, latest.workload) == ("anthropic", "my-app", "agent")

    verdict.shutdown()
    snippet('transport="file"')
    names["respond"]()
    verdict.shutdown()
    shell.run(*(each for each in blocks(core, "bash") if "agent-file" in each))
    assert json.loads(shell.said("agent-file"))["stored"] == 1

    snippet("app.mount")
    with TestClient(names["app"]) as host:
        assert "/api/admin/operations" in host.get("/admin/verdict/dashboard/settings/integrations").text
        host.portal.call(names["app"].routes[-1].app.aclose)
    assert unused == []


def test_every_command_of_the_core(core, shell):
    # The commands take for granted that a monitor is active, and that an application has left a spool.
    shell.run("verdict monitor preview; verdict monitor activate POLICY_ID")
    verdict.init(transport="file", spool_directory="verdict-capture")
    with verdict.span("work"):
        pass
    verdict.shutdown()

    shell.run("\n".join(blocks(core, "bash")))

    assert shell.parsed == []
    stored = [
        json.loads(shell.said("import", source))["stored"] for source in ("local", "agent-file", "file")
    ]
    assert stored == [1, 1, 1]
    assert [json.loads(shell.said(server))["status"] for server in ("dashboard", "receive-otlp")] == [
        "ok"
    ] * 2
    assert json.loads(shell.said("monitor", "run"))["policy_id"] in shell.said("preview")
    assert {"capture", "analysis", "monitor", "notifications"} <= json.loads(shell.said("service")).keys()


def test_every_snippet_of_the_evaluation(evaluation, application):
    storage = verdict.init().storage
    for code in evaluation.python:
        run(code, application)
    assert application["result"].pass_rate == 1
    assert {"SemanticDriftDetector", "StructuralChecker"} <= application.keys()
    asked, judged = storage.list_traces()
    assert (asked.tags["verdict.intent_key"], judged.workload) == ("billing.v1", "judge")


def test_every_command_of_the_evaluation(evaluation, shell):
    (script,) = evaluation.shell
    # The reader copies the version's ID from what `fit` prints.
    shell.run(re.sub(r"(verdict-cluster.*\n +fit .*)", r"VERSION=$(\1 | jq -r .result.version_id)", script))

    assert (len(shell.ran), shell.parsed) == (script.count("verdict-"), [])
    assert json.loads(shell.said("validate"))["result"]["passed"]
    with SQLiteStorage("verdict.db") as storage:
        assert {each.cluster_name for each in storage.list_traces(tenant_id="tenant-a")} == {
            "billing.v1",
            "shipping.v1",
        }
