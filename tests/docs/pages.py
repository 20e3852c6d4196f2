"""The manual's pages and the code in them."""

import re
import textwrap
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PAGES = sorted(
    str(path.relative_to(ROOT))
    for pattern in ("README.md", "CONTRIBUTING.md", "docs/**/*.md", "examples/**/*.md")
    for path in ROOT.glob(pattern)
)
SHELLS = ("bash", "sh")

_FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, *languages):
    return [
        textwrap.dedent(code) for language, code in _FENCED.findall(text_of(page)) if language in languages
    ]


def prose(page):
    return _FENCED.sub("", text_of(page))


def pages_with(*languages):
    return [page for page in PAGES if blocks(page, *languages)]


def on_this_machine(code, postgres_url):
    """With the test's own database and folder in place of a deployment's."""
    return re.sub(r"postgres(ql)?://[^\s\"']+", postgres_url, code).replace("/var/", "./var/")
