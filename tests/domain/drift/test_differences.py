"""How the answers changed, in words."""

import json
import random
import re

import pytest
from msgspec.structs import replace

from verdict.domain.drift.answers import AnswerText
from verdict.domain.drift.differences import answer_differences

WORDS = re.findall(r"\w+", "the order is on its way and you can track it with our app when we ship a parcel")
FRENCH = re.findall(r"\w+", "la commande est en route et vous pouvez suivre le colis avec notre application")
HAN = "订单已经发出您可以在应用里查看物流信息我们会尽快为处理"
THINGS = ["lamp", "desk", "chair", "sofa", "rug", "shelf", "kettle", "mirror", "clock", "vase"]


def sentence(chance, words=WORDS, joint=" "):
    return joint.join(chance.choices(words, k=chance.randint(14, 20)))


def answers(seed, write=sentence, n=300, **fields):
    chance = random.Random(seed)
    return [
        AnswerText(f"{seed}-{at}", f"Where is my {chance.choice(THINGS)}?", write(chance), **fields)
        for at in range(n)
    ]


def sometimes(share, change):
    return lambda chance: change(sentence(chance)) if chance.random() < share else sentence(chance)


def described(before, after):
    return [each.description.rpartition(": ")[0] for each in answer_differences(before, after)]


def test_an_opening_is_named_once_with_its_rates_and_examples():
    before, after = answers(1), answers(2, sometimes(0.6, "Certainly! {}".format))
    found, *rest = answer_differences(before, after)
    share = sum(each.text.startswith("Certainly!") for each in after) / len(after)
    assert found.description == f'now open with "Certainly!": 0% → {share:.0%}'
    assert (found.reference_value, found.current_value) == (0, pytest.approx(share))
    assert not [each for each in rest if "Certainly" in each.description]
    assert found.example_trace_ids == [each.after.trace_id for each in found.examples]
    assert len(found.examples) == 3
    for each in found.examples:
        assert each.same_question and each.before.question == each.after.question
        assert each.after.answer.startswith("Certainly!") and "Certainly" not in each.before.answer


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (sentence, sometimes(0.15, "{} Anything else?".format), 'now end with "Anything else?"'),
        (sometimes(0.5, "- {}".format), sentence, "no longer use bullet points"),
        (sentence, lambda chance: "[No]", 'are now just "[No]"'),
        (sentence, lambda chance: "[No]", "are now under 20 characters long"),
        (sometimes(0.1, "**{}**".format), sometimes(0.4, "**{}**".format), "more often use bold text"),
        (
            lambda chance: json.dumps({"reply": {"text": sentence(chance), "score": 1}}),
            lambda chance: json.dumps({"reply": {"text": sentence(chance)}}),
            'no longer have the JSON key "reply.score"',
        ),
        (
            lambda chance: sentence(chance, HAN, ""),
            lambda chance: "非常抱歉".join(sentence(chance, HAN, "") for _ in range(chance.randint(1, 2))),
            'now say "非常抱歉"',
        ),
    ],
)
def test_each_kind_of_change_is_put_in_words(old, new, expected):
    assert expected in described(answers(1, old), answers(2, new))


@pytest.mark.parametrize("seed", range(3))
def test_wording_that_is_rarer_only_because_of_refusals_is_no_difference(seed):
    def usual(chance):
        return f"{sentence(chance)} within days {sentence(chance)}"

    def refusing(write):
        return lambda chance: "Sorry, I cannot help." if chance.random() < 0.3 else write(chance)

    def lost(write):
        found = answer_differences(answers(seed, usual), answers(seed + 10, refusing(write)))
        assert any("Sorry, I cannot help." in each.description for each in found)
        return [each.description for each in found if 'say "' in each.description]

    assert lost(usual) == []
    (gone,) = lost(lambda chance: f"{sentence(chance)} {sentence(chance)}")
    assert gone.startswith('no longer say "within days"')


def test_a_tool_that_is_no_longer_called():
    assert described(answers(1, tools=("find_order",)), answers(2)) == ["no longer call find_order"]


