import json
import re
from datetime import date
from html import unescape

from tests.support.forms import at_this_machine, export, hidden, upload
from verdict.domain.scores.model import Label, LabelledVerdict
from verdict.domain.traces.model import INTENT_TAG
from verdict.domain.values import Verdict
from verdict.entrypoints.web.links import agreement_filters, recent_choices

COUNT = r'<a href="(/dashboard/explore\?[^"]+)">(\d[\d,]*)(?: failed)?</a>'
RATE = r'<a href="(/dashboard/explore\?[^"]+)">[\d.]+%</a></strong>\s*<small>([\d,]+) of '


def test_a_count_links_to_as_many_traces(demo_url):
    with at_this_machine(demo_url) as web:
        incident = re.search(
            r'/dashboard/(monitor/incident[^"]+)"><strong>Median latency', web.get("overview").text
        )
        for page in (
            "overview",
            "evaluate",
            "evaluate/health",
            "monitor/segments",
            "report",
            "settings",
            incident[1],
        ):
            text = web.client.get(f"/dashboard/{page}").text
            linked = re.findall(COUNT, text)[:7] + re.findall(RATE, text)[:4]
            assert linked, page
            for href, count in linked:
                assert f"<strong>{count} trace" in web.client.get(unescape(href)).text, href


def listed(web, href):
    return re.search(r"<strong>([\d,]+) trace", web.client.get(unescape(href)).text)[1]


def test_agreement_with_labels_links_to_the_labelled_traces(sqlite_url, verdict_cli, tmp_path):
    ids = ["a b", 'c"|d', "d", "e", "f"]
    rows = [
        {"trace_id": each, "timestamp": "2026-01-01", "response": "Hi", "ok": each != "e"} for each in ids
    ]
    labels = zip(ids, ("pass", "pass", "fail", "fail", "unclear"), strict=True)
    (tmp_path / "calls").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "labels.jsonl").write_text(
        "\n".join(json.dumps({"trace_id": each, "dimension": "ok", "verdict": said}) for each, said in labels)
    )
    verdict_cli("import", "file", tmp_path / "calls", "--score", "ok=ok", "--storage", sqlite_url)
    verdict_cli("label", "import", tmp_path / "labels.jsonl", "--by", "model", "--storage", sqlite_url)
    with at_this_machine(sqlite_url) as web:
        text = web.get("evaluate/health").text
        linked = re.findall(RATE, text) + re.findall(COUNT, text)
        assert [(count, listed(web, href)) for href, count in linked] == [(n, n) for n in "32111"]


def test_a_count_with_too_many_ids_for_a_filter_has_no_link():
    labelled = [
        LabelledVerdict(Label(f"{n:032}", "ok", Verdict.PASS, "model"), "pass" if n else "fail", n)
        for n in range(200)
    ]
    assert agreement_filters(labelled) == {("ok", "false_fail"): f"trace_id={0:032}"}


def test_outliers_and_conversations_link_to_their_traces(sqlite_url):
    def stats():
        text = web.get(page).text
        found = re.findall(rf"<span>(Outliers|Ineligible)</span>\s*<strong>{COUNT}", text)
        return {label: (count, listed(web, href)) for label, href, count in found}

    with at_this_machine(sqlite_url) as web:
        page = "monitor/segments"
        upload(web, export(4, session_id="s"))
        version = hidden(web.post(page, "cluster_fit", strategy="explicit", lookback_days="36500"))
        web.post(page, "cluster_activate", **version)
        for count, tags in (1, {INTENT_TAG: "billing"}), (3, {INTENT_TAG: "new"}), (2, {}):
            upload(web, export(count, tags=tags).replace(b'"trace_id": "', b'"trace_id": "%d' % count))
        assert stats() == {}
        web.post(page, "cluster_replay", **version)
        assert stats() == {"Outliers": ("3", "3"), "Ineligible": ("2", "2")}
        href = re.search(r'in this cluster" href="([^"]+)">1<', web.get(page).text)[1]
        assert listed(web, href) == "4"


def test_the_baseline_of_a_monitor_by_cohorts_links_to_its_calls(sqlite_url, verdict_cli):
    def reference():
        row = next(row for row in web.get("monitor").text.split("<tr>") if "Provider errors" in row[:200])
        return [listed(web, href) for href, _ in re.findall(RATE, row.split("</td>")[1])]

    def monitor(*words):
        return verdict_cli.json("monitor", *words, "--json", "--storage", sqlite_url)

    def add(start, end, failing_every):
        rows = [json.loads(row) for row in export(end, latency_ms=5).splitlines()]
        for row in rows[::failing_every]:
            row["error"] = "Down"
        upload(web, "\n".join(map(json.dumps, rows[start:])).encode())

    with at_this_machine(sqlite_url) as web:
        add(0, 200, 10)
        by_cohorts = "--sequential-method", "quadratic_alpha_spending_v1"
        monitor("activate", monitor("preview", "--prospective-target", 40, *by_cohorts)["policy_id"])
        add(200, 600, 10)
        monitor("run")
        assert reference() == ["16"]
        approved = re.search(rf"<span>Reference</span>\s*<strong>{COUNT}", web.get("monitor").text)
        assert listed(web, approved[1]) == "160"


def test_a_sure_but_small_difference_is_not_called_no_change(demo_url):
    with at_this_machine(demo_url) as web:
        rows = web.get("monitor/compare").text.split("<tr>")
    sure = [row for row in rows if "&lt;0.0001" in row]
    assert any("too small to report" in row for row in sure)
    assert not any("no change found" in row for row in sure)


def test_a_period_replaces_only_the_times_of_a_filter():
    choices = recent_choices(
        'model=a started_at>=2026-12-04 started_at<=2026-12-10 "started_at=x"', date(2026, 12, 10)
    )
    assert [label for label, _, chosen in choices if chosen] == ["7 days"]
    assert choices[0][1] == 'model=a "started_at=x" started_at=2026-12-10'
    assert choices[-1][1] == 'model=a "started_at=x"'
