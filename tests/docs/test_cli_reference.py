import runpy

from tests.docs.pages import ROOT, text_of

SCRIPT = "scripts/write_cli_reference.py"


def test_the_cli_reference_is_up_to_date():
    is_current = text_of("docs/cli.md") == runpy.run_path(str(ROOT / SCRIPT))["reference"]()
    assert is_current, f"docs/cli.md is out of date. Run: python {SCRIPT}"
