"""Release checks on stored calls, and how they meet a monitor."""

from datetime import timedelta

import msgspec
import pytest

from tests.app.test_monitor import Application, on_sqlite
from tests.support.records import START, TENANT
from verdict.app.drift.compare import CompareRequest
from verdict.domain.drift.notices import drift_notice
from verdict.domain.drift.releases import ReleaseCheck, gate_result
from verdict.domain.errors import InputError
from verdict.domain.scores.score import Score


@pytest.fixture
def app(store):
    return Application(store)


def tagged(name):
    return {"tags": {"release": name}}


def model(name):
    return {"request_model": name, "response_model": name}


def either(share, new, old):
    return lambda chance: new if chance < share else old


async def add(app, size, **how):
    await app.store.ingest.store(made := app.make(size, **how))
    return made


async def checks(app, **options):
    found = await app.store.releases.checks(TENANT, **options)
    return {each.value: each for each in reversed(found) if each.replaced}


async def test_each_release_gets_its_verdict_as_its_calls_arrive(app):
    await add(app, 900, **tagged("v1"))
    began = app.time
    await add(app, 12, **tagged("v2"))
    young = (await checks(app))["v2"]
    assert (young.result, young.first_seen, young.replaced, young.final) == (
        "inconclusive",
        began,
        ["v1"],
        False,
    )
    assert young.needed == "About 18 more calls, for any test."

    await add(app, 500, **tagged("v2"))
    await add(app, 300, refusals=0.2, **tagged("v3"))
    await add(app, 200, **tagged("v2"))
    found = await checks(app)
    assert {name: each.result for name, each in found.items()} == {"v2": "no_regression", "v3": "regression"}
    assert [each.metric for each in found["v3"].regressions] == ["refusal_signature"]
    assert (found["v3"].replaced, found["v3"].calls, found["v3"].differences) == (["v2"], 300, None)
    assert gate_result(list(found.values()), named=False) == "regression"
    (first,) = await app.store.releases.checks(TENANT, "v1")
    assert (first.result, first.replaced, first.cells) == ("inconclusive", [], [])
    assert "sorry" in (await checks(app, value="v3"))["v3"].differences[0].description
    assert await app.store.releases.checks("other") == []
    with pytest.raises(InputError, match="named 'v9'"):
        await checks(app, value="v9")


@on_sqlite
async def test_a_withdrawn_release_is_not_promised_a_verdict(app):
    await add(app, 600, **tagged("v1"))
    await add(app, 40, **tagged("v2"))
    await add(app, 300, **tagged("v1"))
    check = (await checks(app))["v2"]
    assert check.result == "inconclusive" and check.needed.startswith("It had too few calls to rule out")


@on_sqlite
async def test_a_staged_rollout_is_compared_side_by_side(app):
    await add(app, 600, **tagged("v1"))
    # The provider slows down for both, which is no fault of the release.
    await add(app, 900, slow=2, vary=either(0.3, tagged("v2"), tagged("v1")))
    check = (await checks(app))["v2"]
    assert (check.result, check.side_by_side) == ("no_regression", True)


@on_sqlite
@pytest.mark.parametrize(("before", "after", "why"), [(150, 0, "began before it"), (0, 300, "began later")])
async def test_a_change_at_another_time_is_not_put_down_to_a_release(app, before, after, why):
    await add(app, 2000, **tagged("v1"))
    await add(app, before, refusals=0.3, **tagged("v1"))
    await add(app, after, **tagged("v2"))
    await add(app, 400, refusals=0.3, **tagged("v2"))
    check = (await checks(app))["v2"]
    assert (check.result, check.needed) == ("inconclusive", f"Refusals got worse, but that {why}.")


@on_sqlite
async def test_a_model_is_compared_only_within_its_own_step(app):
    route, slow = {"step": "route", **model("mini")}, {"step": "answer", "slow": 4}
    await add(app, 800, vary=either(0.5, route, slow | model("large")))
    assert await checks(app) == {}
    await add(app, 800, vary=either(0.5, route, slow | model("large-2")))
    await add(app, 800, vary=either(0.5, route, slow | model("mini") | {"refusals": 0.2}))
    found = {name: (each.result, each.replaced, each.where) for name, each in (await checks(app)).items()}
    assert found == {
        "large-2": ("no_regression", ["large"], "step=answer"),
        "mini": ("regression", ["large-2"], "step=answer"),
    }


@on_sqlite
async def test_two_models_that_always_ran_together_replace_nothing(app):
    app.seconds = 1
    await add(app, 900, vary=either(0.5, model("mini"), model("large") | {"slow": 4}))
    assert await checks(app) == {}


@on_sqlite
@pytest.mark.parametrize("asked", ["gpt-4o", "our-deployment"])
async def test_a_new_snapshot_answers_for_its_failed_calls(app, asked):
    await add(app, 800, request_model=asked, response_model="gpt-4o-2024-05-13")
    await add(app, 400, errors=0.15, request_model=asked, response_model="gpt-4o-2024-08-06")
    ((name, check),) = (await checks(app)).items()
    assert (name, [each.metric for each in check.regressions]) == ("gpt-4o-2024-08-06", ["provider_error"])


@on_sqlite
async def test_services_that_share_a_release_name_are_checked_apart(app):
    def services(shop, help):
        return either(0.5, {"service_name": "shop", **shop}, {"service_name": "help", **help})

    await add(app, 600, vary=services(tagged("v1"), tagged("v1")))
    await add(app, 600, vary=services(tagged("v2"), tagged("v1")))
    await add(app, 600, vary=services(tagged("v2"), tagged("v2") | {"errors": 0.2}))
    found = [(each.where, each.result) for each in await app.store.releases.checks(TENANT, "v2")]
    assert found == [("service_name=help", "regression"), ("service_name=shop", "no_regression")]