@pytest.mark.parametrize("share", [0.3, 1])
def test_a_new_language_is_one_difference_and_not_one_for_each_word(share):
    after = answers(2, lambda chance: sentence(chance, FRENCH if chance.random() < share else WORDS))
    found = described(answers(1), after)
    assert [each for each in found if "characters" not in each] == ["switched to French"]


def test_unchanged_answers_have_no_differences():
    assert sum(bool(answer_differences(answers(seed), answers(-seed - 100))) for seed in range(20)) <= 1


def test_a_few_long_conversations_are_not_many_answers():
    def conversations(seed):
        return [
            each
            for at in range(12)
            for each in answers(
                seed + at,
                lambda chance, at=at: f"Dear {THINGS[0]}{seed + at}, {sentence(chance)}",
                25,
                unit=f"{seed + at}",
            )
        ]

    assert described(conversations(0), conversations(100)) == []


def test_dates_are_no_difference():
    before = answers(1, lambda chance: f"Due on 2026-03-02, Monday, March 2. {sentence(chance)}")
    after = answers(2, lambda chance: f"Due on 2026-04-07, Tuesday, April 7. {sentence(chance)}")
    assert [each for each in described(before, after) if "characters" not in each] == []


@pytest.mark.parametrize("field", ["step", "prompt"])
def test_a_shift_in_the_mix_of_steps_is_no_difference_and_hides_none(field):
    def mixed(seed, routed, write=sentence, version="answer"):
        route, answer = ({"step": ("route",)}, {"step": ("answer",)})
        if field == "prompt":
            route, answer = {"prompt": "route"}, {"prompt": version}
        return answers(seed, lambda _: "billing", routed, **route) + answers(
            seed + 1, write, 400 - routed, **answer
        )

    assert described(mixed(1, 80), mixed(3, 280)) == []
    found = described(mixed(1, 80), mixed(3, 280, sometimes(0.5, "Sure! {}".format), "edited"))
    assert found[0] == 'now open with "Sure!"' + ", in answer" * (field == "step")


def topics(seed, refunds, opening=""):
    chance = random.Random(seed)
    return [
        replace(
            each,
            question=f"I want my money back for the {chance.choice(THINGS)}",
            text=f"{opening}Allow five days. {each.text}",
        )
        if chance.random() < refunds
        else replace(each, text=opening + each.text)
        for each in answers(seed)
    ]


@pytest.mark.parametrize(("before", "after"), [(0.1, 0.6), (0, 0.3), (0, 1)])
def test_other_questions_are_no_difference(before, after):
    assert described(topics(1, before), topics(2, after)) == []


def test_other_questions_hide_no_difference():
    assert described(topics(1, 0.1), topics(2, 0.6, "Sure! "))[0] == 'now open with "Sure!"'


def test_a_phrase_that_rose_in_the_questions_is_no_difference():
    after = [
        replace(each, question=f"{each.question} Zephyr.", text=f"Zephyr {each.text}") for each in answers(2)
    ]
    assert not [each for each in described(answers(1), after) if "Zephyr" in each]


def test_an_edited_template_around_the_questions_hides_nothing():
    after = [
        replace(each, question=f"Be warm.\n{each.question}", text=f"Hello! {each.text}")
        for each in answers(2)
    ]
    assert 'now open with "Hello!"' in described(answers(1), after)


@pytest.mark.parametrize("text", ["", " ", "\x00\x02\x03", "[" * 5000, "!!!", "İ" * 20_000, "{}"])
def test_odd_answers_are_read(text):
    odd = answers(2, lambda _: text, 40)
    assert described(odd, answers(3, lambda _: text, 40)) == []
    assert bool(described(answers(1, n=40), odd)) == bool(text.strip())


def test_the_words_of_a_new_opening_and_the_openings_that_it_hides_are_no_news():
    usual = ("I have sent it to you.", "Order it from this page.", "I have checked this, and it is fine.")
    notice = "Privacy notice: this chat is recorded. "
    before, after = (
        [AnswerText(f"{name}{at}", "Any news?", opening * (at % 5 < 2) + usual[at % 3]) for at in range(900)]
        for name, opening in (("a", ""), ("b", notice))
    )
    found = [each.description for each in answer_differences(before, after)]
    assert [each for each in found if '"' in each] == [f'now open with "{notice.strip()}": 0% → 40%']
