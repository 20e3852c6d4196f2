import json
from datetime import timedelta

import pytest

from tests.support import runs
from tests.support.judges import RUBRIC, reply
from tests.support.records import START, TENANT, trace
from verdict.adapters.prices import PriceTable
from verdict.app.drift.compare import CompareRequest
from verdict.app.scores.judge import Judge
from verdict.app.scores.pipeline import JudgeSetup
from verdict.domain.errors import InputError
from verdict.domain.scores.model import JudgedUnit
from verdict.domain.scores.planning import PipelineConfig, Sampling
from verdict.domain.scores.score import Target
from verdict.domain.scores.transcripts import MAX_TRANSCRIPT_CHARACTERS, ReadCalls, conversation_case
from verdict.domain.traces.model import AGENT_RUN_TAG
from verdict.domain.values import Verdict, utc_now
from verdict_eval.providers import CompletionResponse

CONVERSATION, RUN = JudgedUnit.CONVERSATION, JudgedUnit.RUN


class Reader:
    """Fails a transcript that holds the word `bad`."""

    name = "scripted"

    def __init__(self):
        self.seen = []

    def complete(self, request):
        self.seen.append(json.loads(request.messages[-1]["content"])["transcript"])
        return CompletionResponse(reply(correct="FAIL" if "bad" in self.seen[-1] else "PASS"), 9, 9, "stop")


async def judge(store, unit, **sampling):
    reader = Reader()
    setup = JudgeSetup(Judge(reader, "m", RUBRIC, unit=unit), PriceTable({"m": {"input": 1, "output": 1}}))
    result = await store.pipeline(PipelineConfig(sampling=Sampling(**sampling)), setup).run(TENANT)
    assert result.run.status == "completed"
    return reader.seen


def chat(session, *exchanges, **fields):
    """Each call sends the whole history again."""
    history, calls = [{"role": "system", "content": "Be brief."}], []
    for number, (asked, answer) in enumerate(exchanges):
        history = [*history, {"role": "user", "content": asked}]
        own = {"trace_id": f"{session}-{number}", "session_id": session, "response_redacted": answer}
        calls.append(trace(number, raw_messages=history, **own, **fields))
        history = [*history, {"role": "assistant", "content": answer}]
    return calls


async def counts(store, where=""):
    (rate,) = (await store.judge_results.pass_rates(TENANT, where=where, by_cluster=True))[0].dimensions
    return rate.passed, rate.failed, rate.missing


async def scores(store, target, named):
    return [each.value for each in await store.scores.of_targets(TENANT, target, [named])]


def test_a_transcript_has_each_message_once_but_keeps_what_the_user_repeated():
    case = conversation_case(ReadCalls(chat("s", ("Hi", "Yes?"), ("Hi", "Yes?"))))
    assert (case.query, case.response) == ("Be brief.", "\n\n".join(["[user] Hi", "[assistant] Yes?"] * 2))
    stateless = [trace(n, prompt_redacted="Help", response_redacted="No") for n in range(2)]
    assert conversation_case(ReadCalls(stateless)).response.count("[user] Help") == 2
    retried = [trace(0, prompt_redacted="Help", response_redacted=None, error="Timeout"), stateless[1]]
    assert conversation_case(ReadCalls(retried)).response.count("[user] Help") == 1


def test_a_long_transcript_keeps_its_ends_and_says_what_is_left_out():
    text = conversation_case(
        ReadCalls(chat("s", *((f"Q{n} " + "x" * 5000, f"A{n}") for n in range(50))))
    ).response
    assert len(text) <= MAX_TRANSCRIPT_CHARACTERS
    assert text.startswith("[user] Q0 ")
    assert text.endswith("[assistant] A49")
    assert "steps left out here" in text
    assert "characters left out here" in text


async def test_a_quiet_conversation_is_judged_once_and_again_when_it_resumes(store, ingest):
    first, second, third = chat("a", ("Hi", "Hello"), ("I am ada@example.com", "Done"), ("Well?", "bad"))
    live = chat("live", ("Hi", "Hello"), started_at=utc_now() - timedelta(minutes=1))
    await ingest.store([first, second, *live, trace(7), *chat("b", ("Hi", "bad"), tenant_id="other")])
    (seen,) = await judge(store, CONVERSATION)
    assert seen == "[user] Hi\n\n[assistant] Hello\n\n[user] I am <EMAIL>\n\n[assistant] Done"
    assert await judge(store, CONVERSATION) == []
    queue = await store.labelling.queue(TENANT)
    assert [item.case.response for item in queue.items] == [seen]
    await store.labelling.save(TENANT, "a-0", {"correct": Verdict.PASS}, "ada")
    assert (await store.judge_results.calibration(TENANT)).dimensions[0].random_labels == 1

    await ingest.store([third])
    with pytest.raises(InputError, match="as it now stands"):
        await store.labelling.item(TENANT, queue.evaluator, "a-0")
    assert len(await judge(store, CONVERSATION)) == 1
    assert await counts(store) == (0, 1, 1)
    assert await scores(store, Target.SESSION, "a") == [False]
    assert await scores(store, Target.CALL, "a-0") == []
    assert await store.labelling.of_trace(TENANT, "a-0") == []


