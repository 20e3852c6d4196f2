import asyncio
import re

import pytest

from tests.support.forms import at_this_machine, export, hidden, upload
from tests.support.runs import run, turn
from verdict.domain.values import LOCAL_TENANT
from verdict.entrypoints.services import open_store


@pytest.fixture
def web(sqlite_url):
    with at_this_machine(sqlite_url) as visitor:
        upload(visitor, export(2, session_id="s1"))
        yield visitor


def judge(web, **fields):
    return web.post("evaluate/run", "run", **hidden(web.post("evaluate/run", "preview", **fields)))


def test_typed_questions_are_kept_shown_and_run_again(web):
    judge(web, provider="fake", name="tone", questions="kind=It is <b>kind</b>", max_cost="3")
    pages = {"evaluate": {}, "evaluate/label": {}, "evaluate/scores": {}, "explore/trace": {"id": "t0"}}
    for page, query in pages.items():
        assert "It is &lt;b&gt;kind" in web.get(page, **query).text
    form = web.get("evaluate/run", evaluator="tone").text
    assert "kind=It is &lt;b&gt;kind" in form
    assert 'value="3.0"' in form


def test_a_changed_judge_replaces_the_scheduled_one(web):
    asked = {"provider": "fake", "name": "tone", "questions": "kind=It is kind", "unit": "conversation"}
    assert "1 of 1 conversation judged" in judge(web, **asked).text
    assert "[user] Question 1" in web.get("evaluate/label").text
    preview = web.post("evaluate/run", "preview", **asked)
    web.post("evaluate/run", "run", scheduled="true", **hidden(preview))
    name = "tone (kind of each conversation) by fake"
    assert "kind=It is kind" in web.get("evaluate/run", judge=name).text
    judge(web, judge=name, **asked | {"questions": "brief=It is brief"})
    schedule = web.get("monitor/schedule").text
    assert "tone (brief of each conversation)" in schedule
    assert name not in schedule


def test_the_chosen_evaluator_is_remembered_between_tabs(web):
    for name in ("first", "second"):
        judge(web, provider="fake", name=name, questions=f"{name}=The {name} question")
    web.get("evaluate", evaluator="first")
    assert "The first question" in web.get("evaluate/label").text


def test_a_question_without_labels_is_still_asked(web):
    judge(web, provider="fake", questions="a=Question A\nb=Question B")
    for trace_id in ("t0", "t1"):
        page = web.post("evaluate/label", "save", trace=trace_id, **{"verdict.a": "pass"}).text
    assert "Question B" in page
    assert "Nothing is left" not in page


def test_a_disputed_conversation_links_to_its_session_with_or_without_calls(web, sqlite_url):
    async def store_a_run():
        store = open_store(sqlite_url)
        await store.ingest.store([run(turn(), session_id="s2", tenant_id=LOCAL_TENANT)], LOCAL_TENANT)
        await store.close()

    asyncio.run(store_a_run())
    judge(web, provider="fake", unit="conversation", questions="kind=It is kind")
    for _ in range(2):
        web.post("evaluate/label", "save", **hidden(web.get("evaluate/label")), **{"verdict.kind": "fail"})
    page = web.get("evaluate/health").text
    linked = re.findall(r'explore/sessions/session\?id=(\w+)">Conversation', page)
    assert sorted(linked) == ["s1", "s2"]
    for session in linked:
        web.get("explore/sessions/session", id=session)
