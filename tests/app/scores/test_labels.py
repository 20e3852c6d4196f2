import pytest

from tests.support.judges import RUBRIC, Scripted, pipeline
from tests.support.records import TENANT, trace
from verdict.domain.errors import InputError
from verdict.domain.scores.calibration import Confusion
from verdict.domain.scores.planning import in_uniform_sample
from verdict.domain.values import Verdict
from verdict_eval import Judge, Rubric, RubricDimension

REWORDED = Rubric("quality", "1", (RubricDimension("correct", "The answer is polite."),))


@pytest.fixture
async def judged(store, ingest):
    """A fifth are bad, and another fifth are wrong in a way that the judge overlooks."""
    kinds = ("bad", "wrong", "good", "good", "good")
    await ingest.store(trace(n, response_redacted=f"{kinds[n % 5]} {n}") for n in range(300))
    await pipeline(store, Scripted(), sampling={"sample_rate": 0.8}).run(TENANT)
    return store.labelling, store.judge_results


async def label_next(labelling, size):
    for item in (await labelling.queue(TENANT, size=size)).items:
        truth = Verdict.PASS if "good" in item.case.response else Verdict.FAIL
        await labelling.save(TENANT, item.trace_id, {"correct": truth}, "ada")


async def rate(results, where=""):
    return (await results.pass_rates(TENANT, where=where))[0].dimensions[0]


async def test_random_labels_correct_the_rate(judged, store, ingest):
    labelling, results = judged
    await label_next(labelling, 20)
    assert ((await rate(results)).corrected, (await rate(results)).labels_needed) == (None, 10)
    await label_next(labelling, 60)
    found = await rate(results)
    assert found.interval[0] > 0.7
    assert found.corrected.interval[0] < 0.6 < found.corrected.interval[1]
    assert (found.corrected.labels, found.labels_are_stale) == (80, False)
    assert (await rate(results, "good")).rate == 1

    await ingest.store(map(trace, range(300, 400)))
    await pipeline(store, Scripted(), sampling={"sample_rate": 0.8}).run(TENANT)
    assert (await rate(results)).labels_are_stale


async def test_labels_chosen_by_hand_count_only_toward_agreement(judged):
    labelling, results = judged
    wrong = [f"t{n}" for n in range(1, 300, 5)]
    for trace_id in wrong:
        await labelling.save(TENANT, trace_id, {"correct": Verdict.FAIL}, "ada", "mail bo@example.com")
    sampled = sum(in_uniform_sample(trace_id, 0.8) for trace_id in wrong)
    (found,) = (await results.calibration(TENANT)).dimensions
    assert (found.confusion, found.not_judged) == (Confusion(0, 0, sampled, 0), 60 - sampled)
    assert (found.disagreements[0].reasoning, found.disagreements[0].note) == ("It is PASS.", "mail <EMAIL>")
    assert (await rate(results)).labels_needed == 30

    # Those that the draw reaches do count, or the random sample would be short of failures.
    await label_next(labelling, 80)
    assert 90 < (await rate(results)).corrected.labels < 110


async def test_the_queue_holds_still_until_labelled_and_the_latest_label_stands(judged):
    labelling, results = judged
    first, second = (await labelling.queue(TENANT, size=2)).items
    assert (await labelling.queue(TENANT)).items == [first]
    await labelling.save(TENANT, first.trace_id, {"correct": Verdict.PASS}, "ada")
    await labelling.save(TENANT, first.trace_id, {"correct": Verdict.UNCLEAR}, "bo")
    assert (await labelling.queue(TENANT)).items == [second]
    assert [each.labelled_by for each in await labelling.of_trace(TENANT, first.trace_id)] == ["bo", "ada"]
    (found,) = (await results.calibration(TENANT)).dimensions
    assert (found.labels, found.label_unclear, found.agreement) == (1, 1, None)
    assert await labelling.of_trace("other", first.trace_id) == []

    for trace_id, verdicts, who, cause in (
        ("nope", {"correct": "pass"}, "ada", "no such trace"),
        ("t1", {"tone": "pass"}, "ada", "not among the judged"),
        ("t1", {"correct": "great"}, "ada", "one of pass"),
        ("t1", {"correct": "pass"}, " ", "who labelled"),
    ):
        with pytest.raises(InputError, match=cause):
            await labelling.save(TENANT, trace_id, verdicts, who)


async def test_calls_of_one_conversation_widen_the_interval(store, ingest):
    await ingest.store(
        trace(
            n, session_id=f"s{n // 10}", response_redacted="bad" if n < 50 else "odd" if n >= 100 else "good"
        )
        for n in range(110)
    )
    await pipeline(store, Scripted()).run(TENANT)
    found = await rate(store.judge_results)
    assert (found.rate, found.unclear) == (0.5, 10)
    # Wilson's interval for 5 of 10.
    assert found.interval == pytest.approx((0.2366, 0.7634), abs=1e-4)


async def test_labels_belong_to_the_wording_that_was_labelled(store, ingest):
    await ingest.store(map(trace, range(5)))
    labelling, results = store.labelling, store.judge_results

    async def judge(**options):
        return (await pipeline(store, Scripted(), **options).run(TENANT)).run.evaluator_fingerprint

    async def labels(fingerprint):
        return sorted(each.label.verdict for each in await results.labelled(TENANT, fingerprint))

    first = await judge()
    (item,) = (await labelling.queue(TENANT)).items
    await labelling.save(TENANT, item.trace_id, {"correct": "fail"}, "ada", "Wrong date")
    other_model, reworded = await judge(model="n"), await judge(rubric=REWORDED)
    renamed = await judge(rubric=Rubric("other", "2", (*RUBRIC.dimensions, RubricDimension("kind", "Kind."))))
    by_hand = Judge(Scripted(), "python", RUBRIC).judge(query="q", response="r", trace_id="t1")
    await ingest.store([by_hand], TENANT)
    alike = first, other_model, renamed, by_hand.evaluator_fingerprint
    assert [await labels(each) for each in (*alike, reworded)] == [["fail"]] * 4 + [[]]
    queue = await labelling.queue(TENANT, reworded)
    assert (queue.items, queue.questions) == ([item], {"correct": "The answer is polite."})

    with pytest.raises(InputError, match="word correct differently"):
        await labelling.save(TENANT, item.trace_id, {"correct": "pass"}, "ada")
    await labelling.save(TENANT, item.trace_id, {"correct": "pass"}, "ada", evaluator=reworded)
    await labelling.save(TENANT, item.trace_id, {"correct": "unclear"}, "ada", evaluator=other_model)
    assert [await labels(each) for each in (first, reworded)] == [["unclear"], ["pass"]]
    assert [each.note for each in await labelling.of_trace(TENANT, item.trace_id)] == ["Wrong date", ""]
