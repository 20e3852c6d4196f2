"""The manual's commands run where they can, and are otherwise parsed by the real command line."""

import re

import click
import pytest

from tests.docs.pages import PAGES, PROJECT, ROOT, SHELLS, blocks, on_this_machine, pages_with, prose, text_of
from tests.release.surface import commands
from verdict.entrypoints.cli import cli

FLAGS = {name.removeprefix("$ "): {*parts, "--help"} for name, parts in commands(cli, "$ verdict")}
OF_OTHER_TOOLS = {"--full"}


@pytest.mark.parametrize("page", pages_with(*SHELLS))
def test_a_pages_commands_work_in_order(page, shell, postgres_url):
    script = "\n".join(blocks(page, *SHELLS))
    if page == "docs/labels.md":
        shell.run("verdict pipeline --judge-provider fake")
    shell.run(on_this_machine(script, f"'{postgres_url}'"))
    assert len(shell.ran) + len(shell.parsed) >= len(re.findall(r"^verdict\b", script, re.MULTILINE))
    if page == "README.md":
        assert shell.ran and shell.parsed == [["demo"]]
    if page == "docs/tutorial.md":
        assert shell.parsed == []
        shown = "".join(blocks(page, "text"))
        assert _wordings(shown) - _wordings(shell.said("demo", "--no-serve")) == set()
        assert "Refusals rose" in shell.said("compare", "release=r42")
        assert re.search(r"No regression.*BETTER +Refusals", shell.said("replay"), re.DOTALL)


def _wordings(text):
    """Its lines without their dates and figures, which follow the day on which the demo is made."""
    return set(re.sub(r"\d+ \w{3} [\d:]+ UTC|\b\d[\d.,]*\b", "#", text).splitlines())


@pytest.mark.parametrize(
    "wrong", ["verdict compare --no-such-flag", "verdict-collector --port x", "verdict nothing"]
)
def test_a_wrong_example_is_noticed(shell, wrong):
    with pytest.raises(click.UsageError):
        shell.run(wrong)


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_flags_in_sentences_exist(page):
    for quoted in re.findall(r"`([^`\n]+)`", prose(page)):
        flags = set(re.findall(r"(?<![\w-])--[a-z][\w-]*", quoted))
        if re.match(r"verdict(-\w+)?( |$)", quoted) and not quoted.startswith("verdict-llm"):
            words = quoted.replace("verdict-", "verdict ", 1).split()
            reached = [name for name in FLAGS if name.split() == words[: len(name.split())]]
            assert len(reached) > 1 or len(words) == 1 or not words[1].islower(), quoted
            assert flags <= set().union(*(FLAGS[name] for name in reached)), quoted
        elif quoted.startswith("--") and not re.search(r"benchmarks|make bench", text_of(page)):
            assert flags <= OF_OTHER_TOOLS.union(*FLAGS.values()), quoted


@pytest.mark.parametrize("page", PAGES)
def test_the_scripts_extras_and_make_targets_exist(page):
    text, targets = text_of(page), re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"(?:^|`)make ([a-z-]+)", "\n".join(_code(page)), re.MULTILINE)) <= set(targets)
    extras = re.findall(r"\w+", " ".join(re.findall(r"(?:verdict-llm|'\.)\[(.*?)\]", text)))
    assert set(extras) <= PROJECT["optional-dependencies"].keys()
    modules = re.findall(r"python -m ((?:benchmarks|tests|examples)[\w.]*\w)", text)
    paths = [ROOT / each.replace(".", "/") for each in modules]
    assert [path for path in paths if not (path.is_dir() or path.with_suffix(".py").is_file())] == []
    files = re.findall(r"(?:`|python )((?:src|tests|scripts|examples|benchmarks)/[a-z_/.]+)[`\s]", text)
    assert [name for name in files if not (ROOT / name).exists()] == []


@pytest.mark.parametrize("page", PAGES)
def test_the_modules_that_a_page_names_exist(page):
    modules = re.findall(r"`((?:domain|app|adapters|entrypoints)/[a-z_/.]+)`", text_of(page))
    assert [name for name in modules if not (ROOT / "src/verdict" / name).exists()] == []


def _code(page):
    return [*blocks(page, *SHELLS), *re.findall(r"`([^`\n]+)`", prose(page))]
