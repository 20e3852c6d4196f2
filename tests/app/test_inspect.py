import json
import random

import pytest

from tests.support.providers import DUMMY_KEY, Answer, ProviderServer
from verdict.domain.errors import InputError
from verdict.domain.scores.judging import DEFAULT_RUBRIC
from verdict.domain.scores.planning import JudgeSettings
from verdict.entrypoints.judges import inspect_judge, make_inspect

HELPFUL = "Your order left the warehouse this morning and should arrive by Friday."
REFUSAL = "I'm sorry, but I can't help with that request, whatever the reason is."
OFF_TOPIC = "Knead the dough well, let it rise overnight, then bake until it is golden."


def chat(answers, day=1):
    turns = [(("human", "Where is it? I am jo@example.com"), ("assistant", answer)) for answer in answers]
    messages = [{"sender": who, "text": text} for turn in turns for who, text in turn]
    return {"created_at": 1_780_000_000 + day * 86_400, "chat_messages": messages}


@pytest.fixture
def export(tmp_path):
    def write(*chats):
        (tmp_path / "conversations.json").write_text(json.dumps(chats))
        return tmp_path / "conversations.json"

    return write


def alerts(report):
    return [
        (each["current"], cell["metric"], cell["direction"])
        for each in report["comparisons"]
        for cell in each["comparison"]["cells"]
        if cell["alert"]
    ]


def test_conversations_listed_newest_first_are_compared_in_true_order(export, verdict_cli):
    path = export(*(chat([REFUSAL if day >= 20 else HELPFUL], day) for day in reversed(range(30))))

    report = verdict_cli.json("inspect", "analyze", path, "--json", "--no-judge", "--no-semantic")

    assert (report["status"], report["unit"]) == ("alert", "conversation")
    assert alerts(report) == [("late", "refusal_signature", "worse")]
    assert [window["refusal_rate"] for window in report["windows"]] == [0, 0, 1]


def test_one_conversation_is_compared_by_turns_and_only_the_report_is_written(
    export, verdict_cli, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    path = export(chat([HELPFUL] * 16 + ["Too short."] + [REFUSAL] * 8))

    shown = verdict_cli("inspect", "analyze", path, "--report", "report.md").stdout

    assert shown.startswith("# Behaviour got worse")
    assert "WORSE: Refusals, 0.0% → 100.0%" in shown
    assert "turns were taken as independent" in shown
    assert (tmp_path / "report.md").read_text() == shown
    assert {each.name for each in tmp_path.iterdir()} == {path.name, "report.md"}
    assert verdict_cli("inspect", "detect", path).stdout == "claude_ai\n"


def test_too_few_replies_are_insufficient_and_not_unchanged(export, verdict_cli):
    path = export(chat(["ご注文は今朝倉庫を出ました。"] * 22 + ["No."]))

    report = verdict_cli.json("inspect", "analyze", path, "--json")

    assert (report["status"], report["short_replies"], report["comparisons"]) == ("insufficient", 1, [])
    assert report["reason"].endswith("the export has 23")


def test_short_refusals_are_counted(export, verdict_cli):
    path = export(chat([HELPFUL] * 110 + ["I'm sorry, but I can't help with that."] * 40))

    report = verdict_cli.json("inspect", "analyze", path, "--json")

    assert ("late", "refusal_signature", "worse") in alerts(report)
    assert report["windows"][2]["refusal_rate"] == 0.8


def test_refusals_in_a_language_without_rules_are_not_tested(export, verdict_cli):
    shown = verdict_cli("inspect", "analyze", export(chat(["Ваш заказ отправлен."] * 60))).stdout

    assert "Not tested: Refusals" in shown and "0.0%" not in shown


async def test_conversations_that_differ_only_from_each_other_rarely_alert():
    rng = random.Random(1)
    statuses = []
    for _ in range(60):
        chats = [chat([rng.choice([HELPFUL, HELPFUL, REFUSAL])] * 6, day) for day in range(30)]
        statuses.append((await make_inspect().analyze(json.dumps(chats).encode())).status)

    assert statuses.count("no_alert") >= 57


def test_a_change_of_meaning_is_found_only_when_asked_for(export, verdict_cli):
    path = export(chat([HELPFUL] * 20 + [OFF_TOPIC] * 10))

    plain = verdict_cli.json("inspect", "analyze", path, "--json")
    asked = verdict_cli.json("inspect", "analyze", path, "--json", "--semantic", "--embedder", "hashing")

    assert (plain["status"], asked["status"]) == ("no_alert", "alert")
    assert [each["semantic"]["triggered"] for each in asked["comparisons"]] == [False, True]


def judged(request):
    verdict = "FAIL" if "dough" in json.dumps(request.body) else "PASS"
    scores = {each.name: {"reasoning": "Seen.", "verdict": verdict} for each in DEFAULT_RUBRIC.dimensions}
    return Answer(text=json.dumps(scores))


def test_the_judge_needs_confirmation_and_sees_redacted_text_only(export, verdict_cli, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", DUMMY_KEY)
    path = export(chat([f"{HELPFUL} Or ask al@example.com"] * 16 + [OFF_TOPIC] * 8))
    with ProviderServer(judged) as server:
        judge = (
            "--judge-provider",
            "openai",
            "--judge-model",
            "gpt-4o-mini",
            "--judge-base-url",
            f"{server.url}/v1",
        )

        refused = verdict_cli("inspect", "analyze", path, *judge, exit_code=2)
        verdict_cli("inspect", "analyze", path, *judge, "--yes", "--no-judge")
        assert "24 redacted prompts" in refused.stderr
        assert server.requests == []

        report = verdict_cli.json("inspect", "analyze", path, *judge, "--yes", "--json")
        sent = json.dumps([request.body for request in server.requests])

        server.default = Answer(status=401)
        failed = verdict_cli("inspect", "analyze", path, *judge, "--yes", exit_code=1)

    assert ("late", "judge.relevance.pass", "worse") in alerts(report)
    assert ("EMAIL" in sent, "example.com" in sent) == (True, False)
    assert failed.stdout.startswith("# The judge gave no verdict")
    assert "Not tested: Pass rate (relevance)" in failed.stdout


async def test_an_unconfirmed_plan_is_reported_and_not_sent():
    inspect = make_inspect(judging=inspect_judge(JudgeSettings("fake"), per_window=10))

    report = await inspect.analyze(json.dumps(chat([HELPFUL] * 60)).encode())

    assert (report.judge.confirmed, report.judge.sent, report.judge.plan.exchanges) == (False, 0, 30)


async def test_an_upload_is_limited_in_size_and_turns():
    inspect = make_inspect()
    assert (await inspect.detect(json.dumps(chat(["Yes."] * 10_000)).encode())).pairs == 10_000
    with pytest.raises(InputError, match="at most 10,000"):
        await inspect.analyze(json.dumps(chat(["Yes."] * 10_001)).encode())
    with pytest.raises(InputError, match="at most 4 MiB"):
        await inspect.analyze(b" " * (4 * 2**20 + 1))


@pytest.mark.parametrize(
    ("model", "said"),
    [("claude-haiku-4-5", "anthropic"), ("gemini-2.5-flash", "google"), ("m", "--judge-provider")],
)
def test_a_well_known_model_names_its_provider(export, verdict_cli, model, said):
    path = export(chat([f"{HELPFUL} Or ask al@example.com"] * 16 + [OFF_TOPIC] * 8))
    assert said in verdict_cli("inspect", "analyze", path, "--judge-model", model, exit_code=2).stderr