async def test_erasing_any_call_erases_what_was_said_of_its_conversation(store, ingest):
    await ingest.store([*chat("a", ("Hi", "Hello"), ("Secret", "bad")), *chat("b", ("Hi", "Hello"))])
    await judge(store, CONVERSATION)
    await store.labelling.save(TENANT, "a-0", {"correct": Verdict.FAIL}, "ada", "It says Secret")
    await store.retention.delete(TENANT, "trace_id=a-1")
    assert list(await store.score_repository.judgments_of(TENANT, ["a-0", "b-0"])) == ["b-0"]
    assert await store.labelling.of_trace(TENANT, "a-0") == []
    assert await scores(store, Target.SESSION, "a") == []
    assert await judge(store, CONVERSATION) == ["[user] Hi\n\n[assistant] Hello"]


async def test_runs_are_judged_labelled_and_erased_with_or_without_calls(store, ingest):
    steps = runs.event("tool_call", tool_name="lookup"), runs.event("feedback", kind="thumbs_up")
    bare = runs.run(runs.turn(*steps), run_id="bare", environment="test")
    called = runs.run(runs.turn(final_response_redacted="bad"), run_id="called")
    busy = runs.run(runs.turn(), run_id="busy", status="unknown", started_at=utc_now())
    await ingest.store([bare, called, busy, trace(0, tags={AGENT_RUN_TAG: "called"})])
    (seen,) = await judge(store, RUN, where="environment=test")
    assert "lookup" in seen
    assert "thumbs_up" not in seen
    assert len(await judge(store, RUN)) == 1
    assert await counts(store) == (1, 1, 1)
    assert await counts(store, "model=gpt-4o") == (0, 1, 0)
    assert await scores(store, Target.RUN, "called") == [False]
    assert seen in [item.case.response for item in (await store.labelling.queue(TENANT, size=5)).items]
    await store.labelling.save(TENANT, "bare", {"correct": Verdict.FAIL}, "ada")
    (wrong,) = (await store.judge_results.calibration(TENANT)).dimensions[0].disagreements
    assert (wrong.trace_id, wrong.reasoning) == ("bare", "It is PASS.")

    await ingest.store([runs.run(runs.turn(*steps), runs.turn(), run_id="bare", environment="test")])
    assert len(await judge(store, RUN)) == 1
    await store.retention.prune(TENANT, START + timedelta(minutes=30))
    assert await store.score_repository.judgments_of(TENANT, ["bare"], RUN) == {}
    assert await counts(store) == (0, 0, 2)


@pytest.mark.parametrize("unit", [CONVERSATION, RUN])
async def test_a_sample_is_of_whole_units_and_a_larger_one_holds_it(store, ingest, unit):
    for n in range(40):
        await ingest.store([runs.run(runs.turn(), run_id=f"r{n}"), *chat(f"s{n}", ("A", "B"), ("C", "D"))])
    half = len(await judge(store, unit, sample_rate=0.5))
    assert 8 <= half <= 32
    assert await counts(store) == (half, 0, 0)
    assert len(await judge(store, unit)) == 40 - half


async def test_a_comparison_counts_each_conversation_once(store, ingest):
    for release, answer in (("v1", "fine"), ("v2", "bad")):
        chats = (
            chat(f"{release}-{n}", ("A", "B"), ("C", answer), tags={"release": release}) for n in range(40)
        )
        await ingest.store([call for calls in chats for call in calls])
    await judge(store, CONVERSATION)
    request = CompareRequest(reference="release=v1", current="release=v2", evaluator="quality")
    (cell,) = [each for each in (await store.compare.run(TENANT, request)).cells if "correct" in each.metric]
    assert (cell.metric, cell.reference_n, cell.current_n, cell.alert) == ("score.correct", 40, 40, True)


async def test_a_session_of_runs_without_calls_is_a_conversation(store, ingest):
    def said(run_id, answer, days=0):
        turn = runs.turn(user_request_redacted="Well?", final_response_redacted=answer)
        return runs.run(
            turn, run_id=run_id, session_id="s", environment="prod", started_at=START + timedelta(days)
        )

    await ingest.store([said("r1", "Soon"), said("r2", "Done", 1), *chat("a", ("Hi", "Hello"))], TENANT)
    assert await judge(store, CONVERSATION, where="environment=test") == []
    (seen,) = await judge(store, CONVERSATION, where="session_id=s environment=prod")
    assert [line.rpartition("] ")[2] for line in seen.split("\n\n")] == ["Well?", "Soon", "Well?", "Done"]
    assert len(await judge(store, CONVERSATION)) == 1
    await store.labelling.save(TENANT, "r1", {"correct": Verdict.PASS}, "ada")
    assert await scores(store, Target.SESSION, "s") == [True, True]

    await ingest.store([said("r3", "bad", 2)], TENANT)
    assert len(await judge(store, CONVERSATION)) == 1
    assert await counts(store) == (1, 1, 0)
    assert await scores(store, Target.SESSION, "s") == [False]

    await store.retention.delete(TENANT, "agent_run_id=r3")
    assert await scores(store, Target.SESSION, "s") == []
    assert len(await judge(store, CONVERSATION)) == 1
    await ingest.store(chat("s", ("Hi", "bad")))
    assert len(await judge(store, CONVERSATION)) == 1
    assert await counts(store) == (1, 1, 0)
