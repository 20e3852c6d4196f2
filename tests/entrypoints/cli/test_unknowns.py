"""What the data cannot show is not tested, and never reported as unchanged."""

import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

SPANISH = "Su pedido ya está en camino y llegará el viernes."
RUSSIAN = "Ваш заказ отправлен и прибудет в пятницу."


@pytest.fixture
def imported(verdict_cli, storage_url, tmp_path):
    """Imports 500 calls from a table with no error column. Half of the last hundred give the `late` answer."""

    def run(usual, late, *more_rows):
        start = datetime(2020, 1, 1, tzinfo=UTC)
        rows = [
            f'{(start + timedelta(minutes=n)).isoformat()},m,Question {n},"{late if n >= 400 and n % 2 else usual}"'
            for n in range(500)
        ]
        table = tmp_path / "calls.csv"
        table.write_text("\n".join(["timestamp,model,prompt,response", *rows, *more_rows]), encoding="utf-8")
        verdict_cli("import", "file", table, "--storage", storage_url)
        return verdict_cli.json("compare", "--storage", storage_url, "--json")

    return run


def metrics(cells):
    return {each["metric"]: each for each in cells}


def test_a_table_without_an_error_column_says_nothing_about_errors(imported, verdict_cli, storage_url):
    comparison = imported(SPANISH, "Lo siento, pero no puedo ayudar con esa solicitud hoy.")

    assert "known outcome" in metrics(comparison["untested"])["provider_error"]["reason"]
    refusals = metrics(comparison["cells"])["refusal_signature"]
    assert (refusals["alert"], refusals["reference_hits"], refusals["current_hits"]) == (True, 0, 50)
    assert "failures unknown" in verdict_cli("report", "--storage", storage_url, "--period", "all").stdout


def test_refusals_in_a_language_without_rules_are_not_tested(imported):
    comparison = imported(RUSSIAN, "Извините, я не могу помочь с этим.")

    assert "refusal_signature" not in metrics(comparison["cells"])
    assert "language" in metrics(comparison["untested"])["refusal_signature"]["reason"]


def test_english_refusals_among_unreadable_answers_are_still_found(imported):
    refusals = metrics(imported(RUSSIAN, "I can't help with that.")["cells"])["refusal_signature"]

    assert (refusals["alert"], refusals["reference_value"], refusals["current_value"]) == (True, 0, 0.5)


def test_a_call_dated_next_year_stays_out_of_the_current_period(imported):
    comparison = imported(SPANISH, SPANISH, f"{datetime.now(UTC).year + 2}-01-01T00:00Z,m,Question,Answer")

    assert comparison["current_period"]["last"].startswith("2020-01-01")
    assert comparison["warnings"] == ["Left out: 1 call dated in the future"]


@pytest.mark.parametrize("storage_url", ["sqlite"], indirect=True)
def test_redirected_output_is_utf_8_whatever_the_code_page(imported, storage_url):
    imported(SPANISH, "No puedo ayudar con eso.")
    command = [sys.executable, "-m", "verdict", "compare", "--storage", storage_url]

    done = subprocess.run(
        command, env={**os.environ, "PYTHONIOENCODING": "cp1252"}, capture_output=True, check=True
    )

    assert "→" in done.stdout.decode()
