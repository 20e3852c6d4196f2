from tests.support.excerpts import excerpt, without_times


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
    assert {each["metric"] for each in status["incidents"]} >= {"provider_error", "refusal_signature"}
    released = verdict_cli.export("traces", demo_url, "--where", "tags.release=r42")
    for incident in (each for each in status["incidents"] if each["state"] == "open"):
        explanation = incident["explanation"]
        assert explanation["coincided"][0]["value"] == "r42"
        assert explanation["onset"] in sorted(each["started_at"] for each in released)[:5]


def test_the_readme_shows_what_the_demo_prints(verdict_cli, demo_url):
    printed = verdict_cli("demo", "--no-serve", "--storage", demo_url).stdout
    assert excerpt("README.md") in without_times(printed)
