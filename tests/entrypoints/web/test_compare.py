import re
from html import unescape

import pytest

from tests.support.forms import at_this_machine, export, upload
from tests.support.primes import JUNE, MARCH, import_primes


@pytest.fixture
def web(sqlite_url):
    with at_this_machine(sqlite_url) as visitor:
        yield visitor


def add(web, name, day, count=5, **fields):
    calls = export(count, **fields).replace(b'"trace_id": "', f'"trace_id": "{name}'.encode())
    upload(web, calls.replace(b"2026-01-01", f"2026-01-{day:02}".encode()))


def suggested(page):
    return [unescape(each) for each in re.findall(r'<option value="([^"]+=[^"]+)" selected', page.text)]


def compared(page):
    return [
        unescape(each) for each in re.findall(r'<input name="(?:reference|current)" value="(.*?)"', page.text)
    ]


def test_each_kind_that_has_two_values_is_offered_with_a_likely_pair(web):
    add(web, "a", 1, request_model="big", tags={"release": "r9"}, prompt_version="one")
    assert not suggested(web.get("monitor/compare"))
    add(web, "b", 2, request_model="a <small>", tags={"release": "r10"}, prompt_version="two")
    add(web, "c", 3, 2, request_model="rare", tags={"release": "r11 beta"}, prompt_version="two")
    page = web.get("monitor/compare")
    pairs = suggested(page)
    assert pairs == [
        *("model=big", 'model="a <small>"', "tags.release=r10", 'tags.release="r11 beta"'),
        *("prompt_version=one", "prompt_version=two"),
    ]
    assert compared(page) == ["", ""] and "<small> (" not in page.text
    for reference, current in zip(pairs[::2], pairs[1::2], strict=True):
        assert compared(web.get("monitor/compare", reference=reference, current=current)) == [
            reference,
            current,
        ]
    assert (
        "Both sides are the same"
        in web.get("monitor/compare", 400, reference="model=big", current="model=big").text
    )


@pytest.mark.parametrize(
    ("first", "second", "day", "expected"),
    [
        ("m-0613", "m-0314", 2, ["model=m-0314", "model=m-0613"]),
        ("old", "new", 2, ["model=old", "model=new"]),
        ("chat", "search", 1, ["", ""]),
    ],
)
def test_two_models_are_compared_unasked_if_one_replaced_the_other(web, first, second, day, expected):
    add(web, "a", 1, request_model=first)
    add(web, "b", day, request_model=second)
    assert compared(web.get("monitor/compare")) == expected


def test_the_published_drift_opens_on_its_two_models(verdict_cli, shared, sqlite_url, web):
    import_primes(verdict_cli, shared, sqlite_url)
    page = web.get("monitor/compare")
    assert compared(page) == [f"model={MARCH}", f"model={JUNE}"]
    assert "from 84.0% to 51.1%" in page.text
