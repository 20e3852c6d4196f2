import re

import pytest

from tests.docs.pages import PAGES, ROOT, prose


def links(page):
    """Each one's file and anchor, for those within the repository."""
    for target in re.findall(r"\]\(([^)\s]+)\)", prose(page)):
        if "://" not in target:
            name, _, anchor = target.partition("#")
            yield ((ROOT / page).parent / name).resolve() if name else (ROOT / page).resolve(), anchor


def anchors(path):
    headings = re.findall(r"^#+ (.+)$", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    dead = [
        f"{path.name}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert dead == []


def test_the_index_lists_every_page():
    listed = {path.name for path, _ in links("docs/README.md")} | {"README.md"}
    assert {path.name for path in (ROOT / "docs").glob("*.md")} - listed == set()
