"""No page names a flag, whichever of the product's messages it shows."""

import ast
import re
from pathlib import Path

import pytest

import verdict
from verdict.entrypoints.web.messages import for_page

SOURCE = Path(verdict.__file__).parent
FLAG = re.compile(r"(?<![\w-])--[a-z]")
# No page reaches these.
ONLY_COMMANDS = (
    *("app/doctor", "adapters/importers/vendors", "adapters/sql/backup", "adapters/sql/transfer"),
    *(
        "adapters/importers/labels",
        "domain/redaction",
        "domain/ingest/formats",
        "adapters/importers/histories",
    ),
)


def messages(node):
    """Every sentence in the code, with X for what it fills in. Docstrings are none."""
    if isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else "X" for part in node.values)
    elif isinstance(node, ast.Constant):
        yield from [node.value] if isinstance(node.value, str) and " " in node.value else []
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from messages(child)


def test_every_message_that_names_a_flag_has_other_words_for_a_page():
    said = [
        message
        for layer in ("app", "domain", "adapters", "entrypoints/actions", "entrypoints/web/pages")
        for path in (SOURCE / layer).rglob("*.py")
        if not path.relative_to(SOURCE).as_posix().startswith(ONLY_COMMANDS) and "--" in path.read_text()
        for message in messages(ast.parse(path.read_text()))
        if FLAG.search(message)
    ]
    assert len(said) > 20
    # The first is PostgreSQL's own command, and the second only ever ends `verdict monitor …`.
    left = [each for each in map(for_page, said) if FLAG.search(each)]
    assert [each for each in left if "createdb" not in each and each != " --name X"] == []


def test_no_template_names_a_flag():
    templates = list((SOURCE / "entrypoints/web/templates").rglob("*.html"))
    assert templates
    assert [path.name for path in templates if FLAG.search(re.sub(r"var\(--", "", path.read_text()))] == []


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            "No monitor is named a. Start one with: verdict monitor start --name a",
            "No monitor is named a. Start one.",
        ),
        (
            "There is no incident 'a'. List them with: verdict monitor status",
            "There is no incident 'a'. See Overview → Monitors",
        ),
        ("sample_rate must be between 0 and 1, not 2", "Sample rate must be between 0 and 1, not 2"),
        (
            "it is a Codex transcript. Import its folder with: verdict import local --codex-root FOLDER",
            "it is a Codex transcript. Give its folder under “Import coding-agent histories”",
        ),
        ("There is no column '--map' or 'my_column'", "There is no column '--map' or 'my_column'"),
    ],
)
def test_a_page_says_it_in_its_own_words_and_keeps_the_users(message, expected):
    assert for_page(message) == expected
