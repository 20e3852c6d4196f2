"""Figures as Markdown."""


def table(title, columns, rows):
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, figures in rows.items():
        print(f"| {name} | {' | '.join(map(_figure, figures))} |")
    print(flush=True)


def ratio(name, value, at_most=None, at_least=None):
    is_met = value <= at_most if at_least is None else value >= at_least
    target = f"at most {at_most:.3g}" if at_least is None else f"at least {at_least:.3g}"
    print(f"- {name}: {value:.3g} ({target}: {'met' if is_met else 'MISSED'})", flush=True)


def growth(name, times, at_most):
    """`times` are by the store's size. One size shows no growth."""
    if len(times) > 1:
        ratio(f"{name}, largest store against smallest", times[max(times)] / times[min(times)], at_most)


def _figure(value):
    return "" if value is None else f"{value:,.{0 if abs(value) >= 10 else 1}f}"
