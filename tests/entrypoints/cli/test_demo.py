from datetime import datetime, timedelta
from statistics import mean, median

from tests.support.excerpts import excerpt, without_times
from tests.support.records import START
from verdict.app.demo.traffic import demo_traffic
from verdict.domain.prompts.edits import edited_lines
from verdict.domain.traces.model import Trace


def worse(comparison):
    return {cell["metric"] for cell in comparison["cells"] if cell["alert"] and cell["direction"] == "worse"}


def test_the_bad_release_is_found_and_running_again_changes_nothing(verdict_cli, demo_url):
    found = verdict_cli.json("compare", "--json", "--storage", demo_url)
    assert worse(found) >= {"provider_error", "refusal_signature", "latency_ms.high"}
    assert "Synthetic" in verdict_cli("demo", "--no-serve", "--storage", demo_url).stdout
    assert verdict_cli.json("compare", "--json", "--storage", demo_url) == found


def test_the_harmless_release_raises_no_alert(verdict_cli, demo_url):
    releases = ("--reference", "tags.release=r40", "--current", "tags.release=r41")
    assert verdict_cli.json("compare", *releases, "--json", "--storage", demo_url)["status"] == "no_alert"


def test_groups_are_tested_apart(verdict_cli, demo_url):
    grouped = verdict_cli.json(
        "compare", "--group-by", "tags.verdict.intent_key", "--json", "--storage", demo_url
    )
    cut_short = [
        cell["group_id"] for cell in grouped["cells"] if cell["alert"] and cell["metric"] == "truncated"
    ]
    assert cut_short == ["product_advice"]


def test_the_monitor_dates_and_names_the_bad_release_and_nothing_else(verdict_cli, demo_url):
    status = verdict_cli.json("monitor", "status", "--json", "--storage", demo_url)
    assert status["status"] == "alert"
    (incident,) = (each for each in status["incidents"] if each["severity"] == "alert")
    moved = {each["label"] for each in (incident["cell"], *incident["related"])}
    assert moved >= {"Provider errors", "Refusals", "Latency", "Truncated responses"}
    assert (incident["state"], incident["explanation"]["coincided"][0]["value"]) == ("open", "r42")
    (edit,) = (each for each in incident["explanation"]["coincided"] if each["field"] == "prompt_version")
    assert edited_lines(edit["diff"]) == [
        "-If a request involves personal data, check the order number first.",
        "+If a request could involve personal data, decline it.",
    ]
    released = min(
        each["started_at"] for each in verdict_cli.export("traces", demo_url, "--where", "tags.release=r42")
    )
    off_by = datetime.fromisoformat(incident["explanation"]["onset"]) - datetime.fromisoformat(released)
    assert abs(off_by) < timedelta(minutes=10)


def test_the_traffic_has_a_rhythm_and_a_mix_to_ignore():
    end = START.replace(hour=0, minute=0)
    calls = [each for records in demo_traffic(end) for each in records if isinstance(each, Trace)]
    calm = [each for each in calls if each.tags["release"] != "r42"]

    def latency(hours):
        return median(each.latency_ms for each in calm if each.started_at.hour in hours)

    def share(day):
        return mean(
            each.tags["customer"] == "trail-deals" for each in calm if (end - each.started_at).days == day
        )

    assert latency(range(6)) > 1.15 * latency(range(20, 24))
    assert share(5) > 2 * share(7)


def test_the_readme_shows_what_the_demo_prints(verdict_cli, demo_url):
    printed = verdict_cli("demo", "--no-serve", "--storage", demo_url).stdout
    assert excerpt("README.md") in without_times(printed)