def test_where_a_release_ran_is_said_in_words():
    check = ReleaseCheck("model", "m", START, START, 1, where="service_name=shop step=null|answer")
    assert check.place == "where service is shop and step is answer or not set"


@on_sqlite
async def test_more_releases_than_a_tag_may_have_values_are_all_listed(app):
    app.seconds = 600
    await add(app, 40, **tagged("v0"))
    await app.store.ingest.store([each for at in range(1, 60) for each in app.make(3, **tagged(f"v{at}"))])
    assert {name: each.replaced for name, each in (await checks(app, limit=3)).items()} == {
        f"v{at}": [f"v{at - 1}"] for at in (57, 58, 59)
    }
    assert len(await checks(app)) == 59


@on_sqlite
async def test_a_release_whose_name_is_too_long_for_the_stored_sums_is_checked(app):
    await add(app, 200, **tagged("a" * 150))
    await add(app, 200, errors=0.3, **tagged("b" * 150))
    assert (await checks(app))["b" * 150].result == "regression"


@on_sqlite
async def test_a_score_that_falls_is_a_regression_and_one_that_is_missing_is_awaited(app):
    async def rate(calls, helpful):
        await app.store.ingest.store(
            [
                Score(
                    "helpful",
                    app.random.random() < helpful,
                    trace_id=each.trace_id,
                    tenant_id=TENANT,
                    created_at=each.started_at + timedelta(seconds=5),
                )
                for each in calls[::2]
            ]
        )

    await rate(await add(app, 800, **tagged("v1")), 0.9)
    new = await add(app, 500, **tagged("v2"))
    check = (await checks(app))["v2"]
    assert check.result == "inconclusive" and "helpful" in check.needed
    await rate(new, 0.6)
    assert [each.metric for each in (await checks(app))["v2"].regressions] == ["score.helpful"]


async def test_a_regression_that_the_monitor_found_joins_its_incident(app):
    await app.start(vary=lambda _: tagged("v1"))
    for _ in range(4):
        monitor = await app.send(60, refusals=0.4, **tagged("v2"))
    assert await app.alerts() == [("opened", "refusal_signature")]
    (incident,) = (each for each in monitor.incidents if each.severity == "alert")
    assert (await checks(app))["v2"].incident_id == incident.incident_id


@on_sqlite
async def test_a_regression_that_the_monitor_missed_is_told_once_and_ends_with_the_rollback(app):
    await app.start(vary=lambda _: tagged("v1"))
    # Less than the monitor's smallest change in latency.
    for _ in range(5):
        monitor = await app.send(200, vary=either(0.5, tagged("v2") | {"slow": 1.3}, tagged("v1")))
    assert await app.alerts() == [("opened", "latency_ms")]
    assert (await checks(app))["v2"].incident_id == monitor.incidents[0].incident_id
    await app.send(300, **tagged("v1"))
    assert await app.alerts() == [("opened", "latency_ms"), ("resolved", "latency_ms")]


async def test_differences_are_read_afresh_and_never_stored_or_sent(app):
    await app.start(vary=lambda _: tagged("v1"))
    await app.send(200, refusals=0.4, **tagged("v2"))
    incident = (await app.reads.status(TENANT, with_differences=True)).incidents[0]
    comparison = await app.store.compare.run(TENANT, CompareRequest("tags.release=v1", "tags.release=v2"))
    for found in (incident.differences, comparison.differences):
        assert any(each.description.startswith("are now just \"I'm sorry") for each in found)
    (event, *_) = await app.reads.events(TENANT)
    stored = event, await app.reads.monitors(TENANT), drift_notice(TENANT, event, {})
    assert b"sorry" not in msgspec.json.encode(stored)


async def requests_with_thumbs(app, size, helpful, **answer):
    """Each request is classified and then answered, and only the request has a score."""
    records = []
    for _ in range(size):
        own = {"request_id": f"r{app.number}", "errors": 0, "refusals": 0}
        (first,) = app.make(1, tags={"prompt_version": "classify@1"}, **own)
        records += [first, *app.make(1, **own, **answer)]
        thumb, at = app.random.random() < helpful, first.started_at + timedelta(seconds=5)
        records.append(Score("thumbs", thumb, request_id=first.request_id, tenant_id=TENANT, created_at=at))
    await app.store.ingest.store(records)


async def test_a_requests_score_shows_the_new_prompt_of_its_second_call(app):
    app.seconds = 600
    await requests_with_thumbs(app, 350, 0.85, tags={"prompt_version": "answer@3"})
    began = app.time
    await requests_with_thumbs(app, 150, 0.45, tags={"prompt_version": "answer@4"})

    (cell,) = (await checks(app))["answer@4"].regressions
    assert (cell.metric, cell.reference_n, cell.current_n) == ("score.thumbs", 350, 150)

    comparison = await app.store.compare.run(TENANT, CompareRequest())
    (why,) = (each.explanation for each in comparison.cells if each.severity == "alert")
    assert [(each.value, each.replaced) for each in why.coincided] == [("answer@4", "answer@3")]
    assert (why.onset, why.before_n, why.after_n) == (began, 350, 150)


@on_sqlite
async def test_a_monitor_does_not_learn_a_fall_that_began_before_its_previews_split(app):
    app.seconds = 720
    await requests_with_thumbs(app, 400, 0.85, tags={"prompt_version": "answer@3"})
    await requests_with_thumbs(app, 200, 0.45, tags={"prompt_version": "answer@3"})
    assert (await app.start(history=0)).status == "alert"
    assert await app.alerts() == [("opened", "score.thumbs")]
