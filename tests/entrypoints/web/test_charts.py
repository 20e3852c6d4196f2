import pytest

from verdict.entrypoints.web.charts import Chart, Mark, Plot, Slot


def chart(unit, *series, marks=()):
    return Chart("", unit, [Slot(str(n)) for n in range(len(series[0].values))], series, marks)


@pytest.mark.parametrize(
    ("unit", "highest", "labels"),
    [
        ("count", 1, ["0", "1"]),
        ("count", 0, ["0", "1"]),
        ("count", 9, ["0", "3", "6", "9"]),
        ("count", 55_000, ["0", "20k", "40k", "60k"]),
        ("percent", 0.075, ["0%", "2%", "4%", "6%", "8%"]),
        ("ms", 1400, ["0 ms", "500 ms", "1 s", "1.5 s"]),
        ("usd", 0.13, ["$0", "$0.05", "$0.10", "$0.15"]),
    ],
)
def test_the_axis_starts_at_zero_and_has_round_steps(unit, highest, labels):
    assert [label for _, label in chart(unit, Plot("", [highest])).y_ticks()] == labels


def test_unknown_values_leave_gaps():
    drawn = chart("count", Plot("", [4, 2, None, 0]))
    assert [points for _, points in drawn.lines()] == [[(12.5, 0), (37.5, 50)], [(87.5, 100)]]
    assert chart("usd", Plot("", [None])).is_empty


def test_bars_stack_and_crowded_marks_keep_the_latest_label():
    bars = Plot("", [3] * 10, "bars"), Plot("", [1] * 10, "bars")
    drawn = chart("count", *bars, marks=[Mark(1, "a"), Mark(8, "b"), Mark(9, "c")])
    assert [(bar.y, bar.height) for bar in drawn.bars()][:2] == [(25, 75), (0, 25)]
    assert [mark.label for _, mark, has_room in drawn.marks() if has_room] == ["c", "a"]
