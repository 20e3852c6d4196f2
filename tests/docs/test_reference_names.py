"""The signatures, fields and flags that the interface reference spells out are the product's."""

import re

import pytest

from tests.docs.pages import text_of
from tests.release.changelog import RELEASES, unannounced
from tests.release.surface import broken, parameters, surface
from verdict_eval import DEFAULT_RUBRIC

# The pipeline has no clustering of its own, and takes no flag only to ignore it.
FLAGS_NOT_BUILT = {
    *(
        "--embedder",
        "--clustering-version",
        "--cluster-threshold",
        "--recluster",
        "--trust-existing-clusters",
    ),
    *("--p-threshold", "--effect-size-threshold"),
}


@pytest.fixture(scope="module")
def product():
    return surface()


@pytest.fixture
def reference(shared):
    return text_of(shared / "spec/interfaces.md")


def quoted(text):
    return re.findall(r"`([^`]+)`", text)


def rows(reference, section):
    """Each table row's first cell, and the rest."""
    text = reference.split(f"\n## {section}. ")[1].split("\n## ")[0]
    return re.findall(r"^\| (.*?) \| (.*)\|$", text, re.MULTILINE)


def test_signatures(reference, product):
    spelt = dict(re.findall(r"[`.@](\w+)\(([^`]*)\)`", reference))
    assert len(spelt) > 50
    faults = {}
    for name, arguments in spelt.items():
        written = parameters(eval(f"lambda {arguments}: None", {"DEFAULT_RUBRIC": DEFAULT_RUBRIC}))
        namesakes = [ours for key, ours in product.items() if re.fullmatch(rf"(\w+\.)?{name}\(\)", key)]
        found = [unannounced(broken({name: written}, {name: ours}), RELEASES[0]) for ours in namesakes]
        if [] not in found:
            faults[name] = found
    assert faults == {"LiteLLMAdapter": []}


def test_the_records_fields(reference, product):
    listed = {quoted(name)[0]: rest for name, rest in rows(reference, 4) if quoted(name)}
    for record in (
        "Trace",
        "SpanRecord",
        "AgentRun",
        "AgentTurn",
        "AgentEvent",
        "AgentRunRead",
        "ModelCallRead",
    ):
        sentence = re.sub(r"\(.*?\)|`analysis_\*`", "", listed[record]).partition(". ")[0]
        fields = quoted(sentence)
        assert fields == list(product[f"{record}()"])[: len(fields)] != []


def test_commands_and_flags(reference, product):
    lacking, checked = set(), 0
    for commands, description in rows(reference, 10):
        if named := re.match(r"`(verdict\b[\w -]*?)( [A-Z\[].*?)?`", commands):
            path = "$ " + named[1].replace("verdict-", "verdict ", 1)
        elif commands == "Cluster subcommands":
            path = "$ verdict cluster"
        else:
            continue
        family = [parts for name, parts in product.items() if name.startswith(path)]
        if "`analyze" in commands:
            family.append(product["$ verdict inspect analyze"])
        flags = set(re.findall(r"--[a-z-]*[a-z]\b(?!-)", description))
        checked += len(flags)
        lacking |= flags.difference(*family)
    assert checked > 80 and lacking == FLAGS_NOT_BUILT
