import re
from datetime import date
from html import unescape

from tests.support.forms import at_this_machine
from verdict.entrypoints.web.periods import recent_choices

COUNT = r'<a href="(/dashboard/explore\?[^"]+)">(\d[\d,]*)(?: failed)?</a>'
RATE = r'<a href="(/dashboard/explore\?[^"]+)">[\d.]+%</a></strong>\s*<small>([\d,]+) of '


def test_a_count_links_to_as_many_traces(demo_url):
    with at_this_machine(demo_url) as web:
        incident = re.search(
            r'/dashboard/(monitor/incident[^"]+)"><strong>Refusals', web.get("overview").text
        )
        for page in "overview", "evaluate", "monitor/segments", "report", "settings", incident[1]:
            text = web.client.get(f"/dashboard/{page}").text
            linked = re.findall(COUNT, text)[:7] + re.findall(RATE, text)[:4]
            assert linked, page
            for href, count in linked:
                assert f"<strong>{count} trace" in web.client.get(unescape(href)).text, href


def test_a_sure_but_small_difference_is_not_called_no_change(demo_url):
    with at_this_machine(demo_url) as web:
        rows = web.get("monitor/compare").text.split("<tr>")
    sure = [row for row in rows if "&lt;0.0001" in row]
    assert any("too small to report" in row for row in sure)
    assert not any("no change found" in row for row in sure)


def test_a_period_replaces_only_the_times_of_a_filter():
    choices = recent_choices('model=a started_at>=2026-12-04 "started_at=x"', date(2026, 12, 10))
    assert [label for label, _, chosen in choices if chosen] == ["7 days"]
    assert choices[0][1] == 'model=a "started_at=x" started_at=2026-12-10'
    assert choices[-1][1] == 'model=a "started_at=x"'
