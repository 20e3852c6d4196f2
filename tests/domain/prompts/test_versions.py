"""What makes a prompt version, and what does not."""

import random
from collections import Counter
from datetime import timedelta
from itertools import groupby

import pytest

from benchmarks.prompt_traffic import EDITS, ROLLOUTS, week
from benchmarks.prompts import outcome, versions_of
from benchmarks.speed.prose import Prose
from tests.support.records import START, trace
from verdict.domain.prompts.edits import edited_lines, unified_diff
from verdict.domain.prompts.template import shown, undated

NAMES = ("Ada Lee", "Bo", "Chidi Okafor", "Dana", "Emil Novak", "Fatima", "Gus O'Brien")
LIBRARY = (
    "Returns are free within thirty days.",
    "Gift cards never expire.",
    "Boots run half a size small.",
    "Stoves travel by road only.",
    "Parcels can be redirected until dispatch.",
)
CUSTOMERS = (
    "Acme wants formal replies with no contractions.",
    "Tell Globex staff about the loyalty scheme.",
    "For Initech, always include the ticket number.",
)
HEAD = "You are the assistant of an outdoor shop.\nBe brief and kind.\nNever invent an order number."


def found(prompt, calls=600, fields=lambda number: {}):
    """The version of each call, numbered as they appear, and the templates. `prompt` takes a number and a Random."""
    chance, templates = random.Random(0), []
    traces = [
        trace(number, raw_messages=[{"role": "system", "content": prompt(number, chance)}], **fields(number))
        for number in range(calls)
    ]
    versions = versions_of(traces, templates)
    numbers = {None: None}
    return [numbers.setdefault(versions.get(each.trace_id), len(numbers)) for each in traces], templates


def runs(versions):
    return [(version, len(list(run))) for version, run in groupby(versions)]


def passages(chance, count=2, joiner="\n"):
    return joiner.join(chance.sample(LIBRARY, count))


UNCHANGED = {
    "one passage of few": lambda n, c: f"{HEAD}\nContext:\n{passages(c, 1)}",
    "one of two passages": lambda n, c: f"{HEAD}\nContext:\n{c.choice(LIBRARY[:2])}",
    "passages with no heading": lambda n, c: f"{passages(c)}\n{HEAD}",
    "a varying number of passages": lambda n, c: f"{HEAD}\n{passages(c, c.randint(0, 4))}",
    "a passage joins the library": lambda n, c: (
        f"{HEAD}\n{passages(c, 1)}\n{'Kayaks are sold out. Ask in May.' if n > 300 and n % 3 else passages(c, 1)}"
    ),
    "a day of each date": lambda n, c: f"{HEAD}\nToday is {START + timedelta(n // 90):%A, %d %B %Y}.",
    "a day of each weekday": lambda n, c: f"{HEAD} It is {START + timedelta(n // 90):%A}.",
    "customers in batches": lambda n, c: f"{HEAD}\nYou are talking to {NAMES[n // 280]}.",
    "names in batches beside a number": lambda n, c: f"{HEAD}\nFor {NAMES[n // 100]} #{c.randint(1, 999)}.",
    "names that take turns": lambda n, c: f"{HEAD}\n{NAMES[n // 100]} is waiting.",
    "an optional line": lambda n, c: HEAD + "\nThis customer pays for priority." * (c.random() < 0.3),
    "a rare line": lambda n, c: HEAD + "\nThis customer pays for priority." * (c.random() < 0.04),
    "a line in three calls far apart": lambda n, c: HEAD + "\nThey pay for priority." * (n in (90, 270, 480)),
    "one of two plans": lambda n, c: f"{HEAD}\nThey are on the {c.choice(('free', 'gold'))} plan.",
    "one long passage with no heading": lambda n, c: f"You answer for a shop.\n{c.choice(LIBRARY)}\nBe kind.",
    "a line for each customer": lambda n, c: f"You are a support bot.\n{c.choices(CUSTOMERS, (8, 3, 1))[0]}",
    "an optional line in a short prompt": lambda n, c: (
        "Sort the ticket." + "\nThey pay for priority." * (c.random() < 0.3)
    ),
    "a rare long value": lambda n, c: (
        f"You answer for a shop.\nContext: {' '.join(LIBRARY * 3) if n in (330, 450, 570) else passages(c, 1)}"
    ),
    "a paragraph": lambda n, c: (
        f"You help {c.choice(NAMES)} with orders. Use this: {passages(c, 2, ' ')} Be brief."
    ),
    "Chinese": lambda n, c: f"你是一家商店的客服。请简短回答{c.choice(('张三', '李四', '王五'))}的问题。",
}


@pytest.mark.parametrize("case", UNCHANGED)
def test_variables_make_no_version(case):
    assert runs(found(UNCHANGED[case])[0]) == [(1, 600)]


EDITED = {
    "a number": ("Refund within 30 days.", "Refund within 14 days."),
    "an hour": ("We close at 17:00 on Friday.", "We close at 18:00 on Friday."),
    "a language": ("Answer in English.", "Answer in French."),
    "one word": ("Always give a link.", "Never give a link."),
    "a line with a name": ("Greet {name} warmly.", "Greet {name} briefly."),
    "words after a name": ("Customer: {name}", "Customer: {name}. Use their first name."),
    "a line after the passages": ("{passages}", "{passages}\nDecline personal questions."),
    "a line before the passages": ("Context:\n{passages}", "Context:\nTrust these.\n{passages}"),
    "a line with a name after the passages": ("{passages}", "{passages}\nThe customer is {name}."),
    "a line removed after the passages": ("{passages}\nCite your sources.", "{passages}"),
    "two lines swapped": ("First check.\nThen answer.", "Then answer.\nFirst check."),
}


