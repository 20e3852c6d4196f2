import dataclasses
import json
import pickle
from datetime import timedelta
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tests.support.records import START, TENANT
from tests.support.runs import event, run, turn
from verdict import EvidenceState, read_port
from verdict.read_port import StorageVerdictReadPort, VerdictReadError, agent_run_read_to_json
from verdict.storage import InMemoryStorage


def read(bundle, tenant_id=TENANT, run_id="r1"):
    storage = SimpleNamespace(get_agent_run_bundle=lambda *_: bundle)
    return StorageVerdictReadPort(storage).get_agent_run(tenant_id=tenant_id, run_id=run_id)


def code_of(attempt, *args):
    with pytest.raises(VerdictReadError) as caught:
        attempt(*args)
    assert str(caught.value) == pickle.loads(pickle.dumps(caught.value)).code
    return caught.value.code


def test_version_1_never_changes():
    call = event("model_call", trace_id="t0", latency_ms=12, request_model="private")
    result = read(run(turn(call, event("tool_result", "failed", result="private")), agent_name="private"))
    assert agent_run_read_to_json(result) == (
        '{"analysis_version":"verdict.agent-analysis.v1","ended_at":"2026-12-01T09:00:00Z","finding_count":1,'
        '"findings":[{"code":"tool_error","severity":"error","witness_event_ids":["e1"]}],'
        '"findings_truncated":false,"model_call_count":1,"model_calls":[{"event_id":"e0","latency_ms":12.0,'
        '"occurred_at":"2026-12-01T09:00:00Z","status":"completed","trace_id":"t0"}],'
        '"model_calls_truncated":false,"run_id":"r1","schema_version":"verdict.agent-run-read.v1",'
        '"started_at":"2026-12-01T09:00:00Z","status":"completed","tenant_id":"acme"}'
    )
    assert " ".join(read_port.__all__) == (
        "AGENT_ANALYSIS_VERSION AGENT_RUN_READ_SCHEMA_VERSION SUPPORTED_AGENT_ANALYSIS_VERSIONS AgentRunRead "
        "FindingRead ModelCallRead StorageVerdictReadPort VerdictReadError VerdictReadPort agent_run_read_to_json"
    )
    assert hash(result)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.status = "failed"


def test_it_keeps_the_oldest_calls_and_the_gravest_findings():
    failures = [event(kind, "failed") for kind in ("tool_result", "command", "test_result")]
    bundle = run(
        turn(*[event("model_call")] * 17, *failures, response_state=EvidenceState.MISSING), status="unknown"
    )
    backwards = tuple(
        replace(each, occurred_at=START - timedelta(seconds=each.sequence)) for each in bundle.events
    )
    result = read(replace(bundle, events=backwards))
    assert [call.event_id for call in result.model_calls] == [f"e{n}" for n in range(16, 0, -1)]
    assert (result.model_call_count, result.model_calls_truncated) == (17, True)
    codes = [each.code for each in result.findings]
    assert codes == ["command_failed", "test_failed", "tool_error", "response_not_evaluable"]
    assert (result.finding_count, result.findings_truncated) == (5, True)


@pytest.mark.parametrize("latency", ["12", True, -1, None])
def test_an_unusable_latency_is_unknown(latency):
    assert read(run(turn(event("model_call", latency_ms=latency)))).model_calls[0].latency_ms is None


@pytest.mark.parametrize("bad", ["", None, 7, "a\0", "é" * 129, "\ud800"])
def test_invalid_queries(bad):
    assert code_of(read, None, bad, "r1") == code_of(read, None, TENANT, bad) == "invalid_query"


def test_oversized_and_wrong_runs_fail_closed():
    step = event("retry")
    assert read(run(turn(*[step] * 1500), *[turn()] * 999))
    for bundle in (
        run(turn(*[step] * 1501)),
        run(*[turn()] * 1001),
        run(tenant_id="other"),
        run(run_id="r2"),
        "?",
    ):
        assert code_of(read, bundle) == "invalid_read_model"
    huge = dataclasses.replace(read(run()), status="x" * 262_144)
    assert code_of(agent_run_read_to_json, huge) == "response_limit_exceeded"
    assert code_of(agent_run_read_to_json, json.loads("{}")) == "invalid_read_model"


def test_an_unknown_run_and_a_failing_store():
    with InMemoryStorage() as storage:
        port = StorageVerdictReadPort(storage)
        assert port.get_agent_run(tenant_id=TENANT, run_id="r1") is None
    assert code_of(lambda: port.get_agent_run(tenant_id=TENANT, run_id="r1")) == "read_unavailable"
