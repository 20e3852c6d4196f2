import msgspec
import pytest

from tests.support.records import trace


@pytest.fixture
def monitor(verdict_cli, sqlite_url, tmp_path):
    """Runs `verdict monitor` on a store of 250 calls. `.add` imports more."""

    def run(*args, **options):
        return verdict_cli("monitor", *args, "--storage", sqlite_url, **options)

    def add(numbers, one_in):
        calls = [trace(n, tenant_id=None, error="overloaded" if n % one_in == 0 else None) for n in numbers]
        path = tmp_path / "calls.jsonl"
        path.write_bytes(msgspec.json.Encoder().encode_lines(calls))
        verdict_cli("import", "file", path, "--format", "verdict", "--storage", sqlite_url)

    run.add, run.json = add, lambda *args: msgspec.json.decode(run(*args, "--json").stdout)
    add(range(250), 25)
    return run


def test_from_a_preview_of_cohorts_to_an_incident_and_its_acceptance(monitor):
    assert "No monitor is active" in monitor(exit_code=2).stderr
    preview = monitor.json(
        "preview", "--sequential-method", "quadratic_alpha_spending_v1", "--prospective-target", 50
    )
    assert (preview["status"], preview["reference_units"], preview["current_units"]) == ("no_alert", 200, 50)
    monitor("activate", preview["policy_id"], "--expected-active-policy-id", "other", exit_code=2)
    assert "0 of the 50 calls" in monitor("activate", preview["policy_id"]).stdout

    monitor.add(range(250, 350), 2)
    ran = monitor.json()
    documented = "policy_id", "status", "reference_units", "current_units", "late_units", "alerts"
    assert [ran[key] for key in documented] == [preview["policy_id"], "alert", 200, 50, 0, 1]
    assert monitor.json("run")["snapshot_id"] == ran["snapshot_id"] is not None
    (incident,) = monitor.json("status")["incidents"]
    assert (incident["metric"], incident["state"], incident["look"]) == ("provider_error", "open", 1)
    assert "Provider errors rose from 4.0% to 50.0% since 1 Dec 13:10 UTC." in monitor("status").stdout

    monitor("accept")
    assert "accepted as the new baseline" in monitor("status").stdout


def test_from_a_start_to_an_incident_that_is_muted_and_accepted(monitor):
    started = monitor.json("start", "--sequential-method", "pooled_windows_v1")
    assert started["policy"]["settings"]["sequential_method"] == "normal_range_v1"
    assert "watch" not in started
    assert "No incident was open" in monitor("accept").stdout
    monitor.add(range(250, 400), 2)
    ran = monitor.json("run")
    (incident,) = ran["incidents"]
    assert (ran["status"], ran["alerts"], incident["severity"]) == ("alert", 1, "alert")
    monitor("mute", incident["incident_id"], "--hours", 2)
    said = monitor("status").stdout
    assert "to 50.0% since 1 Dec 13:10 UTC." in said
    assert f"{incident['incident_id']}, opened" in said and "muted until" in said
    assert "still learning" in said

    assert "Provider errors: 50." in monitor("accept", "--dry-run").stdout
    assert monitor.json("status")["status"] == "alert"
    accepted = monitor.json("accept")
    assert (accepted["status"], accepted["accepted"]["incident"]["metric"]) == ("no_alert", "provider_error")
    assert "already resolved" in monitor("mute", incident["incident_id"], exit_code=2).stderr


def test_named_monitors_run_together_and_stop_apart(monitor):
    for name in ("eu", "default"):
        monitor("activate", monitor.json("preview", "--name", name)["policy_id"])
    ran = monitor.json("run")
    assert [each["name"] for each in (ran, *ran["other_monitors"])] == ["default", "eu"]
    monitor("stop", "--name", "eu")
    assert [each["status"] for each in monitor.json("list")] == ["insufficient", "stopped"]
    assert monitor.json("status", "--tenant-id", "another")["status"] == "not_configured"


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (("--name", "a b"), "name is up to 64"),
        (("--prospective-target", 0), "from 1 to 5,000"),
        (("--p-threshold", "nan"), "p_threshold"),
        (("--reference-ratio", 1), "reference_ratio"),
        (("--reference-end", "2026-12-02"), "Give all of"),
        (("--reference-start", "yesterday"), "--reference-start"),
        (("--where", "judge.tone=fail"), "cannot filter by judgments"),
        (("--evaluator", "nobody"), "No evaluator matches"),
        (("--evaluator-dimensions", "tone"), "no dimension 'tone'"),
        (("--group-by", "latency_ms"), "Cannot group by"),
        (("--group-by", "tags.plan", "--grouping-mode", "cluster"), "not both"),
        (("--grouping-mode", "cluster"), "No cluster version is active"),
    ],
)
def test_a_bad_policy_is_refused_with_its_cause(monitor, flags, complaint):
    assert complaint in monitor("preview", *flags, exit_code=2).stderr


def test_the_counts_below_an_incident_of_cohorts_are_those_of_its_sentence(monitor):
    monitor("start", "--sequential-method", "quadratic_alpha_spending_v1", "--prospective-target", 200)
    monitor.add(range(250, 350), 25)
    monitor.add(range(350, 450), 2)
    monitor("run")
    said = monitor("status").stdout
    assert "to 50.0% since" in said
    assert "→ 50 of 100" in said
