"""A comparison in words, the same in a terminal, on a page and in a notice."""

from verdict.domain.cohorts.results import Cell, Comparison


def headline(comparison: Comparison) -> str:
    if comparison.status == "insufficient":
        return f"Too little to compare: {comparison.reason}."
    changes = comparison.changes
    if not changes:
        return f"No change found in {count(len(comparison.cells), 'test')}."
    worse = sum(cell.direction == "worse" for cell in changes)
    if not worse:
        return f"Behaviour changed: {count(len(changes), 'change')}, none known to be for the worse."
    others = f" and {count(len(changes) - worse, 'other change')}" if len(changes) > worse else ""
    return f"Behaviour got worse: {count(worse, 'regression')}{others}."


def before_and_after(cell: Cell) -> str:
    if not cell.measure:
        return f"{percent(cell.reference_value)} → {percent(cell.current_value)}"
    before, after, unit = cell.measure.reference, cell.measure.current, cell.measure.unit
    return (
        f"median {amount(before.median, unit)} → {amount(after.median, unit)}, "
        f"p95 {amount(before.p95, unit)} → {amount(after.p95, unit)}"
    )


def evidence(cell: Cell) -> str:
    counts = f"{cell.reference_hits:,} of {cell.reference_n:,} → {cell.current_hits:,} of {cell.current_n:,}"
    if cell.measure:
        side = "above" if cell.metric.endswith(".high") else "below"
        counts = f"{side} {amount(cell.measure.threshold, cell.measure.unit)}: {counts}"
    low, high = (f"{100 * edge:+.1f}" for edge in cell.effect_interval)
    return (
        f"{counts}; {100 * cell.effect:+.1f} points (95% interval {low} to {high}); {p_value(cell.p_value)}"
    )


def p_value(p: float) -> str:
    return "p < 1e-300" if p < 1e-300 else f"p = {p:.3g}"


def percent(rate: float) -> str:
    """Never rounds something to nothing, or nearly all to all."""
    if 0 < rate < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= rate < 1 else f"{100 * rate:.1f}%"


def amount(value: float, unit: str) -> str:
    if unit == "ms":
        if value >= 1000:
            return f"{value / 1000:,.2f} s"
        return f"{value:.0f} ms" if value >= 10 else f"{value:.2g} ms"
    if unit == "usd":
        if value >= 1 or value == 0:
            return f"${value:,.2f}"
        decimals = 2 - int(f"{value:e}".partition("e")[2])
        return f"${value:.{decimals}f}"
    return f"{value:,.0f} {unit}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