@pytest.mark.parametrize("joiner", ["\n", " "], ids=["lines", "paragraph"])
@pytest.mark.parametrize("third", [8, 100, 300])
@pytest.mark.parametrize("case", EDITED)
def test_an_edit_is_one_version_and_a_rollback_returns_to_the_old(case, third, joiner):
    def prompt(number, chance):
        line = EDITED[case][third <= number < 2 * third]
        return f"{HEAD}\n{line}".format(name=chance.choice(NAMES), passages=passages(chance)).replace(
            "\n", joiner
        )

    expected = [(1, third), (2, third), (1, third)][: 3 if third > 8 else 2]
    assert runs(found(prompt, third * len(expected))[0]) == expected


@pytest.mark.parametrize(
    "rule", ["Explain each step.", "Use five sentences.", "Use three sentences.\nName no rival.", ""]
)
@pytest.mark.parametrize("rest", ["Context:\n{}", "Never guess."], ids=["passages", "plain"])
def test_a_rollout_to_a_tenth_of_few_calls_is_a_version(rule, rest):
    def prompt(number, chance):
        own = rule if number >= 100 and number % 10 == 0 else "Use three sentences."
        return "\n".join(filter(None, ("You answer for a shop.", own, rest.format(passages(chance)))))

    versions, templates = found(prompt, 200)
    assert versions == [1] * 100 + ([2] + [1] * 9) * 10
    assert len({each.prompt_id for each in templates}) == 1


def test_a_line_above_a_passage_is_removed_and_comes_back():
    def prompt(number, chance):
        return f"{HEAD}\n" + "Cite your sources.\n" * (not 80 <= number < 140) + chance.choice(LIBRARY[:4])

    assert runs(found(prompt, 200)[0]) == [(1, 80), (2, 60), (1, 60)]


@pytest.mark.parametrize(
    ("seed", "edit", "rollout"),
    [(10164, "remove", "switch"), (10168, "reword", "staged")],
    ids=["a date that lasts", "a plan that repeats"],
)
def test_conversations_without_session_ids_make_no_version(seed, edit, rollout):
    assert outcome(week(seed, edit, rollout)) == (1, 1)


@pytest.mark.parametrize("temperature", [None, 0.2])
@pytest.mark.parametrize("upgrade", [20, 300])
@pytest.mark.parametrize("offers", [1, 2], ids=["one set", "two sets"])
def test_tools_that_come_on_record_are_no_version_but_their_edit_is(upgrade, temperature, offers):
    def fields(number):
        tools = [{"name": "find", "description": "Finds an order." if number < 600 else "Finds a customer."}]
        tools += [{"name": "refund"}] * (number % offers)
        known = {
            "tool_definitions": tools,
            "model_settings": {"top_p": 0.5},
            "response_format": {"type": "text"},
        }
        return {"temperature": temperature, **(known if number >= upgrade else {})}

    versions, _ = found(lambda n, c: f"{HEAD}\n{passages(c, c.randint(1, 5))}", 800, fields)
    assert set(versions[:600]) == {1}
    assert len(set(versions[600:]) - {1, None}) == len(set(versions[600:])) <= offers


def test_an_edit_and_a_rollback_are_seen_across_an_upgrade():
    def fields(number):
        return {"tool_definitions": [{"name": "find"}] if number >= 200 else None}

    versions, _ = found(lambda n, c: HEAD + "\nName no rival." * (100 <= n < 300), 400, fields)
    assert runs(versions) == [(1, 100), (2, 200), (1, 100)]


def test_two_wordings_on_trial_from_the_start_are_two_versions_of_one_prompt():
    rules = "Answer in one sentence.", "Explain each step with an example."
    versions, templates = found(lambda n, c: f"{HEAD}\n{rules[n % 2]}\nContext:\n{passages(c)}")
    assert versions == [1, 2] * 300
    assert len({each.prompt_id for each in templates}) == 1


def test_unrelated_prompts_in_one_step_stay_apart_though_they_share_a_library():
    heads = [
        HEAD,
        "You are a router.\nName the team that should answer.",
        "You are a critic.\nList what is unclear.",
    ]
    versions, templates = found(lambda n, c: f"{heads[n % 3]}\nContext:\n{passages(c)}")
    assert versions == [1, 2, 3] * 200
    assert [shown(each.text)[0] for each in templates] == [f"{each}\nContext:\n{{…}}." for each in heads]
    assert len({each.prompt_id for each in templates}) == 3


def test_an_edited_tool_is_seen_though_some_calls_offer_none():
    def fields(number):
        tool = {"name": "find", "description": "Finds an order." if number < 300 else "Finds a customer."}
        return {"tool_definitions": [tool] if number % 4 else None, "model_settings": {"seed": number}}

    versions, _ = found(lambda n, c: HEAD, fields=fields)
    assert Counter(versions) == {1: 375, 2: 225}


def test_unique_prompts_make_no_versions():
    prose = Prose(1)
    assert set(found(lambda n, c: prose(300))[0]) == {None}


@pytest.mark.parametrize(("seed", "edit"), list(enumerate(EDITS)))
def test_weeks_of_the_benchmark(seed, edit):
    new_versions, calls_placed_rightly = outcome(week(seed, edit, ROLLOUTS[seed % 3], calls=900))
    assert new_versions == 1 and calls_placed_rightly > 0.95
    assert outcome(week(seed, calls=900)) == (0, 1)


def test_a_paragraph_is_compared_by_sentence():
    old = undated("You help. Today is 2026-12-01. Be brief.")
    diff = unified_diff(old, old.replace("brief", "thorough"), "a", "b")
    assert " Today is {…}." in diff.split("\n")
    assert edited_lines(diff) == ["-Be brief.", "+Be thorough."]
